"""Each defect of the historical reward, reproduced in simulation beside the current reward."""

from dataclasses import replace

import msgspec
import pytest
import torch
from articulation_data import get_demonstration, read_mjcf, run_zero_steps

from controllers.smplx import BODIES
from envs.articulation import rewards
from envs.articulation.historical import ProductReward

# The hand is approaching the handle in this frame.
APPROACH_FRAME = 30


def compute_current_progress(task, steps):
    return torch.cat([rewards.compute_progress(step, task.cfg.reward) for step in steps])


def compute_historical_progress(task, steps, **overrides):
    """Return the unweighted historical progress of each of `steps`."""
    reward = ProductReward(task.reference, msgspec.structs.replace(task.cfg.historical, **overrides))
    return torch.cat([reward.compute_progress(step.after) for step in steps]) / task.cfg.historical.progress_weight


def run_phase(task, phase):
    """Run from `APPROACH_FRAME` to the end of `phase`, and return the steps of `phase`."""
    task.reset(APPROACH_FRAME)
    return run_zero_steps(task, phase.last_frame - APPROACH_FRAME)[phase.first_frame - APPROACH_FRAME :]


def test_door_pushed_by_hip_gives_no_progress(task_factory):
    door = get_demonstration("door")
    first_pose = {name: values[:1].expand(len(values), -1) for name, values in door.poses._asdict().items()}
    low_door = read_mjcf("door", stiffness=0, damping=0.05).replace('pos="0.63 -0.62 1.1"', 'pos="0.63 -0.62 0.68"')
    task = task_factory.create_task("door", low_door, door._replace(**first_pose))
    opening = task.reference.phases[0]
    # The humanoid stands behind the door with its back to it, and is pushed backwards.
    task.reset(opening.first_frame, root_offset=torch.tensor([[0.76, -0.37, 0]]))
    root_wrench = task.simulator.xfrc_applied[0, task.scene.humanoid.root_id]
    root_wrench[0] = -150
    steps = run_zero_steps(task, 10)
    root_wrench[0] = 0
    steps += run_zero_steps(task, opening.last_frame - opening.first_frame - 10)

    peak_forces = torch.stack([step.after.scene.contacts.body_force[0].norm(dim=-1) for step in steps]).amax(0)
    contact_bodies = {body for body, force in zip(BODIES, peak_forces, strict=True) if force > 1}
    contact_bodies -= {"L_Ankle", "R_Ankle", "L_Toe", "R_Toe"}
    assert contact_bodies
    assert contact_bodies <= {"Pelvis", "L_Hip", "R_Hip"}
    open_fraction = steps[-1].after.scene.q.item() / opening.end_q
    assert open_fraction > 0.4
    assert compute_current_progress(task, steps).max() == 0
    assert compute_historical_progress(task, steps)[-1] == pytest.approx(min(open_fraction, 1) / 2, abs=0.01)


def test_grasp_of_frame_beside_handle_is_not_valid_contact(task_factory):
    # The hand closes around a post of the frame. The handle is 15 mm from the post, just beyond the fingers.
    post = '<geom type="capsule" pos="-0.095 0.45 0" size="0.013 0.1"/><body name="door" pos="0.032 0.026 0">'
    task = task_factory.create_task("door", read_mjcf("door").replace('<body name="door">', post))
    task.reset(20)
    states = [step.after for step in run_zero_steps(task, 60)[-15:]]
    for state in states:
        assert state.link_labels.any()
        assert state.select_hand_links(state.scene.contacts.body_force).norm(dim=-1).max() > 5
        assert state.scene.contacts.pair_force.abs().max() == 0
        assert not state.has_valid_contact.any()
    assert sum(bool(state.proxy_pairs.any()) for state in states) >= 8


def move_region(demonstration):
    return demonstration._replace(points=demonstration.points + torch.tensor([0, -0.2, 0]))


def swap_hand_labels(demonstration):
    return demonstration._replace(
        contact_link_names=[pair[::-1] for pair in demonstration.contact_link_names],
        contact_fingers=demonstration.contact_fingers.flip(1),
    )


@pytest.mark.parametrize(
    ("modify", "is_valid"),
    [
        pytest.param(lambda demonstration: demonstration, True, id="unmodified"),
        pytest.param(move_region, False, id="outside region"),
        pytest.param(swap_hand_labels, False, id="unlabelled hand"),
    ],
)
def test_valid_contact_requires_labelled_hand_within_region(task_factory, modify, is_valid):
    task = task_factory.create_task("door", demonstration=modify(get_demonstration("door")))
    task.reset(40)
    state = run_zero_steps(task, 40)[-1].after
    assert state.scene.contacts.pair_force.norm(dim=-1).max() > 5
    assert state.has_valid_contact.item() == is_valid


def test_closing_to_start_position_does_not_divide_by_zero(task_factory):
    door = get_demonstration("door")
    fully_closing = door._replace(object_q=(door.object_q - 0.01).clamp(min=0))
    task = task_factory.create_task("door", read_mjcf("door", stiffness=20), fully_closing)
    closing = task.reference.phases[1]
    steps = run_phase(task, closing)
    assert closing.end_q == task.reference.q[APPROACH_FRAME] == 0
    historical = ProductReward(task.reference, task.cfg.historical)
    assert not any(historical.compute_position_ratio(step.after, torch.zeros(1, 1)).isfinite() for step in steps)
    # The infinite ratio is clipped to the maximum reward for as long as the door is open.
    open_steps = [step for step in steps if step.after.scene.q > 0]
    assert compute_historical_progress(task, open_steps, progress_gate_alpha=1).unique().tolist() == [1]
    closed_fraction = (steps[0].before.scene.q - steps[-1].after.scene.q.clamp(min=0)).item() / closing.start_q
    assert closed_fraction > 0.7
    assert compute_current_progress(task, steps).mean() == pytest.approx(closed_fraction, abs=1e-4)


def test_joint_that_opens_negatively_gives_progress(task_factory):
    task = task_factory.create_task("drawer", read_mjcf("drawer", frictionloss=20))
    steps = run_phase(task, task.reference.phases[0])
    assert steps[-1].after.scene.q < -0.14
    assert compute_current_progress(task, steps).mean() > 0.8
    assert compute_historical_progress(task, steps, progress_mode="velocity", progress_gate_alpha=1).mean() < 0.01


@pytest.mark.parametrize(("object_name", "historical_reward"), [("door", 0.347), ("drawer", 0.844)])
def test_q_reward_is_independent_of_joint_units(task_factory, object_name, historical_reward):
    # The hand is out of reach, so the joint stays closed while its reference opens to 70% of its range.
    task = task_factory.create_task(object_name)
    task.reset(55, root_offset=torch.tensor([[-1.0, 0, 0]]))
    step = run_zero_steps(task, 60)[-1]
    for kernel, exponent in {"l2": -6 * 0.7**2, "l1": -4 * 0.7}.items():
        reward = rewards.compute_q_tracking(step, msgspec.structs.replace(task.cfg.reward, kernel=kernel))
        assert reward.log().item() == pytest.approx(exponent, abs=0.03)
    factors = ProductReward(task.reference, task.cfg.historical).compute_factors(step.after)
    assert factors["q"].item() == pytest.approx(historical_reward, abs=0.01)


@pytest.fixture
def compute_progress_between(task_factory):
    """A function that returns the progress reward of a given door movement during the opening phase."""
    task = task_factory.create_task("door")
    task.reset(80)
    [step] = run_zero_steps(task, 1)

    def compute_progress(start_q, end_q, valid_contact_steps):
        before = replace(step.after, scene=step.after.scene._replace(q=torch.tensor([[start_q]])))
        after = replace(step.after, scene=step.after.scene._replace(q=torch.tensor([[end_q]])))
        modified_step = replace(
            step, before=before, after=after, valid_contact_steps=torch.tensor([[valid_contact_steps]])
        )
        return rewards.compute_progress(modified_step, task.cfg.reward).item()

    return compute_progress


def test_oscillating_joint_gives_no_net_progress(compute_progress_between):
    generator = torch.Generator().manual_seed(0)
    for _ in range(20):
        cycle = torch.rand(9, generator=generator) - 0.3
        contact_steps = torch.randint(6, (9,), generator=generator)
        assert (
            sum(map(compute_progress_between, cycle.tolist(), cycle.roll(-1).tolist(), contact_steps.tolist())) <= 1e-4
        )


def test_progress_requires_sustained_contact(compute_progress_between):
    is_rewarded = [compute_progress_between(0.1, 0.2, contact_steps) > 0 for contact_steps in range(5)]
    assert is_rewarded == [False, False, False, True, True]
