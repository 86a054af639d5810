"""Exports the bodies of a compiled MuJoCo model to USD. Isaac Lab's MJCF converter requires Isaac Sim."""

from __future__ import annotations

from itertools import product
from pathlib import Path
from typing import Any

import mujoco
from pxr import Gf, Usd, UsdGeom, UsdPhysics

from ledger.errors import BadInput, Diagnostic

_ASSET_PRIM_PATH = "/asset"
_SHAPE_SCHEMAS = {"box": UsdGeom.Cube, "capsule": UsdGeom.Capsule, "sphere": UsdGeom.Sphere, "plane": UsdGeom.Plane}


def write_usd_asset(model: mujoco.MjModel, root_name: str, output_directory: Path) -> Path:
    """Write the body `root_name` and its descendants to a file in `output_directory`, and return its path.

    The root is at the origin, and all bodies are sibling prims. The root "world" exports the floor.
    Raise `BadInput` if a geom is not a box, capsule, sphere or plane.
    """
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.z)
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, _ASSET_PRIM_PATH).GetPrim())
    root = model.body(root_name)
    bodies = [model.body(body_id) for body_id in range(model.nbody) if model.body_rootid[body_id] == root.id]
    if len(bodies) > 1:
        UsdPhysics.ArticulationRootAPI.Apply(stage.GetDefaultPrim())
    transforms = {root.id: Gf.Matrix4d(1)}
    for body in bodies:
        if body.id != root.id:
            transforms[body.id] = _get_local_transform(body) * transforms[body.parentid[0]]
            _add_ball_joint(stage, model.body(body.parentid[0]).name, body)
        xform = UsdGeom.Xform.Define(stage, f"{_ASSET_PRIM_PATH}/{body.name}")
        _set_transform(xform, transforms[body.id])
        if root.jntnum[0]:
            _add_mass(xform.GetPrim(), body)
        later_bodies = [other for other in bodies if other.id > body.id]
        filtered_names = [other.name for other in later_bodies if not _can_collide(model, body, other)]
        if filtered_names:
            filtered_pairs = UsdPhysics.FilteredPairsAPI.Apply(xform.GetPrim()).CreateFilteredPairsRel()
            filtered_pairs.SetTargets([f"{_ASSET_PRIM_PATH}/{name}" for name in filtered_names])
        for index, geom in enumerate(_list_collision_geoms(model, body)):
            # The first shape has the body's name, because Isaac Lab identifies contact partners by shape name.
            shape_name = f"{body.name}_{index}" if index else body.name
            _add_shape(stage, body.name, shape_name, geom)
    path = output_directory / f"{root_name}.usda"
    stage.Export(str(path))
    return path


def _list_collision_geoms(model: mujoco.MjModel, body: Any) -> list[Any]:
    geoms = (model.geom(body.geomadr[0] + index) for index in range(body.geomnum[0]))
    return [geom for geom in geoms if geom.contype[0] or geom.conaffinity[0]]


def _can_collide(model: mujoco.MjModel, body: Any, later_body: Any) -> bool:
    """Return whether MuJoCo's filters let the two bodies collide. `later_body` has the greater id."""
    pair_signature = (body.id << 16) + later_body.id
    if later_body.parentid[0] == body.id or pair_signature in model.exclude_signature:
        return False
    for first, second in product(_list_collision_geoms(model, body), _list_collision_geoms(model, later_body)):
        if first.contype[0] & second.conaffinity[0] or second.contype[0] & first.conaffinity[0]:
            return True
    return False


def _get_local_transform(body_or_geom: Any) -> Gf.Matrix4d:
    return Gf.Matrix4d().SetTransform(Gf.Rotation(Gf.Quatd(*body_or_geom.quat)), Gf.Vec3d(*body_or_geom.pos))


def _set_transform(xform: UsdGeom.Xformable, transform: Gf.Matrix4d) -> None:
    xform.AddTranslateOp().Set(transform.ExtractTranslation())
    xform.AddOrientOp().Set(Gf.Quatf(transform.ExtractRotationQuat()))


def _add_mass(prim: Usd.Prim, body: Any) -> None:
    UsdPhysics.RigidBodyAPI.Apply(prim)
    mass = UsdPhysics.MassAPI.Apply(prim)
    mass.CreateMassAttr(body.mass[0])
    mass.CreateCenterOfMassAttr(Gf.Vec3f(*body.ipos))
    mass.CreateDiagonalInertiaAttr(Gf.Vec3f(*body.inertia))
    mass.CreatePrincipalAxesAttr(Gf.Quatf(*body.iquat))


def _add_ball_joint(stage: Usd.Stage, parent_name: str, body: Any) -> None:
    joint = UsdPhysics.SphericalJoint.Define(stage, f"{_ASSET_PRIM_PATH}/joints/{body.name}")
    joint.CreateBody0Rel().AddTarget(f"{_ASSET_PRIM_PATH}/{parent_name}")
    joint.CreateBody1Rel().AddTarget(f"{_ASSET_PRIM_PATH}/{body.name}")
    joint.CreateLocalPos0Attr(Gf.Vec3f(*body.pos))
    joint.CreateLocalRot0Attr(Gf.Quatf(*body.quat))


def _add_shape(stage: Usd.Stage, body_name: str, shape_name: str, geom: Any) -> None:
    geom_type = mujoco.mjtGeom(geom.type[0]).name.removeprefix("mjGEOM_").lower()
    if geom_type not in _SHAPE_SCHEMAS:
        message = f"cannot export the {geom_type} geom of body '{body_name}' to Isaac Lab"
        raise BadInput(Diagnostic(message, hint="use only box, capsule and sphere geoms"))
    shape = _SHAPE_SCHEMAS[geom_type].Define(stage, f"{_ASSET_PRIM_PATH}/{body_name}/{shape_name}")
    _set_transform(shape, _get_local_transform(geom))
    if geom_type == "box":
        # USD's cube spans -1 to 1, so its scale is the half size.
        shape.AddScaleOp().Set(Gf.Vec3f(*geom.size))
    if geom_type in ("capsule", "sphere"):
        shape.CreateRadiusAttr(geom.size[0])
    if geom_type == "capsule":
        shape.CreateHeightAttr(2 * geom.size[1])
    UsdPhysics.CollisionAPI.Apply(shape.GetPrim())
