"""Warp functions that solve `(M + Jᵀ W J) qacc = force` for a humanoid and one free object, in linear time.

This is the articulated-body algorithm. A contact with static geometry adds to the spatial inertia of its body. A
contact with the object also couples that body to the object's acceleration, which is eliminated after the humanoid's
root. A contact between two of the humanoid's bodies has no such form.

A *node* is 3 consecutive DOFs: a ball joint, or half of a free joint. A *chain* is a run of nodes without a branch, and
the chains of one *stage* are independent. One thread block solves one environment, with a thread for each chain of a
stage. Spatial vectors are MuJoCo's: angular then linear, in world axes, about the centre of mass of the body's tree.
"""

# The bodies of Warp's kernels and functions are compiled, and Warp's stubs do not describe them.
# mypy: disable-error-code="attr-defined, index, misc, no-any-return, operator, untyped-decorator, valid-type"

from typing import TYPE_CHECKING, Any

import warp as wp

wp.set_module_options({"enable_backward": False})

if TYPE_CHECKING:
    type vec10 = Any
    type mat36 = Any
    type mat43 = Any
else:
    vec10 = wp.types.vector(10, float)
    mat36 = wp.types.matrix((3, 6), float)
    mat43 = wp.types.matrix((4, 3), float)

NO_INDEX = -1


@wp.struct
class Tree:
    """The topology and the joint constants, which all environments share. The object is the last chain and stage."""

    object_node: int
    stage_count: int
    # Offsets into the chains and into `chain_children`. Each has one more entry than there are stages or chains.
    stage_start: wp.array[int]
    child_start: wp.array[int]
    chain_children: wp.array[int]
    # The nodes of a chain are consecutive, from the first (nearest to the root) to the last.
    chain_nodes: wp.array[wp.vec2i]
    node_parent: wp.array[int]
    armature: wp.array[wp.vec3]
    damping: wp.array[wp.vec3]


@wp.struct
class Node:
    """The inputs of one node in one physics step. `motion` has a row for each DOF."""

    motion: mat36
    inertia: vec10
    joint_force: wp.vec3
    body_force: wp.spatial_vector


@wp.struct
class Contact:
    """One contact, as the 4 edges of its friction pyramid, which point in the direction of the force on `node`."""

    node: int
    # The next contact of the same node, or `NO_INDEX`.
    next_index: int
    # Whether the other body is the object. Otherwise it is static.
    is_coupled: bool
    # The contact point, from the centres of mass of the node's tree and of the object.
    offset: wp.vec3
    object_offset: wp.vec3
    edges: mat43
    # MuJoCo's `efc_D` and `efc_aref`.
    inverse_regularizer: float
    reference_acceleration: wp.vec4
    # The body of the force's source, then the node's body.
    bodies: wp.vec2i


@wp.struct
class Subtree:
    """The cost of a subtree, minimised over its joints, given accelerations `a` of its base and `x` of the object.

    The cost is `½ aᵀ inertia a + aᵀ coupling x + ½ xᵀ object_inertia x - forceᵀ a - object_forceᵀ x`. The terms in `x`
    are zero unless `is_coupled`.
    """

    inertia: wp.spatial_matrix
    force: wp.spatial_vector
    is_coupled: bool
    coupling: wp.spatial_matrix
    object_inertia: wp.spatial_matrix
    object_force: wp.spatial_vector


@wp.struct
class Workspace:
    """The arrays of a solve, indexed by environment and then by node, contact or chain."""

    nodes: wp.array2d[Node]
    first_contact: wp.array2d[int]
    contact_count: wp.array[int]
    contacts: wp.array2d[Contact]
    # The linear model of each contact: its force is `contact_force - contact_inertia @ point acceleration`.
    contact_inertia: wp.array2d[wp.mat33]
    contact_force: wp.array2d[wp.vec3]
    subtrees: wp.array2d[Subtree]
    # After elimination, a node's acceleration is `qacc - parent_gain @ a - object_gain @ x`.
    parent_gain: wp.array2d[mat36]
    object_gain: wp.array2d[mat36]
    has_object_gain: wp.array2d[bool]
    qacc: wp.array2d[wp.vec3]
    # `J qacc` of each node's body, which excludes gravity and the velocity terms.
    acceleration: wp.array2d[wp.spatial_vector]


@wp.func_native("WP_TILE_SYNC();")
def synchronize_block() -> None:
    """Wait for every thread of the block. On a CPU, a block has one thread."""


@wp.func
def compute_point_motion(motion: wp.spatial_vector, offset: wp.vec3) -> wp.vec3:
    """Return the linear part of the spatial vector `motion` at `offset` from its origin."""
    return wp.spatial_bottom(motion) + wp.cross(wp.spatial_top(motion), offset)


@wp.func
def _compute_wrench(force: wp.vec3, offset: wp.vec3) -> wp.spatial_vector:
    return wp.spatial_vector(wp.cross(offset, force), force)


@wp.func
def _join_blocks(
    top_left: wp.mat33, top_right: wp.mat33, bottom_left: wp.mat33, bottom_right: wp.mat33
) -> wp.spatial_matrix:
    matrix = wp.spatial_matrix()
    for row in range(3):
        for column in range(3):
            matrix[row, column] = top_left[row, column]
            matrix[row, column + 3] = top_right[row, column]
            matrix[row + 3, column] = bottom_left[row, column]
            matrix[row + 3, column + 3] = bottom_right[row, column]
    return matrix


@wp.func
def _expand_inertia(packed: vec10) -> wp.spatial_matrix:
    """Return the 6×6 matrix of an inertia in the layout of MuJoCo's `cinert`."""
    rotational = wp.mat33(
        packed[0], packed[3], packed[4], packed[3], packed[1], packed[5], packed[4], packed[5], packed[2]
    )
    moment = wp.skew(wp.vec3(packed[6], packed[7], packed[8]))
    return _join_blocks(rotational, moment, -moment, wp.diag(wp.vec3(packed[9])))


@wp.func
def _expand_point_inertia(inertia: wp.mat33, force_offset: wp.vec3, motion_offset: wp.vec3) -> wp.spatial_matrix:
    """Return the map from a spatial acceleration to a wrench for a point at these offsets from their two origins."""
    angular = -inertia @ wp.skew(motion_offset)
    lever = wp.skew(force_offset)
    return _join_blocks(lever @ angular, lever @ inertia, angular, inertia)


@wp.func
def _sum_children(tree: Tree, workspace: Workspace, env: int, chain: int) -> Subtree:
    total = Subtree()
    is_object = tree.chain_nodes[chain][1] == tree.object_node
    for index in range(tree.child_start[chain], tree.child_start[chain + 1]):
        child = tree.chain_children[index]
        is_coupled = workspace.subtrees[env, child].is_coupled
        if is_object:
            # The child is the whole humanoid, whose base is the world: only the terms in `x` remain.
            if is_coupled:
                total.inertia = workspace.subtrees[env, child].object_inertia
                total.force = workspace.subtrees[env, child].object_force
        else:
            total.inertia = total.inertia + workspace.subtrees[env, child].inertia
            total.force = total.force + workspace.subtrees[env, child].force
            if is_coupled:
                total.is_coupled = True
                total.coupling = total.coupling + workspace.subtrees[env, child].coupling
                total.object_inertia = total.object_inertia + workspace.subtrees[env, child].object_inertia
                total.object_force = total.object_force + workspace.subtrees[env, child].object_force
    return total


@wp.func
def _eliminate_chain(tree: Tree, workspace: Workspace, env: int, chain: int, damping_time: float) -> None:
    """Eliminate the nodes of `chain` from the last to the first, and store their gains and the chain's `Subtree`."""
    total = _sum_children(tree, workspace, env, chain)
    inertia = total.inertia
    force = total.force
    is_coupled = total.is_coupled
    coupling = total.coupling
    object_inertia = total.object_inertia
    object_force = total.object_force
    span = tree.chain_nodes[chain]
    for node_index in range(span[1], span[0] - 1, -1):
        node = workspace.nodes[env, node_index]
        inertia += _expand_inertia(node.inertia)
        force += node.body_force

        index = workspace.first_contact[env, node_index]
        while index != NO_INDEX:
            contact = workspace.contacts[env, index]
            point_inertia = workspace.contact_inertia[env, index]
            point_force = workspace.contact_force[env, index]
            inertia += _expand_point_inertia(point_inertia, contact.offset, contact.offset)
            force += _compute_wrench(point_force, contact.offset)
            if contact.is_coupled:
                is_coupled = True
                coupling -= _expand_point_inertia(point_inertia, contact.offset, contact.object_offset)
                object_inertia += _expand_point_inertia(point_inertia, contact.object_offset, contact.object_offset)
                object_force -= _compute_wrench(point_force, contact.object_offset)
            index = contact.next_index

        projected = node.motion @ inertia
        diagonal = tree.armature[node_index] + damping_time * tree.damping[node_index]
        inverse = _invert_symmetric(projected @ wp.transpose(node.motion) + wp.diag(diagonal))
        qacc = inverse @ (node.joint_force + node.motion @ force)
        parent_gain = inverse @ projected
        inertia -= wp.transpose(projected) @ parent_gain
        force -= qacc @ projected
        workspace.qacc[env, node_index] = qacc
        workspace.parent_gain[env, node_index] = parent_gain
        workspace.has_object_gain[env, node_index] = is_coupled
        if is_coupled:
            projected_coupling = node.motion @ coupling
            object_gain = inverse @ projected_coupling
            coupling -= wp.transpose(projected) @ object_gain
            object_inertia -= wp.transpose(projected_coupling) @ object_gain
            object_force -= qacc @ projected_coupling
            workspace.object_gain[env, node_index] = object_gain

    workspace.subtrees[env, chain].inertia = inertia
    workspace.subtrees[env, chain].force = force
    workspace.subtrees[env, chain].is_coupled = is_coupled
    if is_coupled:
        workspace.subtrees[env, chain].coupling = coupling
        workspace.subtrees[env, chain].object_inertia = object_inertia
        workspace.subtrees[env, chain].object_force = object_force


@wp.func
def _invert_symmetric(matrix: wp.mat33) -> wp.mat33:
    """Return the inverse. `wp.inverse` would return zero for NaN, and so hide a divergence."""
    cofactors = wp.matrix_from_rows(
        wp.cross(matrix[1], matrix[2]), wp.cross(matrix[2], matrix[0]), wp.cross(matrix[0], matrix[1])
    )
    return cofactors * (1.0 / wp.dot(matrix[0], cofactors[0]))


@wp.func
def propagate_accelerations(tree: Tree, workspace: Workspace, env: int, thread: int, apply_gains: bool) -> None:
    """Fill `workspace.acceleration` from `workspace.qacc`, which is first back-substituted if `apply_gains`."""
    for stage in range(tree.stage_count - 1, -1, -1):
        for chain in range(tree.stage_start[stage] + thread, tree.stage_start[stage + 1], wp.block_dim()):
            span = tree.chain_nodes[chain]
            parent = tree.node_parent[span[0]]
            acceleration = wp.spatial_vector()
            if parent != NO_INDEX:
                acceleration = workspace.acceleration[env, parent]
            for node_index in range(span[0], span[1] + 1):
                qacc = workspace.qacc[env, node_index]
                if apply_gains:
                    qacc -= workspace.parent_gain[env, node_index] @ acceleration
                    if workspace.has_object_gain[env, node_index]:
                        qacc -= workspace.object_gain[env, node_index] @ workspace.acceleration[env, tree.object_node]
                    workspace.qacc[env, node_index] = qacc
                acceleration += qacc @ workspace.nodes[env, node_index].motion
                workspace.acceleration[env, node_index] = acceleration
        synchronize_block()


@wp.func
def solve_accelerations(tree: Tree, workspace: Workspace, env: int, thread: int, damping_time: float) -> None:
    """Fill `workspace.qacc` and `workspace.acceleration`, with `damping_time` times the damping added to `M`.

    Every thread of the block must call this function.
    """
    synchronize_block()
    for stage in range(tree.stage_count):
        for chain in range(tree.stage_start[stage] + thread, tree.stage_start[stage + 1], wp.block_dim()):
            _eliminate_chain(tree, workspace, env, chain, damping_time)
        synchronize_block()
    propagate_accelerations(tree, workspace, env, thread, True)
