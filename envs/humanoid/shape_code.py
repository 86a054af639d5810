"""GRAIL's basis point set (BPS) encoding of an object: the distance to its surface from 10 points on a sphere."""

from __future__ import annotations

import math

import torch
from torch import Tensor

_SURFACE_SAMPLE_COUNT = 2048
_SAMPLING_SEED = 42
_BASIS_POINT_COUNT = 10


def compute_shape_code(half_size: Tensor) -> Tensor:
    """Return the encoding [10] of a box of `half_size` [3], after it is centred and scaled into the unit sphere."""
    surface_points = _sample_box_surface(half_size)
    surface_points -= surface_points.mean(0)
    surface_points /= surface_points.norm(dim=1).max()
    return torch.cdist(_build_fibonacci_sphere(), surface_points).amin(1)


def _sample_box_surface(half_size: Tensor) -> Tensor:
    generator = torch.Generator().manual_seed(_SAMPLING_SEED)
    cube_points = 2 * torch.rand(_SURFACE_SAMPLE_COUNT, 3, generator=generator) - 1
    # A face's area is the product of the other two sizes, so it is inversely proportional to the size on its axis.
    face_axes = torch.multinomial(1 / half_size, _SURFACE_SAMPLE_COUNT, replacement=True, generator=generator)[:, None]
    return half_size * cube_points.scatter(1, face_axes, cube_points.gather(1, face_axes).sign())


def _build_fibonacci_sphere() -> Tensor:
    indices = torch.arange(_BASIS_POINT_COUNT)
    polar = torch.acos(1 - 2 * (indices + 0.5) / _BASIS_POINT_COUNT)
    azimuth = 4 * math.pi * indices / (1 + math.sqrt(5))
    return torch.stack([polar.sin() * azimuth.cos(), polar.sin() * azimuth.sin(), polar.cos()], 1)
