"""Writes one writer's metric points to its journal. This is the hot path of `run.log`."""

from __future__ import annotations

import errno
import json
import math
import operator
import os
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import count
from os import write
from pathlib import Path
from time import time_ns
from typing import Any
from zlib import crc32

from ledger.errors import BadInput, Diagnostic
from ledger.redact import Redactor
from ledger.store import journal
from ledger.store.chain import encode_json
from ledger.store.files import generate_id, sync_paths
from ledger.store.journal import CRC_RESIDUE
from ledger.store.ranks import Rank

MAX_NESTING = 32
_SYNC_INTERVAL_SECONDS = 0.5
_MAX_CACHED_NAMES = 200_000
_MAX_EXACT_INTEGER = 2**53

# The most significant byte of a packed float64 shows cheaply whether it might be an integer that was rounded.
_MOST_SIGNIFICANT_BYTES = slice(journal.HEADER.size + 16 + 7, None, 8)
_UNROUNDED_BYTES = bytes(byte for byte in range(256) if not 0x43 <= byte & 0x7F < 0x7F)

type _Layout = tuple[Callable[..., bytes], bytes]
"""The function that packs a record for one tuple of names, and that record's header."""


class PointWriter:
    """Appends points to a new journal in `directory`. It is thread-safe."""

    def __init__(self, directory: Path, redactor: Redactor, rank: Rank | None = None) -> None:
        self._directory = directory
        self._journal_suffix = rank.journal_suffix if rank else ""
        self._redactor = redactor
        self._is_closed = False
        self._step = -1
        self._descriptor = -1
        self.detach()

    def detach(self) -> None:
        """Use a new journal for later points. A forked child calls this to leave the open journal to its parent."""
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._encoded_names: dict[str, bytes] = {}
        self._cached_name_count = 0
        self._tags = count(journal.FIRST_POINTS_TAG)
        self._lock = threading.RLock()
        self._stop_event = threading.Event()
        self._sync_error: OSError | None = None

    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Record `values` at `step`, which defaults to the previous step plus 1. They survive `kill -9` on return.

        Raise `BadInput` if a value is not a scalar or a string, or if the run has finished.
        """
        if step is None:
            step = self._step + 1
        try:
            names = tuple(values)
            if not names:
                return self.log_at(values, step, time_ns())
            # A name that was never logged raises KeyError, and so takes the general path.
            pack, header = self._layouts.get(names) or self._define_layout(names, self._encoded_names.__getitem__)
            body = pack(header, step, time_ns(), *values.values())
        except (KeyError, TypeError, AttributeError, struct.error):
            return self.log_at(values, step, time_ns())
        if body[_MOST_SIGNIFICANT_BYTES].translate(None, _UNROUNDED_BYTES):
            return self.log_at(values, step, time_ns())
        record = body + crc32(body, CRC_RESIDUE).to_bytes(4, "little")
        written_count = write(self._descriptor, record)
        if written_count != len(record):
            journal.undo_short_write(self._descriptor, written_count)
        self._step = step
        return None

    def log_at(self, values: Mapping[str, Any], step: Any, timestamp_ns: int) -> None:
        """Like `log`, with an explicit time. This general path handles new names, nesting, text and conversions."""
        step = _convert_step(step)
        if not isinstance(values, Mapping):
            cause = "`values` must be a mapping"
            raise BadInput(Diagnostic(f"cannot log a {type(values).__name__}", cause, 'run.log({"loss": 0.1})'))
        names = []
        numbers = []
        texts = {}
        for name, value in _flatten_values(values):
            number, text = (value, None) if type(value) is float else _convert_value(name, value)
            names.append(name)
            numbers.append(number)
            if text is not None:
                texts[json.loads(self._encode_name(name))] = self._redactor.redact_data(text, name)
        if names:
            pack, header = self._layouts.get(tuple(names)) or self._define_layout(tuple(names), self._encode_name)
            record = journal.append_checksum(pack(header, step, timestamp_ns, *numbers))
            if texts:
                record += journal.pack_document_record(journal.TEXTS_TAG, encode_json(texts))
            journal.append_record(self._descriptor, record)
        self._step = step

    def discard_points(self) -> None:
        """Delete all written points. This is only for points that were copied from files and will be copied again."""
        if self._descriptor >= 0:
            self._stop_event.set()
            self._path.unlink()
        self.detach()

    def close(self) -> None:
        """Make the journal durable and close it. Later calls of `log` raise `BadInput`."""
        with self._lock:
            self._is_closed = True
            self._layouts = {}
            self._stop_event.set()
            descriptor = self._descriptor
            self._descriptor = -1
        if descriptor >= 0:
            os.close(descriptor)
            sync_paths([self._path])

    def _define_layout(self, names: tuple[str, ...], encode_name: Callable[[str], bytes]) -> _Layout:
        """Assign a tag to a new tuple of names. A loop whose keys always change calls this at every step."""
        encoded_names = b",".join(map(encode_name, names))
        with self._lock:
            if self._is_closed:
                raise BadInput(Diagnostic("cannot log: the run has finished", hint="log inside the `with` block"))
            if error := self._sync_error:
                self._sync_error = None
                raise error
            if self._descriptor < 0:
                self._open_journal()
            if self._cached_name_count > _MAX_CACHED_NAMES:
                self._layouts = {}
                self._cached_name_count = 0
            tag = next(self._tags)
            definition = journal.pack_document_record(journal.NAMES_TAG, b"[%d,[%b]]" % (tag, encoded_names))
            journal.append_record(self._descriptor, definition)
            value_count = len(names)
            self._cached_name_count += value_count
            layout = _get_packer(value_count), journal.pack_header(tag, 16 + 8 * value_count)
            self._layouts[names] = layout
            return layout

    def _encode_name(self, name: str) -> bytes:
        """Return `name` as the journal stores it: redacted, and as JSON."""
        encoded_name = self._encoded_names.get(name)
        if encoded_name is None:
            if name.encode(errors="replace").decode() != name:
                raise BadInput(Diagnostic(f"cannot log {name!r}", "the name is not valid Unicode"))
            if len(self._encoded_names) > _MAX_CACHED_NAMES:
                self._encoded_names = {}
            encoded_name = encode_json(self._redactor.redact_text(name))
            self._encoded_names[name] = encoded_name
        return encoded_name

    def _open_journal(self) -> None:
        self._path = self._directory / f"{time_ns():020}-{generate_id()}{self._journal_suffix}.points"
        self._descriptor = journal.open_journal(self._path)
        threading.Thread(target=self._sync_until, args=[self._stop_event], name="ledger-sync", daemon=True).start()

    def _sync_until(self, stop_event: threading.Event) -> None:
        synced_size = 0
        while not stop_event.wait(_SYNC_INTERVAL_SECONDS):
            try:
                size = self._path.stat().st_size
                if size != synced_size:
                    sync_paths([self._path] if synced_size else [self._path, self._directory])
                    synced_size = size
            except OSError as error:
                if stop_event.is_set():
                    return
                if isinstance(error, FileNotFoundError):
                    error = FileNotFoundError(errno.ENOENT, "The run was sealed or removed", str(self._directory))
                self._sync_error = error
                # Without a cached layout, the next `log` calls `_define_layout`, which raises the error.
                self._layouts = {}


@cache
def _get_packer(value_count: int) -> Callable[..., bytes]:
    return struct.Struct(f"<{journal.HEADER.size}sqq{value_count}d").pack


def _flatten_values(values: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth > MAX_NESTING:
        raise BadInput(Diagnostic(f"cannot log '{prefix[:40]}'", f"it nests deeper than {MAX_NESTING} levels"))
    for key, value in values.items():
        if type(value) is not float and isinstance(value, Mapping):
            yield from _flatten_values(value, f"{prefix}{key}/", depth + 1)
        else:
            yield f"{prefix}{key}", value


def _convert_step(step: Any) -> int:
    try:
        integer = int(step) if isinstance(step, float) and step.is_integer() else operator.index(step)
    except TypeError:
        integer = None
    if integer is None or not -(2**63) <= integer < 2**63:
        raise BadInput(Diagnostic(f"cannot log at step {step!r}", "`step` must be a 64-bit integer"))
    return integer


def _convert_value(name: str, value: Any) -> tuple[float, str | None]:
    """Return `value` as a float, and also as text if a float cannot represent it."""
    try:
        scalar = value.item() if hasattr(value, "item") else value
        if scalar is None or isinstance(scalar, str):
            return math.nan, scalar
        if isinstance(scalar, int) and abs(scalar) > _MAX_EXACT_INTEGER:
            return (float(scalar) if scalar.bit_length() < 1024 else math.nan), str(scalar)
        return float(scalar), None
    except (TypeError, ValueError, RuntimeError):
        cause = f"its value is a {type(value).__name__}, not one number or a string"
        raise BadInput(Diagnostic(f"cannot log '{name}'", cause, "reduce it first, as in x.mean()")) from None
