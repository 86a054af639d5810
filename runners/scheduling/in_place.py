"""Runs any command in the working directory and records it as an exploratory run, for `runner exec`."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ledger.errors import join_truncated, logger
from ledger.formats.configs import find_reported_seed, parse_integer, read_config
from ledger.runners.execution.metric_collector import DEFAULT_REPORT, MetricCollector
from ledger.runners.process.attribution import FileAttributor
from ledger.runners.process.interpreter import add_startup_hook, find_python
from ledger.runners.process.signals import SignalMonitor
from ledger.runners.process.supervise import Command, ProcessResult, supervise_command
from ledger.runners.results import ExecResult, Interrupted
from ledger.source.inputs import hash_input
from ledger.source.written import register_redirected_output
from ledger.store.events import Artifact, Payload, ReportedConfig, RunEnd
from ledger.store.kinds import RunOrigin, RunStatus
from ledger.store.layout import Store
from ledger.store.stream import StreamOwner, seal_lost_streams
from ledger.tracking.artifacts import create_input_artifact, create_output_artifact
from ledger.tracking.start import begin_exploratory_run, get_config_seed

_SEED_FLAGS = ("--seed", "--agent.seed")


def execute_in_place(store: Store, arguments: list[str], name: str | None, report_patterns: list[str]) -> ExecResult:
    """Run the command `arguments`, record it in `store`, and return its result. Raise `Interrupted` for a signal."""
    register_redirected_output(store)
    store.create()
    seal_lost_streams(store)
    working_directory = Path.cwd()
    with SignalMonitor() as signals, _begin_run(store, arguments, name, working_directory, report_patterns) as stream:
        logger.info(f"run {stream.id[:8]}")
        attributor = FileAttributor(stream, working_directory)
        recorder = _FileRecorder(stream, attributor, _parse_seed_argument(arguments))
        environment = add_startup_hook(os.environ) | attributor.environment
        command = Command(arguments, working_directory, environment, has_stdin=True)
        process = supervise_command(stream, command, signals, recorder.poll_files)
        outputs = recorder.finish_recording(report_patterns)
        result = ExecResult(stream.id, _get_status(process), process.exit_code, process.reason)
        stream.seal([*outputs, RunEnd(result.status, result.exit_code, result.reason)])

    reason_suffix = f": {result.reason}" if result.reason else ""
    logger.info(f"run {stream.id[:8]}: {result.status}{reason_suffix}")
    if signals.received_signal:
        raise Interrupted(signals.received_signal, result)
    return result


class _FileRecorder:
    """Records a command's config and inputs as soon as they appear, so that a lost run still has them."""

    def __init__(self, stream: StreamOwner, attributor: FileAttributor, requested_seed: int | None) -> None:
        self._stream = stream
        self._store = stream.store
        self._attributor = attributor
        self._collector = MetricCollector(stream)
        self._requested_seed = requested_seed
        self._input_paths: set[Path] = set()
        self._has_read_config = False

    def poll_files(self) -> None:
        """Record the metrics, input checkpoints and config that have appeared since the last call."""
        self._attributor.poll_files()
        event_files = self._attributor.find_event_files()
        self._collector.poll_event_files(event_files)
        for path in self._attributor.find_input_checkpoints():
            if path not in self._input_paths:
                self._input_paths.add(path)
                with suppress(FileNotFoundError):
                    digest = hash_input(self._store, path)
                    self._append_once(create_input_artifact(self._store, path, self._store.project_root, digest))
        # A trainer saves its config before it logs, so the config files are complete once an event file exists.
        if event_files and not self._has_read_config:
            _, config_paths = self._attributor.find_config_files()
            if config_paths:
                self._record_config()

    def finish_recording(self, report_patterns: list[str]) -> list[Artifact]:
        """Record what remains, and return the events for the checkpoints that the command did not record itself."""
        self.poll_files()
        if not self._has_read_config:
            self._record_config()
        self._collect_reports(report_patterns)
        for error in self._collector.close():
            logger.warning(error)
        output_paths, ambiguous_paths = self._attributor.find_output_checkpoints()
        if ambiguous_paths:
            paths = join_truncated(map(os.path.relpath, ambiguous_paths), 3)
            logger.warning(f"not recorded, since another run may have written them: {paths}")
        recorded_artifacts = self._read_payloads(Artifact)
        artifacts = (create_output_artifact(self._store, path, self._store.project_root) for path in output_paths)
        return [artifact for artifact in artifacts if artifact not in recorded_artifacts]

    def _collect_reports(self, patterns: list[str]) -> None:
        report_paths = self._attributor.find_reports(patterns or [DEFAULT_REPORT])
        for path in report_paths:
            self._collector.collect_report(path)
        for pattern in patterns:
            if not self._attributor.find_reports([pattern]):
                logger.warning(f"it wrote no report {pattern}")
        if not report_paths:
            self._suggest_report()

    def _suggest_report(self) -> None:
        candidates = self._attributor.find_candidate_reports()
        if not candidates:
            return
        first = candidates[0]
        pattern = first.name if first.parent == Path.cwd() else f"**/{first.name}"
        paths = join_truncated(map(os.path.relpath, candidates), 3)
        logger.info(f"note: it wrote {paths}; to read metrics from there: --report {shlex.quote(pattern)}")

    def _record_config(self) -> None:
        """Record the config and the seed, except for what the command has reported through `ledger.start`."""
        self._has_read_config = True
        earlier_reports = self._read_payloads(ReportedConfig)
        if any(report.seed is not None for report in earlier_reports):
            return
        config, warnings = read_config(*self._attributor.find_config_files())
        seed, seed_note = find_reported_seed(config)
        if seed is None and seed_note is None:
            seed = self._requested_seed
        elif self._requested_seed is not None and self._requested_seed != seed:
            warnings.append(f"the command asked for seed {self._requested_seed}, but its config says otherwise")
        if seed_note:
            warnings.append(seed_note)
        for warning in warnings:
            logger.warning(self._store.redactor.redact_text(warning))
        blobs = {}
        if config and not earlier_reports:
            blobs["config"] = self._store.blobs.put_json(self._store.redactor.redact_data(config))
        if blobs or seed is not None:
            self._append_once(ReportedConfig(seed=seed, blobs=blobs))

    def _append_once(self, payload: Payload) -> None:
        if payload not in self._read_payloads(type(payload)):
            self._stream.append(payload)

    def _read_payloads[P: Payload](self, payload_type: type[P]) -> list[P]:
        """Return what this recorder, or the command through `ledger.start`, has recorded so far."""
        return self._stream.read_record().get_payloads(payload_type)


def _get_status(process: ProcessResult) -> RunStatus:
    if process.interrupted:
        return RunStatus.INTERRUPTED
    return RunStatus.FAILED if process.reason else RunStatus.COMPLETED


def _parse_seed_argument(arguments: list[str]) -> int | None:
    """Return the last seed flag's value, as argparse would. A negative seed requests a random one, and gives None."""
    tokens = []
    for argument in arguments:
        tokens += argument.split("=", 1)
    seeds = [parse_integer(value) for flag, value in pairwise(tokens) if flag in _SEED_FLAGS]
    return get_config_seed({"seed": seeds[-1]}) if seeds else None


def _begin_run(
    store: Store, arguments: list[str], name: str | None, working_directory: Path, report_patterns: list[str]
) -> StreamOwner:
    redacted_arguments = store.redactor.redact_command(arguments)
    script = next((argument for argument in redacted_arguments if argument.endswith(".py")), redacted_arguments[0])
    environment = {"UV_PROJECT_ENVIRONMENT": str(store.project_root / ".venv"), **os.environ}
    python = find_python(arguments, environment, working_directory)
    return begin_exploratory_run(
        store,
        name=name or os.path.basename(script),
        origin=RunOrigin.EXEC,
        command=redacted_arguments,
        config=None,
        interpreter=python.interpreter if python else None,
        editable_roots=python.editable_roots if python else {},
        report_patterns=report_patterns,
    )
