"""Fixtures of the humanoid tests. They import PyTorch lazily, so that this file loads without it."""

import sys

import pytest
from project import REPO, Project

# The gate tests import `studies`, which is not part of any installed package.
sys.path.append(str(REPO))


@pytest.fixture(scope="session", autouse=True)
def single_threaded_torch():
    """The tensors in these tests are small, and other workers share the cores."""
    import torch

    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def humanoid_model():
    from envs.common.skeleton import load_humanoid_spec

    return load_humanoid_spec().compile()


@pytest.fixture(scope="session")
def motions(humanoid_model):
    """The built-in carry motion, by active hand."""
    from envs.humanoid.carry import build_carry_motion

    return {hand: build_carry_motion(humanoid_model, hand) for hand in ("left", "right")}


@pytest.fixture(scope="session")
def standin_directory(tmp_path_factory):
    """A directory with the outputs of the stand-in study, pulled from its committed evidence."""
    project = Project(tmp_path_factory.mktemp("standins") / "project")
    project.run_ledger("pull", REPO / "studies/standin/evidence/standin.zip")
    for output in project.query_rows(
        "select path, blake3 from artifacts join cells using (run_id) where role = 'output'"
    ):
        file_name = output["path"].rpartition("/")[2]
        project.write_files({file_name: project.get_blob_path(output["blake3"]).read_bytes()})
    return project.root


@pytest.fixture(scope="session")
def input_files(standin_directory):
    """The pick-and-place inputs: the PULSE-X stand-in, the default humanoid and the right-handed motion."""
    from envs.common.skeleton import DEFAULT_HUMANOID_PATH
    from envs.humanoid.inputs import InputFiles

    return InputFiles(standin_directory / "pulsex.pth", DEFAULT_HUMANOID_PATH, standin_directory / "right.npz")


@pytest.fixture
def task_factory(standin_directory, tmp_path):
    """A factory of articulation tasks on the PHC-X stand-in."""
    from articulation_data import TaskFactory

    return TaskFactory(tmp_path, standin_directory / "phcx.pth")
