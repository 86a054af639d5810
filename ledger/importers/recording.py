"""Records the launches of one run directory as runs. Each run is written atomically."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from ledger.errors import join_truncated
from ledger.formats.checkpoints import CheckpointFile
from ledger.formats.configs import find_reported_seed
from ledger.formats.imported_run import ImportDiagnostics, ImportedRun
from ledger.formats.mlflow import read_mlflow_run
from ledger.formats.run_directories import RunDirectory, RunFormat
from ledger.formats.trainer_logs import read_trainer_run
from ledger.formats.wandb import read_wandb_run
from ledger.importers.import_index import ImportIndex
from ledger.importers.launches import Launch, LaunchRange, split_launches
from ledger.importers.resume import BaseCheckpoint, find_base_checkpoint
from ledger.source.inputs import ContentDigest, hash_input, is_lfs_pointer
from ledger.source.stat_cache import StatCache
from ledger.store.events import EXTERNAL_PATH_BLOB, Artifact, ImportedCheckpoint, ImportedStart, RunEnd
from ledger.store.files import hash_file, hash_json
from ledger.store.kinds import RunOrigin, RunStatus
from ledger.store.layout import EXPLORATORY_PARTITION, Store
from ledger.store.point_reader import summarize_arrays
from ledger.store.stream import StreamOwner, seal_lost_streams
from ledger.tracking.artifacts import (
    create_input_artifact,
    create_output_artifact,
    create_unstored_output_artifact,
)

_READERS: dict[RunFormat, Callable[[RunDirectory], ImportedRun]] = {
    RunFormat.TRAINER_LOGS: read_trainer_run,
    RunFormat.MLFLOW: read_mlflow_run,
    RunFormat.WANDB: read_wandb_run,
}

# Parts and launch keys are stored, and compared by later imports, so these two values are fixed.
_IDENTITY_HASH_DIGITS = 24
_STORED_CHECKPOINT_PREFIX = "stored "

_CONFIG_OVERWRITTEN_REASON = "several launches shared its directory, and each overwrote the config"
_GIT_STATES = {True: "with uncommitted changes", False: "clean", None: "perhaps with changes"}
_HOST_IN_EVENT_FILE_NAME = re.compile(r"\.tfevents\.[0-9]+\.(.+?)(?:\.[0-9]+\.[0-9]+.*)?$")


class RunImport(NamedTuple):
    """The result of importing one launch from `directory`."""

    name: str
    directory: Path
    run_id: str | None
    """None if nothing in the directory could be read."""
    is_new: bool
    """Whether this import recorded the run. If not, `notes` is empty and both counts are 0."""
    notes: list[str]
    errors: list[str]
    """What could not be read."""
    point_count: int = 0
    checkpoint_count: int = 0


class DirectoryImporter:
    """Imports the launches in `directory` that `index` does not have. A run without a name gets `default_name`."""

    def __init__(
        self, store: Store, index: ImportIndex, directory: RunDirectory, default_name: str, *, store_checkpoints: bool
    ) -> None:
        self._store = store
        self._index = index
        self._directory = directory
        self._store_checkpoints = store_checkpoints
        self._run = _READERS[directory.format](directory)
        self._name = _remove_host_name(self._run.name or default_name, directory)
        self._hash_cache = StatCache(store, "import", directory.path)
        self._checkpoint_pointers = [path for path in directory.checkpoint_files if is_lfs_pointer(path)]
        # These are redacted first: the redactor remembers their secrets, and removes them from all later text.
        self._config = store.redactor.redact_data(self._run.config)
        self._command = store.redactor.redact_command(self._run.command or [])

    def import_launches(self) -> Iterator[RunImport]:
        """Import each launch, and yield its result."""
        checkpoints = [
            CheckpointFile(path) for path in self._directory.checkpoint_files if path not in self._checkpoint_pointers
        ]
        for launch in split_launches(self._run.histories, checkpoints):
            yield self._import_launch(launch)
        self._hash_cache.save()

    def _import_launch(self, launch: Launch) -> RunImport:
        name = self._name + launch.name_suffix
        diagnostics = ImportDiagnostics(list(self._run.diagnostics.notes), list(self._run.diagnostics.errors))
        if launch.note:
            diagnostics.notes.insert(0, launch.note)
        skipped = RunImport(name, self._directory.path, None, is_new=False, notes=[], errors=diagnostics.errors)

        data_paths = list(launch.history.paths) if launch.history else []
        data_paths += (checkpoint.path for checkpoint in launch.checkpoints)
        if not data_paths and diagnostics.errors and self._run.config is None:
            return skipped

        digests = {path: self._hash_file(path) for path in [*data_paths, *self._list_shared_paths(launch)]}
        parts = self._compute_parts(launch, digests)
        # Many runs share a config, so a launch that has no other file must match exactly.
        existing_run_id = self._index.find_run_with_parts(parts, exact=not data_paths)
        if existing_run_id:
            return skipped._replace(run_id=existing_run_id)

        with StreamOwner.open(self._store, EXPLORATORY_PARTITION) as stream:
            try:
                point_count = self._write_run(stream, launch, digests, sorted(parts), diagnostics)
            except Exception:
                # The stream has no event yet, so sealing it as lost deletes it.
                stream.release()
                seal_lost_streams(self._store)
                raise
        return RunImport(
            name,
            self._directory.path,
            stream.id,
            is_new=True,
            notes=diagnostics.notes,
            errors=diagnostics.errors,
            point_count=point_count,
            checkpoint_count=len(launch.checkpoints),
        )

    def _list_shared_paths(self, launch: Launch) -> list[Path]:
        """Return the files that all launches share, which count towards only the launch that owns the config."""
        if not launch.owns_config:
            return []
        event_pointers = filter(is_lfs_pointer, self._directory.event_files)
        return [*self._run.metadata_paths, *self._checkpoint_pointers, *event_pointers]

    def _hash_file(self, path: Path) -> ContentDigest:
        stat_result = path.stat()
        blake3 = self._hash_cache.get(str(path), stat_result) or hash_file(path)
        self._hash_cache.set(str(path), stat_result, blake3)
        return ContentDigest(blake3, stat_result.st_size)

    def _compute_parts(self, launch: Launch, digests: dict[Path, ContentDigest]) -> frozenset[str]:
        """Return the launch's identity. A stored checkpoint adds a part, so that storing it later is a new import."""
        parts = {digest.blake3[:_IDENTITY_HASH_DIGITS] for digest in digests.values()}
        if self._store_checkpoints:
            for checkpoint in launch.checkpoints:
                parts.add(_STORED_CHECKPOINT_PREFIX + digests[checkpoint.path].blake3[:_IDENTITY_HASH_DIGITS])
        return frozenset(parts)

    def _write_run(
        self,
        stream: StreamOwner,
        launch: Launch,
        digests: dict[Path, ContentDigest],
        parts: list[str],
        diagnostics: ImportDiagnostics,
    ) -> int:
        """Write the launch to `stream`, seal it, and return its number of points."""
        launch_range = LaunchRange()
        point_count = self._write_points(stream, launch, launch_range, diagnostics)

        config = self._config if launch.owns_config else None
        base = find_base_checkpoint(self._directory.path, config, launch_range.first_iteration)
        artifacts = []
        if base.path:
            diagnostics.notes.append(
                f"it resumed from {base.path.name}: its config names that run, "
                f"and its steps begin at {launch_range.first_iteration}"
            )
            base_digest = hash_input(self._store, base.path)
            artifacts.append(create_input_artifact(self._store, base.path, self._directory.path, base_digest))
        for checkpoint in launch.checkpoints:
            artifacts.append(self._create_checkpoint_artifact(checkpoint, digests[checkpoint.path]))
        diagnostics.notes += self._iter_checkpoint_notes(launch, launch_range)

        start = replace(self._create_start(launch, parts, base, diagnostics), blobs=self._put_start_blobs(digests))
        stream.seal_atomically(start, artifacts, RunEnd(RunStatus.IMPORTED), self._get_time_range(launch, launch_range))
        self._index.add_run(stream.id, start)
        return point_count

    def _write_points(
        self, stream: StreamOwner, launch: Launch, launch_range: LaunchRange, diagnostics: ImportDiagnostics
    ) -> int:
        """Write the launch's points, extend `launch_range` to cover them, and return their number."""
        redact_text = self._store.redactor.redact_text
        blocks = launch.read_blocks(launch_range, diagnostics)
        redacted_blocks = (block._replace(names=list(map(redact_text, block.names))) for block in blocks)
        summary = stream.finalize_points(partial(summarize_arrays, redacted_blocks))
        return sum(metric.point_count for metric in summary.metrics.values())

    def _create_checkpoint_artifact(self, checkpoint: CheckpointFile, digest: ContentDigest) -> Artifact:
        if self._store_checkpoints:
            artifact = create_output_artifact(self._store, checkpoint.path, self._directory.path)
        else:
            artifact = create_unstored_output_artifact(self._store, checkpoint.path, self._directory.path, digest)
        self._store.blobs.commit(only_if_full=True)
        artifact = replace(
            artifact, named_iteration=checkpoint.named_iteration, stored_iteration=checkpoint.stored_iteration
        )
        return ImportedCheckpoint(**asdict(artifact))

    def _iter_checkpoint_notes(self, launch: Launch, launch_range: LaunchRange) -> Iterator[str]:
        for checkpoint in launch.checkpoints:
            named = checkpoint.named_iteration
            stored = checkpoint.stored_iteration
            if named is not None and stored is not None and named != stored:
                yield f"{checkpoint.path.name} is named for iteration {named}, but stores iteration {stored}"
        max_iteration = max((checkpoint.iteration or 0 for checkpoint in launch.checkpoints), default=0)
        last_iteration = launch_range.last_iteration
        if last_iteration is not None and max_iteration > last_iteration:
            yield f"its points end at iteration {last_iteration}, but its checkpoints reach {max_iteration}"
        if self._checkpoint_pointers and launch.owns_config:
            relative_paths = (path.relative_to(self._directory.path) for path in self._checkpoint_pointers)
            yield f"Git LFS pointers, not checkpoints, and so not recorded: {join_truncated(relative_paths, 3)}"

    def _create_start(
        self, launch: Launch, parts: list[str], base: BaseCheckpoint, diagnostics: ImportDiagnostics
    ) -> ImportedStart:
        """Return the start event without its blobs. Add the last notes to `diagnostics`, and redact all of them."""
        config_unknown_reason = None
        if self._config and not launch.owns_config:
            config_unknown_reason = _CONFIG_OVERWRITTEN_REASON
            diagnostics.notes.append(f"its config and seed may be a later launch's: {_CONFIG_OVERWRITTEN_REASON}")
        launch_key, superseded_run_id = self._identify_launch(launch, parts)
        if superseded_run_id:
            diagnostics.notes.append(f"it supersedes run {superseded_run_id[:8]}, an earlier import of the same launch")
        seed, seed_note = find_reported_seed(self._config)
        if seed_note:
            diagnostics.notes.append(seed_note)

        redact_text = self._store.redactor.redact_text
        diagnostics.notes = list(map(redact_text, diagnostics.notes))
        diagnostics.errors = list(map(redact_text, diagnostics.errors))
        stored_notes = [*diagnostics.errors, *diagnostics.notes]
        if base.unknown_reason:
            stored_notes.append(base.unknown_reason)
        return ImportedStart(
            name=redact_text(self._name + launch.name_suffix),
            origin=RunOrigin.IMPORT,
            source_hash=None,
            environment_hashes={},
            seed=seed,
            launch_key=launch_key,
            parts=parts,
            supersedes=superseded_run_id,
            notes=stored_notes,
            base_unknown=base.unknown_reason,
            config_unknown=config_unknown_reason,
            seed_unknown=config_unknown_reason,
        )

    def _identify_launch(self, launch: Launch, parts: list[str]) -> tuple[str, str | None]:
        """Return the launch's key, and the id of the run that has an earlier state of the launch, if any."""
        # Until it has points, a launch is identified only by its path, and by still having all its earlier files.
        path_key = hash_json([str(self._directory.path), launch.name_suffix])[:_IDENTITY_HASH_DIGITS]
        run_id_by_path = self._index.find_current_run(path_key, available_parts=parts)
        if launch.history is None:
            return path_key, run_id_by_path
        history_key = hash_json([self._directory.path.name, launch.history.identity])[:_IDENTITY_HASH_DIGITS]
        return history_key, self._index.find_current_run(history_key) or run_id_by_path

    def _put_start_blobs(self, digests: dict[Path, ContentDigest]) -> dict[str, str]:
        """Store the non-empty documents of the start event, and return their hashes by role."""
        redact_data = self._store.redactor.redact_data
        file_rows = [[str(path), digest.blake3, digest.size] for path, digest in digests.items()]
        documents = {
            "config": self._config,
            "command": self._command,
            "git": redact_data(_build_git_document(self._run)),
            EXTERNAL_PATH_BLOB: redact_data(str(self._directory.path)),
            "originals": redact_data({"files": file_rows, **self._run.original_documents}),
        }
        return {role: self._store.blobs.put_json(document) for role, document in documents.items() if document}

    def _get_time_range(self, launch: Launch, launch_range: LaunchRange) -> tuple[int, int] | None:
        """Return when the launch ran, so that runs are listed by that time and not by the time of the import."""
        history_start_time = launch.history.start_time if launch.history else 0
        start_time = self._run.start_time or history_start_time or launch_range.start_time
        return (start_time, max(start_time, launch_range.end_time)) if start_time else None


def _build_git_document(run: ImportedRun) -> dict[str, Any] | None:
    if run.commit is None and run.is_dirty is None:
        return None
    note = f"{run.commit or 'an unknown commit'}, {_GIT_STATES[run.is_dirty]}, according to the run directory"
    return {"commit": run.commit, "branch": None, "dirty": run.is_dirty, "remotes": {}, "note": note}


def _remove_host_name(run_name: str, directory: RunDirectory) -> str:
    """Return `run_name` without the host name that `SummaryWriter()` appends. An event file's name identifies it."""
    for path in directory.event_files:
        if host_match := _HOST_IN_EVENT_FILE_NAME.search(path.name):
            run_name = re.sub(rf"(?<=-[0-9][0-9])_{re.escape(host_match[1])}", "", run_name)
    return run_name
