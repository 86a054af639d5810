"""Describes the host and the Python environment that a command runs in."""

from __future__ import annotations

import os
import pwd
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ledger.redact import Redactor
from ledger.store.files import hash_json, list_directory

# Only variables that can affect a result are recorded, so a token under an unknown name is never stored.
_SETTING_PREFIXES = (
    *("CUDA_", "CUBLAS_", "CUDNN_", "NCCL_", "NVIDIA_", "OMP_", "MKL_", "OPENBLAS_", "MUJOCO_", "TORCH_"),
    *("PYTORCH_", "XLA_", "JAX_", "TF_", "WARP_", "ISAAC", "PYTHONHASHSEED", "PYTHONPATH", "LD_"),
)
_PLACEMENT_PREFIXES = ("SLURM_", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "VIRTUAL_ENV", "CONDA_PREFIX")

# The parts of an environment that a table compares between its runs.
_HASHED_KEYS = ("python", "packages", "platform", "gpus", "settings")


class Interpreter(NamedTuple):
    """A Python executable, its version and the directories on its `sys.path`."""

    executable: str
    version: str
    import_paths: list[str]


def describe_environment(
    interpreter: Interpreter | None, variables: Mapping[str, str], redactor: Redactor
) -> dict[str, Any]:
    """Return the `environment` blob of a run that uses `interpreter` and the environment `variables` on this host."""
    placement = {}
    settings = {}
    for name in sorted(variables):
        if name.startswith(_PLACEMENT_PREFIXES):
            placement[name] = variables[name]
        elif name.startswith(_SETTING_PREFIXES):
            settings[name] = variables[name]
    system = os.uname()
    return {
        "host": system.nodename,
        "user": _get_user_name(),
        "home": variables.get("HOME"),
        "folder": os.getcwd(),
        "executable": interpreter.executable if interpreter else None,
        "python": interpreter.version if interpreter else None,
        "packages": _list_package_versions(interpreter.import_paths if interpreter else []),
        "platform": {"system": f"{system.sysname} {system.release} {system.machine}", "cpu": _read_cpu_model()},
        "gpus": _describe_gpus(),
        "settings": redactor.redact_data(settings),
        "placement": redactor.redact_data(placement),
    }


def compute_environment_hashes(environment: Mapping[str, Any]) -> dict[str, str]:
    """Return a short hash of each part of `environment` that tables compare.

    They are stored in the start event, so that differences are visible even in an export without the blob.
    """
    return {key: hash_json(environment[key])[:16] for key in _HASHED_KEYS}


def _list_package_versions(import_paths: Iterable[str]) -> dict[str, str]:
    versions: dict[str, str] = {}
    for directory in import_paths:
        for name in list_directory(directory):
            if name.endswith((".dist-info", ".egg-info")):
                # The name is PACKAGE[-VERSION[-TAGS]].SUFFIX.
                package, _, version_and_tags = name.rpartition(".")[0].partition("-")
                versions.setdefault(package.lower().replace("_", "-"), version_and_tags.partition("-")[0])
    return dict(sorted(versions.items()))


def _get_user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _read_proc_field(path: Path, pattern: str) -> str | None:
    """Return the first group of `pattern` near the start of `path`, or None."""
    if not os.access(path, os.R_OK):
        return None
    with path.open(errors="replace") as file:
        match = re.search(pattern, file.read(2048))
    return match[1].strip() if match else None


@cache
def _read_cpu_model() -> str | None:
    return _read_proc_field(Path("/proc/cpuinfo"), r"model name\s*:(.*)")


@cache
def _describe_gpus() -> dict[str, Any]:
    """Return the GPU models and the driver version from `/proc`, since `nvidia-smi` can take seconds."""
    driver_directory = Path("/proc/driver/nvidia")
    models = [
        _read_proc_field(driver_directory / "gpus" / bus_id / "information", r"Model:(.*)")
        for bus_id in list_directory(driver_directory / "gpus")
    ]
    return {"models": models, "driver": _read_proc_field(driver_directory / "version", r"\s(\d+\.\d+(?:\.\d+)?)\s")}
