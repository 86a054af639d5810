"""Functions that compute, format and check a study's tables.

Each uses the store of the working directory's project, or `$LEDGER_DIR`. They share these parameters:

- `study` is the name of a study, or of an imported file of scores, whose tables are its metrics.
- `table` is the name of one table. The default is all of them.
- `layout` is `mean`, `median`, `seeds`, `aggregates` or `trace`.
- `at` is an earlier ledger state, as a printed table names it.
- `query_file` is a `.sql` file that defines a table which is not frozen with the study.
- `resamples` and `seed` control the bootstrap intervals of the `aggregates` layout.

Each raises `BadInput` if an argument is invalid or names something that does not exist, or if a table's query fails.
"""

# Each function imports what it needs, so that the `ledger` command starts without DuckDB and pyarrow.
from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ledger.api.normalization import StrPath, check_string_arguments, normalize_names, normalize_path, require_integer
from ledger.errors import BadInput, Diagnostic, require_reason, suggest_choice
from ledger.query.rendering import OutputFormat
from ledger.store.layout import Store
from ledger.study.table_plan import DEFAULT_RESAMPLES, LAYOUTS, MAX_RESAMPLES

if TYPE_CHECKING:
    import pyarrow

    from ledger.tables.check import TableCheckResult
    from ledger.tables.fetch import TableOptions
    from ledger.tables.sources import TableSource

MAX_BOOTSTRAP_SEED = 2**63 - 1


@check_string_arguments
def get_table(
    study: str,
    table: str | None = None,
    *,
    layout: str | None = None,
    at: str | None = None,
    query_file: StrPath | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
) -> pyarrow.Table:
    """Return `table` of `study` with the rows and columns of `ledger table --format json`.

    A metric is a struct column. NaN and the infinities are floats. A column whose values share no Arrow type is text.
    """
    from ledger.tables.arrow import convert_to_arrow

    request = _create_request(study, table, layout, at, query_file, resamples, seed)
    return convert_to_arrow(request.source.fetch_data_tables(request.table_name, request.options))


@check_string_arguments
def format_table(
    study: str,
    table: str | None = None,
    *,
    output_format: str = "table",
    layout: str | None = None,
    hide: str | Iterable[str] = (),
    at: str | None = None,
    query_file: StrPath | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
) -> str:
    """Return `table` of `study` as `ledger table` prints it.

    `output_format` is `table`, `csv`, `json`, `markdown` or `latex`. `hide` names the columns to omit, where `n`
    omits the sample size of each cell that is missing no seed.
    """
    from ledger.tables.printing import DATA_FORMATS, format_tables

    _validate_choice("output_format", output_format, list(OutputFormat))
    source, table_name, options = _create_request(study, table, layout, at, query_file, resamples, seed)
    options = options._replace(hidden_columns=tuple(normalize_names("hide", hide)))
    fetch_tables = source.fetch_data_tables if output_format in DATA_FORMATS else source.fetch_tables
    return format_tables(output_format, fetch_tables(table_name, options))


@check_string_arguments
def get_table_sql(
    study: str,
    table: str | None = None,
    *,
    layout: str | None = None,
    query_file: StrPath | None = None,
) -> str:
    """Return a query that computes the numbers of `table` of `study` from `ledger.duckdb`, in any DuckDB client."""
    request = _create_request(study, table, layout, query_file=query_file)
    return request.source.build_sql(request.table_name, request.options)


@check_string_arguments
def check_table(
    study: str,
    path: StrPath,
    table: str | None = None,
    *,
    at: str | None = None,
    query_file: StrPath | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
) -> TableCheckResult:
    """Compare the tables of `study` that are saved in the file at `path` with the ledger, and return the result.

    A mismatch raises nothing: it makes the result's `ok` false. `resamples` and `seed` apply only to a saved table
    that does not state its own.
    """
    from ledger.tables.check import check_saved_tables

    saved_path = normalize_path("path", path)
    if not saved_path.exists() or saved_path.is_dir():
        raise BadInput(Diagnostic(f"cannot check {saved_path}", "there is no such file"))
    request = _create_request(study, table, None, at, query_file, resamples, seed)
    return check_saved_tables(saved_path, request.source, request.table_name, request.options)


@check_string_arguments
def demote_condition(study: str, condition: str, *, reason: str) -> None:
    """Record that `condition` of `study` is superseded. Its rows stay, last and never bold, and tables quote `reason`.

    Raise `BadInput` if `study` or `condition` is unknown, or if `reason` is blank.
    """
    from ledger.store.events import Demotion
    from ledger.store.reader import StreamReader
    from ledger.store.stream import record_event
    from ledger.study.freezes import get_study_partition
    from ledger.study.history import History

    require_reason(reason)
    store = Store.find()
    partition = get_study_partition(StreamReader(store), study)
    history = History(store, study, None)
    assert history.current_freeze is not None
    conditions = [cell.condition for cell in history.load_grid(history.current_freeze).cells if cell.condition]
    if condition not in conditions:
        suggestion = suggest_choice(condition, conditions)
        raise BadInput(Diagnostic(f"the study {study} has no condition '{condition}'", suggestion))
    demotion = Demotion(partition=partition, condition=condition, reason=store.redactor.redact_text(reason))
    record_event(store, partition, demotion)


class _TableRequest(NamedTuple):
    source: TableSource
    table_name: str | None
    options: TableOptions


def _create_request(
    study: str,
    table_name: str | None,
    layout: str | None,
    at: str | None = None,
    query_file: StrPath | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
) -> _TableRequest:
    """Validate the shared parameters, and resolve `study` and `query_file`."""
    from ledger.tables.fetch import TableOptions
    from ledger.tables.sources import TableSource

    if layout is not None:
        _validate_choice("layout", layout, LAYOUTS)
    options = TableOptions(
        layout=layout,
        at=at,
        resamples=require_integer("resamples", resamples, 1, MAX_RESAMPLES),
        seed=require_integer("seed", seed, 0, MAX_BOOTSTRAP_SEED),
    )
    source = TableSource(Store.find(), study)
    if query_file is not None:
        query_path = normalize_path("query_file", query_file)
        table_name = table_name or query_path.name.removesuffix(".sql").removesuffix(".table")
        options = options._replace(query=_read_query(query_path))
    return _TableRequest(source, table_name, options)


def _read_query(path: Path) -> str:
    from ledger.tables.query_files import read_query_file

    try:
        return read_query_file(path)
    except ValueError as error:
        raise BadInput(Diagnostic("cannot read the query", str(error), "name a file with one select")) from None


def _validate_choice(parameter: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise BadInput(Diagnostic(f"unknown {parameter} '{value}'", suggest_choice(str(value), choices)))
