"""A paper's tables: fetching them from the views in `queries/`, formatting them, and checking saved copies."""
