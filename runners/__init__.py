"""The runner: plans studies, checks their evidence and executes their cells. Import it as `ledger.runners`."""
