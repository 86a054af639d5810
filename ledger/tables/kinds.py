"""The enumerations of tables. Their values are those that the views and the JSON output use."""

from __future__ import annotations

from enum import StrEnum


class Layout(StrEnum):
    """What a row of a table is. A table with a `query` has the layout `QUERY`, which a user cannot select."""

    MEAN = "mean"
    MEDIAN = "median"
    SEEDS = "seeds"
    AGGREGATES = "aggregates"
    TRACE = "trace"
    QUERY = "query"


class Verdict(StrEnum):
    """The verdict of a row, as `queries/table_rows.sql` computes it."""

    PASS = "pass"
    FAIL = "fail"
    INCOMPLETE = "incomplete"
    EXPLORATORY = "exploratory"
    UNJUDGED = "unjudged"
