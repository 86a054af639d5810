"""Decides which cell runs when and where."""
