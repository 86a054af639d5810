"""Check that every gate's report was measured with the current config, input files and source."""

from pathlib import Path
from typing import Any

from envs.common.json_files import read_json
from envs.humanoid.cli import run_measurement
from envs.humanoid.inputs import RunInputs


def collect_metrics(inputs: RunInputs, reports: list[Path]) -> dict[str, Any]:
    """Print and count the `reports` whose hashes differ from those of `inputs`."""
    current_hashes = inputs.compute_hashes()
    stale_count = 0
    for path in reports:
        report_hashes = read_json(path).get("hash", {})
        if changed := [name for name, value in current_hashes.items() if report_hashes.get(name) != value]:
            print(f"{path} was measured with a different {', '.join(changed)}")
            stale_count += 1
    return {"reports": len(reports), "stale_reports": stale_count}


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__, reports={"type": Path, "nargs": "+", "required": True})
