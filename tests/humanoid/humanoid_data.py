"""Reference data, random checkpoints, configs and assertion helpers for the humanoid tests."""

import shutil
import tomllib
from itertools import pairwise

import numpy as np
import pytest
import torch
from project import REPO
from torch.utils._python_dispatch import TorchDispatchMode

from controllers.observation import Bodies

REFERENCE_DATA_DIRECTORY = REPO.parent / "shared" / "humanoid"


def require_reference_file(name):
    """Return the path of the reference file `name`, or skip the test if it is missing."""
    path = REFERENCE_DATA_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"../shared/humanoid/{name} is reference data that is kept outside the repository")
    return path


def load_golden(name):
    """Return the tensors that the upstream code produced for the fixture `name`."""
    arrays = np.load(require_reference_file(f"golden/{name}.npz"))
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


def load_golden_bodies():
    """Return the simulated and the reference bodies of the golden observation."""
    golden = load_golden("observation")
    state = Bodies(*(golden[f"body_{field}"] for field in Bodies._fields))
    reference = Bodies(*(golden[f"ref_body_{field}"] for field in Bodies._fields))
    return state, reference


def compute_max_error(actual, expected):
    """Return the largest absolute difference between two tensors of the same shape."""
    assert actual.shape == expected.shape
    return (actual - expected).abs().max().item()


def create_random_checkpoint(layout, hidden_dims=(9, 7, 5)):
    """Return a checkpoint with random weights in `layout`, "pulsex" or "phcx"."""

    def get_mlp_shapes(name, *dims):
        return {f"{name}.{2 * index}": shape for index, shape in enumerate(pairwise(dims))}

    if layout == "pulsex":
        shapes = get_mlp_shapes("z_mlp", 2026, *hidden_dims, 240) | get_mlp_shapes("actor_mlp", 826, *hidden_dims)
        shapes["z_mu"] = (240, 48)
    else:
        shapes = get_mlp_shapes("pnn.actors.0", 2026, *hidden_dims, *hidden_dims, 153)
    shapes["mu"] = (hidden_dims[-1], 153)
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for name, (input_dim, output_dim) in sorted(shapes.items()):
        weights[f"a2c_network.{name}.weight"] = torch.randn(output_dim, input_dim, generator=generator) / input_dim**0.5
        weights[f"a2c_network.{name}.bias"] = 0.1 * torch.randn(output_dim, generator=generator)
    mean, variance = torch.rand(2, 2026, generator=generator, dtype=torch.float64)
    return {"model": weights, "running_mean_std": {"running_mean": mean, "running_var": variance}}


def build_pick_place_config(**overrides):
    """Return the canonical study's config on plain MuJoCo. A dict in `overrides` updates the table of its name."""
    config = tomllib.loads((REPO / "studies/grail_pulsex/study.toml").read_text())["config"]
    config |= {"simulator": "mujoco", "device": "cpu"}
    for key, value in overrides.items():
        config[key] = config[key] | value if isinstance(value, dict) else value
    return config


def copy_study(project, *directories):
    """Commit `directories` and the shared code to `project`, whose commands then import that copy."""
    ignore = shutil.ignore_patterns("__pycache__", "evidence", "real")
    for directory in ("controllers", "envs/common", "envs/humanoid", *directories):
        shutil.copytree(REPO / directory, project.root / directory, ignore=ignore)
    project.commit()
    project.env |= {"PYTHONPATH": str(project.root), "OMP_NUM_THREADS": "1", "WANDB_MODE": "disabled"}


class HostSyncDetector(TorchDispatchMode):
    """Records the operations that would synchronise the host with a GPU, or copy data to it."""

    SYNCHRONISING_OPERATIONS = ("_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "is_nonzero", "equal")

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        # `torch.unique` dispatches to `_unique2`, `unique_dim` or `unique_consecutive`.
        if name in self.SYNCHRONISING_OPERATIONS or "unique" in name or self._is_mask_index(name, args):
            self.operations.append(name)
        return operation(*args, **kwargs or {})

    @staticmethod
    def _is_mask_index(name, args):
        if not name.startswith("index") or not isinstance(args[1], list | tuple):
            return False
        return any(index is not None and index.dtype == torch.bool for index in args[1])
