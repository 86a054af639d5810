"""Reads the records of a `run-*.wandb` file: protobuf messages in LevelDB's log format."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from zlib import crc32

from google.protobuf.message import DecodeError

from ledger.formats.documents import parse_json
from ledger.formats.imported_run import ImportDiagnostics
from ledger.formats.protobuf import get_message_class

_SCHEMA = """
name: "wandb.proto"
message_type { name: "Item"
  field { name: "key" number: 1 type: TYPE_BYTES }
  field { name: "nested_key" number: 2 type: TYPE_BYTES label: LABEL_REPEATED }
  field { name: "json" number: 16 type: TYPE_BYTES } }
message_type { name: "Items" field { name: "items" number: 1 type_name: "Item" label: LABEL_REPEATED } }
message_type { name: "Run"
  field { name: "config" number: 4 type_name: "Items" }
  field { name: "name" number: 8 type: TYPE_BYTES } }
message_type { name: "Record"
  field { name: "history" number: 2 type_name: "Items" }
  field { name: "config" number: 5 type_name: "Items" }
  field { name: "run" number: 17 type_name: "Run" } }
"""
_SIGNATURE = b":W&B\xe1\xbe\x00"
# A record is split into fragments, so that none crosses a block boundary.
_BLOCK_BYTES = 32768
# A fragment's checksum, length and type.
_FRAGMENT_HEADER = struct.Struct("<IHB")
_ZERO_FRAGMENT = 0
_FULL_FRAGMENT = 1
_LAST_FRAGMENT = 4


def read_log_records(path: Path, diagnostics: ImportDiagnostics) -> Iterator[Any]:
    """Yield each `Record` message. Stop at a truncated or corrupted record, and report it in `diagnostics`."""
    try:
        yield from map(get_message_class(_SCHEMA, "Record").FromString, _read_serialized_records(path))
    except EOFError:
        diagnostics.notes.append("its .wandb file is truncated: it ends inside a record")
    except (ValueError, DecodeError) as error:
        diagnostics.errors.append(f"its .wandb file is corrupted ({error}); the points before that were kept")


def parse_log_items(items: Iterable[Any]) -> dict[tuple[str, ...], Any]:
    """Return the values of `Item` messages by key path. Raise `ValueError` if a value is not JSON."""
    values = {}
    for item in items:
        key_path = tuple(key.decode(errors="replace") for key in item.nested_key or [item.key])
        values[key_path] = parse_json(item.json)
    return values


def _read_serialized_records(path: Path) -> Iterator[bytes]:
    """Yield each record's joined fragments. Raise `EOFError` at a truncation, and `ValueError` at a corruption."""
    with path.open("rb") as file:
        if not _SIGNATURE.startswith(file.read(len(_SIGNATURE))):
            raise ValueError("an unknown signature")
        fragments: list[bytes] = []
        while True:
            # The end of a block is padding if it is too short for a header.
            remaining_block_bytes = -file.tell() % _BLOCK_BYTES
            if remaining_block_bytes < _FRAGMENT_HEADER.size:
                file.read(remaining_block_bytes)
            offset = file.tell()
            header = file.read(_FRAGMENT_HEADER.size)
            if not header and not fragments:
                return
            checksum, length, fragment_type = _FRAGMENT_HEADER.unpack(header.ljust(_FRAGMENT_HEADER.size, b"\0"))
            fragment = file.read(length)
            if fragment_type == _ZERO_FRAGMENT or len(fragment) < length:
                raise EOFError
            # The checksum covers the type byte and the fragment.
            if crc32(fragment, crc32(header[-1:])) != checksum:
                raise ValueError(f"a bad checksum at byte {offset}")
            fragments.append(fragment)
            if fragment_type in (_FULL_FRAGMENT, _LAST_FRAGMENT):
                yield b"".join(fragments)
                fragments.clear()
