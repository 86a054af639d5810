"""An in-memory DuckDB database over the current content of the store. It blocks no writer."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import duckdb

from ledger.errors import BadInput, Damaged, Diagnostic, join_truncated, logger
from ledger.query.cache_files import can_reuse_cache, get_published_cache
from ledger.query.views import (
    BLOB_ROLES_BY_TABLE,
    SOURCE_TABLES,
    find_referenced_views,
    is_points_view,
    list_direct_dependencies,
    read_view_sql,
    resolve_dependencies,
)
from ledger.store.chain import encode_json
from ledger.store.files import hash_file
from ledger.store.kinds import StreamState
from ledger.store.layout import PLANS_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord

if TYPE_CHECKING:
    import pyarrow

_VIEW_THREAD_COUNT = 4
# The cache is used only up to this size. Large runs are as fast from their Parquet files, which DuckDB does not
# keep in memory.
_MAX_CACHE_BASE_BYTES = 64 << 20
_MAX_CACHE_BYTES_PER_RUN = 512 << 10
_CACHE_ALIAS = "cached_points"
_EVENT_COLUMNS = "stream: varchar, seq: integer, time: bigint, kind: varchar, payload: json, hash: varchar"
_EMPTY_POINTS_QUERY = """select '' as run_id, '' as name, 0::bigint as step, 0::double as value,
    make_timestamp(0) as time, 0::bigint as position limit 0"""

type _Fetcher[T] = Callable[[duckdb.DuckDBPyRelation | None], T]
"""Consumes a query's result, which is None for a statement that returns no rows."""


class QueryResult(NamedTuple):
    """The column names and the rows of a query."""

    columns: list[str]
    rows: list[tuple[Any, ...]]

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return each row as a mapping from column name to value."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def quote_literal(value: object) -> str:
    """Return `str(value)` as an SQL string literal."""
    return "'" + str(value).replace("'", "''") + "'"


def fetch_rows(relation: duckdb.DuckDBPyRelation | None) -> QueryResult:
    """Return all rows of `relation`. A value with a time zone becomes text, since Python would need pytz for it."""
    if relation is None:
        return QueryResult([], [])
    columns = relation.columns
    has_time_zone = ["WITH TIME ZONE" in str(column_type) for column_type in relation.types]
    if any(has_time_zone):
        expressions = [
            f"#{number}::varchar" if is_zoned else f"#{number}" for number, is_zoned in enumerate(has_time_zone, 1)
        ]
        relation = relation.project(", ".join(expressions))
    return QueryResult(columns, relation.fetchall())


def format_query_error(error: Exception) -> str:
    """Return the message of DuckDB's `error` without its blank lines."""
    return str(error).replace("\n\n", "\n")


class Database:
    """Loads only the views that a query references. Each `query_` method raises `BadInput` if the query fails.

    `partition` restricts the database to one study, and `stream_filter` to some of its streams. With
    `use_cached_points`, points come from `ledger.duckdb` if it has them. Tables do not: a cache is not evidence.
    """

    def __init__(
        self,
        store: Store,
        *,
        partition: str | None = None,
        sealed_only: bool = False,
        use_cached_points: bool = False,
        stream_filter: Callable[[list[StreamRecord]], list[StreamRecord]] = list,
    ) -> None:
        self.store = store
        self._stream_filter = stream_filter
        self._partitions = None if partition is None else [PLANS_PARTITION, partition]
        self._sealed_only = sealed_only
        self._use_cached_points = use_cached_points
        self._is_reading_cache = False
        self._reader = StreamReader(store)
        self._streams: list[StreamRecord] = []
        self._loaded_names: set[str] = set()
        self.temp_directory = Path(tempfile.mkdtemp(prefix="ledger-"))
        self.connection = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": str(self.temp_directory)}
        )
        _disable_progress_bar(self.connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()
        shutil.rmtree(self.temp_directory, ignore_errors=True)

    def query_arrow(self, query: str, parameters: Any = None) -> pyarrow.Table:
        """Return the result of `query` as an Arrow table."""
        import pyarrow

        # This uses the Arrow C interface. DuckDB's own conversion imports `pyarrow.dataset`, which imports pandas.
        return self.query_with(query, lambda relation: pyarrow.table({} if relation is None else relation), parameters)

    def query_rows(self, query: str, parameters: Any = None) -> QueryResult:
        """Return the result of `query` as Python values."""
        return self.query_with(query, fetch_rows, parameters)

    def query_internal(self, query: str) -> QueryResult:
        """Return the result of a `query` that Gatebook generated, whose string literals never reference a view.

        Such literals contain users' names, and a table named `metrics` must not load the view of that name.
        """
        query_without_literals = re.sub(r"'[^']*'", "", query)
        self.load_views(find_referenced_views(query_without_literals))
        return self._execute(query, None, fetch_rows)

    def query_with[T](self, query: str, fetcher: _Fetcher[T], parameters: Any = None) -> T:
        """Return what `fetcher` makes of the result of `query`. It is called again if a points file is corrupted."""
        self.load_views(find_referenced_views(query))
        return self._execute(query, parameters, fetcher)

    def load_views(self, names: Iterable[str]) -> None:
        """Create the views `names` and their dependencies, unless they exist.

        The first call determines what is read from unsealed runs, so it must include every view that reads points,
        summaries or texts.
        """
        pending_names = [name for name in resolve_dependencies(names) if name not in self._loaded_names]
        if pending_names and "raw_events" not in self._loaded_names:
            self._load_events(pending_names)
        graph = {name: set(list_direct_dependencies(name)).intersection(pending_names) for name in pending_names}
        sorter = TopologicalSorter(graph)
        sorter.prepare()
        names_by_future: dict[Future[None], str] = {}
        # DuckDB uses one thread for a table of this size, so independent views are created concurrently.
        with ThreadPoolExecutor(_VIEW_THREAD_COUNT) as executor:
            while sorter.is_active():
                source_names = []
                for name in sorter.get_ready():
                    if name in SOURCE_TABLES:
                        source_names.append(name)
                    else:
                        names_by_future[executor.submit(self._create_view, name)] = name
                for name in source_names:
                    self._load_source_table(name)
                    sorter.done(name)
                # A loaded source table may have made more views ready, so do not block in that case.
                timeout = 0 if source_names else None
                for future in wait(names_by_future, timeout, FIRST_COMPLETED).done:
                    future.result()
                    sorter.done(names_by_future.pop(future))
        self._loaded_names.update(pending_names)

    def get_points_files(self) -> dict[str, Path]:
        """Return the path of each run's points file, by run id. Only files that a hash chain references are listed."""
        query = """select stream, payload ->> 'parquet' from raw_events
            where kind = 'points' and stream not in (select run_id from superseded) order by stream"""
        return {
            run_id: self.store.get_points_path(run_id, blake3) if blake3 else self._get_unsealed_points_path(run_id)
            for run_id, blake3 in self.connection.execute(query).fetchall()
        }

    def set_points_files(self, files: dict[str, Path], *, include_cache: bool = False) -> None:
        """Make `metrics` read the points in `files`. A corrupted file is omitted, so that it hides no other run."""
        try:
            self._create_points_view(files.values(), include_cache=include_cache)
        except duckdb.Error:
            valid_paths = [path for path in files.values() if self.is_valid_points_file(path)]
            self._create_points_view(valid_paths, include_cache=include_cache)
        self._loaded_names.add("raw_points")

    def is_valid_points_file(self, path: Path) -> bool:
        """Return whether the file at `path` has the hash in its name, and log a warning if it does not."""
        if path.parent == self.temp_directory:
            return True
        run_id, expected_hash = path.name.split(".")[:2]
        if path.exists() and hash_file(path) == expected_hash:
            return True
        logger.warning(f"the points of run {run_id} are missing or corrupted, and are omitted; see `ledger verify`")
        return False

    def _execute[T](self, query: str, parameters: Any, fetcher: _Fetcher[T]) -> T:
        try:
            return self._execute_with_retry(query, parameters, fetcher)
        except (duckdb.Error, OSError, ValueError) as error:
            hint = 'ledger sql "show tables"; ledger sql "describe cell_results"'
            raise BadInput(Diagnostic("the query failed", format_query_error(error), hint)) from None

    def _execute_with_retry[T](self, query: str, parameters: Any, fetcher: _Fetcher[T]) -> T:
        """Run `query`. If a corrupted points file or cache may have made it fail, run it again without them."""
        try:
            return fetcher(self.connection.sql(query, params=parameters))
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException):
            raise
        except (duckdb.Error, OSError, ValueError):
            files = self.get_points_files() if "raw_points" in self._loaded_names else {}
            valid_paths = [path for path in files.values() if self.is_valid_points_file(path)]
            if len(valid_paths) == len(files) and not self._is_reading_cache:
                raise
            self._create_points_view(valid_paths)
            return fetcher(self.connection.sql(query, params=parameters))

    def _create_view(self, name: str) -> None:
        # A view is materialized, since each view that reads it would otherwise compute it again.
        relation_type = "view" if is_points_view(name) else "table"
        with self.connection.cursor() as cursor:
            _disable_progress_bar(cursor)
            cursor.execute(f"create {relation_type} {name} as {read_view_sql(name)}")

    def _load_source_table(self, name: str) -> None:
        """Create the source table `name`. `raw_events` exists already."""
        if name == "raw_points":
            self._load_points()
        elif name in BLOB_ROLES_BY_TABLE:
            self._load_blobs(name)
        elif name == "store_disclosures":
            from ledger.query.store_disclosures import iter_store_disclosures

            disclosures = iter_store_disclosures(self._reader, self._streams, self._partitions)
            lines = (encode_json(disclosure._asdict()) for disclosure in disclosures)
            self._load_json_lines(name, "partition_id: varchar, disclosure: varchar", lines)
        elif name == "local_store":
            self.connection.execute(f"create table local_store as select {quote_literal(self.store.id)} as id")

    def _load_points(self) -> None:
        files = self.get_points_files()
        cached_names = self._attach_cache(files.values()) if self._use_cached_points else frozenset()
        uncached_files = {run_id: path for run_id, path in files.items() if path.name not in cached_names}
        self.set_points_files(uncached_files, include_cache=bool(cached_names))

    def _attach_cache(self, points_paths: Collection[Path]) -> frozenset[str]:
        """Attach `ledger.duckdb` if it is usable, and return the names of the points files that it replaces.

        Thousands of small Parquet files take ten times as long to read as the cache does.
        """
        cache = get_published_cache(self.store)
        with suppress(duckdb.Error, OSError):
            cached_names = cache.read_points_file_names()
            if not cached_names or not can_reuse_cache(self.store, cached_names, points_paths):
                return frozenset()
            if cache.path.stat().st_size >= _MAX_CACHE_BASE_BYTES + len(cached_names) * _MAX_CACHE_BYTES_PER_RUN:
                return frozenset()
            self.connection.execute(f"attach {quote_literal(cache.path)} as {_CACHE_ALIAS} (read_only)")
            # A refresh may have replaced the file between the first read and the attach.
            if cache.read_points_file_names() == cached_names:
                return cached_names
        return frozenset()

    def _create_points_view(self, paths: Collection[Path], *, include_cache: bool = False) -> None:
        query = f"({_format_points_query(paths)})"
        if include_cache:
            query += f" union all from {_CACHE_ALIAS}.metrics"
        self.connection.execute(f"create or replace view raw_points as {query}")
        self._is_reading_cache = include_cache

    def _get_unsealed_points_path(self, run_id: str) -> Path:
        return self.temp_directory / f"{run_id}.parquet"

    def _load_events(self, view_names: Collection[str]) -> None:
        while True:
            self._streams = self._reader.read(self._partitions, sealed_only=self._sealed_only)
            streams = self._stream_filter(self._streams)
            lines = [stream.lines for stream in streams]
            try:
                for stream in streams:
                    if not stream.is_sealed and stream.is_run:
                        lines += self._encode_provisional_events(stream, view_names)
            except FileNotFoundError:
                continue  # The run was sealed after it was read.
            break
        self._reader.warn_about_corruption()
        self._load_json_lines("raw_events", _EVENT_COLUMNS, lines)
        self._loaded_names.add("raw_events")

    def _encode_provisional_events(self, run: StreamRecord, view_names: Collection[str]) -> list[bytes]:
        """Return the events that sealing `run` would add, as far as `view_names` need them. They have no hash."""
        from ledger.query.unsealed import read_unsealed_points
        from ledger.store.events import encode_event

        events = []
        if not {"raw_points", "summaries", "texts"}.isdisjoint(view_names):
            parquet_path = self._get_unsealed_points_path(run.id) if "raw_points" in view_names else None
            points = read_unsealed_points(self.store, run, parquet_path)
            if points.summary.name:
                events.append(encode_event(points))
        if run.state == StreamState.LOST:
            events.append(encode_event(run.end))
        return [
            encode_json({"stream": run.id, "time": time, "kind": kind, "payload": payload})
            for kind, payload, time in events
        ]

    def _load_blobs(self, table: str) -> None:
        role = BLOB_ROLES_BY_TABLE[table]
        lines = []
        unreadable_hashes = []
        for (blob_hash,) in self.connection.execute(_format_blob_hashes_query(role)).fetchall():
            if not blob_hash:
                continue
            try:
                lines.append(encode_json({"hash": blob_hash, "content": self.store.blobs.get(blob_hash).decode()}))
            except Damaged:
                unreadable_hashes.append(blob_hash)
        if unreadable_hashes:
            _warn_about_unreadable_blobs(self.store, role, unreadable_hashes)
        projection = "hash, try_cast(content as json) as content"
        self._load_json_lines(table, "hash: varchar, content: varchar", lines, projection)

    def _load_json_lines(self, table: str, column_types: str, chunks: Iterable[bytes], projection: str = "*") -> None:
        """Create `table` from `chunks`, each of which is one or more lines of JSON."""
        path = self.temp_directory / f"{table}.jsonl"
        max_object_size = 1 << 20
        with path.open("wb", buffering=1 << 20) as file:
            for chunk in chunks:
                file.write(chunk if chunk.endswith(b"\n") else chunk + b"\n")
                max_object_size = max(max_object_size, len(chunk) + 1)
        self.connection.execute(
            f"""create table {table} as select {projection}
            from read_json({quote_literal(path)}, columns = {{{column_types}}}, format = 'newline_delimited',
                maximum_object_size = {max_object_size}, hive_partitioning = false)"""
        )


def _format_points_query(paths: Collection[Path]) -> str:
    if not paths:
        return _EMPTY_POINTS_QUERY
    # DuckDB reads each path as a glob pattern.
    patterns = ", ".join(quote_literal(re.sub(r"[*?\[]", r"[\g<0>]", str(path))) for path in paths)
    return f"""select parse_filename(filename)[:16] as run_id, name, step, value, time, file_row_number as position
        from read_parquet([{patterns}], filename = true, file_row_number = true, hive_partitioning = false)"""


def _format_blob_hashes_query(role: str) -> str:
    if role == "grid":
        # Load only the grids that a view reads: a study may have been frozen hundreds of times.
        return "select distinct grid from versions"
    kind_filter = "kind = 'scores'" if role == "scores" else "kind != 'check'"
    return f"select distinct payload ->> '$.blobs.{role}' from raw_events where {kind_filter}"


def _warn_about_unreadable_blobs(store: Store, role: str, blob_hashes: list[str]) -> None:
    from ledger.store.dropped import read_dropped_blobs

    # A blob that was dropped on purpose is not corruption, but a table cannot do without its grid or its scores.
    dropped_blobs = {} if role in ("grid", "scores") else read_dropped_blobs(store)
    prefixes = [blob_hash[:12] for blob_hash in blob_hashes if blob_hash not in dropped_blobs]
    if prefixes:
        logger.warning(f"cannot read the {role} in blob {join_truncated(prefixes)}; see `ledger verify`")


def _disable_progress_bar(connection: duckdb.DuckDBPyConnection) -> None:
    # In a Jupyter kernel without ipywidgets, DuckDB has already disabled the bar, and rejects any change to it.
    with suppress(duckdb.InvalidInputException):
        connection.execute("set enable_progress_bar = false")
