"""Executes one attempt at one cell: prepares its directory, runs its command and evaluates the result."""
