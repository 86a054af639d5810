"""Builds a simulated humanoid from an MJCF with the SMPL-X bodies: ball joints, PD actuators, floor and time step."""

from __future__ import annotations

from pathlib import Path

import mujoco

from controllers.smplx import BODIES, FINGERS, PARENTS, get_part_name
from ledger.errors import BadInput, Diagnostic, join_truncated

# The study files name this path as an input.
DEFAULT_HUMANOID_PATH = Path(__file__).parents[1] / "humanoid" / "humanoid.xml"

PHYSICS_DT = 0.005
# Physics steps per control step.
DECIMATION = 4
CONTROL_HZ = 50

# The joint stiffness that PHC-X was trained with, in N·m/rad.
_STIFFNESS = {"Hip": 800, "Knee": 800, "Ankle": 800, "Torso": 1000, "Spine": 1000, "Chest": 1000, "Wrist": 300}
_STIFFNESS |= dict.fromkeys(FINGERS, 100)
_DEFAULT_STIFFNESS = 500
# The ratio of a joint's damping to its stiffness.
DAMPING_SECONDS = 0.1
_TORQUE_LIMIT = 500
_ARMATURE = 0.02
# MuJoCo's `reduce="netforce"`, which sums all matching contacts into one.
_REDUCE_NET_FORCE = 3


def get_stiffness(body: str) -> float:
    """Return the stiffness of the joint of `body`, in N·m/rad."""
    return _STIFFNESS.get(get_part_name(body), _DEFAULT_STIFFNESS)


def load_humanoid_spec(path: Path = DEFAULT_HUMANOID_PATH) -> mujoco.MjSpec:
    """Return the MJCF at `path` with its joints, actuators and floor replaced.

    Its bodies, geoms, masses and collision filters are kept. SMPL-X files usually have three stacked hinges per body,
    which are Euler angles, whereas the controllers' DOFs are rotation vectors.
    Raise `BadInput` if the file is not MJCF or does not have the SMPL-X bodies.
    """
    spec = _read_spec(path)
    for elements in (spec.keys, spec.sensors, spec.actuators, spec.tendons, spec.joints, spec.worldbody.geoms):
        for element in list(elements):
            spec.delete(element)
    spec.body(BODIES[0]).add_freejoint()
    # Breadth-first, like Isaac Lab's joints. This differs from the controllers' order, so a missing permutation fails.
    for body in sorted(BODIES[1:], key=_get_depth):
        _add_actuated_joint(spec, body)
    add_collision_geom(spec.worldbody, name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[5, 5, 0.1])
    spec.option.timestep = PHYSICS_DT
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.iterations = 20
    spec.option.ls_iterations = 20
    # Selects the closed-form box collider, which MuJoCo Warp compiles and runs much faster than its convex collider.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_NATIVECCD
    spec.njmax = -1
    spec.nconmax = -1
    return spec


def add_collision_geom(body: mujoco.MjsBody, **attributes: object) -> mujoco.MjsGeom:
    """Add to `body` and return a geom that collides with the humanoid and other such geoms, whatever the defaults."""
    return body.add_geom(contype=1, conaffinity=0xFFFF, condim=3, margin=0, friction=[1, 0.005, 0.0001], **attributes)


def add_contact_sensor(spec: mujoco.MjSpec, body: str, other_body: str | None = None, *, wrench: bool = False) -> None:
    """Add a sensor of the net force [3] that `body` exerts on `other_body`, or on all bodies, in the world frame.

    With `wrench`, the torque [3] and the contact position [3] follow the force.
    """
    fields = [mujoco.mjtConDataField.mjCONDATA_FORCE]
    if wrench:
        fields += [mujoco.mjtConDataField.mjCONDATA_TORQUE, mujoco.mjtConDataField.mjCONDATA_POS]
    field_mask = sum(1 << int(field) for field in fields)
    slot_count = 1
    body_filter = {"reftype": mujoco.mjtObj.mjOBJ_BODY, "refname": other_body} if other_body else {}
    spec.add_sensor(
        type=mujoco.mjtSensor.mjSENS_CONTACT,
        objtype=mujoco.mjtObj.mjOBJ_BODY,
        objname=body,
        intprm=[field_mask, _REDUCE_NET_FORCE, slot_count],
        **body_filter,
    )


def _read_spec(path: Path) -> mujoco.MjSpec:
    try:
        spec = mujoco.MjSpec.from_file(str(path))
    except ValueError as error:
        raise BadInput(Diagnostic(f"cannot read {path} as MJCF", str(error).strip())) from error
    actual_parents = {body.name: body.parent.name for body in spec.bodies[1:]}
    expected_parents = {body: parent or "world" for body, parent in PARENTS.items()}
    names = sorted(actual_parents.keys() | expected_parents.keys())
    if mismatched := [name for name in names if actual_parents.get(name) != expected_parents.get(name)]:
        cause = f"these bodies are missing, unexpected or have the wrong parent: {join_truncated(mismatched)}"
        raise BadInput(Diagnostic(f"{path} is not an SMPL-X humanoid", cause, "name them as in controllers/smplx.py"))
    return spec


def _get_depth(body: str | None) -> int:
    return 0 if body is None else 1 + _get_depth(PARENTS[body])


def _add_actuated_joint(spec: mujoco.MjSpec, body: str) -> None:
    stiffness = get_stiffness(body)
    joint = spec.body(body).add_joint(name=body, type=mujoco.mjtJoint.mjJNT_BALL, armature=_ARMATURE, limited=False)
    # Damping is on the joint. As the actuator's `kv`, it would become unstable once the torque limit is reached.
    joint.damping[0] = DAMPING_SECONDS * stiffness
    for axis_index, axis in enumerate("xyz"):
        actuator = spec.add_actuator(name=f"{body}_{axis}", target=body, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        actuator.set_to_position(kp=stiffness)
        actuator.gear = [float(index == axis_index) for index in range(6)]
        actuator.ctrllimited = False
        actuator.forcelimited = True
        actuator.forcerange = [-_TORQUE_LIMIT, _TORQUE_LIMIT]
