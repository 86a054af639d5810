"""Captures what a run depends on: source snapshots, input hashes and the environment."""
