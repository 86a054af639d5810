"""Exports, pushes and pulls stores, and drops blobs."""
