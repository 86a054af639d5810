"""A1 to A3: the controller's import side effects, its tensor contract, and that it is frozen."""

import json
import subprocess
import sys
from typing import Any

import torch
from torch import Tensor, nn

from envs.humanoid.cli import run_measurement
from envs.humanoid.config import parse_config
from envs.humanoid.inputs import RunInputs
from envs.humanoid.task import load_controller

from .action_path import compute_max_error

FORBIDDEN_PACKAGES = {"envs", "ledger", "phc", "isaacgym", "isaaclab", "mjlab", "mujoco", "warp", "rsl_rl"}
BATCH_SIZE = 8
IMPORT_PROBE = """
import json, sys, torch
modules = set(sys.modules)
defaults = (torch.get_default_dtype(), torch.get_default_device())
import controllers.pulsex
defaults_changed = defaults != (torch.get_default_dtype(), torch.get_default_device())
print(json.dumps({"modules": list(set(sys.modules) - modules), "defaults_changed": defaults_changed}))
"""


def measure_import_effects() -> dict[str, int]:
    """Return how many `FORBIDDEN_PACKAGES` importing the controller loads, and whether it changes PyTorch's defaults.

    It uses a new interpreter, because this one has already imported several of those packages.
    """
    output = subprocess.check_output([sys.executable, "-c", IMPORT_PROBE], text=True)
    effects = json.loads(output.splitlines()[-1])
    packages = {module.partition(".")[0] for module in effects["modules"]}
    return {"forbidden_imports": len(packages & FORBIDDEN_PACKAGES), "defaults_changed": effects["defaults_changed"]}


def count_trainable_parameters(controller: nn.Module) -> dict[str, int]:
    """Return three counts that are all 0 if `controller` is frozen."""
    return {
        "trainable_parameters": sum(parameter.requires_grad for parameter in controller.parameters()),
        "parameters_with_gradient": sum(parameter.grad is not None for parameter in controller.parameters()),
        "modules_training": sum(module.training for module in controller.modules()),
    }


def count_rejected_inputs(controller: nn.Module, valid_arguments: dict[str, Tensor]) -> int:
    """Return how many of 5 invalid values per argument raise an error that contains the argument's name and shape."""
    rejected_count = 0
    for name, value in valid_arguments.items():
        for invalid_value in (value[:, 1:], value.double(), value.to("meta"), value * torch.nan, value + torch.inf):
            try:
                controller(**valid_arguments | {name: invalid_value})
            except (ValueError, RuntimeError) as error:
                rejected_count += name in str(error) and str(list(invalid_value.shape)) in str(error)
    return rejected_count


def collect_metrics(inputs: RunInputs) -> dict[str, Any]:
    """Run a forward and a backward pass in training mode, and return the gate's metrics."""
    residual_controller = load_controller(parse_config(inputs.config), inputs.files).train()
    controller = residual_controller.controller
    initial_digest = controller.compute_state_digest()
    mean = controller.running_mean
    variance = controller.running_var
    torch.manual_seed(0)
    observation = mean + 3 * variance.sqrt() * torch.randn(BATCH_SIZE, len(mean), device=mean.device)
    residual = (0.1 * torch.randn(BATCH_SIZE, residual_controller.residual_dim, device=mean.device)).requires_grad_()

    decoder_inputs = []
    decoder = controller.get_submodule("decoder")
    decoder.register_forward_pre_hook(lambda _, arguments: decoder_inputs.append(arguments[0]))
    z_base, z_exec, action = controller(observation, residual)
    action.sum().backward()
    # Restated here, so that the expected value does not depend on the controller's code.
    normalised = ((observation - mean) / (variance + 1e-5).sqrt()).clamp(-5, 5)
    expected_decoder_input = torch.cat([normalised[:, :778], z_exec], 1)
    zero_z_base, zero_z_exec, _ = controller(observation, torch.zeros_like(residual))
    valid_arguments = {"observation_2026": observation, "scaled_latent_residual_48": residual}
    return {
        **measure_import_effects(),
        **count_trainable_parameters(controller),
        "is_standin": controller.is_standin,
        "parameters": sum(parameter.numel() for parameter in controller.parameters()),
        "observation_width": len(mean),
        "least_variance": variance.min().item(),
        "latent_width": z_exec.shape[1],
        "action_width": action.shape[1],
        "bad_inputs_refused": count_rejected_inputs(controller, valid_arguments),
        "zero_residual_gap": compute_max_error(zero_z_exec, zero_z_base),
        "sum_gap": compute_max_error(z_exec, z_base + residual),
        "cancellation_error": compute_max_error(z_exec - z_base, residual),
        "decoder_input_gap": compute_max_error(decoder_inputs[0], expected_decoder_input),
        "digest_before": initial_digest,
        "digest_after": controller.compute_state_digest(),
    }


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__)
