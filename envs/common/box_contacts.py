"""Filters out the spurious contacts that MuJoCo Warp generates between two boxes that rest face to face.

In float32 its closed-form collider can classify such a pair as edge to edge, and add contacts about 10 cm deep, which
eject a resting box. Its convex collider has no such contacts, but lets the box rock and agrees less well with plain
MuJoCo.
"""

import mujoco
import mujoco_warp
import warp

_BOX_TYPE = int(mujoco.mjtGeom.mjGEOM_BOX)
_DEPTH_TOLERANCE = 1e-4  # m


@warp.kernel(enable_backward=False)  # type: ignore[untyped-decorator]
def _disable_spurious_contacts(
    contact_count: warp.array[int],
    contact_geoms: warp.array[warp.vec2i],
    contact_env_indices: warp.array[int],
    contact_frames: warp.array[warp.mat33],
    contact_distances: warp.array[float],
    geom_types: warp.array[int],
    geom_sizes: warp.array2d[warp.vec3],
    geom_positions: warp.array2d[warp.vec3],
    geom_rotations: warp.array2d[warp.mat33],
    contact_types: warp.array[int],
) -> None:
    contact_index = warp.tid()
    if contact_index >= contact_count[0]:
        return
    geoms = contact_geoms[contact_index]
    if geom_types[geoms[0]] != _BOX_TYPE or geom_types[geoms[1]] != _BOX_TYPE:
        return
    env_index = contact_env_indices[contact_index]
    normal = contact_frames[contact_index][0]
    # A real contact is no deeper than the overlap of the two boxes along its normal.
    overlap = -warp.abs(warp.dot(normal, geom_positions[env_index, geoms[0]] - geom_positions[env_index, geoms[1]]))
    for pair_index in range(2):
        geom = geoms[pair_index]
        half_size = geom_sizes[env_index % geom_sizes.shape[0], geom]
        overlap += warp.dot(warp.abs(normal @ geom_rotations[env_index, geom]), half_size)
    if -contact_distances[contact_index] > overlap + _DEPTH_TOLERANCE:
        contact_types[contact_index] = 0


def filter_spurious_contacts(model: mujoco_warp.Model, data: mujoco_warp.Data) -> None:
    """Disable each box-box contact in `data` that is deeper than its boxes overlap."""
    contact = data.contact
    contact_arrays = [data.nacon, contact.geom, contact.worldid, contact.frame, contact.dist]
    geom_arrays = [model.geom_type, model.geom_size, data.geom_xpos, data.geom_xmat]
    warp.launch(
        _disable_spurious_contacts, dim=data.naconmax, inputs=[*contact_arrays, *geom_arrays], outputs=[contact.type]
    )
