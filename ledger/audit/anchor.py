"""The anchor format: the heads of all sealed streams in one small file, to commit, sign or publish."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ledger.errors import BadInput, Diagnostic
from ledger.store.heads import Head
from ledger.store.layout import FORMAT
from ledger.store.record import StreamRecord

_MAX_ANCHOR_BYTES = 256 << 20

type Heads = dict[tuple[str, str], Head]
"""By partition and stream id."""


class Anchor(NamedTuple):
    """The content of an anchor file."""

    store_id: str
    heads: Heads


def encode_anchor(store_id: str, sealed_streams: Iterable[StreamRecord]) -> bytes:
    """Return the content of an anchor. It has one sorted line per stream, so a later anchor only adds lines."""
    heads = {f"{stream.partition}/{stream.id}": f"{len(stream.hashes) - 1} {stream.head}" for stream in sealed_streams}
    document = {"format": FORMAT, "store": store_id, "heads": dict(sorted(heads.items()))}
    return json.dumps(document, indent=0).encode() + b"\n"


def read_anchor(path: Path) -> Anchor:
    """Return the anchor in the file `path`. Raise `BadInput` if the file is not a valid anchor."""
    try:
        if path.stat().st_size > _MAX_ANCHOR_BYTES:
            raise ValueError(f"it is over {_MAX_ANCHOR_BYTES >> 20} MiB")
        document = json.loads(path.read_bytes())
        heads: Heads = {}
        for stream_name, head_text in document["heads"].items():
            partition, stream_id = stream_name.split("/")
            seq, blake3 = head_text.split()
            heads[partition, stream_id] = Head(abs(int(seq)), blake3.lower())
        return Anchor(document["store"], heads)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it is not in the format that `ledger anchor` writes ({type(error).__name__}: {error})"
        hint = "copy it again from where it was published"
        raise BadInput(Diagnostic(f"cannot read the anchor {path}", cause, hint)) from None
