"""Reads a checkpoint's iteration from its file name and its content. Pickle opcodes are parsed, never executed."""

from __future__ import annotations

import io
import pickletools
import re
import zipfile
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path

_MAX_PICKLE_BYTES = 16 << 20
_ITERATION_KEYS = ("iter", "epoch")
# The file names of rsl_rl, rl_games and Lightning.
_ITERATION_IN_NAME = re.compile(r"^model_([0-9]{1,18})\.|ep_?([0-9]{1,18})_?rew|^epoch=([0-9]{1,18})\b")
# In torch's legacy format, a magic number, a version and the platform precede the object, each as a pickle.
_LEGACY_FORMAT_PICKLE_COUNT = 4
_ZIP_SIGNATURE = b"PK"
_PICKLE_SIGNATURE = b"\x80"
_SUPPORTED_COMPRESSION = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_CORRUPTION_ERRORS = (ValueError, OSError, OverflowError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class CheckpointFile:
    """A checkpoint file at `path`. Its content is read only for `stored_iteration`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        match = _ITERATION_IN_NAME.search(path.name)
        self.named_iteration = int(match[match.lastindex or 0]) if match else None
        """The iteration in the file name, or None."""

    @cached_property
    def stored_iteration(self) -> int | None:
        """The iteration in the content, or None if it has none or is unreadable."""
        with suppress(*_CORRUPTION_ERRORS):
            pickle_stream = io.BytesIO(self._read_pickle_bytes())
            for _ in range(_LEGACY_FORMAT_PICKLE_COUNT):
                iteration = _find_top_level_iteration(pickle_stream)
                if iteration is not None:
                    return iteration
        return None

    @property
    def iteration(self) -> int | None:
        """The named iteration, or else the stored one: old releases of rsl_rl stored 0 in every periodic checkpoint."""
        return self.stored_iteration if self.named_iteration is None else self.named_iteration

    def _read_pickle_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            signature = file.read(len(_ZIP_SIGNATURE))
            if signature.startswith(_PICKLE_SIGNATURE):
                return signature + file.read(_MAX_PICKLE_BYTES)
            if signature != _ZIP_SIGNATURE:
                return b""
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    if member.compress_type in _SUPPORTED_COMPRESSION and member.filename.endswith("/data.pkl"):
                        return archive.open(member).read(_MAX_PICKLE_BYTES)
        return b""


def _find_top_level_iteration(pickle_stream: io.BytesIO) -> int | None:
    """Return the iteration in the outermost dict of the next pickle, whose items are under exactly one mark."""
    mark_depth = 0
    previous_value: object = None
    memo: dict[object, object] = {}
    for opcode, argument, _ in pickletools.genops(pickle_stream):
        if opcode.name == "FRAME":
            continue
        if opcode.name.endswith(("PUT", "MEMOIZE")):
            memo[len(memo) if argument is None else argument] = previous_value
            continue
        value = memo.get(argument) if opcode.name.endswith("GET") else argument
        if mark_depth == 1 and previous_value in _ITERATION_KEYS and type(value) is int and 0 <= value < 2**63:
            return value
        if opcode.name == "MARK":
            mark_depth += 1
        elif pickletools.markobject in opcode.stack_before:
            mark_depth -= 1
        previous_value = value
    return None
