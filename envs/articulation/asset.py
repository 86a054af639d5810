"""An object's MJCF: one kinematic tree that is fixed to the world, with any number of hinge and slide joints."""

from __future__ import annotations

from pathlib import Path

import mujoco

from ledger.errors import BadInput, Diagnostic

OBJECTS_DIRECTORY = Path(__file__).with_name("objects")
_JOINT_TYPES = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)


def load_object_spec(path: Path) -> mujoco.MjSpec:
    """Return the MJCF at `path`, with geoms that collide with the humanoid and the floor but not with each other.

    Raise `BadInput` if it is not a valid object.
    """
    try:
        spec = mujoco.MjSpec.from_file(str(path))
        _validate_object(spec.compile())
    except ValueError as error:
        raise BadInput(
            Diagnostic(f"{path} is not a valid object", str(error).strip(), "see docs/articulation.md")
        ) from error
    for geom in spec.geoms:
        if geom.contype or geom.conaffinity:
            geom.contype = 0
            geom.conaffinity = 0xFFFF
    return spec


def list_joint_names(object_model: mujoco.MjModel) -> list[str]:
    """Return the names of the joints of `object_model`, in its order."""
    return [object_model.joint(index).name for index in range(object_model.njnt)]


def compute_object_kinematics(object_model: mujoco.MjModel, q: object) -> mujoco.MjData:
    """Return the body, geom and site poses of `object_model` at the joint positions `q`."""
    data = mujoco.MjData(object_model)
    data.qpos[:] = q
    mujoco.mj_kinematics(object_model, data)
    return data


def _validate_object(model: mujoco.MjModel) -> None:
    root_count = int((model.body_parentid[1:] == 0).sum())
    if root_count != 1:
        raise ValueError(f"its worldbody contains {root_count} bodies, expected 1")
    if model.nu or model.body_jntnum[1] or model.body_geomnum[0]:
        raise ValueError("it must have no actuator, no joint in its root body, and no geom directly in its worldbody")
    for joint in map(model.joint, range(model.njnt)):
        if joint.type[0] not in _JOINT_TYPES:
            raise ValueError(f"joint '{joint.name}' is neither a hinge nor a slide")
        if not joint.name or not joint.limited[0]:
            raise ValueError(f"joint {joint.name or joint.id} needs a name, and a range to normalise its errors")
