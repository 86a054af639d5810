"""A study's plan, its cell keys and the pure launch decision."""
