"""Isaac Lab's environment, which `./run --isaaclab` creates."""

from project import REPO

ISAAC_BIN = REPO / ".venv-isaaclab" / "bin"
