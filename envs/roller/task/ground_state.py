"""The reset event that samples the stand-up task's start states.

A start state is a row of 19 values, as in `envs.roller.start_states`.
"""

import math
from enum import IntEnum
from functools import cached_property
from pathlib import Path

import torch
from mjlab.envs import ManagerBasedRlEnv as Env
from mjlab.managers.event_manager import EventTermCfg
from mjlab.utils.lab_api.math import matrix_from_quat, quat_from_euler_xyz, quat_mul
from torch import Tensor

from envs.roller import robot
from envs.roller.start_states import sample_crouch_states, simulate_resting_states
from envs.roller.success import START_POSES
from envs.roller.task import state

STANDING_CLEARANCE_RANGE_M = (0.0, 0.003)


class StartKind(IntEnum):
    """The kind of an episode's start state. The first three values are indices into `START_POSES`."""

    STANDING = 0
    FACE_DOWN = 1
    FACE_UP = 2
    CROUCH = 3


class SetRandomGroundState:
    """The last reset event. It keeps the trunk's x and y, and sets a random start state with a random heading."""

    def __init__(self, cfg: EventTermCfg, env: Env) -> None:
        self._device = env.device
        self._model_path = Path(cfg.params["model"]) if cfg.params["model"] else None
        self._max_face_up_roll: float = cfg.params["face_up_roll"]
        self._home_angles = torch.tensor(list(robot.HOME_POSE.values()), device=env.device)
        self._wheel_centres = torch.tensor(robot.WHEEL_CENTRES_M, device=env.device)
        # [B]: the `StartKind` of each environment's current episode.
        self.start_kinds = torch.zeros(env.num_envs, dtype=torch.long, device=env.device)

    def __call__(
        self,
        env: Env,
        env_ids: Tensor,
        *,
        model: str,
        standing_prob: float,
        face_down_prob: float,
        face_up_prob: float,
        prone_z_min: float,
        prone_z_max: float,
        standing_tilt_max: float,
        face_up_roll: float,
        crouch_share: float,
        resting_share: float,
        in_turn: bool,
    ) -> None:
        """Write a start state to each of `env_ids`.

        Args:
            model: The robot's MJCF path, or "" for the default. Only `__init__` reads it.
            standing_prob, face_down_prob, face_up_prob: The relative probabilities of the start poses.
            prone_z_min, prone_z_max: The range of the trunk height from which a lying robot is dropped.
            standing_tilt_max: The maximum roll and pitch of a standing robot.
            face_up_roll: The maximum rotation of a face-up robot about its spine.
            crouch_share: The fraction of all starts that is replaced by a crouch.
            resting_share: The fraction of lying starts that is at rest on the floor instead of dropped.
            in_turn: Assign the start poses round-robin by environment index, ignoring the probabilities.
        """
        count = len(env_ids)
        if in_turn:
            kinds = env_ids % len(START_POSES)
        else:
            probabilities = torch.tensor([standing_prob, face_down_prob, face_up_prob], device=env.device)
            kinds = torch.multinomial(probabilities, count, replacement=True)

        states = self._sample_standing_states(count, standing_tilt_max)
        lying_poses = ((StartKind.FACE_DOWN, math.pi / 2, 0.0), (StartKind.FACE_UP, -math.pi / 2, face_up_roll))
        for kind, pitch, max_spine_roll in lying_poses:
            heights = self._sample_uniform(count, prone_z_min, prone_z_max)
            lying_states = self._sample_drop_states(heights, pitch, max_spine_roll)
            if resting_share:
                is_resting = self._sample_uniform(count, 0, 1) < resting_share
                lying_states = _select_rows(is_resting, _sample_rows(self._resting_states[kind], count), lying_states)
            states = _select_rows(kinds == kind, lying_states, states)
        if crouch_share:
            is_crouch = self._sample_uniform(count, 0, 1) < crouch_share
            kinds = torch.where(is_crouch, StartKind.CROUCH, kinds)
            states = _select_rows(is_crouch, _sample_rows(self._crouch_states, count), states)

        self.start_kinds[env_ids] = kinds
        self._write_states(env, env_ids, states)

    def _sample_standing_states(self, count: int, max_tilt: float) -> Tensor:
        roll = self._sample_uniform(count, -max_tilt, max_tilt)
        pitch = self._sample_uniform(count, -max_tilt, max_tilt)
        trunk_quats = quat_from_euler_xyz(roll, pitch, torch.zeros_like(roll))
        # The height follows from the lowest wheel. One sampled independently of the tilt nearly always penetrates
        # the floor.
        world_z_axis = matrix_from_quat(trunk_quats)[:, None, 2]  # [count, 1, 3], in the trunk frame
        lowest_wheel_offset = (world_z_axis * self._wheel_centres).sum(dim=2).amin(dim=1)
        clearance = self._sample_uniform(count, *STANDING_CLEARANCE_RANGE_M)
        return self._make_home_states(robot.WHEEL_RADIUS_M - lowest_wheel_offset + clearance, trunk_quats)

    def _sample_drop_states(self, heights: Tensor, pitch: float, max_spine_roll: float) -> Tensor:
        zeros = torch.zeros_like(heights)
        pitch_quats = quat_from_euler_xyz(zeros, zeros + pitch, zeros)
        spine_rolls = self._sample_uniform(len(heights), -max_spine_roll, max_spine_roll)
        return self._make_home_states(heights, quat_mul(pitch_quats, _make_z_rotations(spine_rolls)))

    def _make_home_states(self, heights: Tensor, trunk_quats: Tensor) -> Tensor:
        return torch.cat([heights[:, None], trunk_quats, self._home_angles.expand(len(heights), -1)], dim=1)

    def _write_states(self, env: Env, env_ids: Tensor, states: Tensor) -> None:
        """Write `states` to the simulation, with zero trunk velocity and a random heading."""
        heights, trunk_quats, servo_angles = torch.split(states, [1, 4, len(robot.SERVO_JOINTS)], dim=1)
        headings = self._sample_uniform(len(states), -math.pi, math.pi)
        trunk_quats = quat_mul(_make_z_rotations(headings), trunk_quats)
        trunk_xy = state.get_trunk_pose(env)[env_ids, :2]

        entity = state.get_robot(env)
        servo_indices = state.get_joint_indices(env, robot.SERVO_JOINTS)
        entity.write_root_link_pose_to_sim(torch.cat([trunk_xy, heights, trunk_quats], dim=1), env_ids)
        entity.write_root_link_velocity_to_sim(states.new_zeros(len(states), 6), env_ids)
        entity.write_joint_position_to_sim(servo_angles, servo_indices, env_ids)
        # A reset sets the targets to 0, and the command delay would apply them in the episode's first steps.
        entity.set_joint_position_target(self._home_angles.expand_as(servo_angles), servo_indices, env_ids)

    @cached_property
    def _crouch_states(self) -> Tensor:
        return self._home_angles.new_tensor(sample_crouch_states(self._model_path))

    @cached_property
    def _resting_states(self) -> dict[StartKind, Tensor]:
        face_down_states = simulate_resting_states(self._model_path, "face_down")
        face_up_states = simulate_resting_states(self._model_path, "face_up", self._max_face_up_roll)
        return {
            StartKind.FACE_DOWN: self._home_angles.new_tensor(face_down_states),
            StartKind.FACE_UP: self._home_angles.new_tensor(face_up_states),
        }

    def _sample_uniform(self, count: int, low: float, high: float) -> Tensor:
        return torch.empty(count, device=self._device).uniform_(low, high)


def get_start_kinds(env: Env) -> Tensor:
    """Return the `StartKind` [B] of each environment's current episode."""
    event: SetRandomGroundState = env.event_manager.get_term_cfg("set_ground_state").func
    return event.start_kinds


def _make_z_rotations(angles: Tensor) -> Tensor:
    """Return the quaternions [N, 4] that rotate by `angles` [N] about the z axis."""
    zeros = torch.zeros_like(angles)
    return torch.stack([(angles / 2).cos(), zeros, zeros, (angles / 2).sin()], dim=1)


def _sample_rows(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,), device=rows.device)]


def _select_rows(mask: Tensor, true_rows: Tensor, false_rows: Tensor) -> Tensor:
    return torch.where(mask[:, None], true_rows, false_rows)
