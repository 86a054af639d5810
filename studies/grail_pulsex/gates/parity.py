"""A4: in a separate process, a newly loaded controller must reproduce the rollout's outputs from its observations."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from controllers.pulsex import LATENT_DIM, FrozenPulseXController
from envs.humanoid.cli import run_measurement
from envs.humanoid.inputs import RunInputs

ATOL = 1e-6
RTOL = 1e-5
FRAME_STRIDE = 8


def collect_metrics(inputs: RunInputs, trace: Path) -> dict[str, Any]:
    """Return the errors of `z_base` and the action against every `FRAME_STRIDE`th frame of the file `trace`."""
    device = inputs.config["device"]
    controller = FrozenPulseXController.from_checkpoint(inputs.files.controller, device=device)
    with np.load(trace) as arrays:
        names = ("observation", "z_base", "action")
        expected = {name: torch.tensor(arrays[name][::FRAME_STRIDE], device=device) for name in names}
        metrics: dict[str, Any] = {"trace_checkpoint": str(arrays["checkpoint_sha256"])}
    zero_residual = torch.zeros(1, LATENT_DIM, device=device)
    # One row at a time, as in the rollout: another batch size would change the order of summation.
    outputs = [controller(observation, zero_residual) for observation in torch.split(expected["observation"], 1)]
    z_base, _, action = map(torch.cat, zip(*outputs, strict=True))
    for name, actual in {"z_base": z_base, "action": action}.items():
        error = (actual - expected[name]).abs()
        metrics[f"{name}_error"] = error.max().item()
        metrics[f"{name}_share_of_tolerance"] = (error / (ATOL + RTOL * expected[name].abs())).max().item()
    return metrics | {"frames": len(outputs), "device": device, "dtype": str(action.dtype), "atol": ATOL, "rtol": RTOL}


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__, trace={"type": Path, "required": True})
