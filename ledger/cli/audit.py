"""The commands that verify and anchor the store."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from ledger.cli.common import ExitCode, format_option, write_stdout
from ledger.errors import escape_control_characters, logger
from ledger.query.rendering import format_strict_json

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ledger.audit.lineage import CheckpointTrace
    from ledger.audit.verify import AuditResult


@click.command()
@click.argument("paths", metavar="[CHECKPOINT]...", nargs=-1, type=click.Path())
@click.option(
    "--anchor", "anchors", multiple=True, type=click.Path(dir_okay=False), help="Also check against this anchor."
)
@format_option("table", "json")
def verify(paths: tuple[str, ...], anchors: tuple[str, ...], output_format: str) -> None:
    """Audit the whole store, or trace each CHECKPOINT to its run. Exits 1 on a fault or an untraceable file."""
    from ledger.api.audit import verify_checkpoints, verify_store

    document: object
    lines: list[str] = []
    if paths:
        traces = verify_checkpoints(paths, anchors)
        document = [trace.to_json() for trace in traces]
        for trace in traces:
            lines += _format_trace(trace)
        is_ok = all(trace.ok for trace in traces)
    else:
        audit = verify_store(anchors)
        document = audit.to_json()
        lines += _format_audit(audit)
        is_ok = audit.ok
    if output_format == "json":
        write_stdout(format_strict_json(document))
    else:
        write_stdout("".join(f"{escape_control_characters(line)}\n" for line in lines))
    sys.exit(ExitCode.SUCCESS if is_ok else ExitCode.FAILURE)


@click.command()
@click.argument("path", metavar="[FILE]", required=False, type=click.Path(dir_okay=False))
def anchor(path: str | None) -> None:
    """Write every stream's head to FILE (ledger.anchor at the project's root), to commit, sign or publish."""
    from ledger.api.audit import write_anchor

    result = write_anchor(path)
    logger.info(f"anchored {result.stream_count} streams in {result.path}")


def _format_trace(trace: CheckpointTrace) -> Iterator[str]:
    yield f"{trace.verdict}: {trace.path}"
    yield f"  {trace.explanation}"
    for name, link in trace.links.items():
        yield f"  {name:<8} {'found' if link.is_found else 'MISSING':<8} {link.detail}"
    if not trace.links:
        yield f"  missing: {', '.join(trace.missing_links)}"
    for cited_run in trace.evidence:
        yield f"  after    {cited_run}"
    for error in trace.errors:
        yield f"  fault    {error}"


def _format_audit(audit: AuditResult) -> Iterator[str]:
    # The output calls an error a "fault", like the JSON key, so that it differs from the command's own `error:` lines.
    for error in audit.errors:
        subject = error.stream_id
        if error.stream_id in audit.stream_names:
            subject += f" ({audit.stream_names[error.stream_id]})"
        yield f"fault: {subject}: {error.message}" if subject else f"fault: {error.message}"
        yield f"  at {error.location}"
    for notice in audit.notices:
        yield f"notice: {notice}"
    yield (
        f"{'ok' if audit.ok else 'FAILED'}: {len(audit.errors)} faults in {audit.run_count:,} runs, "
        f"{audit.event_count:,} events, {audit.point_count:,} points, {audit.decision_count:,} launch decisions and "
        f"{audit.file_count:,} files ({audit.byte_count / 1e6:,.1f} MB)"
    )
    if not audit.ok:
        yield "next: move each corrupted file out of the store, then `ledger pull` from a valid copy"
