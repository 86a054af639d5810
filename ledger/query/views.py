"""The views in `queries/`, and the dependencies between them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ledger.store.files import list_directory

# Located by path and not by import, because a user's own `queries` package may come first on `sys.path`.
_QUERIES_DIRECTORY = Path(__file__).parents[1] / "queries"

BLOB_ROLES_BY_TABLE = {
    "config_blobs": "config",
    "grid_blobs": "grid",
    "path_blobs": "place",
    "scores_blobs": "scores",
    "texts_blobs": "texts",
}
"""Each source table that contains blobs, with the key of those blobs in an event's `blobs`."""

SOURCE_TABLES = ("raw_events", "raw_points", "local_store", "store_disclosures", *BLOB_ROLES_BY_TABLE)
"""The tables that Python loads from the store for the views to read."""

# These views determine which files a source table is loaded from.
_SOURCE_DEPENDENCIES = {"grid_blobs": ["versions"], "raw_points": ["superseded"]}

_CATALOG_PATTERN = r"\b(?:show|pragma|information_schema|duckdb_\w+|sqlite_\w+|pg_\w+|export|database)\b"


@cache
def list_view_names() -> list[str]:
    """Return the name of every view."""
    return [name.removesuffix(".sql") for name in list_directory(_QUERIES_DIRECTORY) if name.endswith(".sql")]


@cache
def read_view_sql(name: str) -> str:
    """Return the select statement that defines the view `name`."""
    return (_QUERIES_DIRECTORY / f"{name}.sql").read_text("utf-8")


def find_referenced_views(query: str) -> list[str]:
    """Return the views and source tables that `query` may read.

    The result may have too many: an unused view costs a little time, but a missing one is an error.
    """
    if re.search(_CATALOG_PATTERN, query, re.IGNORECASE):
        return list_view_names()
    identifiers = set(re.findall(r"\w+", query.lower()))
    return [name for name in (*SOURCE_TABLES, *list_view_names()) if name in identifiers]


@cache
def is_points_view(name: str) -> bool:
    """Return whether `name` is a view that reads points, directly or transitively.

    Such a view is not materialized. Each of its rows must derive from one run, so that the cache can append to it.
    """
    return name not in SOURCE_TABLES and "raw_points" in resolve_dependencies([name])


@cache
def list_direct_dependencies(name: str) -> list[str]:
    """Return the views and source tables that must exist before `name` can be created."""
    if name in SOURCE_TABLES:
        return _SOURCE_DEPENDENCIES.get(name, [])
    sql_without_comments = re.sub(r"--.*", "", read_view_sql(name))
    relations = re.findall(r"\b(?:from|join)\s+(\w+)", sql_without_comments)
    return [relation for relation in relations if relation in SOURCE_TABLES or relation in list_view_names()]


def resolve_dependencies(names: Iterable[str]) -> list[str]:
    """Return `names` and their transitive dependencies, in topological order."""
    ordered_names: dict[str, None] = {}

    def visit_view(name: str) -> None:
        if name not in ordered_names:
            for dependency in list_direct_dependencies(name):
                visit_view(dependency)
            ordered_names[name] = None

    for name in names:
        visit_view(name)
    return list(ordered_names)
