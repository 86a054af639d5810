"""Reads and validates the arrays of a user's .npz motion or reference file."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

type Arrays = dict[str, NDArray[Any]]

MIN_FRAMES = 3
MAX_FRAMES = 100_000
# The exceptions that reading or validating an invalid file raises.
NPZ_ERRORS = (ValueError, OSError, EOFError, zipfile.BadZipFile)
_MAX_UNCOMPRESSED_BYTES = 2**28


def read_arrays(path: Path, names: Sequence[str]) -> Arrays:
    """Return the arrays `names` of the .npz file `path`, without unpickling.

    Raise one of `NPZ_ERRORS` if the file is unreadable, too large, or is missing an array.
    """
    with zipfile.ZipFile(path) as archive:
        uncompressed_bytes = sum(member.file_size for member in archive.infolist())
    if uncompressed_bytes > _MAX_UNCOMPRESSED_BYTES:
        raise ValueError(f"its uncompressed size exceeds {_MAX_UNCOMPRESSED_BYTES >> 20} MiB")
    with np.load(path, allow_pickle=False) as npz_file:
        if missing_names := [name for name in names if name not in npz_file]:
            raise ValueError(f"it is missing the arrays {', '.join(missing_names)}")
        return {name: npz_file[name] for name in names}


def count_rows(array: NDArray[Any]) -> int:
    """Return the length of `array`, or 1 for a scalar."""
    return len(np.atleast_1d(array))


def convert_array(arrays: Arrays, name: str, shape: tuple[int, ...]) -> Tensor:
    """Return `arrays[name]` as a float32 tensor. Raise `ValueError` unless it is numeric, finite and of `shape`."""
    array = arrays[name]
    if array.shape != shape or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} is {array.dtype} of shape {list(array.shape)}, expected numbers of shape {list(shape)}"
        )
    values = torch.from_numpy(array.astype(np.float32))
    if not values.isfinite().all():
        raise ValueError(f"{name} contains NaN or infinity")
    return values


def check_unit_quats(name: str, quats: Tensor) -> None:
    """Raise `ValueError` if `quats`, the array `name`, contains a quaternion whose norm is not 1."""
    if ((quats.norm(dim=-1) - 1).abs() > 1e-3).any():
        raise ValueError(f"{name} contains a quaternion whose norm is not 1")


def check_positive(name: str, values: Tensor) -> None:
    """Raise `ValueError` if `values`, the array `name`, contains a value that is not positive."""
    if (values <= 0).any():
        raise ValueError(f"{name} must be greater than 0")


def read_fps(arrays: Arrays) -> float:
    """Return the frame rate `arrays["fps"]`. Raise `ValueError` unless it is a positive scalar."""
    fps = convert_array(arrays, "fps", ())
    check_positive("fps", fps)
    return fps.item()
