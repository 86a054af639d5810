"""Record one seed's config and input hashes in frozen.json, which training verifies, and report its budget."""

from pathlib import Path
from typing import Any

from envs.common.json_files import write_json
from envs.humanoid.cli import run_measurement
from envs.humanoid.inputs import RunInputs

from . import preflight


def collect_metrics(inputs: RunInputs, seed: int, after: Path) -> dict[str, Any]:
    """Write frozen.json, and return the budget and whether the preflight report `after` is stale."""
    write_json(Path("frozen.json"), inputs.compute_hashes() | {"seed": seed, "resolved": inputs.config})
    budget = {key: inputs.config[key] for key in ("num_envs", "iterations", "save_interval")}
    budget["steps"] = inputs.config["ppo"]["num_steps_per_env"]
    return preflight.collect_metrics(inputs, [after]) | budget


if __name__ == "__main__":
    run_measurement(
        collect_metrics, __doc__, seed={"type": int, "required": True}, after={"type": Path, "required": True}
    )
