"""Distil the expert into a student by DAgger, with perturbations. The student's part of the action grows each round."""

import argparse
from pathlib import Path
from typing import NamedTuple

import torch
from students import PhcXStudent, PulseXStudent, Student
from torch import Tensor
from tracking import FALL_DISTANCE, TrackingEnv

import ledger
from controllers.smplx import ACTION_SCALE, DOFS, FINGERS, get_part_name
from envs.common.json_files import read_json
from envs.humanoid.carry import FRAME_COUNT

BATCH_SIZE = 128
LEARNING_RATE = 1e-3
# The scale of the low-frequency noise on the actuator targets, in radians. That of the fingers is large because a
# grasped object stops them before their targets.
TARGET_NOISE = {
    **dict.fromkeys(("Hip", "Knee", "Ankle", "Toe"), 0.015),
    **dict.fromkeys(("Torso", "Spine", "Chest"), 0.025),
    **dict.fromkeys(FINGERS, 0.25),
}
DEFAULT_TARGET_NOISE = 0.06
CHEST_PUSH_NEWTONS = 70
WRIST_PUSH_NEWTONS = 10
# The weight of each joint in the loss. The ankles maintain balance, whereas a finger joint moves one small link.
LOSS_WEIGHTS = {"Ankle": 4.0, **dict.fromkeys(FINGERS, 0.3)}


class Demonstrations(NamedTuple):
    """The samples of one DAgger round."""

    observations: Tensor  # [samples, 2026], unnormalised
    expert_actions: Tensor  # [samples, 153]
    fall_count: int


def expand_to_dofs(values_by_part: dict[str, float], default: float) -> Tensor:
    """Return [153]: each DOF's entry in `values_by_part`, or `default`."""
    return torch.tensor([values_by_part.get(get_part_name(dof[:-2]), default) for dof in DOFS])


def sample_other_targets(env: TrackingEnv, frame: int) -> Tensor:
    """Return a reference row near `frame` for each environment: 70% in its own clip, and 30% in another."""
    uses_own_clip = torch.rand(env.num_envs) < 0.7
    clip_starts = torch.where(uses_own_clip, env.clip_starts, env.clip_starts.roll(2 * frame))
    return clip_starts + (frame + 15 * torch.randn(env.num_envs)).long().clamp(0, FRAME_COUNT - 1)


@torch.no_grad()
def collect_demonstrations(env: TrackingEnv, student: Student, expert_fraction: float) -> Demonstrations:
    """Run every clip with a blend of the two controllers' actions, and return the states labelled by the expert."""
    target_noise_scale = expand_to_dofs(TARGET_NOISE, DEFAULT_TARGET_NOISE)
    noise_amplitude = torch.rand(env.num_envs, 1)
    # An autoregressive process for each DOF, then for the three axes of the force on each wrist.
    noise = torch.zeros(env.num_envs, len(DOFS) + 6)
    observations = []
    expert_actions = []
    fall_count = 0
    for frame, observation in env.iterate_frames():
        action = env.compute_expert_action(env.clip_starts + frame)
        observations.append(observation)
        expert_actions.append(action)
        if expert_fraction != 1:
            action = student.compute_action(observation).lerp(action, expert_fraction)
        # The same state with other targets. Without these, a student learns to hold its pose, which is almost correct.
        other_targets = sample_other_targets(env, frame)
        observations.append(env.compute_observation(other_targets))
        expert_actions.append(env.compute_expert_action(other_targets))

        noise = 0.96 * noise + 0.28 * noise_amplitude * torch.randn_like(noise)
        dof_noise, left_wrist_noise, right_wrist_noise = torch.split(noise, [len(DOFS), 3, 3], 1)
        if frame % 10 == 0:
            is_pushed = torch.rand(env.num_envs, 1) < 0.15
            env.set_force("Chest", is_pushed * torch.randn(env.num_envs, 3).clamp(-2, 2) * CHEST_PUSH_NEWTONS)
        env.set_force("L_Wrist", WRIST_PUSH_NEWTONS * left_wrist_noise)
        env.set_force("R_Wrist", WRIST_PUSH_NEWTONS * right_wrist_noise)
        env.step(action + dof_noise * target_noise_scale / torch.tensor(ACTION_SCALE))

        has_fallen = env.compute_body_errors(frame).amax(1) > FALL_DISTANCE
        if has_fallen.any():
            fall_count += int(has_fallen.sum())
            env.reset_envs(has_fallen, frame)
    return Demonstrations(torch.cat(observations), torch.cat(expert_actions), fall_count)


def train_student(student: Student, normalised_observations: Tensor, expert_actions: Tensor, step_count: int) -> float:
    """Take `step_count` optimiser steps, and return the mean loss of the last tenth of them."""
    targets = (expert_actions - student.action_mean) / student.action_std
    dof_weights = expand_to_dofs(LOSS_WEIGHTS, 1.0)
    optimiser = torch.optim.Adam(student.train().parameters(), fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=step_count, pct_start=0.1)
    losses = []
    for batch_indices in torch.randint(len(targets), (step_count, BATCH_SIZE)):
        prediction, penalty = student(normalised_observations[batch_indices])
        errors = torch.nn.functional.smooth_l1_loss(prediction, targets[batch_indices], reduction="none", beta=0.1)
        loss = (dof_weights * errors).mean()
        optimiser.zero_grad()
        (loss + penalty).backward()
        optimiser.step()
        scheduler.step()
        losses.append(loss.item())
    return torch.tensor(losses[-step_count // 10 :]).mean().item()


def main() -> None:
    """Train the student that the command line names in a ledger run, and write LAYOUT.pth."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=["pulsex", "phcx"])
    parser.add_argument("config", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    arguments = parser.parse_args()
    config = read_json(arguments.config)

    torch.manual_seed(arguments.seed)
    student_type = PulseXStudent if arguments.layout == "pulsex" else PhcXStudent
    student = student_type(**config[arguments.layout])
    observations = torch.empty(0)
    expert_actions = torch.empty(0)
    rounds = zip(config["teacher_shares"], config["steps"], strict=True)
    with ledger.start(f"standin-{arguments.layout}") as run:
        for round_index, (expert_fraction, step_count) in enumerate(rounds):
            env = TrackingEnv(config["clips"], seed=100 * arguments.seed + round_index)
            demonstrations = collect_demonstrations(env, student, expert_fraction)
            if round_index == 0:
                student.fit_statistics(demonstrations.observations, demonstrations.expert_actions)
            observations = torch.cat([observations, student.normalise_observation(demonstrations.observations)])
            expert_actions = torch.cat([expert_actions, demonstrations.expert_actions])
            loss = train_student(student, observations, expert_actions, step_count)
            metrics = {"samples": len(observations), "falls": demonstrations.fall_count, "loss": loss}
            run.log(metrics, step=round_index)
            print(f"round {round_index}  {metrics}", flush=True)
    torch.save(student.export_checkpoint(), f"{arguments.layout}.pth")


if __name__ == "__main__":
    main()
