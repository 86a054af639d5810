"""Formats a run's details, and the differences between two runs, for a terminal."""

from __future__ import annotations

from typing import Any

from ledger.errors import escape_control_characters
from ledger.query.lookup import RunDetails
from ledger.query.rendering import format_text_grid
from ledger.query.run_diff import RunDiff


def format_run_details(run: RunDetails) -> str:
    """Return the fields of `run`, followed by a grid each for its checks, metrics and artifacts, if it has any."""
    first_field, *other_fields = _list_fields(run)
    grids = [format_text_grid(first_field, other_fields)]
    if run.checks:
        checks = [(check.expression, check.passed, check.value, check.bound, check.error) for check in run.checks]
        grids.append(format_text_grid(("check", "passed", "value", "bound", "problem"), checks))
    if run.results:
        grids.append(format_text_grid(("metric", "last value"), run.results.items()))
    if run.artifacts:
        files = [(file.role, file.name, file.path, file.blake3[:16], file.size) for file in run.artifacts]
        grids.append(format_text_grid(("file", "name", "path", "blake3", "bytes"), files))
    return "\n".join(grids)


def format_run_diff(diff: RunDiff) -> str:
    """Return each section of `diff`, with one line per difference."""
    lines = []
    for section, changes in diff._asdict().items():
        lines.append(f"{section}:" if changes else f"{section}: same")
        lines += (f"  {change}" for change in changes)
    return "".join(escape_control_characters(line) + "\n" for line in lines)


def _list_fields(run: RunDetails) -> list[tuple[str, Any]]:
    """Return the name and value of each non-empty field, with the long JSON documents summarized."""
    fields = run.to_json()
    for name in ("command", "git", "environment", "checks", "results", "artifacts", "notes"):
        del fields[name]
    fields["evidence"] = ", ".join(stream_id[:8] for stream_id in run.evidence)
    fields["command"] = run.command_line
    if isinstance(run.git, dict):
        worktree_state = "with uncommitted changes" if run.git["dirty"] else "clean"
        fields["git"] = run.git["note"] or f"{run.git['commit']} on {run.git['branch']}, {worktree_state}"
    if isinstance(run.environment, dict):
        gpu_models = filter(None, run.environment["gpus"]["models"])
        fields["host"] = " ".join([run.environment["host"], *gpu_models])
        if run.environment["python"]:
            fields["python"] = f"{run.environment['python']} at {run.environment['executable']}"
    non_empty_fields = [(name, value) for name, value in fields.items() if value not in (None, "", {})]
    return non_empty_fields + [("note", note) for note in run.notes]
