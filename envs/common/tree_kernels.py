"""The Warp kernels of one physics step: MuJoCo's soft contacts, Newton solver and `implicitfast` integrator.

The cost function is MuJoCo's, for pyramidal cones with `condim = 3`. Each Newton iteration is one call of
`solve_accelerations`. Every iterate satisfies `M qacc = smooth force + Jᵀ edge_force`, so the line search needs only
the contacts' edges, and neither `M` nor `J` is formed.
"""

# The bodies of Warp's kernels and functions are compiled, and Warp's stubs do not describe them.
# mypy: disable-error-code="attr-defined, index, misc, no-any-return, operator, untyped-decorator"
# Warp treats a bare literal as a constant, so a variable that a loop modifies starts as `float(...)`.
# ruff: noqa: UP018

from typing import TYPE_CHECKING, Any

import mujoco
import warp as wp

from envs.common.tree_dynamics import (
    NO_INDEX,
    Contact,
    Node,
    Tree,
    Workspace,
    compute_point_motion,
    mat36,
    mat43,
    propagate_accelerations,
    solve_accelerations,
    vec10,
)

wp.set_module_options({"enable_backward": False})

if TYPE_CHECKING:
    type vec5 = Any
else:
    vec5 = wp.types.vector(5, float)

# The solve ends when the edges that are on the wrong side of zero account for less than this force, in newtons.
_FORCE_TOLERANCE = 1e-4
_LINE_SEARCH_ITERATIONS = 12
# As a fraction of the slope at the start of the line search.
_LINE_SEARCH_TOLERANCE = 1e-3
# The bit of `Contact.type` for a contact that is a constraint.
_CONSTRAINT_BIT = 1
_FREE_JOINT = int(mujoco.mjtJoint.mjJNT_FREE)
_MIN_VALUE = mujoco.mjMINVAL
_MIN_IMPEDANCE = mujoco.mjMINIMP
_MAX_IMPEDANCE = mujoco.mjMAXIMP


@wp.struct
class Edges:
    """The solver's state of each contact's 4 edges. A residual is `J qacc - aref`, and is negative if active."""

    residual: wp.array2d[wp.vec4]
    force: wp.array2d[wp.vec4]
    # The same at the minimum of the quadratic cost in which the active set is fixed.
    newton_residual: wp.array2d[wp.vec4]
    newton_force: wp.array2d[wp.vec4]


@wp.kernel
def load_nodes(
    node_body: wp.array[int],
    body_root: wp.array[int],
    cdof: wp.array2d[wp.spatial_vector],
    cinert: wp.array2d[vec10],
    xipos: wp.array2d[wp.vec3],
    subtree_com: wp.array2d[wp.vec3],
    xfrc_applied: wp.array2d[wp.spatial_vector],
    qfrc_passive: wp.array2d[float],
    qfrc_bias: wp.array2d[float],
    qfrc_actuator: wp.array2d[float],
    qacc_warmstart: wp.array2d[float],
    workspace: Workspace,
) -> None:
    """Copy the smooth dynamics of each node into `workspace`, and clear the contact lists."""
    env, node_index = wp.tid()
    motion = mat36()
    joint_force = wp.vec3()
    qacc = wp.vec3()
    for axis in range(3):
        dof = 3 * node_index + axis
        motion[axis] = cdof[env, dof]
        joint_force[axis] = qfrc_passive[env, dof] - qfrc_bias[env, dof] + qfrc_actuator[env, dof]
        qacc[axis] = qacc_warmstart[env, dof]
    node = Node()
    node.motion = motion
    node.joint_force = joint_force
    body = node_body[node_index]
    if body != NO_INDEX:
        # Unlike MuJoCo's spatial vectors, `xfrc_applied` is a force and then a torque.
        force = wp.spatial_top(xfrc_applied[env, body])
        torque = wp.spatial_bottom(xfrc_applied[env, body])
        offset = xipos[env, body] - subtree_com[env, body_root[body]]
        node.body_force = wp.spatial_vector(torque + wp.cross(offset, force), force)
        node.inertia = cinert[env, body]
    workspace.nodes[env, node_index] = node
    workspace.qacc[env, node_index] = qacc
    workspace.first_contact[env, node_index] = NO_INDEX
    if node_index == 0:
        workspace.contact_count[env] = 0


@wp.func
def _compute_impedance(solimp: vec5, penetration: float) -> float:
    low = wp.clamp(solimp[0], _MIN_IMPEDANCE, _MAX_IMPEDANCE)
    high = wp.clamp(solimp[1], _MIN_IMPEDANCE, _MAX_IMPEDANCE)
    midpoint = wp.clamp(solimp[3], _MIN_IMPEDANCE, _MAX_IMPEDANCE)
    power = wp.max(solimp[4], 1.0)
    fraction = wp.min(penetration / wp.max(solimp[2], _MIN_VALUE), 1.0)
    if fraction < midpoint:
        sigmoid = midpoint * wp.pow(fraction / midpoint, power)
    else:
        sigmoid = 1.0 - (1.0 - midpoint) * wp.pow((1.0 - fraction) / (1.0 - midpoint), power)
    return wp.lerp(low, high, sigmoid)


@wp.func
def _compute_stiffness_and_damping(solref: wp.vec2, solimp: vec5, timestep: float) -> wp.vec2:
    high = wp.clamp(solimp[1], _MIN_IMPEDANCE, _MAX_IMPEDANCE)
    if solref[0] <= 0.0:
        return wp.vec2(-solref[0] / (high * high), -solref[1] / high)
    scaled_time = high * wp.max(solref[0], 2.0 * timestep)
    return wp.vec2(1.0 / (scaled_time * scaled_time * solref[1] * solref[1]), 2.0 / scaled_time)


@wp.kernel
def load_contacts(
    timestep: float,
    object_node: int,
    geom_body: wp.array[int],
    body_node: wp.array[int],
    body_root: wp.array[int],
    body_invweight: wp.array2d[wp.vec2],
    subtree_com: wp.array2d[wp.vec3],
    cvel: wp.array2d[wp.spatial_vector],
    total_count: wp.array[int],
    contact_type: wp.array[int],
    contact_env: wp.array[int],
    contact_geoms: wp.array[wp.vec2i],
    contact_distance: wp.array[float],
    contact_margin: wp.array[float],
    contact_position: wp.array[wp.vec3],
    contact_frame: wp.array[wp.mat33],
    contact_friction: wp.array[vec5],
    contact_solref: wp.array[wp.vec2],
    contact_solimp: wp.array[vec5],
    workspace: Workspace,
) -> None:
    """Append each of MuJoCo Warp's penetrating contacts to the lists of its environment and node."""
    source = wp.tid()
    if source >= total_count[0]:
        return
    penetration = contact_margin[source] - contact_distance[source]
    if (contact_type[source] & _CONSTRAINT_BIT) == 0 or penetration <= 0.0:
        return
    env = contact_env[source]
    index = wp.atomic_add(workspace.contact_count, env, 1)
    if index >= workspace.contacts.shape[1]:
        return

    # The frame's normal points at the second geom. `body` is the humanoid's if it takes part, or else the object.
    other = geom_body[contact_geoms[source][0]]
    body = geom_body[contact_geoms[source][1]]
    frame = contact_frame[source]
    if body_node[body] == NO_INDEX or (body_node[body] == object_node and body_node[other] != NO_INDEX):
        other = geom_body[contact_geoms[source][1]]
        body = geom_body[contact_geoms[source][0]]
        frame = -frame

    friction = contact_friction[source]
    edges = mat43()
    for tangent in range(2):
        edges[2 * tangent] = frame[0] + friction[tangent] * frame[tangent + 1]
        edges[2 * tangent + 1] = frame[0] - friction[tangent] * frame[tangent + 1]

    contact = Contact()
    contact.node = body_node[body]
    contact.next_index = wp.atomic_exch(workspace.first_contact, env, body_node[body], index)
    contact.bodies = wp.vec2i(other, body)
    contact.edges = edges
    contact.offset = contact_position[source] - subtree_com[env, body_root[body]]
    velocity = compute_point_motion(cvel[env, body], contact.offset)
    if body_node[other] == object_node:
        contact.is_coupled = True
        contact.object_offset = contact_position[source] - subtree_com[env, other]
        velocity -= compute_point_motion(cvel[env, other], contact.object_offset)

    impedance = _compute_impedance(contact_solimp[source], penetration)
    gains = _compute_stiffness_and_damping(contact_solref[source], contact_solimp[source], timestep)
    friction_squared = friction[0] * friction[0]
    invweight = body_invweight[0, body][0] + body_invweight[0, other][0]
    edge_invweight = 2.0 * friction_squared * (1.0 + friction_squared) * invweight
    contact.inverse_regularizer = 1.0 / wp.max(edge_invweight * (1.0 - impedance) / impedance, _MIN_VALUE)
    contact.reference_acceleration = wp.vec4(gains[0] * impedance * penetration) - gains[1] * (edges @ velocity)
    workspace.contacts[env, index] = contact


@wp.func
def _sum_block(value: wp.vec2) -> wp.vec2:
    """Return the sum of `value` over the threads of the block, to each of them."""
    return wp.tile_reduce(wp.add, wp.tile(value, preserve_type=True))[0]


@wp.func
def _get_contact_count(workspace: Workspace, env: int) -> int:
    return wp.min(workspace.contact_count[env], workspace.contacts.shape[1])


@wp.func
def _compute_residual(tree: Tree, workspace: Workspace, env: int, index: int) -> wp.vec4:
    contact = workspace.contacts[env, index]
    acceleration = compute_point_motion(workspace.acceleration[env, contact.node], contact.offset)
    if contact.is_coupled:
        acceleration -= compute_point_motion(workspace.acceleration[env, tree.object_node], contact.object_offset)
    return contact.edges @ acceleration - contact.reference_acceleration


@wp.func
def _compute_edge_weights(residual: wp.vec4, inverse_regularizer: float) -> wp.vec4:
    """Return `inverse_regularizer` for each active edge, and zero for the others."""
    weights = wp.vec4()
    for edge in range(4):
        weights[edge] = wp.where(residual[edge] < 0.0, inverse_regularizer, 0.0)
    return weights


@wp.func
def _compute_cost_derivatives(workspace: Workspace, edges: Edges, env: int, thread: int, step: float) -> wp.vec2:
    """Return the cost's slope and curvature at the fraction `step` of the way to the Newton point."""
    derivatives = wp.vec2()
    for index in range(thread, _get_contact_count(workspace, env), wp.block_dim()):
        residual_change = edges.newton_residual[env, index] - edges.residual[env, index]
        force_change = edges.newton_force[env, index] - edges.force[env, index]
        residual = edges.residual[env, index] + step * residual_change
        force = edges.force[env, index] + step * force_change
        weights = _compute_edge_weights(residual, workspace.contacts[env, index].inverse_regularizer)
        slope = wp.dot(residual_change, force + wp.cw_mul(weights, residual))
        curvature = wp.dot(residual_change, force_change + wp.cw_mul(weights, residual_change))
        derivatives += wp.vec2(slope, curvature)
    return _sum_block(derivatives)


@wp.func
def _search_line(workspace: Workspace, edges: Edges, env: int, thread: int) -> float:
    """Return the step towards the Newton point that minimises the cost, or zero if the cost does not decrease."""
    initial_slope = _compute_cost_derivatives(workspace, edges, env, thread, 0.0)[0]
    if not initial_slope < 0.0:
        return 0.0
    # The slope is piecewise linear and increasing: Newton's method, with bisection when it leaves the bracket.
    low = float(0.0)
    high = float(wp.inf)
    step = float(1.0)
    for _iteration in range(wp.int32(_LINE_SEARCH_ITERATIONS)):
        derivatives = _compute_cost_derivatives(workspace, edges, env, thread, step)
        if wp.abs(derivatives[0]) <= -_LINE_SEARCH_TOLERANCE * initial_slope:
            return step
        if derivatives[0] < 0.0:
            low = step
        else:
            high = step
        step -= derivatives[0] / derivatives[1]
        if not (low < step and step < high):
            step = wp.where(wp.isinf(high), 2.0 * low, 0.5 * (low + high))
    return low


@wp.kernel
def solve_contacts(
    max_iterations: int,
    tree: Tree,
    workspace: Workspace,
    edges: Edges,
    qacc_warmstart: wp.array2d[float],
    iteration_count: wp.array[int],
) -> None:
    """Find the contact forces, and leave them in `workspace.contact_force`, with `contact_inertia` at zero."""
    env, thread = wp.tid()
    contact_count = _get_contact_count(workspace, env)
    # The warm start only chooses the first active set.
    propagate_accelerations(tree, workspace, env, thread, False)
    for index in range(thread, contact_count, wp.block_dim()):
        edges.residual[env, index] = _compute_residual(tree, workspace, env, index)

    for iteration in range(max_iterations):
        for index in range(thread, contact_count, wp.block_dim()):
            contact = workspace.contacts[env, index]
            weights = _compute_edge_weights(edges.residual[env, index], contact.inverse_regularizer)
            weighted_edges = wp.transpose(contact.edges) @ wp.diag(weights)
            workspace.contact_inertia[env, index] = weighted_edges @ contact.edges
            workspace.contact_force[env, index] = weighted_edges @ contact.reference_acceleration
        solve_accelerations(tree, workspace, env, thread, 0.0)

        force_error = float(0.0)
        for index in range(thread, contact_count, wp.block_dim()):
            inverse_regularizer = workspace.contacts[env, index].inverse_regularizer
            residual = _compute_residual(tree, workspace, env, index)
            old_weights = _compute_edge_weights(edges.residual[env, index], inverse_regularizer)
            new_weights = _compute_edge_weights(residual, inverse_regularizer)
            edges.newton_residual[env, index] = residual
            edges.newton_force[env, index] = -wp.cw_mul(old_weights, residual)
            force_error += wp.length(wp.cw_mul(new_weights - old_weights, residual))
        # NaN also ends the solve. The task then detects the divergence.
        is_converged = not _sum_block(wp.vec2(force_error, 0.0))[0] > _FORCE_TOLERANCE

        step = float(1.0)
        if is_converged or iteration == 0:
            for index in range(thread, contact_count, wp.block_dim()):
                edges.residual[env, index] = edges.newton_residual[env, index]
                edges.force[env, index] = edges.newton_force[env, index]
        else:
            step = _search_line(workspace, edges, env, thread)
            for index in range(thread, contact_count, wp.block_dim()):
                edges.residual[env, index] += step * (edges.newton_residual[env, index] - edges.residual[env, index])
                edges.force[env, index] += step * (edges.newton_force[env, index] - edges.force[env, index])
        if thread == 0:
            iteration_count[env] = iteration + 1
        if is_converged or step == 0.0:
            break

    for index in range(thread, contact_count, wp.block_dim()):
        workspace.contact_inertia[env, index] = wp.mat33()
        workspace.contact_force[env, index] = edges.force[env, index] @ workspace.contacts[env, index].edges
    for dof in range(thread, qacc_warmstart.shape[1], wp.block_dim()):
        qacc_warmstart[env, dof] = workspace.qacc[env, dof // 3][dof % 3]


@wp.kernel
def integrate_velocities(timestep: float, tree: Tree, workspace: Workspace, qvel: wp.array2d[float]) -> None:
    """Advance `qvel` by `timestep` under the solved contact forces, implicitly in the joint damping."""
    env, thread = wp.tid()
    solve_accelerations(tree, workspace, env, thread, timestep)
    for dof in range(thread, qvel.shape[1], wp.block_dim()):
        qvel[env, dof] = qvel[env, dof] + timestep * workspace.qacc[env, dof // 3][dof % 3]


@wp.kernel
def integrate_positions(
    timestep: float,
    joint_type: wp.array[int],
    joint_qpos_address: wp.array[int],
    joint_dof_address: wp.array[int],
    qvel: wp.array2d[float],
    qpos: wp.array2d[float],
) -> None:
    """Advance the `qpos` of each free or ball joint by `timestep`."""
    env, joint = wp.tid()
    address = joint_qpos_address[joint]
    dof = joint_dof_address[joint]
    if joint_type[joint] == _FREE_JOINT:
        for axis in range(3):
            qpos[env, address + axis] = qpos[env, address + axis] + timestep * qvel[env, dof + axis]
        address += 3
        dof += 3
    velocity = wp.vec3(qvel[env, dof], qvel[env, dof + 1], qvel[env, dof + 2])
    increment = wp.quat_from_axis_angle(wp.normalize(velocity), timestep * wp.length(velocity))
    # MuJoCo's quaternions are wxyz, and Warp's are xyzw.
    rotation = wp.quat(qpos[env, address + 1], qpos[env, address + 2], qpos[env, address + 3], qpos[env, address])
    rotation = rotation * increment
    # `wp.normalize` would replace NaN with zero.
    rotation = rotation / wp.length(rotation)
    for component in range(4):
        qpos[env, address + (component + 1) % 4] = rotation[component]


@wp.kernel
def read_sensors(
    sensor_address: wp.array2d[int],
    pool_size: int,
    total_count: wp.array[int],
    pair_count: wp.array[int],
    workspace: Workspace,
    sensor_data: wp.array2d[float],
    overflow: wp.array[int],
) -> None:
    """Add each contact's force to the sensors that match it, and set `overflow` where a contact was dropped.

    `sensor_address[body, other]` is the first column in `sensor_data` of the force of `body` on `other`, or `NO_INDEX`.
    Its last column is for the force on any body.
    """
    env, thread = wp.tid()
    if thread == 0:
        is_pool_full = wp.max(total_count[0], pair_count[0]) > pool_size
        if is_pool_full or workspace.contact_count[env] > workspace.contacts.shape[1]:
            overflow[env] = 1
    any_body = sensor_address.shape[1] - 1
    for index in range(thread, _get_contact_count(workspace, env), wp.block_dim()):
        bodies = workspace.contacts[env, index].bodies
        force = workspace.contact_force[env, index]
        for side in range(2):
            for is_any in range(2):
                address = sensor_address[bodies[side], wp.where(is_any == 1, any_body, bodies[1 - side])]
                if address != NO_INDEX:
                    for axis in range(3):
                        wp.atomic_add(sensor_data, env, address + axis, wp.where(side == 0, force[axis], -force[axis]))
