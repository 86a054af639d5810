"""The skating and stand-up tasks. Importing this package registers both with mjlab."""

from mjlab.tasks.registry import register_mjlab_task

from envs.roller.task.agent import MicroduckRollersRlCfg, MicroduckRollerStandUpRlCfg, RollerRunner
from envs.roller.task.rollers_cfg import make_microduck_velocity_rollers_env_cfg
from envs.roller.task.standup_cfg import make_microduck_roller_standup_env_cfg

SKATING_TASK_ID = "Mjlab-Velocity-Flat-MicroDuck-Rollers"
STANDUP_TASK_ID = "Mjlab-RollerStandUp-Flat-MicroDuck"

register_mjlab_task(
    task_id=SKATING_TASK_ID,
    env_cfg=make_microduck_velocity_rollers_env_cfg(),
    play_env_cfg=make_microduck_velocity_rollers_env_cfg(play=True),
    rl_cfg=MicroduckRollersRlCfg,
    runner_cls=RollerRunner,
)
register_mjlab_task(
    task_id=STANDUP_TASK_ID,
    env_cfg=make_microduck_roller_standup_env_cfg(),
    play_env_cfg=make_microduck_roller_standup_env_cfg(play=True),
    rl_cfg=MicroduckRollerStandUpRlCfg,
    runner_cls=RollerRunner,
)
