"""SQL over the store, the DuckDB cache, run lookups, and the output formats of results."""
