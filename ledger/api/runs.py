"""Functions that query runs and restore what they recorded.

Each uses the store of the working directory's project, or `$LEDGER_DIR`. A `run` argument is a run's name or a prefix
of its id, and raises `BadInput` unless it matches exactly one run.
"""

# Each function imports what it needs, so that `results` does not wait for DuckDB, pyarrow or msgspec.
from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ledger.api.normalization import StrPath, check_string_arguments, normalize_list, normalize_path
from ledger.errors import BadInput, Diagnostic, suggest_choice
from ledger.store.layout import Store
from ledger.store.reader import StreamReader

if TYPE_CHECKING:
    import pyarrow

    from ledger.query.lookup import RunDetails
    from ledger.query.run_diff import RunDiff


class RestoreResult(NamedTuple):
    """The outcome of `restore_source`."""

    directory: Path
    exact_file_count: int
    inexact_files: list[str]
    """The path of each file that could not be restored exactly, with the reason."""
    is_attached: bool
    """Whether the source was supplied afterwards by `ledger attach`, and not recorded with the run."""
    editables: list[str]
    """The run's editable installs, each of which can be restored separately."""
    input_paths: list[str]
    """The run's declared inputs, which were hashed but not stored."""

    @property
    def ok(self) -> bool:
        """Whether every file was restored exactly."""
        return not self.inexact_files


@check_string_arguments
def sql(query: str, parameters: Any = None) -> pyarrow.Table:
    """Return the result of the DuckDB `query` over the ledger's views, which include unfinished runs.

    `parameters` has the values of the query's placeholders: one value, a list, or a mapping for `$name` placeholders.
    Raise `BadInput` if the query fails.
    """
    from ledger.query.database import Database

    with Database(Store.find(), use_cached_points=True) as database:
        return database.query_arrow(query, _normalize_parameters(parameters))


def results() -> list[dict[str, Any]]:
    """Return each metric's last value in each run, as `run_id`, `name`, `step` and `value`, without loading DuckDB."""
    from ledger.query.results import read_last_values

    return read_last_values(Store.find())


@check_string_arguments
def list_runs(study: str | None = None, *, status: str | None = None) -> pyarrow.Table:
    """Return the runs, oldest first, with the columns of `ledger runs --format json`.

    `study` and `status` filter them. Raise `BadInput` if either is unknown.
    """
    from ledger.query.run_list import build_runs_query

    return sql(build_runs_query(Store.find(), study, status))


@check_string_arguments
def get_run(run: str) -> RunDetails:
    """Return the cell, status, config, environment, checks, results and artifacts of `run`."""
    from ledger.query.lookup import read_run_details

    reader = StreamReader(Store.find())
    while True:
        record = reader.find_run(run)
        # If the run was sealed after it was read, read it again.
        with suppress(FileNotFoundError):
            return read_run_details(reader.store, record)


@check_string_arguments
def read_log(run: str) -> bytes:
    """Return the output of the command of `run`, so far.

    Raise `BadInput` if the log was dropped from the store, and `Damaged` if it is missing without a reason.
    """
    from ledger.query.lookup import read_run_log

    store = Store.find()
    return read_run_log(store, StreamReader(store).find_run(run))


@check_string_arguments
def diff_runs(before: str, after: str) -> RunDiff:
    """Return how the runs `before` and `after` differ in source, cell, command, config, inputs and environment."""
    from ledger.query.run_diff import compare_runs

    reader = StreamReader(Store.find())
    while True:
        old_record = reader.find_run(before)
        new_record = reader.find_run(after)
        # If a run was sealed after it was read, read it again.
        with suppress(FileNotFoundError):
            return compare_runs(reader.store, old_record, new_record)


@check_string_arguments
def restore_source(run: str, directory: StrPath, *, editable: str | None = None) -> RestoreResult:
    """Restore the source of `run`, or that of its editable install `editable`, into `directory`, and report on it.

    Raise `BadInput` if the run has no such snapshot or `directory` exists and is not empty, and `Damaged` if the
    snapshot's manifest is unreadable.
    """
    from ledger.audit.attachments import find_attachments
    from ledger.query.lookup import get_editable_snapshots
    from ledger.source.restore import restore_snapshot
    from ledger.store.events import Artifact

    output_directory = normalize_path("directory", directory)
    reader = StreamReader(Store.find())
    record = reader.find_run(run)
    attachments = []
    if "snapshot" not in record.start.blobs:
        streams = {stream.id: stream for stream in reader.read()}
        attachments = find_attachments(streams, record, "source")
    blobs = attachments[-1].blobs if attachments else record.start.blobs

    editables = get_editable_snapshots(blobs)
    if editable and editable not in editables:
        cause = suggest_choice(editable, editables) if editables else "it has no editable installs"
        raise BadInput(Diagnostic(f"the run has no editable install '{editable}'", cause))
    snapshot = editables[editable] if editable else blobs.get("snapshot")
    if not snapshot:
        hint = "ledger attach RUN --source DIR"
        raise BadInput(Diagnostic(f"run {record.id[:8]} has no snapshot", "it was imported", hint))

    exact_file_count, inexact_files = restore_snapshot(reader.store, snapshot, output_directory)
    artifacts = record.get_payloads(Artifact)
    return RestoreResult(
        directory=output_directory,
        exact_file_count=exact_file_count,
        inexact_files=inexact_files,
        is_attached=bool(attachments),
        editables=list(editables),
        input_paths=[artifact.path for artifact in artifacts if artifact.name and artifact.name.startswith("inputs.")],
    )


@check_string_arguments
def restore_file(blake3: str, path: StrPath) -> Path:
    """Copy the stored file whose hash starts with `blake3`, such as a checkpoint, to `path`, and return that path.

    Raise `BadInput` if `path` exists or `blake3` does not match exactly one file, and `Damaged` if it is corrupted.
    """
    from ledger.source.written import register_generated_file

    store = Store.find()
    destination = normalize_path("path", path)
    if destination.exists():
        raise BadInput(Diagnostic(f"{destination} exists", "it would be overwritten", "name a new file"))
    blob = store.blobs.find_by_prefix(blake3)
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        store.blobs.copy_to(blob, destination)
    except BaseException:
        destination.unlink(missing_ok=True)
        raise
    register_generated_file(store, destination)
    return destination


def refresh_database() -> Path:
    """Bring `ledger.duckdb` up to date, and return its path. Raise `BadInput` if there is no store."""
    from ledger.query.cache import process_refresh_requests
    from ledger.store.refresh import acquire_refresh_lock, get_refresh_flag_path

    store = Store.find()
    store.require_existing()
    store.create()  # A copied store may be missing its empty `cache` directory.
    lock_descriptor = acquire_refresh_lock(store, wait=True)
    get_refresh_flag_path(store).touch()
    process_refresh_requests(store, lock_descriptor, debounce_seconds=0)
    return store.database_path


def _normalize_parameters(parameters: Any) -> Any:
    if parameters is None or isinstance(parameters, Mapping):
        return parameters
    # DuckDB does not accept NumPy scalars.
    return [value.item() if getattr(value, "shape", None) == () else value for value in normalize_list(parameters)]
