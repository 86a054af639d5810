"""Runs an exported policy with only onnxruntime, plain MuJoCo and the servo model."""

from pathlib import Path

import numpy as np
import onnxruntime

import ledger
from envs.roller import robot, success, video
from envs.roller.mujoco_robot import TRUNK_PITCHES, FloatArray, MujocoRobot, make_floor_scene, make_trunk_quat
from ledger.errors import BadInput, Diagnostic

START_CLEARANCE_M = 0.001


def replay_policy(policy_path: Path, video_path: Path | None, video_duration_s: float, model_path: Path | None) -> None:
    """Run `policy_path` once from each start pose, and record each episode's success in a ledger run.

    If `video_path` is given, render the first `video_duration_s` seconds to it. Raise `BadInput` if its suffix is
    unsupported, `policy_path` is not a roller policy, or `model_path` is not a valid robot model.
    """
    if video_path and video_path.suffix.lower() not in video.SUFFIXES:
        cause = f"the suffix '{video_path.suffix}' is not a supported video format"
        raise BadInput(Diagnostic(f"cannot write {video_path}", cause, f"use {' or '.join(video.SUFFIXES)}"))
    session = _load_policy(policy_path)
    scene = make_floor_scene(model_path)
    video.add_visuals(scene)
    mujoco_robot = MujocoRobot(scene)

    with ledger.start("roller_replay") as run:
        run.use(policy_path)
        trajectories = {pose: _run_episode(mujoco_robot, session, pose) for pose in success.START_POSES}
        for pose, trajectory in trajectories.items():
            has_succeeded = bool(success.is_standing(trajectory[-success.HOLD_STEPS :]).all())
            run.log({f"{pose}/success": float(has_succeeded)}, step=0)
            print(f"{pose}: {'stands' if has_succeeded else 'does not stand'}")
        if video_path:
            step_count = round(video_duration_s / robot.CONTROL_DT)
            clips = {pose: trajectory[:step_count] for pose, trajectory in trajectories.items()}
            video.write_video(video_path, mujoco_robot.model, clips)
            run.save(video_path)


def _load_policy(policy_path: Path) -> onnxruntime.InferenceSession:
    hint = "python -m envs.roller export CHECKPOINT policy.onnx"
    try:
        session = onnxruntime.InferenceSession(policy_path)
    except Exception as error:  # onnxruntime's exceptions have no narrower base class.
        raise BadInput(Diagnostic(f"{policy_path} cannot be read as ONNX", str(error), hint)) from None
    shapes = [tensor.shape for tensor in (*session.get_inputs(), *session.get_outputs())]
    expected_shapes = [[1, robot.OBSERVATION_SIZE], [1, len(robot.SERVO_JOINTS)]]
    if shapes != expected_shapes:
        cause = f"its input and output shapes are {shapes}, expected {expected_shapes}"
        raise BadInput(Diagnostic(f"{policy_path} is not a roller policy", cause, hint))
    return session


def _run_episode(mujoco_robot: MujocoRobot, session: onnxruntime.InferenceSession, pose: str) -> FloatArray:
    """Return `qpos` [EPISODE_STEPS + 1, nq] at the start of the episode and after each control step."""
    mujoco_robot.reset(make_trunk_quat(TRUNK_PITCHES[pose]), clearance_m=START_CLEARANCE_M)
    if pose != "standing":
        mujoco_robot.settle_at_home_pose()
    input_name = session.get_inputs()[0].name
    trajectory = [mujoco_robot.data.qpos.copy()]
    for _ in range(success.EPISODE_STEPS):
        [actions] = session.run(None, {input_name: mujoco_robot.get_observation()[None]})
        mujoco_robot.step(actions[0])
        trajectory.append(mujoco_robot.data.qpos.copy())
    return np.array(trajectory)
