"""Verifies a store, and traces checkpoints to the runs that wrote them."""
