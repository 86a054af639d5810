"""The commands that export, push and pull the store, and drop its blobs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from ledger.cli.common import repeatable_option, write_stdout
from ledger.cli.completion import FILES, RUNS, STUDIES
from ledger.errors import logger
from ledger.query.rendering import format_text_grid

if TYPE_CHECKING:
    from ledger.sharing.garbage_collection import BlobInfo
    from ledger.sharing.merge import MergeResult

_MAX_LISTED_BLOBS = 20


@click.command()
@click.argument("path", metavar="FILE", type=click.Path(dir_okay=False))
@click.option("--study", metavar="NAME", shell_complete=STUDIES, help="Only this study.")
@click.option("--max-size", metavar="SIZE", help="Omit larger checkpoints, logs and source files.")
@click.option("--anonymous", is_flag=True, help="Omit each blob with a host name, user name or absolute path.")
def export(path: str, study: str | None, max_size: str | None, anonymous: bool) -> None:
    """Write the store's finished runs to one FILE, which `ledger pull` reads."""
    from ledger.api.sharing import export_store

    result = export_store(path, study=study, max_size=max_size, anonymous=anonymous)
    message = f"exported {result.run_count:,} runs to {result.path} ({result.byte_count / 1e6:,.1f} MB)"
    for reason, blob_count in result.omitted_blob_counts.items():
        message += f"; {blob_count} blobs omitted as {reason}"
    logger.info(message)


@click.command()
@click.argument("remote", shell_complete=FILES)
def push(remote: str) -> None:
    """Copy new runs to REMOTE: a directory, or s3://BUCKET/PREFIX. It becomes a store if it is new."""
    from ledger.api.sharing import push_store

    _log_merge_result("pushed", push_store(remote))


@click.command()
@click.argument("remote", shell_complete=FILES)
@click.option("--freed", "include_freed", is_flag=True, help="Also restore the blobs that `ledger gc` freed here.")
def pull(remote: str, include_freed: bool) -> None:
    """Copy new runs from REMOTE: an export, a pushed directory or bucket, or another project."""
    from ledger.api.sharing import pull_store

    _log_merge_result("pulled", pull_store(remote, include_freed=include_freed))


@click.command()
@click.argument("hashes", metavar="[HASH]...", nargs=-1)
@repeatable_option("--run", "runs", metavar="RUN", complete=RUNS, help="Only this run's outputs and log.")
@click.option("--larger-than", metavar="SIZE", help="Only blobs above this size.")
@click.option("--containing", metavar="TEXT", help="Only blobs that contain this text, such as a leaked token.")
@click.option("--purge", is_flag=True, help="For a leak: no pull restores the blobs, and other stores drop them too.")
@click.option("--evidence", "include_evidence", is_flag=True, help="Drop the blobs even if a table depends on them.")
@click.option("--reason", default="", help="Why the blobs are dropped. It is recorded.")
@click.option("--dry-run", is_flag=True, help="List the selected blobs, and drop nothing.")
def gc(
    hashes: tuple[str, ...],
    runs: tuple[str, ...],
    larger_than: str | None,
    containing: str | None,
    purge: bool,
    include_evidence: bool,
    reason: str,
    dry_run: bool,
) -> None:
    """Free or purge the selected blobs. With none selected, list the largest."""
    from ledger.api.sharing import delete_temporary_files, drop_blobs, list_blobs

    if not dry_run:
        delete_temporary_files()
    if not hashes and not runs and larger_than is None and not containing:
        blobs = list_blobs()
        _print_blobs(blobs[:_MAX_LISTED_BLOBS])
        logger.info(f"the store contains {_format_total(blobs)}; nothing was dropped")
        return
    blobs, drop_kind = drop_blobs(
        hashes,
        runs=runs,
        larger_than=larger_than,
        containing=containing or None,
        reason=reason,
        purge=purge,
        include_evidence=include_evidence,
        dry_run=dry_run,
    )
    _print_blobs(blobs)
    if drop_kind is None:
        logger.info(f"selected {_format_total(blobs)}; nothing was dropped")
    else:
        logger.info(f"{drop_kind} {_format_total(blobs)}. Copies in run directories and earlier exports remain.")


def _log_merge_result(verb: str, result: MergeResult) -> None:
    message = (
        f"{verb} {result.run_count:,} new runs and {result.file_count:,} files ({result.byte_count / 1e6:,.1f} MB)"
    )
    if result.absent_blob_count:
        message += f"; {result.absent_blob_count} blobs were omitted by the sending store, and are absent"
    logger.info(message)


def _print_blobs(blobs: list[BlobInfo]) -> None:
    rows = []
    for blob in blobs:
        run_prefix = blob.stream_id and blob.stream_id[:8]
        evidence_flag = "yes" if blob.is_evidence else ""
        rows.append((blob.blake3[:12], f"{blob.size:,}", blob.role, blob.path, run_prefix, evidence_flag))
    write_stdout(format_text_grid(("blob", "bytes", "role", "path", "run", "evidence"), rows))


def _format_total(blobs: list[BlobInfo]) -> str:
    return f"{len(blobs):,} blobs, {sum(blob.size for blob in blobs) / 1e6:,.1f} MB"
