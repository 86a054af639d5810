"""The distributions as users install them: from a wheel, an sdist, a git URL, an editable clone or `./run`."""

import os
import shutil
import subprocess
import sys
import tomllib
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from project import REPO

USER_PACKAGES = ("envs", "controllers", "runners", "queries")
TOP_LEVEL_NAMES = (*USER_PACKAGES, "studies", "tests", "benchmarks", "docs", "robots", "locks")


@pytest.fixture
def clone(make_project):
    """A git repository with the current files of this one."""
    clone = make_project("gatebook")
    list_command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(list_command, cwd=REPO, text=True).split("\0"):
        if name and os.path.lexists(REPO / name):
            (clone.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, clone.root / name, follow_symlinks=False)
    clone.commit()
    return clone


@pytest.fixture
def venv(clone, tmp_path):
    """The directory of an empty virtual environment."""
    clone.run("uv", "venv", "-q", "--python", sys.executable, tmp_path / "venv")
    return tmp_path / "venv"


def install_packages(project, venv, *arguments):
    project.run("uv", "pip", "install", "-q", "--python", venv, "-c", REPO / "locks/default.txt", *arguments)


def read_lock(environment):
    """Return the version of each package in the lock file of `environment`."""
    pinned_versions = {}
    for line in (REPO / "locks" / f"{environment}.txt").read_text().splitlines():
        if not line.startswith("#"):
            name, _, version = line.split()[0].partition("==")
            pinned_versions[name] = Version(version)
    return pinned_versions


def build_wheel(clone, directory=".", *, from_sdist=False):
    """Build the project in `directory` of `clone`, and return the path of its wheel."""
    # Without --wheel, uv builds the sdist, and then the wheel from it.
    options = [] if from_sdist else ["--wheel"]
    clone.run("uv", "build", "-q", "--python", sys.executable, *options, directory)
    [wheel] = (clone.root / directory).glob("dist/*.whl")
    return wheel


def list_top_level_names(wheel):
    with ZipFile(wheel) as archive:
        names = {path.partition("/")[0] for path in archive.namelist()}
    return sorted(name for name in names if not name.endswith(".dist-info"))


def list_startup_imports(venv):
    """Return the lines of `.pth` files that the interpreter executes at start, except those of the venv itself."""
    import_lines = []
    for path in venv.glob("lib/*/site-packages/*.pth"):
        if path.name != "_virtualenv.pth":
            import_lines += [line for line in path.read_text().splitlines() if line.startswith("import")]
    return import_lines


@pytest.mark.parametrize("method", ["wheel", "sdist", "git", "editable"])
def test_core_runs_study_outside_clone_and_exposes_only_ledger(study, make_project, clone, venv, method):
    match method:
        case "wheel" | "sdist":
            wheel = build_wheel(clone, from_sdist=method == "sdist")
            assert list_top_level_names(wheel) == ["ledger"]
            install_packages(clone, venv, wheel)
        case "git":
            install_packages(clone, venv, f"git+{clone.root.as_uri()}")
        case "editable":
            install_packages(clone, venv, "--editable", ".")
    if method != "editable":
        shutil.rmtree(clone.root)

    assert list_startup_imports(venv) == []
    study.env["PATH"] = f"{venv / 'bin'}{os.pathsep}{os.defpath}"
    find_names = (
        f"from importlib.util import find_spec; print(*filter(find_spec, {('ledger', 'torch', *TOP_LEVEL_NAMES)}))"
    )
    assert study.run_python(find_names).stdout.split() == ["ledger"]

    # setuptools serves an editable install from a finder that Python consults after sys.path, so even a
    # namespace package of the same name would shadow these.
    user_project = make_project("user")
    pyproject = f'[project]\nname = "user"\nversion = "1"\n[tool.setuptools]\npackages = {list(USER_PACKAGES)}'
    user_project.write_files({"pyproject.toml": pyproject, "runners/cli.py": "IS_USER_CODE = True"})
    user_project.write_files({f"{name}/__init__.py": "IS_USER_CODE = True" for name in USER_PACKAGES})
    install_packages(user_project, venv, "--editable", ".")
    for module_name in (*USER_PACKAGES, "runners.cli"):
        study.edit_file("smoke.py", new=f"from {module_name} import IS_USER_CODE\n")

    assert "2/3" in study.run_runner("launch", ".").stdout
    study.run_ledger("verify")


@pytest.mark.parametrize("method", ["wheel", "sdist", "git"])
def test_robots_package_installs_tasks_and_mjlab_entry_point(project, clone, venv, method):
    if method == "git":
        url = f"git+{clone.root.as_uri()}"
        install_packages(clone, venv, url, f"{url}#subdirectory=robots")
    else:
        wheel = build_wheel(clone, "robots", from_sdist=method == "sdist")
        assert list_top_level_names(wheel) == ["controllers", "envs", "gatebook_mjlab.py"]
        install_packages(clone, venv, ".", wheel)
    shutil.rmtree(clone.root)

    assert list_startup_imports(venv) == []
    project.env["PATH"] = f"{venv / 'bin'}{os.pathsep}{os.defpath}"
    project.run_python("""
        from importlib.metadata import entry_points
        from importlib.resources import files
        from importlib.util import find_spec

        assert find_spec("controllers.pulsex")
        assert (files("envs.humanoid") / "humanoid.xml").is_file()
        # Without the servo model, the entry point loads and registers nothing.
        [entry_point] = entry_points(group="mjlab.tasks")
        assert not entry_point.load().can_import_roller_tasks()
    """)


@pytest.mark.requires("mjlab")
@pytest.mark.parametrize("has_user_envs", [False, True])
def test_mjlab_registers_roller_tasks_unless_user_envs_shadows_them(project, has_user_envs):
    if has_user_envs:
        project.write_files({"envs/__init__.py": "raise SystemExit('the entry point executed the user package')"})
    task_ids = project.run_python("from mjlab.tasks.registry import list_tasks; print(list_tasks())").stdout
    assert "Cartpole" in task_ids
    assert ("Roller" in task_ids) != has_user_envs


def test_oldest_lock_pins_lower_bound_of_each_dependency():
    pinned_versions = read_lock("oldest")
    metadata = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    for requirement_texts in (metadata["dependencies"], *metadata["optional-dependencies"].values()):
        for requirement in map(Requirement, requirement_texts):
            [lower_bound] = [specifier.version for specifier in requirement.specifier if specifier.operator == ">="]
            assert pinned_versions[requirement.name] == Version(lower_bound), requirement.name


@pytest.mark.requires("python3.12")
def test_oldest_numpy_works_with_newest_other_dependencies(project, clone, venv):
    # An installer produces this combination in a project that pins NumPy.
    install_packages(clone, venv, ".")
    clone.run("uv", "pip", "install", "-q", "--python", venv, f"numpy=={read_lock('oldest')['numpy']}")
    project.env["PATH"] = f"{venv / 'bin'}{os.pathsep}{os.defpath}"
    project.run_python("import ledger\nwith ledger.start('a') as run: run.log({'loss': 0.5})")
    assert project.query_rows("select status, value from runs join metrics using (run_id)") == [
        {"status": "completed", "value": 0.5}
    ]


@pytest.fixture
def minimal_path(clone, tmp_path):
    """Replace the `PATH` of `clone` with a directory of system tools and the tests' Python, named `python3`."""
    directory = tmp_path / "bin"
    directory.mkdir()
    for program in ("cat", "cksum", "dirname", "grep", "ls", "git"):
        (directory / program).symlink_to(shutil.which(program))
    (directory / "python3").symlink_to(os.path.realpath(sys.executable))
    clone.env["PATH"] = str(directory)
    clone.env.pop("PYTHON", None)
    return directory


def test_run_script_replaces_environment_of_release_0_3_with_small_one(clone, venv, minimal_path):
    old_venv = venv.rename(clone.root / ".venv")
    (old_venv / "installed").write_text("checksum")
    [site_packages] = old_venv.glob("lib/*/site-packages")
    (site_packages / "gatebook_imports.pth").write_text("import gatebook_imports")

    assert "Installing the default environment" in clone.run("./run", "python", "-c", "import ledger, mujoco").stderr
    assert not (site_packages / "gatebook_imports.pth").exists()
    assert sum(path.lstat().st_size for path in old_venv.rglob("*")) < 500_000_000
    assert clone.run_git("status", "--porcelain") == ""
    # The second command installs nothing, and its exit code is that of the script.
    assert clone.run("./run", "python", "-c", "raise SystemExit(7)", exit_code=7).stderr == ""


def test_run_script_names_missing_python_and_keeps_existing_environment(clone, minimal_path):
    (minimal_path / "python3").unlink()
    clone.write_files({".venv-isaaclab/pyvenv.cfg": "", ".venv-isaaclab/installed": "checksum"})
    result = clone.run("./run", "--isaaclab", "python", exit_code=2)
    assert "the isaaclab environment needs one of these Python versions: 3.12" in result.stderr
    assert (clone.root / ".venv-isaaclab/installed").exists()


def test_run_script_does_not_clear_directory_that_is_not_venv(clone, minimal_path):
    clone.write_files({".venv/notes.txt": "notes"})
    assert "is not a virtual environment" in clone.run("./run", "python", exit_code=2).stderr
    assert (clone.root / ".venv/notes.txt").exists()
