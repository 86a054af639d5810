"""Detects text that identifies a user or a host: user names, host names and absolute paths."""

from __future__ import annotations

import getpass
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from ledger.store.layout import Store

IDENTIFYING_ROLES = ("environment", "git", "place", "journal", "originals")
"""The roles of the blobs that always identify a user or a host."""

# Accounts and hosts that many machines share, and that are also common words in code.
_GENERIC_NAMES = {"root", "user", "admin", "runner", "ubuntu", "localhost", "host", "node", "vm", "test", "docker"}
# A shorter directory, or a shorter name in a binary file, would match by chance.
_MIN_DISTINCTIVE_LENGTH = 5

_BLOCK_BYTES = 8 << 20
_BLOCK_OVERLAP_BYTES = 1024
_BINARY_PROBE_BYTES = 8192
_PATH_CONTEXT_BYTES = 20

_PATH_IN_TEXT = re.compile(
    rb"(?:(?<![\w.~/}>)\]*$-])|(?<=file://)|(?<=\\n))/(?!(?:usr|bin|sbin|dev|proc|sys|etc)/)[\w@+.-]+/[\w@+.-]"
    rb"|\b[A-Z]:\\+\w+\\"
)
# Random bytes often look like a short path, so in binary files only the usual root directories match.
# `NAME/data/0` is a tensor in a torch checkpoint.
_PATH_IN_BINARY = re.compile(
    rb"/(?:home|Users|root|tmp|mnt|work|workspace|scratch|opt|var|media|nfs)/[\w.-]{3}"
    rb"|/data/(?:(?!\d)|(?<!\w/data/))[\w.-]{3}"
)


class IdentityScanner:
    """Searches for absolute paths, and for the names and directories of this process and of runs' `environments`."""

    def __init__(self, store: Store, environments: Iterable[Mapping[str, Any]]) -> None:
        names = {getpass.getuser(), os.uname().nodename}
        directories = {str(Path.home()), str(store.project_root)}
        for environment in environments:
            names.update(str(environment.get(key) or "") for key in ("host", "user"))
            directories.update(str(environment.get(key) or "") for key in ("home", "folder"))
        names |= {name.partition(".")[0] for name in names}
        lowercase_names = {name.lower() for name in names if name}
        self._names = sorted(map(os.fsencode, lowercase_names - _GENERIC_NAMES))
        self._directories = sorted(os.fsencode(path) for path in directories if len(path) >= _MIN_DISTINCTIVE_LENGTH)

    def find_in_bytes(self, content: bytes, *, is_binary: bool = False) -> str | None:
        """Return an identifying text in `content`, or None if there is none."""
        path_pattern = _PATH_IN_BINARY if is_binary else _PATH_IN_TEXT
        if path_match := path_pattern.search(content):
            excerpt = content[path_match.start() : path_match.end() + _PATH_CONTEXT_BYTES]
            return os.fsdecode(excerpt.partition(b'"')[0])
        lowercase_content = content.lower()
        for name in self._names:
            if is_binary and len(name) < _MIN_DISTINCTIVE_LENGTH:
                continue
            if _contains_word(lowercase_content, name):
                return os.fsdecode(name)
        for directory in self._directories:
            if directory in content:
                return os.fsdecode(directory)
        return None

    def find_in_file(self, file: IO[bytes]) -> str | None:
        """Return an identifying text in `file`, which may be of any size, or None if there is none."""
        block = file.read(_BLOCK_BYTES)
        is_binary = b"\0" in block[:_BINARY_PROBE_BYTES]
        overlap = b""
        while block:
            if match := self.find_in_bytes(overlap + block, is_binary=is_binary):
                return match
            overlap = block[-_BLOCK_OVERLAP_BYTES:]
            block = file.read(_BLOCK_BYTES)
        return None


def _contains_word(content: bytes, word: bytes) -> bool:
    # The substring test is much faster than the regular expression, and usually fails.
    return word in content and bool(re.search(rb"(?<![a-z0-9])" + re.escape(word) + rb"(?![a-z0-9])", content))
