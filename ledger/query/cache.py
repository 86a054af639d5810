"""Maintains `ledger.duckdb`: a cache of the sealed runs that any DuckDB client can open."""

from __future__ import annotations

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import duckdb

from ledger.query.cache_files import CacheFile, can_reuse_cache, get_published_cache, get_standby_cache
from ledger.query.database import Database, quote_literal
from ledger.query.views import is_points_view, list_view_names
from ledger.store.layout import Store
from ledger.store.refresh import acquire_refresh_lock, get_refresh_flag_path
from ledger.store.stream import seal_lost_streams

# DuckDB 1 cannot open a file that DuckDB 2 wrote with its default storage version.
_STORAGE_VERSION = "v1.0.0"
_DEBOUNCE_SECONDS = 0.3
_MAX_PAUSE_SECONDS = 60
# By default DuckDB keeps everything that it writes in memory, which a running training job needs.
# Each thread takes a part of the limit, so the thread count must not grow with the machine's.
_RESOURCE_LIMITS = "set threads = 2; set memory_limit = '512MB'"


def process_refresh_requests(
    store: Store, lock_descriptor: int | None, debounce_seconds: float = _DEBOUNCE_SECONDS
) -> None:
    """Refresh the cache until no request is pending, and close `lock_descriptor`, which has the refresh lock."""
    flag_path = get_refresh_flag_path(store)
    while lock_descriptor is not None:
        try:
            time.sleep(debounce_seconds)
            _refresh_while_requested(store, flag_path)
        finally:
            os.close(lock_descriptor)
        # A request that arrived just before the lock was released has started no process of its own.
        lock_descriptor = acquire_refresh_lock(store) if flag_path.exists() else None


def _refresh_while_requested(store: Store, flag_path: Path) -> None:
    while flag_path.exists():
        start_time = time.monotonic()
        flag_path.unlink()
        seal_lost_streams(store)
        _refresh_cache(store)
        if flag_path.exists():
            # Pausing for as long as the refresh took limits the process to half a core.
            duration = time.monotonic() - start_time
            time.sleep(min(max(duration, _DEBOUNCE_SECONDS), _MAX_PAUSE_SECONDS))


def _refresh_cache(store: Store) -> None:
    """Update the standby copy and swap it with the published one, so that neither a client nor the refresh blocks."""
    published = get_published_cache(store)
    standby = get_standby_cache(store)
    cached_names = _prepare_standby(published, standby)
    standby.manifest_path.unlink(missing_ok=True)
    try:
        cached_names = _update_database(store, standby.path, cached_names)
    except duckdb.Error:
        # The standby copy may be corrupted, and so may the published file that it was copied from.
        standby.remove()
        published.manifest_path.unlink(missing_ok=True)
        cached_names = _update_database(store, standby.path, None)
    _swap_files(published, standby)
    published.write_manifest(cached_names)


def _prepare_standby(published: CacheFile, standby: CacheFile) -> frozenset[str] | None:
    """Make `standby` safe to write, and return its points files' names. Return None if it must be built anew."""
    published_names = published.read_points_file_names()
    if published_names is not None and standby.is_unopened():
        standby_names = standby.read_points_file_names()
        if standby_names is not None:
            return standby_names
    standby.remove()
    if published_names is not None:
        shutil.copyfile(published.path, standby.path)
    return published_names


def _update_database(store: Store, path: Path, cached_names: frozenset[str] | None) -> frozenset[str]:
    """Update the file at `path`, which has the points of `cached_names`, and return the names that it then has."""
    with Database(store, sealed_only=True) as database:
        database.load_views(name for name in list_view_names() if not is_points_view(name))
        files = database.get_points_files()
        if cached_names is None or not can_reuse_cache(store, cached_names, files.values()):
            path.unlink(missing_ok=True)
            cached_names = frozenset()
        new_files = {
            run_id: points_path
            for run_id, points_path in files.items()
            if points_path.name not in cached_names and database.is_valid_points_file(points_path)
        }
        database.set_points_files(new_files)
        database.load_views(list_view_names())
        _copy_views(database.connection, path)
    return cached_names.union(points_path.name for points_path in new_files.values())


def _copy_views(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    """Write each view to the file at `path` as a table. Points are appended, and all other tables are replaced."""
    connection.execute(_RESOURCE_LIMITS)
    connection.execute(f"attach {quote_literal(path)} as standby (storage_version {quote_literal(_STORAGE_VERSION)})")
    for name in list_view_names():
        if is_points_view(name):
            connection.execute(f"create table if not exists standby.{name} as from {name} limit 0")
            connection.execute(f"insert into standby.{name} from {name}")
        else:
            connection.execute(f"create or replace table standby.{name} as from {name}")
    connection.execute("detach standby")


def _swap_files(published: CacheFile, standby: CacheFile) -> None:
    """Publish the file of `standby` atomically, and keep the previously published file as the next standby copy."""
    staging_path = published.path.with_suffix(".duckdb.new")
    shutil.move(standby.path, staging_path)
    # If the link fails, as it does across file systems, the next refresh copies the whole file.
    with suppress(OSError):
        if published.read_points_file_names() is not None:
            os.link(published.path, standby.path)
    # A client's write-ahead log belongs to the old file, but would be replayed into the new one.
    published.wal_path.unlink(missing_ok=True)
    staging_path.replace(published.path)
    # The manifest moves last, because until the swap the standby copy was the published file itself.
    with suppress(FileNotFoundError):
        published.manifest_path.replace(standby.manifest_path)


if __name__ == "__main__":
    os.nice(10)
    process_refresh_requests(Store(Path(sys.argv[1]), Path(sys.argv[2])), int(sys.argv[3]))
