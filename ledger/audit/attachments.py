"""Finds the lineage links that `ledger attach` supplied for a run."""

from __future__ import annotations

from collections.abc import Mapping

from ledger.store.events import Attachment
from ledger.store.record import StreamRecord, iter_openings


def list_import_chain(streams: Mapping[str, StreamRecord], run: StreamRecord) -> list[str]:
    """Return the id of `run`, followed by those of the earlier imports that it supersedes, newest first."""
    run_ids = [run.id]
    while run_ids[-1] in streams:
        superseded_id = streams[run_ids[-1]].superseded_run_id
        if superseded_id is None or superseded_id in run_ids:
            break
        run_ids.append(superseded_id)
    return run_ids


def find_attachments(streams: Mapping[str, StreamRecord], run: StreamRecord, link: str) -> list[Attachment]:
    """Return the attachments of `link` to `run` or to an import that it supersedes, oldest first."""
    run_ids = list_import_chain(streams, run)
    matches = [
        (stream.start_time, attachment)
        for stream, attachment in iter_openings(streams.values(), Attachment)
        if attachment.run_id in run_ids and attachment.link == link
    ]
    matches.sort(key=lambda match: match[0])
    return [attachment for _, attachment in matches]
