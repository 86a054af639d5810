"""The pick-and-place task in Isaac Lab's manager-based environment, with the same terms and MuJoCo model."""
