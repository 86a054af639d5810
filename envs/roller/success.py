"""The success rule: starting from rest, the robot stands at every step of the last second of a 6 s episode."""

import math
from typing import TYPE_CHECKING, Any

from envs.roller.robot import CONTROL_DT

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

START_POSES = ("standing", "face_down", "face_up")

# A lying robot applies the zero action for this long before the policy starts, so the policy cannot exploit the drop.
SETTLE_STEPS = round(1.0 / CONTROL_DT)
EPISODE_STEPS = round(6.0 / CONTROL_DT)
# The robot must stand during this many final steps.
HOLD_STEPS = round(1.0 / CONTROL_DT)

MIN_STANDING_HEIGHT_M = 0.125
# A height limit alone would accept a robot that leans on its forehead and front wheels.
MAX_STANDING_TILT = math.radians(15)


def compute_tilt_error[Array: ("Tensor", "NDArray[Any]")](qpos: Array) -> Array:
    """Return 1 - cos(tilt) for each row of `qpos`, which starts with the trunk's position and quaternion."""
    tilt_error: Array = 2 * (qpos[..., 4] ** 2 + qpos[..., 5] ** 2)
    return tilt_error


def is_standing[Array: ("Tensor", "NDArray[Any]")](qpos: Array) -> Array:
    """Return whether the trunk is within the height and tilt limits, for each row of `qpos`."""
    is_high = qpos[..., 2] > MIN_STANDING_HEIGHT_M
    is_upright = compute_tilt_error(qpos) < 1 - math.cos(MAX_STANDING_TILT)
    return is_high & is_upright
