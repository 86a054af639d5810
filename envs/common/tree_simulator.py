"""MuJoCo Warp's kinematics, collisions and smooth forces, with the tree solver for contacts and integration."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import override

import mujoco
import mujoco_warp
import torch
import warp as wp
from torch import Tensor

from envs.common import tree_kernels
from envs.common.box_contacts import filter_spurious_contacts
from envs.common.simulator import INPUT_ARRAYS, KINEMATIC_ARRAYS, MAX_CONTACTS, Simulator
from envs.common.skeleton import DECIMATION
from envs.common.tree_dynamics import Contact, Node, Subtree, Tree, Workspace, mat36
from envs.common.tree_model import (
    build_tree,
    find_unsupported_features,
    get_body_nodes,
    get_node_bodies,
    get_sensor_addresses,
)
from ledger.errors import BadInput, Diagnostic

# All environments share one pool, of `MAX_CONTACTS` per environment. One environment may use this many of them.
MAX_ENV_CONTACTS = 256
_BLOCK_SIZE = 32
# The stages of `mujoco_warp.forward` whose outputs the tree solver reads.
_FORWARD_STAGES = (
    mujoco_warp.kinematics,
    mujoco_warp.com_pos,
    mujoco_warp.collision,
    mujoco_warp.transmission,
    mujoco_warp.fwd_velocity,
    mujoco_warp.fwd_actuation,
)


class TreeSimulator(Simulator):
    """Steps all environments together on any device. Its methods may be captured in a PyTorch CUDA graph."""

    def __init__(self, model: mujoco.MjModel, num_envs: int, device: str) -> None:
        """Raise `BadInput` if `model` has a feature that the tree solver does not simulate."""
        if features := find_unsupported_features(model):
            cause = f"the model has {'; '.join(features)}"
            raise BadInput(
                Diagnostic("simulator 'warp_tree' does not support this model", cause, 'set simulator = "mjlab"')
            )
        wp.config.log_level = wp.LOG_WARNING
        self.model = model
        self._device = wp.get_device(device)
        with wp.ScopedDevice(self._device):
            self._warp_model = mujoco_warp.put_model(model)
            self._warp_model.callback.contactfilter = filter_spurious_contacts
            # MuJoCo Warp's own constraint arrays are not used.
            self._data = mujoco_warp.make_data(model, nworld=num_envs, nconmax=MAX_CONTACTS, njmax=0)
            self._tree = build_tree(model)
            self._workspace = _allocate_workspace(self._tree, num_envs)
            self._edges = _allocate_edges(num_envs)
            self._body_nodes = wp.array(get_body_nodes(model))
            self._node_bodies = wp.array(get_node_bodies(model))
            self._sensor_addresses = wp.array(get_sensor_addresses(model))
            self._sensor_data = wp.zeros((DECIMATION, num_envs, model.nsensordata), dtype=float)
        for name in (*INPUT_ARRAYS, *KINEMATIC_ARRAYS, "overflow"):
            setattr(self, name, wp.to_torch(getattr(self._data, name)))
        self._sensor_tensor: Tensor = wp.to_torch(self._sensor_data)
        self._graphs: dict[Callable[[], None], wp.Graph] = {}
        self._external_graphs: list[wp.Graph] = []

    @override
    def step(self) -> Tensor:
        self._run_kernels(self._launch_control_step)
        return self._sensor_tensor.clone()

    @override
    def update_kinematics(self) -> None:
        self._run_kernels(self._launch_kinematics)

    @contextmanager
    def capture_into(self, graph: torch.cuda.CUDAGraph) -> Iterator[None]:
        """Record PyTorch's kernels and this simulator's into `graph`, without running them."""
        stream = torch.cuda.Stream(self.qpos.device)  # type: ignore[no-untyped-call]
        with (
            wp.ScopedStream(wp.stream_from_torch(stream)),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
            wp.ScopedCapture(external=True) as capture,
        ):
            yield
        # It keeps Warp's modules and temporary arrays alive for the replays.
        self._external_graphs.append(capture.graph)

    def _run_kernels(self, launch: Callable[[], None]) -> None:
        """Run the kernels of `launch`. On a GPU, replay them from a graph unless PyTorch is capturing its own."""
        if not self._device.is_cuda:
            with wp.ScopedDevice(self._device):
                launch()
        elif torch.cuda.is_current_stream_capturing():
            launch()
        elif launch in self._graphs:
            wp.capture_launch(self._graphs[launch])
        else:
            with wp.ScopedDevice(self._device):
                launch()
                with wp.ScopedCapture() as capture:
                    launch()
            self._graphs[launch] = capture.graph

    def _launch_kinematics(self) -> None:
        for stage in (mujoco_warp.kinematics, mujoco_warp.com_pos, mujoco_warp.com_vel):
            stage(self._warp_model, self._data)

    def _launch_control_step(self) -> None:
        self._sensor_data.zero_()
        for substep in range(DECIMATION):
            for stage in _FORWARD_STAGES:
                stage(self._warp_model, self._data)
            self._load_workspace()
            self._solve_contacts(self._sensor_data[substep])
            self._integrate_state()

    def _load_workspace(self) -> None:
        model, data, contact = self._warp_model, self._data, self._data.contact
        wp.launch(
            tree_kernels.load_nodes,
            dim=self._workspace.nodes.shape,
            inputs=[
                *(self._node_bodies, model.body_rootid),
                *(data.cdof, data.cinert, data.xipos, data.subtree_com, data.xfrc_applied),
                *(data.qfrc_passive, data.qfrc_bias, data.qfrc_actuator, data.qacc_warmstart),
            ],
            outputs=[self._workspace],
            block_dim=_BLOCK_SIZE,
        )
        wp.launch(
            tree_kernels.load_contacts,
            dim=data.naconmax,
            inputs=[
                *(self.model.opt.timestep, self._tree.object_node),
                *(model.geom_bodyid, self._body_nodes, model.body_rootid, model.body_invweight0),
                *(data.subtree_com, data.cvel, data.nacon),
                *(contact.type, contact.worldid, contact.geom, contact.dist, contact.includemargin),
                *(contact.pos, contact.frame, contact.friction, contact.solref, contact.solimp),
            ],
            outputs=[self._workspace],
            block_dim=_BLOCK_SIZE,
        )

    def _solve_contacts(self, sensor_data: wp.array2d[float]) -> None:
        data = self._data
        wp.launch_tiled(
            tree_kernels.solve_contacts,
            dim=data.nworld,
            inputs=[self.model.opt.iterations, self._tree, self._workspace, self._edges],
            outputs=[data.qacc_warmstart, data.solver_niter],
            block_dim=_BLOCK_SIZE,
        )
        wp.launch_tiled(
            tree_kernels.read_sensors,
            dim=data.nworld,
            inputs=[self._sensor_addresses, data.naconmax, data.nacon, data.ncollision, self._workspace],
            outputs=[sensor_data, data.overflow],
            block_dim=_BLOCK_SIZE,
        )

    def _integrate_state(self) -> None:
        model, data, timestep = self._warp_model, self._data, self.model.opt.timestep
        wp.launch_tiled(
            tree_kernels.integrate_velocities,
            dim=data.nworld,
            inputs=[timestep, self._tree, self._workspace],
            outputs=[data.qvel],
            block_dim=_BLOCK_SIZE,
        )
        wp.launch(
            tree_kernels.integrate_positions,
            dim=(data.nworld, model.njnt),
            inputs=[timestep, model.jnt_type, model.jnt_qposadr, model.jnt_dofadr, data.qvel],
            outputs=[data.qpos],
            block_dim=_BLOCK_SIZE,
        )


def _allocate_workspace(tree: Tree, num_envs: int) -> Workspace:
    node_shape = (num_envs, len(tree.node_parent))
    contact_shape = (num_envs, MAX_ENV_CONTACTS)
    workspace = Workspace()
    workspace.nodes = wp.zeros(node_shape, dtype=Node)
    workspace.first_contact = wp.zeros(node_shape, dtype=int)
    workspace.contact_count = wp.zeros(num_envs, dtype=int)
    workspace.contacts = wp.zeros(contact_shape, dtype=Contact)
    workspace.contact_inertia = wp.zeros(contact_shape, dtype=wp.mat33)
    workspace.contact_force = wp.zeros(contact_shape, dtype=wp.vec3)
    workspace.subtrees = wp.zeros((num_envs, len(tree.chain_nodes)), dtype=Subtree)
    workspace.parent_gain = wp.zeros(node_shape, dtype=mat36)
    workspace.object_gain = wp.zeros(node_shape, dtype=mat36)
    workspace.has_object_gain = wp.zeros(node_shape, dtype=bool)
    workspace.qacc = wp.zeros(node_shape, dtype=wp.vec3)
    workspace.acceleration = wp.zeros(node_shape, dtype=wp.spatial_vector)
    return workspace


def _allocate_edges(num_envs: int) -> tree_kernels.Edges:
    shape = (num_envs, MAX_ENV_CONTACTS)
    edges = tree_kernels.Edges()
    edges.residual = wp.zeros(shape, dtype=wp.vec4)
    edges.force = wp.zeros(shape, dtype=wp.vec4)
    edges.newton_residual = wp.zeros(shape, dtype=wp.vec4)
    edges.newton_force = wp.zeros(shape, dtype=wp.vec4)
    return edges
