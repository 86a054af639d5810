"""The subcommands of `ledger`. Each imports its own work, so that none pays for another's."""
