"""A minimal Isaac Lab task without remote assets: a ball on one leg is rewarded for its height.

It does not import Gatebook.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium
import isaaclab.sim as sim
import torch
from isaaclab.actuators import ImplicitActuatorCfg
from isaaclab.assets import ArticulationCfg, AssetBaseCfg
from isaaclab.envs import ManagerBasedRLEnvCfg, mdp
from isaaclab.managers import EventTermCfg, ObservationGroupCfg, ObservationTermCfg, RewardTermCfg, TerminationTermCfg
from isaaclab.scene import InteractiveSceneCfg
from isaaclab.utils import configclass
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg
from isaaclab_rl.rsl_rl import RslRlMLPModelCfg, RslRlOnPolicyRunnerCfg, RslRlPpoAlgorithmCfg

if TYPE_CHECKING:
    from isaaclab.envs import ManagerBasedEnv


def register_task() -> None:
    """Register the task `Hop`. Isaac Lab calls this for `--external_callback hop.register_task`."""
    entry_points = {"env_cfg_entry_point": HopCfg, "rsl_rl_cfg_entry_point": AgentCfg}
    gymnasium.register("Hop", "isaaclab.envs:ManagerBasedRLEnv", disable_env_checker=True, kwargs=entry_points)


def get_base_height(env: "ManagerBasedEnv") -> torch.Tensor:
    """Return the height of the ball in each environment, in metres."""
    return mdp.base_pos_z(env)[:, 0]


@configclass
class SceneCfg(InteractiveSceneCfg):
    floor = AssetBaseCfg(
        prim_path="/World/floor",
        spawn=sim.CuboidCfg(size=(200, 200, 0.2), collision_props=sim.CollisionPropertiesCfg()),
        init_state=AssetBaseCfg.InitialStateCfg(pos=(0, 0, -0.1)),
    )
    robot = ArticulationCfg(
        prim_path="{ENV_REGEX_NS}/hopper",
        spawn=sim.UsdFileCfg(usd_path=str(Path(__file__).with_name("hopper.usda"))),
        init_state=ArticulationCfg.InitialStateCfg(pos=(0, 0, 0.25)),
        actuators={"leg": ImplicitActuatorCfg(joint_names_expr=["leg"], stiffness=1000.0, damping=5.0)},
    )


@configclass
class ActionsCfg:
    leg = mdp.JointPositionActionCfg(asset_name="robot", joint_names=["leg"], scale=0.02)


@configclass
class ObservationsCfg:
    @configclass
    class PolicyCfg(ObservationGroupCfg):
        height = ObservationTermCfg(func=mdp.base_pos_z)
        velocity = ObservationTermCfg(func=mdp.base_lin_vel)
        leg = ObservationTermCfg(func=mdp.joint_pos_rel)

    policy = PolicyCfg()


@configclass
class EventsCfg:
    reset = EventTermCfg(func=mdp.reset_scene_to_default, mode="reset")


@configclass
class RewardsCfg:
    up = RewardTermCfg(func=get_base_height, weight=1.0)


@configclass
class TerminationsCfg:
    time_out = TerminationTermCfg(func=mdp.time_out, time_out=True)


@configclass
class HopCfg(ManagerBasedRLEnvCfg):
    decimation = 4
    episode_length_s = 0.5
    sim = sim.SimulationCfg(dt=0.005, physics=NewtonCfg(solver_cfg=MJWarpSolverCfg(integrator="implicitfast")))
    scene = SceneCfg(num_envs=16, env_spacing=1.0)
    actions = ActionsCfg()
    observations = ObservationsCfg()
    events = EventsCfg()
    rewards = RewardsCfg()
    terminations = TerminationsCfg()


@configclass
class AgentCfg(RslRlOnPolicyRunnerCfg):
    experiment_name = "hop"
    num_steps_per_env = 16
    max_iterations = 50
    save_interval = 50
    obs_groups = {"actor": ["policy"], "critic": ["policy"]}  # noqa: RUF012
    actor = RslRlMLPModelCfg(
        hidden_dims=[32], activation="elu", distribution_cfg=RslRlMLPModelCfg.GaussianDistributionCfg(init_std=1.0)
    )
    critic = RslRlMLPModelCfg(hidden_dims=[32], activation="elu")
    algorithm = RslRlPpoAlgorithmCfg(
        value_loss_coef=1.0,
        use_clipped_value_loss=True,
        clip_param=0.2,
        entropy_coef=0.0,
        num_learning_epochs=2,
        num_mini_batches=2,
        learning_rate=1e-3,
        schedule="adaptive",
        gamma=0.99,
        lam=0.95,
        desired_kl=0.01,
        max_grad_norm=1.0,
    )
