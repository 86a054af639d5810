"""Records a run: its start, metrics, artifacts and ranks."""
