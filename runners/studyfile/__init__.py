"""Parses and validates a study file, and generates one for `runner init`."""
