"""Loads the tensors of a PHC or PULSE checkpoint, with any layer sizes, without executing pickled code."""

from __future__ import annotations

import hashlib
import io
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

STATE_DICT_PREFIX = "a2c_network."


class InvalidCheckpointError(ValueError):
    """The checkpoint file is corrupted, has another layout, contains code, or does not match its pinned hash."""


def _get_numpy_safe_globals() -> list[Any]:
    """Return the globals that unpickle the NumPy scalars and arrays that rl_games saves beside the weights.

    The object dtype is excluded. NumPy 1 pickles refer to `numpy.core`, and NumPy 2 pickles to `numpy._core`.
    """
    constructors = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.zeros(0).__reduce__()[0]}
    safe_globals: list[Any] = []
    for name, constructor in constructors.items():
        for package in ("core", "_core"):
            safe_globals.append((constructor, f"numpy.{package}.multiarray.{name}"))
    numeric_dtypes = {type(np.dtype(code)) for code in "?bBhHiIlLefd"}
    return [*safe_globals, np.ndarray, np.dtype, *numeric_dtypes]


class Checkpoint:
    """The model weights and observation statistics of one checkpoint file.

    The constructor and every method that reads a tensor raise `InvalidCheckpointError` if the file is not valid.
    """

    def __init__(self, path: str | os.PathLike[str], sha256: str | None = None) -> None:
        """Read the file at `path`, and verify it against `sha256` if that is given."""
        self.path = Path(path)
        # Read once, so that the bytes that are hashed are the bytes that are loaded.
        content = self.path.read_bytes()
        self.sha256 = hashlib.sha256(content).hexdigest()
        if sha256 is not None and self.sha256 != sha256.lower():
            raise self.create_error(f"its SHA-256 is {self.sha256}, but {sha256} is pinned")
        checkpoint = self._deserialize(content)
        for section in ("model", "running_mean_std"):
            if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get(section), dict):
                raise self.create_error(f"it has no '{section}' dictionary")
        self.is_standin = checkpoint.get("standin") is True
        self._values = {str(key).removeprefix(STATE_DICT_PREFIX): value for key, value in checkpoint["model"].items()}
        self._values |= checkpoint["running_mean_std"]

    def create_error(self, reason: str) -> InvalidCheckpointError:
        """Return an exception that names this file and `reason`."""
        return InvalidCheckpointError(f"cannot load checkpoint {self.path}: {reason}")

    def has_key(self, key: str) -> bool:
        """Return whether the checkpoint contains `key`, given without `STATE_DICT_PREFIX`."""
        return key in self._values

    def get_tensor(self, key: str, *shape: int | None) -> Tensor:
        """Return the finite tensor `key` as float32. `None` in `shape` matches any size."""
        tensor = self._values.get(key)
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            raise self.create_error(f"it has no floating-point tensor '{key}'")
        if not _has_shape(tensor, shape):
            expected_shape = ", ".join("any" if size is None else str(size) for size in shape)
            raise self.create_error(f"'{key}' has shape {list(tensor.shape)}, expected [{expected_shape}]")
        tensor = tensor.detach().float()
        if not tensor.isfinite().all():
            raise self.create_error(f"'{key}' contains NaN or infinity")
        return tensor

    def build_linear(self, name: str, input_dim: int, output_dim: int | None = None) -> nn.Linear:
        """Return a linear layer with the parameters `name.weight` and `name.bias`."""
        weight = self.get_tensor(f"{name}.weight", output_dim, input_dim)
        bias = self.get_tensor(f"{name}.bias", len(weight))
        # On the meta device, initialisation does not advance the caller's random number generator.
        layer = nn.Linear(input_dim, len(weight), device="meta")
        layer.weight = nn.Parameter(weight)
        layer.bias = nn.Parameter(bias)
        return layer

    def build_mlp(self, name: str, input_dim: int, output_dim: int | None = None) -> tuple[list[nn.Module], int]:
        """Return the layers `name.0`, `name.2`, ... and the output size of the last one.

        SiLU follows every layer except the last.
        """
        last_index = self._find_last_layer_index(name)
        # Linear layers have even indices. Rounding an odd index up reports the layer that is missing.
        end_index = last_index + last_index % 2
        modules: list[nn.Module] = []
        for index in range(0, end_index + 1, 2):
            layer = self.build_linear(f"{name}.{index}", input_dim, output_dim if index == last_index else None)
            modules += [layer, nn.SiLU()]
            input_dim = layer.out_features
        return modules[:-1], input_dim

    def _find_last_layer_index(self, name: str) -> int:
        pattern = re.compile(rf"{re.escape(name)}\.(\d{{1,3}})\.weight")
        matches = (pattern.fullmatch(str(key)) for key in self._values)
        return max((int(match[1]) for match in matches if match), default=0)

    def _deserialize(self, content: bytes) -> Any:
        if content.startswith(b"version https://git-lfs"):
            raise self.create_error("it is a Git LFS pointer; fetch the file with `git lfs pull`")
        try:
            with torch.serialization.safe_globals(_get_numpy_safe_globals()):
                return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except Exception as error:  # The unpickler can raise almost any exception on a corrupted file.
            if rejected_global := re.search(r"GLOBAL (\S+)", str(error)):
                raise self.create_error(f"loading it would execute {rejected_global[1]}") from error
            raise self.create_error("it is truncated, or was not written by torch.save") from error


def _has_shape(tensor: Tensor, shape: tuple[int | None, ...]) -> bool:
    if tensor.ndim != len(shape):
        return False
    return all(expected in (None, actual) for expected, actual in zip(shape, tensor.shape, strict=True))
