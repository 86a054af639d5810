"""Evaluates what a command produced against its step: reports, episodes, outputs and checks."""

from __future__ import annotations

import time
from typing import NamedTuple

from msgspec.structs import replace

from ledger.errors import join_truncated
from ledger.formats import is_event_file
from ledger.runners.execution.check_results import create_recorded_check, format_check_failure
from ledger.runners.execution.episodes import score_episodes
from ledger.runners.execution.metric_collector import DEFAULT_REPORT, MetricCollector, log_derived_metrics
from ledger.runners.execution.reported_config import find_config_mismatches
from ledger.runners.execution.resuming import (
    RESUME_CHECK_EXPRESSION,
    find_inherited_output,
    inherit_points,
    store_resumable_checkpoints,
)
from ledger.runners.execution.run_context import RunContext
from ledger.runners.planning.hashing import list_in_place_changes
from ledger.runners.process.supervise import ProcessResult
from ledger.store.events import Artifact, Payload
from ledger.store.files import read_file_system_time
from ledger.store.stream import StreamOwner
from ledger.study.checks import CheckResult, evaluate_check
from ledger.study.history import History
from ledger.tracking.artifacts import create_output_artifact


class Evaluation(NamedTuple):
    """The events that end a run, and each reason why it did not complete."""

    events: list[Payload]
    failure_reasons: list[str]


class RunEvaluator:
    """Evaluates one run, once, after its command has exited and written `written_paths`."""

    def __init__(self, stream: StreamOwner, history: History, context: RunContext, written_paths: list[str]) -> None:
        self._stream = stream
        self._history = history
        self._context = context
        self._written_paths = written_paths
        self._root = context.workspace.path
        self._events: list[Payload] = []
        self._failure_reasons: list[str] = []

    def evaluate_run(self, collector: MetricCollector, process: ProcessResult) -> Evaluation:
        """Collect the run's last metrics, close `collector`, store the outputs and return the evaluation."""
        # Metrics are collected after a crash too, since tables disclose what a failed run had reported.
        self._collect_metrics(collector)
        has_valid_resume = self._check_resume()
        if not process.reason:
            self._evaluate_clean_exit()
            return Evaluation(self._events, self._failure_reasons)
        # A checkpoint that follows from a warm start, a failed resume or a changed input must not be resumed from.
        if self._context.step.resume and has_valid_resume and not process.violation and not self._list_changes():
            self._events += store_resumable_checkpoints(self._context, self._written_paths)
        return Evaluation(self._events, [process.reason])

    def _collect_metrics(self, collector: MetricCollector) -> None:
        collector.poll_event_files(self._root / path for path in self._written_paths if is_event_file(path))
        declared_patterns = self._context.step.report
        report_paths = []
        unmatched_patterns = []
        for pattern in [DEFAULT_REPORT] if declared_patterns is None else declared_patterns:
            matches = self._context.filter_paths(pattern, self._written_paths)
            report_paths += matches
            if not matches and declared_patterns:
                unmatched_patterns.append(pattern)
        for path in dict.fromkeys(report_paths):
            collector.collect_report(self._root / path)
        self._failure_reasons += collector.close()
        self._failure_reasons += (f"it wrote no report {pattern}" for pattern in unmatched_patterns)

    def _check_resume(self) -> bool:
        """Inherit the resumed attempts' points. Return False if the run was to resume, and restarted its steps."""
        if self._context.resume_point is None:
            return True
        result = inherit_points(self._stream, self._history, self._context.resume_point)
        if result is None:
            return True
        self._add_check_result(RESUME_CHECK_EXPRESSION, result)
        return result.passed

    def _evaluate_clean_exit(self) -> None:
        step = self._context.step
        if step.episodes:
            scores = score_episodes(self._stream, step.episodes, self._context)
            log_derived_metrics(self._stream, scores.metrics)
            self._failure_reasons += scores.errors
        for name, pattern in step.outputs.items():
            self._add_output(name, pattern)
        for template in step.checks:
            check = self._context.build_check(template)
            self._add_check_result(check.expression, evaluate_check(check, self._stream.finalize_points().metrics))
        for mismatch in find_config_mismatches(self._stream, self._context, self._written_paths):
            self._events.append(mismatch.to_event())
            self._failure_reasons.append(mismatch.message)
        if changes := self._list_changes():
            self._failure_reasons.append(f"changed while it ran: {join_truncated(changes)}")

    def _list_changes(self) -> list[str]:
        context = self._context
        return list_in_place_changes(context.worktree, context.resolved_plan, context.cell.step, context.cell.task)

    def _add_output(self, name: str, pattern: str) -> None:
        matches = self._context.filter_paths(pattern, self._written_paths)
        if len(matches) == 1:
            self._events.append(self._store_output(name, matches[0]))
            return
        if matches:
            mismatch = f"{len(matches)} files, not one: {join_truncated(matches, 3)}"
        elif inherited_output := find_inherited_output(self._history, self._context, name):
            self._events.append(inherited_output)
            return
        else:
            mismatch = "no file that it wrote"
        self._failure_reasons.append(f"output {name} ({self._context.expand_template(pattern)}) matches {mismatch}")

    def _store_output(self, name: str, relative_path: str) -> Artifact:
        path = self._root / relative_path
        artifact = create_output_artifact(self._stream.store, path, self._root, name)
        # The time is converted from the file system's clock to this host's, which the run's points use.
        age_ns = read_file_system_time(self._stream.directory / "clock") - path.stat().st_mtime_ns
        return replace(artifact, written_time=(time.time_ns() - age_ns) // 1000)

    def _add_check_result(self, expression: str, result: CheckResult) -> None:
        self._events.append(create_recorded_check(expression, result))
        if not result.passed:
            self._failure_reasons.append(format_check_failure(expression, result))
