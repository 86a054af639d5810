"""The config and files that a pick-and-place command runs on, and their hashes."""

from __future__ import annotations

import hashlib
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

# One module of each package that the task's code is in.
_SOURCE_MODULES = ("controllers.smplx", "envs.common.config", "envs.humanoid.inputs")


class InputFiles(NamedTuple):
    """The controller's checkpoint, the humanoid's MJCF and the motion file."""

    controller: Path
    humanoid: Path
    motion: Path


class RunInputs(NamedTuple):
    """The unparsed config and the input files of one command."""

    config: dict[str, Any]
    files: InputFiles

    def compute_hashes(self) -> dict[str, str]:
        """Return the SHA-256 of each file, of the config, and of the task's source.

        "source" covers the modules that Python imports, which may be an installed copy instead of the checkout.
        """
        contents = {name: path.read_bytes() for name, path in self.files._asdict().items()}
        contents["config"] = json.dumps(self.config).encode()
        contents["source"] = b"".join(path.read_bytes() for path in _list_source_files())
        return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def _list_source_files() -> list[Path]:
    paths = []
    for module_name in _SOURCE_MODULES:
        spec = find_spec(module_name)
        assert spec and spec.origin
        paths += sorted(Path(spec.origin).parent.glob("*.py"))
    return paths
