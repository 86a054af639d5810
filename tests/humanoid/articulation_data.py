"""Builds articulation tasks on plain MuJoCo from the study's own config and objects."""

import re
import tomllib
from functools import cache

from project import REPO

from envs.articulation.asset import OBJECTS_DIRECTORY, load_object_spec
from envs.articulation.choreography import build_demonstration
from envs.articulation.config import parse_config
from envs.articulation.inputs import InputFiles
from envs.articulation.scoring import EpisodeScorer
from envs.articulation.task import OpenCloseTask
from envs.articulation.trace import record_episodes
from envs.common.skeleton import DEFAULT_HUMANOID_PATH, load_humanoid_spec

STUDY_DIRECTORY = "studies/articulation"
STUDY = tomllib.loads((REPO / STUDY_DIRECTORY / "study.toml").read_text())


def merge_configs(base, overrides):
    merged = dict(base)
    for key, value in overrides.items():
        merged[key] = merge_configs(base[key], value) if isinstance(value, dict) else value
    return merged


def build_articulation_config(condition="R4", **overrides):
    """Return the config of `condition` for one environment on the CPU, without placement jitter."""
    config = merge_configs(STUDY["config"], STUDY["conditions"][condition])
    test_budget = {"simulator": "mujoco", "device": "cpu", "num_envs": 1, "episode": {"placement_jitter": 0}}
    return merge_configs(merge_configs(config, test_budget), overrides)


@cache
def get_demonstration(object_name):
    object_model = load_object_spec(OBJECTS_DIRECTORY / f"{object_name}.xml").compile()
    return build_demonstration(load_humanoid_spec().compile(), object_model)


def read_mjcf(object_name, **attributes):
    """Return the MJCF of a built-in object, with every occurrence of `attributes` set to the given value."""
    mjcf = (OBJECTS_DIRECTORY / f"{object_name}.xml").read_text()
    for attribute, value in attributes.items():
        mjcf, replacement_count = re.subn(f' {attribute}="[^"]*"', f' {attribute}="{value}"', mjcf)
        assert replacement_count
    return mjcf


class TaskFactory:
    """Writes a task's input files to `directory`. `mjcf` and `demonstration` default to those of `object_name`."""

    def __init__(self, directory, controller_path):
        self.directory = directory
        self.controller_path = controller_path

    def write_files(self, object_name, mjcf=None, demonstration=None):
        reference_path = self.directory / "reference.npz"
        object_path = self.directory / "object.xml"
        object_path.write_text(mjcf or read_mjcf(object_name))
        (demonstration or get_demonstration(object_name)).save(reference_path)
        return InputFiles(self.controller_path, DEFAULT_HUMANOID_PATH, reference_path, object_path)

    def create_task(self, object_name, mjcf=None, demonstration=None, condition="R4", **overrides):
        config = parse_config(build_articulation_config(condition, **overrides))
        return OpenCloseTask(config, self.write_files(object_name, mjcf, demonstration), seed=0)


def run_zero_steps(task, step_count):
    """Return the next `step_count` control steps of `task` with a zero residual."""
    return [task.advance(task.create_zero_residual()).step for _ in range(step_count)]


def score_trace(task, trace):
    return EpisodeScorer(task.reference, trace, 0, task.cfg.evaluation).compute_metrics()


def run_zero_episode(task):
    """Return the trace and the metrics of one episode with a zero residual."""
    trace = record_episodes(task, task.create_zero_policy())
    return trace, score_trace(task, trace)
