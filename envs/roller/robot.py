"""The robot's joints, dimensions and servo parameters, and the loader of its MJCF model."""

import os
from pathlib import Path

import mujoco

from ledger.errors import BadInput, Diagnostic, join_truncated

STAND_IN_PATH = Path(__file__).with_name("standin.xml")
MODEL_PATH_VARIABLE = "MICRODUCK_MJCF"

# The servo angles of the standing robot, in the order of the actions and observations.
HOME_POSE = {
    "left_hip_yaw": 0.0,
    "left_hip_roll": -0.0873,
    "left_hip_pitch": -0.4579,
    "left_knee": -0.0049,
    "left_ankle": 0.4530,
    "neck_pitch": 0.3491,
    "head_pitch": 0.3491,
    "head_yaw": 0.0,
    "head_roll": 0.0,
    "right_hip_yaw": 0.0,
    "right_hip_roll": 0.0873,
    "right_hip_pitch": 0.4579,
    "right_knee": 0.0049,
    "right_ankle": -0.4530,
}
# The model's joint order interleaves the wheels with the servos, so joints are always looked up by name.
SERVO_JOINTS = tuple(HOME_POSE)
NECK_JOINTS = tuple(name for name in SERVO_JOINTS if name.startswith(("neck", "head")))
LEG_JOINTS = tuple(name for name in SERVO_JOINTS if name not in NECK_JOINTS)
WHEEL_JOINTS = ("passive_LF_wheel", "passive_LR_wheel", "passive_RF_wheel", "passive_RR_wheel")

TRUNK_BODY = "trunk_base"
FOOT_BODIES = ("ankle_l_v1", "ankle_r_v1")
FOOT_SITES = ("left_foot", "right_foot")

WHEEL_RADIUS_M = 0.015
# In the trunk frame, in the home pose.
WHEEL_CENTRES_M = (
    (0.0395, 0.0406, -0.12575),
    (0.0395, -0.0406, -0.12575),
    (-0.0255, 0.0406, -0.12575),
    (-0.0255, -0.0406, -0.12575),
)
# The `frictionloss` of a wheel joint, in N m.
REAL_WHEEL_FRICTION = 0.0015

# The trunk's height when the robot stands under load.
STANDING_HEIGHT_M = 0.138
# The trunk's height when the robot is face down and its forehead first touches the floor.
PRONE_HEIGHT_M = 0.075

PHYSICS_DT = 0.005
# Physics steps per control step.
DECIMATION = 4
CONTROL_DT = PHYSICS_DT * DECIMATION

# The parameters of the servo model from BAM (better-actuator-models).
MOTOR_NAME = "xl330"
FRICTION_MODEL = "m6"
FIRMWARE_GAIN = 200.0
BATTERY_VOLTAGE_RANGE = (6.5, 8.2)
MIN_VOLTAGE = 6.0
SUPPLY_RESISTANCE_RANGE = (0.0, 0.0732)
# In physics steps.
COMMAND_DELAY_RANGE = (3, 6)

# The terms of the actor's observation, in order.
ACTOR_OBSERVATION_SIZES = {
    "base_ang_vel": 3,
    "projected_gravity": 3,
    "joint_pos": 14,
    "joint_vel": 14,
    "actions": 14,
    "command": 3,
    "head_command": 4,
    "body_command": 6,
}
OBSERVATION_SIZE = sum(ACTOR_OBSERVATION_SIZES.values())

_MODEL_HINT = "pass an MJCF that contains only the robot, such as microduck_rl's robot_groundcontact_rollers.xml"


def load_spec(model_path: Path | None = None) -> mujoco.MjSpec:
    """Return the robot in `model_path`, without actuators or keyframes and with an angular momentum sensor.

    `model_path` defaults to `$MICRODUCK_MJCF`, and then to the stand-in. Raise `BadInput` if the file is not MJCF,
    is missing a required joint, body or site, or has its servo joints in a different order.
    """
    path = model_path or Path(os.environ.get(MODEL_PATH_VARIABLE) or STAND_IN_PATH)
    try:
        # A study's input is a symbolic link, and mesh paths are relative to its target.
        spec = mujoco.MjSpec.from_file(str(path.resolve()))
    except ValueError as error:
        raise BadInput(Diagnostic(f"{path} cannot be read as MJCF", str(error).strip(), _MODEL_HINT)) from None
    _validate_spec(spec, path)

    # The servo model adds its own motors, and the reset events set the poses.
    for element in (*spec.actuators, *spec.keys):
        spec.delete(element)
    if spec.sensor("root_angmom") is None:
        spec.add_sensor(
            name="root_angmom",
            type=mujoco.mjtSensor.mjSENS_SUBTREEANGMOM,
            objtype=mujoco.mjtObj.mjOBJ_BODY,
            objname=TRUNK_BODY,
        )
    return spec


def find_head_bodies(model_path: Path | None = None) -> tuple[str, ...]:
    """Return the body names from the neck to the head. Raise `BadInput` if `model_path` is not a valid robot model.

    These names differ between models, so the bodies are found through their joints, whose names do not.
    """
    spec = load_spec(model_path)
    return tuple(spec.joint(name).parent.name for name in NECK_JOINTS)


def _validate_spec(spec: mujoco.MjSpec, path: Path) -> None:
    element_names = {element.name for element in (*spec.joints, *spec.bodies, *spec.sites)}
    required_names = (*SERVO_JOINTS, *WHEEL_JOINTS, TRUNK_BODY, *FOOT_BODIES, *FOOT_SITES)
    missing_names = [name for name in required_names if name not in element_names]
    if missing_names:
        cause = f"it is missing {join_truncated(missing_names)}"
        raise BadInput(Diagnostic(f"{path} is not a model of Microduck on rollers", cause, _MODEL_HINT))

    servo_order = tuple(joint.name for joint in spec.joints if joint.name in HOME_POSE)
    if servo_order != SERVO_JOINTS:
        cause = f"a policy requires the order {', '.join(SERVO_JOINTS)}"
        raise BadInput(Diagnostic(f"{path} has its servo joints in a different order", cause, _MODEL_HINT))
