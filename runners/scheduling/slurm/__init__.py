"""Runs a study's cells as Slurm jobs."""
