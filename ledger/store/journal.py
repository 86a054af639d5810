"""The append-only file that one writer owns while its run is live. Each checksummed record takes one `write`."""

from __future__ import annotations

import errno
import json
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from ledger.errors import Damaged, Diagnostic

# A record is its length, its tag, the CRC of those two, the payload, and the CRC of all preceding bytes.
HEADER = struct.Struct("<III")
_LENGTH_AND_TAG = struct.Struct("<II")
_CRC_BYTES = 4
_FRAME_BYTES = HEADER.size + _CRC_BYTES

# CRC-32 has this value after any message that is followed by its own CRC. Each record's CRC also starts from it,
# so any sequence of valid records ends on it, and one call verifies them all.
CRC_RESIDUE = 0x2144DF1C

EVENT_TAG = 0
NAMES_TAG = 1
TEXTS_TAG = 2
FIRST_POINTS_TAG = 3

MAX_RECORD_BYTES = 64 << 20
_BLOCK_BYTES = 2 << 20


class Block(NamedTuple):
    """Consecutive records that are complete and verified."""

    content: bytes
    offsets: list[int]
    """The start of each record in `content`, followed by the end of the last one."""
    tags: list[int]

    def decode_documents(self, indices: Iterable[int]) -> list[Any]:
        """Return the JSON payloads of the records at `indices`, parsed in one call."""
        content, offsets = self.content, self.offsets
        payloads = [content[offsets[index] + HEADER.size : offsets[index + 1] - _CRC_BYTES] for index in indices]
        return list(json.loads(b"[%b]" % b",".join(payloads)))


def pack_header(tag: int, payload_bytes: int) -> bytes:
    """Return a record's header. Raise `ValueError` if `payload_bytes` exceeds `MAX_RECORD_BYTES`."""
    if payload_bytes > MAX_RECORD_BYTES:
        raise ValueError(f"a record of {payload_bytes} bytes exceeds the limit of {MAX_RECORD_BYTES >> 20} MiB")
    fields = _LENGTH_AND_TAG.pack(payload_bytes + _FRAME_BYTES, tag)
    return fields + crc32(fields).to_bytes(_CRC_BYTES, "little")


def append_checksum(body: bytes) -> bytes:
    """Return the complete record for `body`, which is a header and a payload."""
    return body + crc32(body, CRC_RESIDUE).to_bytes(_CRC_BYTES, "little")


def pack_document_record(tag: int, document: bytes) -> bytes:
    """Return the record for the JSON `document`, padded, like every record, to a multiple of 8 bytes."""
    payload = document + b" " * (-len(document) % 8)
    return append_checksum(pack_header(tag, len(payload)) + payload)


def open_journal(path: Path) -> int:
    """Open or create the journal at `path` for appending, and return its file descriptor."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)


def append_record(descriptor: int, record: bytes) -> None:
    """Append all of `record`, or raise `OSError` and leave the journal unchanged."""
    written_count = os.write(descriptor, record)
    if written_count != len(record):
        undo_short_write(descriptor, written_count)


def undo_short_write(descriptor: int, written_count: int) -> None:
    """Remove a partial record, which the next one would turn into corruption, and raise `OSError`."""
    os.ftruncate(descriptor, os.fstat(descriptor).st_size - written_count)
    raise OSError(errno.ENOSPC, "No space left for the ledger's journal; this record was not written")


def read_blocks(path: Path) -> Iterator[Block]:
    """Yield the records that the journal has now.

    An invalid last record is the result of a crash, and is skipped. Raise `Damaged` at any other invalid record.
    """
    with path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        position = 0
        while position + _FRAME_BYTES <= file_size:
            file.seek(position)
            header = file.read(HEADER.size).ljust(HEADER.size, b"\0")
            length, _, header_crc = HEADER.unpack(header)
            is_header_valid = crc32(header[: _LENGTH_AND_TAG.size]) == header_crc and length >= _FRAME_BYTES
            if is_header_valid:
                file.seek(position)
                read_size = min(max(length, _BLOCK_BYTES), file_size - position)
                block = _parse_valid_records(file.read(read_size))
                if block.tags:
                    yield block
                    position += block.offsets[-1]
                    continue
            # A power failure can leave the file longer than its data, padded with zeros.
            file.seek(position + (length if is_header_valid else HEADER.size))
            remainder = file.read(max(0, file_size - file.tell()))
            if remainder.strip(b"\0"):
                raise Damaged(Diagnostic(f"{path.name} has a bad record at byte {position}"))
            return


def _parse_valid_records(content: bytes) -> Block:
    """Return the records at the start of `content`, up to the first incomplete or invalid one."""
    offsets = []
    tags = []
    position = 0
    content_size = len(content)
    unpack_header = HEADER.unpack_from
    while position + _FRAME_BYTES <= content_size:
        length, tag, _ = unpack_header(content, position)
        if length < _FRAME_BYTES or position + length > content_size:
            break
        offsets.append(position)
        tags.append(tag)
        position += length
    offsets.append(position)
    view = memoryview(content)
    if crc32(view[:position], CRC_RESIDUE) == CRC_RESIDUE:
        return Block(content, offsets, tags)
    valid_count = 0
    while crc32(view[offsets[valid_count] : offsets[valid_count + 1]], CRC_RESIDUE) == CRC_RESIDUE:
        valid_count += 1
    return Block(content, offsets[: valid_count + 1], tags[:valid_count])
