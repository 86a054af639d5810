"""The observation, reward and termination terms, without a simulator, against independent formulas."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from humanoid_data import compute_max_error, load_golden, load_golden_bodies
from scipy.spatial.transform import Rotation

from controllers.observation import Bodies
from controllers.rotations import multiply_quats, rotate_vector, rotvec_to_quat
from controllers.smplx import BODIES, HAND_LINKS
from envs.common.imitation import compute_imitation_reward, compute_imitation_terms
from envs.common.reference import compute_trajectory
from envs.humanoid.observations import OBSERVATION_TERMS, compute_observation_terms
from envs.humanoid.rewards import REWARD_TERMS, TRACKING_TERMS
from envs.humanoid.shape_code import compute_shape_code
from envs.humanoid.state import ReferenceData, SceneState, StepState
from envs.humanoid.terminations import TERMINATION_TERMS

TRACKED_INDICES = [0, 1, 2, 3, 5, 6, 7, 11, 15, 16, 17, 34, 35, 36]
GRASP_PARAMETERS = {"contact_threshold": 0.1, "min_contacts": 3}
TRACKING_WEIGHTS = (0.5, 2.5, 1, 5, 1, 1)
TRACKING_STDS = (0.3, 0.4, 0.3, 0.4, 1, 3.14)
TRACKING_CONFIG = {
    name: {"weight": weight, "std": std}
    for name, weight, std in zip(TRACKING_TERMS, TRACKING_WEIGHTS, TRACKING_STDS, strict=True)
}


@pytest.fixture(params=["left", "right"])
def reference(request, humanoid_model, motions):
    motion = motions[request.param]
    return ReferenceData(motion, compute_trajectory(humanoid_model, motion.poses), 10, 0.1)


def get_sides(reference):
    """Return the sides of the primary and the assisting hand."""
    return "LR" if reference.motion.active_hand == "left" else "RL"


def create_reference_state(reference, frame):
    """Return one environment that is exactly at `frame` of its reference, without contacts."""
    frames = torch.tensor([frame])
    scene = SceneState(
        *reference.trajectory.select_frames(frames),
        object_pos=reference.motion.object_pos[frames],
        object_rot=reference.motion.object_rot[frames],
        object_vel=torch.zeros(1, 3),
        hand_on_object=torch.zeros(1, 2, 16, 3),
        hand_on_support=torch.zeros(1, 2, 2, 16, 3),
        object_on_support=torch.zeros(1, 2, 3),
        body_force=torch.zeros(1, 52),
    )
    return StepState(reference, scene, frames, last_action=torch.zeros(1, 153), peak_grasp_forces=torch.zeros(1, 6))


def modify_scene(state, **fields):
    """Return `state` with `fields` of its scene or of its bodies replaced."""
    body_fields = {name: value for name, value in fields.items() if name in Bodies._fields}
    scene_fields = {name: value for name, value in fields.items() if name not in Bodies._fields}
    return replace(state, scene=state.scene._replace(bodies=state.scene.bodies._replace(**body_fields), **scene_fields))


def add_contacts(state, side, *links, newtons=1.0):
    """Return `state` with `links` of the hand on `side` pressing on the object."""
    forces = state.scene.hand_on_object.clone()
    for link in links:
        forces[0, "LR".index(side), HAND_LINKS[side].index(f"{side}_{link}"), 0] = newtons
    return modify_scene(state, hand_on_object=forces)


def compute_reward(name, state, **parameters):
    return REWARD_TERMS[name](state, **parameters).item()


def quat_to_matrix(quat):
    return Rotation.from_quat(np.asarray(quat)).as_matrix()


def encode_6d(matrix):
    return matrix[..., :2].ravel()


@pytest.mark.parametrize(("suffix", "body_indices"), [("", list(range(52))), ("_14", TRACKED_INDICES)])
def test_imitation_reward_matches_upstream(suffix, body_indices):
    golden = load_golden("reward")
    assert golden["body_ids_14"].tolist() == TRACKED_INDICES
    state, target = (bodies.select_bodies(torch.tensor(body_indices)) for bodies in load_golden_bodies())
    assert compute_max_error(torch.stack(compute_imitation_terms(state, target), 1), golden[f"terms{suffix}"]) <= 5e-5
    assert compute_max_error(compute_imitation_reward(state, target), golden[f"reward{suffix}"]) <= 5e-5


@pytest.mark.parametrize(("frame", "support_index"), [(70, 0), (220, 1)])
def test_observation_terms_match_matrix_formulas(reference, frame, support_index):
    torch.manual_seed(frame)
    motion = replace(
        reference.motion, object_rot=rotvec_to_quat(torch.randn(240, 3)), support_rot=rotvec_to_quat(torch.randn(2, 3))
    )
    reference.motion = motion
    scene_fields = {
        "pos": torch.randn(1, 52, 3),
        "rot": rotvec_to_quat(torch.randn(1, 52, 3)),
        "vel": torch.randn(1, 52, 3),
        "ang_vel": torch.randn(1, 52, 3),
        "dof_pos": torch.randn(1, 153),
        "dof_vel": torch.randn(1, 153),
        "object_pos": torch.randn(1, 3),
        "object_rot": rotvec_to_quat(torch.randn(1, 3)),
        "hand_on_object": torch.randn(1, 2, 16, 3),
    }
    state = replace(create_reference_state(reference, frame), last_action=torch.randn(1, 153))
    actual = compute_observation_terms(modify_scene(state, **scene_fields), OBSERVATION_TERMS)

    scene = {name: values[0].numpy() for name, values in scene_fields.items()}
    side = get_sides(reference)[0]
    trajectory = reference.trajectory
    object_path = motion.object_pos.numpy()
    future_frames = np.minimum(frame + 5 * np.arange(10), 239)
    fingertip_indices = [BODIES.index(f"{side}_{finger}3") for finger in ("Thumb", "Index", "Middle")]
    root_pos = scene["pos"][0]
    root_matrix = quat_to_matrix(scene["rot"][0])
    thumb_matrix = quat_to_matrix(scene["rot"][fingertip_indices[0]])
    object_matrix = quat_to_matrix(scene["object_rot"])
    object_in_hand = (scene["object_pos"] - scene["pos"][fingertip_indices].mean(0)) @ thumb_matrix
    expected = {
        "command": [*trajectory.dof_pos[frame], *trajectory.dof_vel[frame]],
        "motion_anchor_pos_b": (motion.root_pos[frame].numpy() - root_pos) @ root_matrix,
        "motion_anchor_ori_b": encode_6d(root_matrix.T @ quat_to_matrix(motion.root_rot[frame])),
        "body_pos": (scene["pos"][TRACKED_INDICES] - root_pos) @ root_matrix,
        "body_ori": encode_6d(root_matrix.T @ quat_to_matrix(scene["rot"][TRACKED_INDICES])),
        "base_lin_vel": scene["vel"][0] @ root_matrix,
        "base_ang_vel": scene["ang_vel"][0] @ root_matrix,
        "joint_pos": scene["dof_pos"],
        "joint_vel": scene["dof_vel"],
        "actions": state.last_action,
        "target_object_pos": (scene["object_pos"] - root_pos) @ root_matrix,
        "hand_object_transform_6d": [*object_in_hand, *encode_6d(thumb_matrix.T @ object_matrix)],
        "finger_tips_force": scene["hand_on_object"]["LR".index(side), [15, 3, 6, 12, 9, 0]],
        "grab_contact_flag": [0],
        "object_pos_b": (object_path[frame] - root_pos) @ root_matrix,
        "object_ori_b_6d": encode_6d(root_matrix.T @ quat_to_matrix(motion.object_rot[frame])),
        "table_pos_b": (motion.support_pos[support_index].numpy() - root_pos) @ root_matrix,
        "table_ori_b": encode_6d(root_matrix.T @ quat_to_matrix(motion.support_rot[support_index])),
        "object_pos_delta_multi_future": (object_path[future_frames] - scene["object_pos"]) @ root_matrix,
        "object_ori_delta_multi_future_6d": encode_6d(
            object_matrix.T @ quat_to_matrix(motion.object_rot[future_frames])
        ),
        "command_multi_future": np.stack([trajectory.dof_pos[future_frames], trajectory.dof_vel[future_frames]]),
        "motion_anchor_ori_b_mf": encode_6d(root_matrix.T @ quat_to_matrix(motion.root_rot[future_frames])),
        "object_bps": compute_shape_code(motion.object_half_size),
    }
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        assert compute_max_error(actual[name][0], torch.tensor(np.ravel(values))) < 1e-5, name


def test_shape_code_approximates_distance_to_box():
    half_size = np.array([0.02, 0.05, 0.03])
    polar = np.arccos(1 - (2 * np.arange(10) + 1) / 10)
    azimuth = 2 * np.pi * np.arange(10) / 1.6180339887
    basis_points = np.stack([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)], 1)
    expected = np.linalg.norm(np.maximum(abs(basis_points) - half_size / np.linalg.norm(half_size), 0), axis=1)
    assert compute_max_error(compute_shape_code(torch.tensor(half_size).float()), torch.tensor(expected)) < 0.04


def test_only_relative_tracking_terms_ignore_drift(reference):
    state = create_reference_state(reference, 100)
    assert compute_reward("human_tracking", state, mode="grail", terms=TRACKING_CONFIG) == pytest.approx(11)
    assert compute_reward("human_tracking", state, mode="phcx_global", terms=TRACKING_CONFIG) == pytest.approx(1)
    bodies = state.scene.bodies
    yaw = rotvec_to_quat(torch.tensor([0, 0, 0.2]))
    root_pos = bodies.pos[:, :1]
    drifted_state = modify_scene(
        state,
        pos=root_pos + rotate_vector(yaw, bodies.pos - root_pos) + torch.tensor([0.3, 0, 0.1]),
        rot=multiply_quats(yaw, bodies.rot),
        vel=bodies.vel + 0.5,
        ang_vel=bodies.ang_vel + 1,
    )
    squared_errors = np.array([0.3**2 + 0.1**2, 0.2**2, 0.1**2, 0, 0.75, 3])
    expected = np.dot(TRACKING_WEIGHTS, np.exp(-squared_errors / np.square(TRACKING_STDS)))
    actual = compute_reward("human_tracking", drifted_state, mode="grail", terms=TRACKING_CONFIG)
    assert actual == pytest.approx(expected, abs=1e-4)


def test_grasp_rewards_follow_active_hand(reference):
    primary_side, assist_side = get_sides(reference)
    state = create_reference_state(reference, 100)

    def compute_grasp_rewards(side, *links, newtons=1.0):
        contact_state = add_contacts(state, side, *links, newtons=newtons)
        names = ("grasp_reward_primary", "grasp_reward_assist")
        return [compute_reward(name, contact_state, **GRASP_PARAMETERS) for name in names]

    assert compute_grasp_rewards(primary_side, "Thumb3", "Index3", "Ring3", "Wrist") == [1, 0]
    assert compute_grasp_rewards(assist_side, "Thumb3") == [0, pytest.approx(1 / 3)]
    assert compute_grasp_rewards(primary_side, "Index1", "Index2", "Index3") == [pytest.approx(1 / 3), 0]
    assert compute_grasp_rewards(primary_side, "Thumb3", newtons=0.09) == [0, 0]


def test_object_tracking_reward_requires_force_of_primary_hand(reference):
    primary_side, assist_side = get_sides(reference)
    state = create_reference_state(reference, 100)
    state = modify_scene(
        state,
        object_pos=state.scene.object_pos + torch.tensor([0, 0.01, 0]),
        object_rot=rotvec_to_quat(torch.tensor([[0.02, 0, 0]])),
    )

    def compute_tracking_reward(side, *links, newtons=1.0):
        parameters = {"w_op": 0.5, "w_or": 0.3, "pos_exp_coeff": -100, "ori_exp_coeff": -100}
        return compute_reward(
            "object_tracking_reward", add_contacts(state, side, *links, newtons=newtons), **parameters
        )

    expected = 0.5 / np.e + 0.3 / np.e**2
    assert compute_tracking_reward(primary_side, "Wrist", "Index3") == pytest.approx(expected, abs=1e-4)
    assert compute_tracking_reward(primary_side, "Wrist", newtons=0.9) == 0
    assert compute_tracking_reward(assist_side, "Wrist", "Index3") == 0


@pytest.mark.parametrize(("frame", "contact_label"), [(100, 1), (10, 0)])
def test_finger_rewards_require_contact_label(reference, frame, contact_label):
    state = create_reference_state(reference, frame)
    pos = state.scene.bodies.pos.clone()
    for side in "LR":
        for link, offset_x in {"Thumb3": -0.1, "Index3": 0.1, "Middle3": 0.1}.items():
            pos[0, BODIES.index(f"{side}_{link}")] = state.scene.object_pos[0] + torch.tensor([offset_x, 0, 0])
    state = modify_scene(state, pos=pos)
    assert compute_reward("grasp_finger_direction_primary", state) == pytest.approx(contact_label, abs=1e-4)
    assert compute_reward("grasp_contact_center_primary", state, exp_coeff=-10) == pytest.approx(contact_label / np.e)
    assert compute_reward("grasp_finger_direction_assist", state) == 0
    assert compute_reward("grasp_contact_center_assist", state, exp_coeff=-10) == 0


@pytest.mark.parametrize(
    ("frame", "support_index", "role_index", "expected"),
    [(0, 0, 0, 0.8), (0, 1, 0, 0), (200, 1, 0, 0.8), (0, 0, 1, 0)],
    ids=["source", "inactive support", "destination", "assisting hand"],
)
def test_table_penalty_covers_primary_hand_on_active_support(reference, frame, support_index, role_index, expected):
    state = create_reference_state(reference, frame)
    hand_index = "LR".index(get_sides(reference)[role_index])
    state.scene.hand_on_support[0, support_index, hand_index, :, 2] = -0.05
    assert compute_reward("hand_table_contact_penalty", state) == pytest.approx(expected)


def test_undesired_contacts_exclude_feet_and_hands(reference):
    state = modify_scene(create_reference_state(reference, 0), body_force=torch.full((1, 52), 1.1))
    assert compute_reward("undesired_contacts_no_ankle_hand", state, threshold=1) == 52 - 4 - 32


@pytest.mark.parametrize(("error", "is_terminated"), [(0.24, False), (0.26, True)])
def test_terminations_trigger_above_threshold(reference, error, is_terminated):
    state = create_reference_state(reference, 100)
    bodies = state.scene.bodies
    up = torch.tensor([0, 0, 1.0])
    wrist_mask = (torch.arange(52) == BODIES.index("L_Wrist"))[:, None]
    perturbations = {
        "anchor_pos": {"pos": bodies.pos - error * up + torch.tensor([1.0, 0, 0])},
        "anchor_ori_full": {"rot": multiply_quats(rotvec_to_quat(error**0.5 * up), bodies.rot)},
        "ee_body_pos": {"pos": bodies.pos + error * wrist_mask * up},
        "object_pos_deviation": {"object_pos": state.scene.object_pos + error * torch.tensor([0.6, 0.8, 0])},
        "object_z_pos_deviation": {"object_pos": state.scene.object_pos + torch.tensor([1, 0, error])},
    }
    for name, fields in perturbations.items():
        assert TERMINATION_TERMS[name](modify_scene(state, **fields), threshold=0.25).item() == is_terminated, name


def test_time_out_triggers_at_last_frame(reference):
    assert not TERMINATION_TERMS["time_out"](create_reference_state(reference, 238))
    assert TERMINATION_TERMS["time_out"](create_reference_state(reference, 239))


def test_one_grasp_by_primary_hand_disables_grasp_failure(reference):
    primary_side, assist_side = get_sides(reference)

    def has_failed(frames_after_contact, *step_contacts):
        state = create_reference_state(reference, reference.first_contact_frame + frames_after_contact)
        for side, *links in step_contacts:
            peak_forces = state.compute_peak_grasp_forces(add_contacts(state, side, *links).scene)
            state = replace(state, peak_grasp_forces=peak_forces)
        return TERMINATION_TERMS["grasp_failure_after_contact"](state, grace_frames=50, **GRASP_PARAMETERS).item()

    assert not has_failed(50)
    assert has_failed(51)
    assert not has_failed(51, (primary_side, "Thumb3", "Index3", "Wrist"), (primary_side,))
    assert has_failed(51, (assist_side, "Thumb3", "Index3", "Wrist"))
    assert has_failed(51, (primary_side, "Thumb3", "Index3"), (primary_side, "Index3", "Wrist"))
