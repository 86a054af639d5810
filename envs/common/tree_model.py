"""Checks that a MuJoCo model fits the tree solver, and builds the solver's tables from it."""

from __future__ import annotations

import itertools

import mujoco
import numpy as np
import warp as wp
from numpy.typing import NDArray

from envs.common.tree_dynamics import NO_INDEX, Tree

# A contact sensor's `intprm`: the force alone, reduced to the net force, in one slot.
_NET_FORCE_PARAMETERS = (1 << int(mujoco.mjtConDataField.mjCONDATA_FORCE), 3, 1)


def find_unsupported_features(model: mujoco.MjModel) -> list[str]:
    """Return a description of each feature of `model` that the tree solver does not simulate."""
    is_moving = model.body_weldid != 0
    is_free = model.jnt_type == mujoco.mjtJoint.mjJNT_FREE
    is_ball = model.jnt_type == mujoco.mjtJoint.mjJNT_BALL
    can_collide = (model.geom_contype | model.geom_conaffinity) != 0
    option = model.opt
    features = {
        "a joint that is neither a ball joint nor a free joint": not (is_free | is_ball).all(),
        "a moving body without exactly one joint": (model.body_jntnum[is_moving] != 1).any(),
        "trees other than one humanoid followed by one free object": model.ntree != 2 or not is_free[-1],
        "self-collision": _has_self_collision(model),
        "a joint limit or friction loss": model.jnt_limited.any() or model.dof_frictionloss.any(),
        "nonlinear joint damping": model.dof_dampingpoly.any(),
        "an equality, tendon, flex or explicit contact pair": model.neq or model.ntendon or model.nflex or model.npair,
        "a geom whose condim is not 3": (model.geom_condim[can_collide] != 3).any(),
        "an actuator with a state, a delay or a velocity term": (
            model.na
            or model.nhistory
            or model.actuator_gainprm[:, 2].any()
            or model.actuator_biasprm[:, 2].any()
            or model.actuator_damping.any()
            or model.actuator_armature.any()
        ),
        "an elliptic cone, or an impratio other than 1": (
            option.cone != mujoco.mjtCone.mjCONE_PYRAMIDAL or option.impratio != 1
        ),
        "an integrator other than implicitfast": option.integrator != mujoco.mjtIntegrator.mjINT_IMPLICITFAST,
        "fluid forces": option.density or option.viscosity,
        "an option flag other than nativeccd": (
            option.enableflags or option.disableflags & ~int(mujoco.mjtDisableBit.mjDSBL_NATIVECCD)
        ),
        "a sensor other than the net contact force of a body": not _has_only_force_sensors(model),
    }
    return [description for description, is_present in features.items() if is_present]


def _has_self_collision(model: mujoco.MjModel) -> bool:
    bodies = model.geom_bodyid
    trees = model.body_treeid[bodies]
    passes_filter = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    is_same_tree = (trees[:, None] == trees) & (trees >= 0)
    return bool((passes_filter & is_same_tree & (bodies[:, None] != bodies)).any())


def _has_only_force_sensors(model: mujoco.MjModel) -> bool:
    body = mujoco.mjtObj.mjOBJ_BODY
    is_supported = (
        (model.sensor_type == mujoco.mjtSensor.mjSENS_CONTACT)
        & (model.sensor_objtype == body)
        & ((model.sensor_reftype == body) | (model.sensor_refid == NO_INDEX))
        & (model.sensor_intprm == _NET_FORCE_PARAMETERS).all(1)
    )
    pairs = set(zip(model.sensor_objid, model.sensor_refid, strict=True))
    return bool(is_supported.all()) and len(pairs) == model.nsensor


def get_body_nodes(model: mujoco.MjModel) -> NDArray[np.int32]:
    """Return the node that carries each body, or `NO_INDEX` for a static body. For a free joint it is the second."""
    last_nodes = (model.body_dofadr + model.body_dofnum) // 3 - 1
    return np.asarray(np.where(model.body_dofnum > 0, last_nodes, NO_INDEX), np.int32)


def get_node_bodies(model: mujoco.MjModel) -> NDArray[np.int32]:
    """Return the body that each node carries, or `NO_INDEX` for the translation of a free joint."""
    bodies = model.dof_bodyid[::3]
    is_carrier = get_body_nodes(model)[bodies] == np.arange(len(bodies))
    return np.asarray(np.where(is_carrier, bodies, NO_INDEX), np.int32)


def get_sensor_addresses(model: mujoco.MjModel) -> NDArray[np.int32]:
    """Return the table that `read_sensors` takes. A sensor without a second body has `refid` -1: the last column."""
    addresses = np.full((model.nbody, model.nbody + 1), NO_INDEX, np.int32)
    addresses[model.sensor_objid, model.sensor_refid] = model.sensor_adr
    return addresses


def build_tree(model: mujoco.MjModel) -> Tree:
    """Return the chains and stages of `model`, on Warp's current device."""
    parents: list[int] = (model.dof_parentid[::3] // 3).tolist()
    # MuJoCo numbers DOFs depth first, so an only child directly follows its parent.
    starts = [node for node, parent in enumerate(parents) if parent == NO_INDEX or parents.count(parent) > 1]
    last_nodes = {start: end - 1 for start, end in itertools.pairwise([*starts, len(parents)])}
    children = {start: [child for child in starts if parents[child] == last_nodes[start]] for start in starts}
    humanoid_start, *_, object_start = starts
    children[object_start] = [humanoid_start]

    stages: dict[int, int] = {}
    for start in [*reversed(starts[:-1]), object_start]:
        stages[start] = max((stages[child] + 1 for child in children[start]), default=0)
    chains = sorted(starts, key=lambda start: stages[start])

    tree = Tree()
    tree.object_node = len(parents) - 1
    tree.stage_count = stages[object_start] + 1
    tree.stage_start = wp.array(np.cumsum([0, *np.bincount(list(stages.values()))]), dtype=int)
    tree.child_start = wp.array(np.cumsum([0, *(len(children[start]) for start in chains)]), dtype=int)
    tree.chain_children = wp.array([chains.index(child) for start in chains for child in children[start]], dtype=int)
    tree.chain_nodes = wp.array([(start, last_nodes[start]) for start in chains], dtype=wp.vec2i)
    tree.node_parent = wp.array(parents, dtype=int)
    tree.armature = wp.array(model.dof_armature.reshape(-1, 3), dtype=wp.vec3)
    tree.damping = wp.array(model.dof_damping.reshape(-1, 3), dtype=wp.vec3)
    return tree
