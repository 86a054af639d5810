"""The `requires` marker and the options with which CI selects tests, in a pytest subprocess."""

import pytest
from requirements import MODULE_REQUIREMENTS, TESTS_DIRECTORY

CONFTEST = """
    from pathlib import Path

    import requirements

    requirements.TESTS_DIRECTORY = Path(__file__).parent
    requirements.REQUIREMENTS["installed"] = requirements.require_package("json", "dev")
    requirements.REQUIREMENTS["missing"] = requirements.require_package("missing_package", "trainers")
    requirements.MODULE_REQUIREMENTS["test_unimportable.py"] = ["missing"]
"""
MARKED_TESTS = """
    import pytest

    def test_unmarked(): pass

    @pytest.mark.requires("installed")
    def test_installed(): pass

    @pytest.mark.requires("installed", "missing")
    def test_missing(): pass
"""


@pytest.fixture
def run_pytest(project):
    project.write_files(
        {"conftest.py": CONFTEST, "test_marked.py": MARKED_TESTS, "test_unimportable.py": "import missing_package"}
    )
    project.env["PYTHONPATH"] = str(TESTS_DIRECTORY)

    def run(*options):
        return project.run(
            "pytest", "-p", "requirements", "-rA", "--continue-on-collection-errors", *options, exit_code=None
        )

    return run


def test_missing_requirement_skips_with_hint(run_pytest):
    result = run_pytest()
    assert result.returncode == 0
    assert "2 passed, 2 skipped" in result.stdout
    assert "requires missing: use ./run --trainers pytest" in result.stdout


def test_missing_requirement_fails_under_strict_requirements(run_pytest):
    result = run_pytest("--strict-requirements", "--environment", "trainers")
    assert result.returncode == 1
    assert "2 deselected, 2 errors" in result.stdout


@pytest.mark.parametrize(("environment", "test_name"), [("default", "test_unmarked"), ("dev", "test_installed")])
def test_environment_selects_only_its_tests(run_pytest, environment, test_name):
    result = run_pytest("--strict-requirements", "--environment", environment)
    assert result.returncode == 0
    assert f"PASSED test_marked.py::{test_name}" in result.stdout
    assert "1 passed, 2 deselected" in result.stdout


def test_unknown_requirement_is_usage_error(project, run_pytest):
    project.edit_file("test_marked.py", '"missing"', '"misspelled"')
    result = run_pytest()
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "unknown requirement 'misspelled'" in result.stderr


def test_module_requirements_list_existing_paths():
    assert [path for path in MODULE_REQUIREMENTS if not (TESTS_DIRECTORY / path).exists()] == []
