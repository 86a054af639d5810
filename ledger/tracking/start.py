"""Captures the start of a run, in the same way for `ledger.start`, `runner exec` and `runner launch`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ledger.source.environment import Interpreter, compute_environment_hashes, describe_environment
from ledger.source.scope import compute_source_hash, select_source_entries
from ledger.source.snapshot import take_snapshot
from ledger.source.worktree import read_git_state
from ledger.store.events import RunStart
from ledger.store.kinds import RunOrigin
from ledger.store.layout import EXPLORATORY_PARTITION, Store
from ledger.store.stream import StreamOwner


def begin_exploratory_run(
    store: Store,
    *,
    name: str,
    origin: RunOrigin,
    command: Sequence[str],
    config: Any,
    interpreter: Interpreter | None,
    editable_roots: Mapping[str, Path] = {},
    report_patterns: Sequence[str] = (),
) -> StreamOwner:
    """Snapshot the project and the editable installs outside it, record a run's start, and return its stream."""
    # The command is redacted first, so that a secret in it is already known when the source is read.
    redacted_command = store.redactor.redact_command(command)
    snapshot = take_snapshot(store, store.project_root)
    blobs = {"snapshot": snapshot.id, "git": store.blobs.put_json(read_git_state(store.project_root, store.redactor))}
    if report_patterns:
        blobs["reports"] = store.blobs.put_json(store.redactor.redact_command(report_patterns))  # For `runner init`.
    for package_name, root in editable_roots.items():
        if not root.is_relative_to(store.project_root):
            blobs[f"snapshot:{package_name}"] = take_snapshot(store, root, input_paths=[store.project_root]).id
    start = RunStart(
        name=name,
        origin=origin,
        source_hash=compute_source_hash(select_source_entries(snapshot.entries)),
        environment_hashes={},
        blobs=blobs,
        seed=get_config_seed(config),
    )
    stream = StreamOwner.open(store, EXPLORATORY_PARTITION)
    environment = describe_environment(interpreter, os.environ, store.redactor)
    record_start(stream, start, command=redacted_command, config=config, environment=environment)
    return stream


def record_start(
    stream: StreamOwner, start: RunStart, *, command: Sequence[str], config: Any, environment: Mapping[str, Any]
) -> None:
    """Write `start` as the first event of `stream`, after adding the environment's hashes and three redacted blobs.

    Whatever may name a host, a user or a path goes into a blob, which an export can omit.
    """
    store = stream.store
    blobs = {}
    if config is not None:
        blobs["config"] = store.blobs.put_json(store.redactor.redact_data(config))
    blobs["command"] = store.blobs.put_json(store.redactor.redact_command(command))
    blobs["environment"] = store.blobs.put_json(environment)
    name = store.redactor.redact_text(start.name)
    environment_hashes = compute_environment_hashes(environment)
    stream.begin(replace(start, name=name, environment_hashes=environment_hashes, blobs=blobs | start.blobs))


def get_config_seed(config: Any) -> int | None:
    """Return the top-level `seed` of `config`, or None. A negative seed requests a random one, so it gives None."""
    seed = config.get("seed") if isinstance(config, Mapping) else None
    return seed if type(seed) is int and 0 <= seed < 2**63 else None
