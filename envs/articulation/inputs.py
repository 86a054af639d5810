"""The files that an articulation command runs on."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class InputFiles(NamedTuple):
    """The controller's checkpoint, the humanoid's MJCF, the reference file and the object's MJCF."""

    controller: Path
    humanoid: Path
    reference: Path
    object: Path
