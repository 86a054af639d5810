"""Resolves the NAME of `ledger table` to a study or, if there is none, to an imported file of scores."""

from __future__ import annotations

import os

from ledger.errors import BadInput, Diagnostic, suggest_choice
from ledger.store.layout import Store
from ledger.store.reader import StreamReader
from ledger.study.freezes import find_study_partition, get_study_partition, read_freezes
from ledger.tables.fetch import PaperTable, TableOptions, fetch_study_tables
from ledger.tables.imported import fetch_imported_tables
from ledger.tables.kinds import Layout
from ledger.tables.names import list_imported_score_names
from ledger.tables.sql_export import build_imported_sql, build_study_sql


class TableSource:
    """The study or the imported scores called `name`. Raise `BadInput` if `store` has neither."""

    def __init__(self, store: Store, name: str) -> None:
        self.name = name
        self._store = store
        self._study_partition = _find_partition(StreamReader(store), name)

    def fetch_tables(self, table_name: str | None, options: TableOptions) -> list[PaperTable]:
        """Return the table `table_name`, or else all tables. Raise `BadInput` if there is none."""
        if self._study_partition is None:
            return fetch_imported_tables(self._store, self.name, table_name, options)
        tables = fetch_study_tables(self._store, self._study_partition, table_name, options)
        if not tables:
            raise self._create_no_table_error()
        return tables

    def fetch_data_tables(self, table_name: str | None, options: TableOptions) -> list[PaperTable]:
        """Return the tables as programs read them, which a table's `show` key must not change."""
        if self._study_partition is not None and options.layout is None:
            options = options._replace(layout=Layout.MEAN)
        return self.fetch_tables(table_name, options)

    def build_sql(self, table_name: str | None, options: TableOptions) -> str:
        """Return a script that computes the tables' numbers from `ledger.duckdb`. Raise `BadInput` if there is none."""
        if self._study_partition is None:
            # Fetching validates `table_name` and `options`. One resample keeps it cheap.
            self.fetch_tables(table_name, options._replace(resamples=1))
            return build_imported_sql(self.name, table_name)
        script = build_study_sql(self._store, self._study_partition, table_name, options)
        if script is None:
            raise self._create_no_table_error()
        return script

    def _create_no_table_error(self) -> BadInput:
        hint = 'add [tables.main] to the study file, or: ledger sql "from cell_results"'
        return BadInput(Diagnostic(f"the study {self.name} has no table", hint=hint))


def _find_partition(reader: StreamReader, name: str) -> str | None:
    """Return the partition of the study `name`, or None if `name` is an imported file of scores."""
    freezes = read_freezes(reader)
    partition = find_study_partition(freezes, name, None)
    if partition is not None:
        return partition
    imported_names = list_imported_score_names(reader)
    if name in imported_names:
        return None
    if not imported_names or os.path.exists(name):
        # This raises the error for an unknown study, which recognizes the path of a study file.
        return get_study_partition(reader, name)
    suggestion = suggest_choice(name, [*(freeze.study for freeze in freezes), *imported_names])
    raise BadInput(Diagnostic(f"there is no study '{name}', and no scores of that name", suggestion))
