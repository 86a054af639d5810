"""Reports the model's joint indices, and its trunk height at first floor contact in each pose, in metrics.json."""

import sys
from pathlib import Path

from envs.common.json_files import write_metrics
from envs.roller import robot
from envs.roller.mujoco_robot import TRUNK_PITCHES, MujocoRobot, make_floor_scene, make_trunk_quat

JOINT_GROUPS = {"legs": robot.LEG_JOINTS, "neck": robot.NECK_JOINTS, "wheels": robot.WHEEL_JOINTS}


def main(model_path: Path) -> None:
    """Write the metrics of the robot model `model_path`."""
    mujoco_robot = MujocoRobot(make_floor_scene(model_path))
    metrics: dict[str, str | float] = {}
    for group, joint_names in JOINT_GROUPS.items():
        # MuJoCo's joint 0 is the trunk's free joint, which the design's indices omit.
        indices = [mujoco_robot.model.joint(name).id - 1 for name in joint_names]
        metrics[group] = " ".join(map(str, indices))
    for pose, pitch in TRUNK_PITCHES.items():
        mujoco_robot.reset(make_trunk_quat(pitch))
        metrics[f"{pose}_z"] = round(mujoco_robot.data.qpos[2], 4)
    write_metrics(metrics)


if __name__ == "__main__":
    main(model_path=Path(sys.argv[1]))
