import pytest
from project import Project


@pytest.fixture
def make_project(tmp_path):
    """A function that creates a project by name, such as a second site or a clone."""
    projects = []

    def create_project(name, git=True):
        projects.append(Project(tmp_path / name, git=git))
        return projects[-1]

    yield create_project
    for created_project in projects:
        created_project.terminate_processes()


@pytest.fixture
def project(make_project):
    return make_project("lab")


@pytest.fixture
def background_refresh(project):
    """Make `project` refresh ledger.duckdb in the background, as a user's project does."""
    del project.env["LEDGER_DUCKDB"]


@pytest.fixture
def study(project):
    """A project with a small committed study: a gate, a training stage and an evaluation stage."""
    return project.add_study()


@pytest.fixture
def completed_study(study):
    """The `study` project after a complete launch."""
    study.run_runner("launch", ".")
    return study
