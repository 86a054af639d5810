"""The public functions, which `ledger` exports lazily."""
