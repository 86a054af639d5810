"""Takes a snapshot: every source file as it is on disk, regardless of what git has committed or staged."""

from __future__ import annotations

import os
import stat
from collections import Counter
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from ledger.errors import BadInput, Diagnostic, join_truncated, logger
from ledger.redact import is_credential_file
from ledger.source.manifest import FileMode, ManifestEntry, put_manifest
from ledger.source.scope import is_study_file
from ledger.source.stat_cache import StatCache
from ledger.source.worktree import list_files
from ledger.source.written import list_generated_files
from ledger.store.dropped import read_dropped_blobs
from ledger.store.file_names import format_partition_name
from ledger.store.files import hash_bytes, hash_file, list_directory, read_file
from ledger.store.kinds import DropKind
from ledger.store.layout import ANCHOR_NAME, DATABASE_NAME, MAINTENANCE_PARTITION, Store

MAX_STORED_FILE_BYTES = 64 << 20
MAX_SNAPSHOT_BYTES = 2 << 30
MAX_SNAPSHOT_FILES = 200_000

# Ignored directories that no command needs, and that are therefore not reported as excluded.
_UNREPORTED_DIRECTORY_SUFFIXES = ("__pycache__/", "_cache/", ".egg-info/", ".git/")


class Snapshot(NamedTuple):
    """The files of a source tree. `id` is the hash of its manifest."""

    id: str
    entries: list[ManifestEntry]
    excluded_paths: list[str]
    """Ignored paths and credential files, which a failing command may have needed."""


def take_snapshot(
    store: Store, root: Path, *, study_path: str = "", input_paths: Iterable[Path] = (), store_contents: bool = True
) -> Snapshot:
    """Hash the source under `root`, and return its snapshot. It includes `study_path`, and excludes `input_paths`.

    With `store_contents`, the files' content is added to the store's next batch of blobs.
    Raise `BadInput` if git cannot read `root`, or if the source exceeds the size limits.
    """
    file_stats, excluded_paths = _list_source_files(store, root, study_path, input_paths)
    _validate_snapshot_size(root, file_stats)
    reader = _SourceReader(store, root, study_path, store_contents=store_contents)
    cache = StatCache(store, "source", root)
    entries = []
    for path, file_stat in file_stats.items():
        cached_fields = cache.get(path, file_stat)
        entry = ManifestEntry(path, _get_file_mode(file_stat), *cached_fields) if cached_fields else None
        if entry is None or (store_contents and not _is_stored(store, entry)):
            try:
                entry = reader.read_entry(path, file_stat)
            except FileNotFoundError:
                continue
            cache.set(path, file_stat, [entry.blake3, entry.size, entry.stored_blob])
        entries.append(entry)
    cache.save()
    snapshot = Snapshot(put_manifest(store.blobs, entries), entries, excluded_paths)
    oversized_paths = [entry.path for entry in entries if entry.size > MAX_STORED_FILE_BYTES]
    if store_contents and oversized_paths:
        limit_mib = MAX_STORED_FILE_BYTES >> 20
        logger.info(f"note: over {limit_mib} MiB, so hashed but not stored: {join_truncated(oversized_paths)}")
    return snapshot


def put_redacted_blob(store: Store, path: str, content: bytes) -> str | None:
    """Store the `content` of the file at `path` with its secrets redacted, and return the blob's hash.

    Return None for a credential file or purged content. Unless the blob is exact, a private copy is stored too.
    """
    return _put_content(store, content, _redact_content(store, path, content, _get_purged_blobs(store)))


class _SourceReader:
    """Reads, redacts and hashes the files of one snapshot."""

    def __init__(self, store: Store, root: Path, study_path: str, *, store_contents: bool) -> None:
        self._store = store
        self._root = root
        self._study_path = study_path
        self._store_contents = store_contents

    def read_entry(self, path: str, file_stat: os.stat_result) -> ManifestEntry:
        """Return the entry of `path`, which is relative to the root, after storing its content if requested."""
        full_path = f"{self._root}/{path}"
        mode = _get_file_mode(file_stat)
        if file_stat.st_size > MAX_STORED_FILE_BYTES:
            return ManifestEntry(path, mode, hash_file(full_path), file_stat.st_size, None)
        if mode == FileMode.LINK:
            target = os.fsencode(os.readlink(full_path))
            blake3 = self._store.blobs.put(target) if self._store_contents else hash_bytes(target)
            return ManifestEntry(path, mode, blake3, len(target), blake3)

        content = read_file(full_path)
        if path == self._study_path or is_study_file(path):
            # No run needs a study file's exact content, so not even the hash depends on its secrets.
            content = self._store.redactor.redact_bytes(content)
        redacted_content = _redact_content(self._store, path, content, self._purged_blobs)
        if self._store_contents:
            stored_blob = _put_content(self._store, content, redacted_content)
            self._store.blobs.commit(only_if_full=True)
        else:
            stored_blob = None if redacted_content is None else hash_bytes(redacted_content)
        return ManifestEntry(path, mode, hash_bytes(content), len(content), stored_blob)

    @cached_property
    def _purged_blobs(self) -> set[str]:
        return _get_purged_blobs(self._store)


def _get_file_mode(file_stat: os.stat_result) -> FileMode:
    if stat.S_ISLNK(file_stat.st_mode):
        return FileMode.LINK
    return FileMode.EXECUTABLE if file_stat.st_mode & stat.S_IXUSR else FileMode.FILE


def _redact_content(store: Store, path: str, content: bytes, purged_blobs: set[str]) -> bytes | None:
    """Return the form of `content` that may be shared: the same object, a redacted copy, or None for nothing."""
    if is_credential_file(path):
        return None
    redacted_content = store.redactor.redact_file(path, content)
    # A file that leaked and was purged may still be in the worktree.
    if purged_blobs and hash_bytes(redacted_content) in purged_blobs:
        return None
    return redacted_content


def _put_content(store: Store, content: bytes, redacted_content: bytes | None) -> str | None:
    if redacted_content is not content:
        store.create_runs_subdirectory()
        store.blobs.put_private(content)
    return None if redacted_content is None else store.blobs.put(redacted_content)


def _get_purged_blobs(store: Store) -> set[str]:
    file_names = list_directory(store.path / format_partition_name(MAINTENANCE_PARTITION))
    return _read_purged_blobs(store, tuple(file_names))


@lru_cache(maxsize=1)
def _read_purged_blobs(store: Store, _maintenance_file_names: tuple[str, ...]) -> set[str]:
    """Return the purged hashes. The file names are only a cache key, so that a later purge invalidates the cache."""
    return {blob for blob, drop_kind in read_dropped_blobs(store).items() if drop_kind == DropKind.PURGED}


def _is_stored(store: Store, entry: ManifestEntry) -> bool:
    """Return whether `store` has every blob that reading the file of `entry` would add."""
    if entry.stored_blob == entry.blake3:
        return store.blobs.has(entry.blake3)
    if entry.size > MAX_STORED_FILE_BYTES:
        return True
    return store.blobs.has_private(entry.blake3) and (entry.stored_blob is None or store.blobs.has(entry.stored_blob))


def _list_source_files(
    store: Store, root: Path, study_path: str, input_paths: Iterable[Path]
) -> tuple[dict[str, os.stat_result], list[str]]:
    """Return the `lstat` of each source file, sorted by path, and the paths for `Snapshot.excluded_paths`."""
    listing = list_files(root)
    credential_paths = set(filter(is_credential_file, listing.untracked))
    candidates = {*listing.tracked, *listing.untracked}
    if study_path:
        candidates.add(study_path)
    paths = sorted(candidates - credential_paths)

    # Gatebook's own files and the declared inputs are not source.
    managed_paths = {
        str(path.relative_to(root))
        for path in (store.path, store.runs_directory, store.database_path, *input_paths, *list_generated_files(store))
        if path.is_relative_to(root)
    }
    skipped_prefixes = (
        *(f"{path}/" for path in managed_paths),
        *_find_non_source_directories(paths, study_path),
        DATABASE_NAME,
        ANCHOR_NAME,
    )
    file_stats = {}
    for path in paths:
        if path in managed_paths or path.startswith(skipped_prefixes) or "__pycache__/" in path:
            continue
        try:
            file_stat = os.lstat(f"{root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISLNK(file_stat.st_mode):
            # Git may still list the files of a directory that the link has replaced.
            skipped_prefixes += (f"{path}/",)
        elif not stat.S_ISREG(file_stat.st_mode):
            continue
        file_stats[path] = file_stat

    excluded_paths = set(credential_paths)
    for path in listing.ignored:
        if path in managed_paths or path.startswith(skipped_prefixes) or path.endswith(_UNREPORTED_DIRECTORY_SUFFIXES):
            continue
        if not _contains_only(root, path, managed_paths):
            excluded_paths.add(path)
    return file_stats, sorted(excluded_paths)


def _find_non_source_directories(paths: list[str], study_path: str) -> list[str]:
    """Return each study's evidence directory and each virtual environment, with a trailing slash."""
    directories = []
    for path in paths:
        if path == study_path or is_study_file(path):
            directories.append(os.path.join(os.path.dirname(path), "evidence/"))
        elif path.endswith("/pyvenv.cfg"):
            directories.append(path.removesuffix("pyvenv.cfg"))
    return directories


def _contains_only(root: Path, directory: str, paths: set[str]) -> bool:
    """Return whether `directory`, which ends in a slash, contains some of `paths` and nothing else."""
    contains_any = any(path.startswith(directory) for path in paths)
    return contains_any and all(directory + name in paths for name in list_directory(root / directory))


def _validate_snapshot_size(root: Path, file_stats: dict[str, os.stat_result]) -> None:
    stored_sizes = {
        path: file_stat.st_size for path, file_stat in file_stats.items() if file_stat.st_size <= MAX_STORED_FILE_BYTES
    }
    total_bytes = sum(stored_sizes.values())
    if len(file_stats) <= MAX_SNAPSHOT_FILES and total_bytes <= MAX_SNAPSHOT_BYTES:
        return
    # Each file also counts as a fixed size, so that both limits have the same weight.
    top_level_weights: Counter[str] = Counter()
    for path, size in stored_sizes.items():
        top_level_weights[path.partition("/")[0]] += size + MAX_SNAPSHOT_BYTES // MAX_SNAPSHOT_FILES
    largest_name, _ = top_level_weights.most_common(1)[0]
    raise BadInput(
        Diagnostic(
            f"cannot snapshot {root}",
            f"it has {len(file_stats):,} files of {total_bytes >> 20:,} MiB that git does not ignore, "
            f"and the limits are {MAX_SNAPSHOT_FILES:,} and {MAX_SNAPSHOT_BYTES >> 20:,} MiB",
            f"add data and logs to .gitignore; the largest part is {largest_name}",
        )
    )
