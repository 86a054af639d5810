"""BAM's model of the XL330 servo, extended with friction randomisation."""

from dataclasses import dataclass
from typing import Any, cast

import torch
from bam.mjlab import BamActuator, BamActuatorCfg
from mjlab.entity import Entity
from mjlab.envs import ManagerBasedRlEnv as Env
from torch import Tensor

from envs.roller import robot
from envs.roller.task.state import get_robot


class ServoActuator(BamActuator):  # type: ignore[misc]
    """An actuator whose friction is multiplied by `friction_scale` [B, 1].

    BAM overwrites `dof_frictionloss` at every physics step, so mjlab's randomisation of that field has no effect.
    """

    def initialize(self, mj_model: Any, model: Any, data: Any, device: str) -> None:
        """Allocate the actuator's buffers, with a friction scale of 1."""
        super().initialize(mj_model, model, data, device)
        self.friction_scale = torch.ones(data.nworld, 1, device=device)

    def _compute_friction_budget(self, *loads: Tensor) -> Tensor:
        return self.friction_scale * cast(Tensor, super()._compute_friction_budget(*loads))


@dataclass(kw_only=True)
class ServoActuatorCfg(BamActuatorCfg):  # type: ignore[misc]
    """The config of a `ServoActuator`."""

    def build(self, entity: Entity, target_ids: list[int], target_names: list[str]) -> ServoActuator:
        """Return the actuator of the joints `target_names` of `entity`."""
        return ServoActuator(self, entity, target_ids, target_names)


def make_servo_cfg() -> ServoActuatorCfg:
    """Return the config of one actuator for all 14 servo joints."""
    min_delay, max_delay = robot.COMMAND_DELAY_RANGE
    # BAM is untyped, so mypy would reject the inherited fields as keyword arguments.
    fields = {
        "target_names_expr": robot.SERVO_JOINTS,
        "motor_name": robot.MOTOR_NAME,
        "model": robot.FRICTION_MODEL,
        "kp_fw": robot.FIRMWARE_GAIN,
        "vin_range": robot.BATTERY_VOLTAGE_RANGE,
        "vin_min": robot.MIN_VOLTAGE,
        "vin_drop_resistance_range": robot.SUPPLY_RESISTANCE_RANGE,
        "delay_min_lag": min_delay,
        "delay_max_lag": max_delay,
    }
    return ServoActuatorCfg(**fields)


def randomize_servo_friction(env: Env, env_ids: Tensor, scale_range: tuple[float, float]) -> None:
    """Sample one friction scale from `scale_range` for each of `env_ids`."""
    actuator = cast(ServoActuator, get_robot(env).actuators[0])
    actuator.friction_scale[env_ids] = torch.empty(len(env_ids), 1, device=env.device).uniform_(*scale_range)
