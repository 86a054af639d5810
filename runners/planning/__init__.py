"""Freezes a study: versions, kept stages and preflight checks."""
