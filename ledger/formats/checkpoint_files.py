"""What a checkpoint's name and file content show, without loading it."""

from __future__ import annotations

import re
from pathlib import Path, PurePath

_NUMBERED_STEM = re.compile(r"(?:model|ckpt|checkpoint|policy|agent|step|iter|iteration|epoch)[_=-]?([0-9]{1,18})$")
_ZIP_MAGIC = b"PK"


def get_checkpoint_iteration(name: str, file: Path) -> int | None:
    """Return the iteration in `name`, or else the one that `file` stores, or None.

    A number in `name` counts only after a word such as `model` or `step`, since a bare one could be a seed.
    """
    from ledger.formats.checkpoints import CheckpointFile

    named_iteration = CheckpointFile(Path(name)).named_iteration
    if named_iteration is not None:
        return named_iteration
    if match := _NUMBERED_STEM.search(PurePath(name).stem.lower()):
        return int(match[1])
    return CheckpointFile(file).stored_iteration if file.is_file() else None


def is_complete_checkpoint(file: Path) -> bool:
    """Return False if `file` is empty or detectably truncated. Torch writes a zip, whose index comes last."""
    import zipfile

    with file.open("rb") as stream:
        magic = stream.read(len(_ZIP_MAGIC))
    return zipfile.is_zipfile(file) if magic == _ZIP_MAGIC else bool(magic)
