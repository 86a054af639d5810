"""Starts, monitors and terminates a command's processes, records their file accesses, and queries Slurm."""
