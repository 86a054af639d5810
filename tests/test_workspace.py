"""A run executes the source that was hashed, in an isolated copy of the worktree."""

import json
import sysconfig
import uuid

import pytest
from project import BIN, wait_until

from ledger.source.manifest import read_manifest
from ledger.store.layout import Store

# Waits for `Project.release_hang` before its import, so that a test can edit the worktree while it runs.
PROBE_SCRIPT = """
    import json, os, time
    open(os.environ["CALLS"], "a").write("started\\n")
    while not os.path.exists(os.environ["CALLS"] + ".go"):
        time.sleep(0.02)
    import lab.value
    json.dump({"value": lab.value.VALUE, "file": lab.value.__file__}, open("metrics.json", "w"))
"""
PYPROJECT = """
    [build-system]
    requires = ["setuptools"]
    build-backend = "setuptools.build_meta"
    [project]
    name = "lab"
    version = "1"
"""
STUDY_DIRECTORY = "studies/one"
VENV_PYTHON = "../../.venv/bin/python"


def write_probe_study(project, command="python probe.py"):
    """Write a study with the gate `probe`, which runs `command`, and the stage `next`."""
    steps = f'[gates.probe]\nrun = "{command}"\n[stages.next]\nneeds = ["probe"]\nrun = "true"'
    study_text = 'name = "t"\nseeds = [0]\n' + steps
    project.write_files({f"{STUDY_DIRECTORY}/study.toml": study_text, f"{STUDY_DIRECTORY}/probe.py": PROBE_SCRIPT})


def create_user_environment(project, editable_path):
    """Create .venv without Gatebook, and install `editable_path` into it as a setuptools editable."""
    project.run("uv", "venv", "-q", "--python", BIN / "python", ".venv")
    options = ("-q", "--offline", "--no-build-isolation", "--python", ".venv")
    project.run(
        "uv", "pip", "install", *options, "-e", editable_path, env={"PYTHONPATH": sysconfig.get_path("purelib")}
    )


def launch_probe_during_edit(project, module_path, env=None, exit_code=0):
    """Launch the gate `probe`, and set `VALUE` to 2 in `module_path` after it starts and before its import."""
    launcher = project.start("runner", "launch", STUDY_DIRECTORY, "probe", env=env)
    wait_until(lambda: project.read_calls() or launcher.poll() is not None)
    module_path.write_text("VALUE = 2")
    project.release_hang()
    assert launcher.wait() == exit_code, launcher.stderr.read()


def get_probe_values(project):
    return project.query_column("select value from results where name = 'value'")


def get_run_environment(project):
    return json.loads(project.run_ledger("show", project.get_run_id(), "--format", "json").stdout)["environment"]


def assert_input_is_not_stored(project, source_paths, input_content):
    """Assert that the latest run's snapshot lists only `source_paths`, and that the store lacks `input_content`."""
    snapshot_id = project.query_column("select snapshot from runs order by started")[-1]
    entries = read_manifest(Store(project.store, project.root).blobs, snapshot_id)
    assert [entry.path for entry in entries] == source_paths
    stored_bytes = project.read_stored_bytes()
    # Source is stored verbatim, so the same search would find a stored input.
    assert (project.root / "study.toml").read_bytes() in stored_bytes
    assert input_content.encode() not in stored_bytes


def test_edit_during_gate_affects_neither_run_nor_evidence_key(project):
    project.write_files({"src/lab/value.py": "VALUE = 1"})
    write_probe_study(project)
    env = {"PYTHONPATH": str(project.root / "src")}
    launch_probe_during_edit(project, project.root / "src/lab/value.py", env)
    assert get_probe_values(project) == [1]
    refusal = project.run_runner("launch", STUDY_DIRECTORY, "next", env=env, exit_code=3).stderr
    assert "src/lab/value.py (modified)" in refusal


@pytest.mark.parametrize(
    ("package_directory", "command", "setuptools_settings"),
    [
        pytest.param("src/lab", f"{VENV_PYTHON} probe.py", "", id="path file"),
        pytest.param("lab", f"{VENV_PYTHON} probe.py", "[tool.setuptools]\npackages = ['lab']", id="import finder"),
        pytest.param("src/lab", "uv run --offline python probe.py", "", id="uv run"),
    ],
)
def test_editable_install_resolves_to_workspace_copy(project, package_directory, command, setuptools_settings):
    project.write_files(
        {
            f"{package_directory}/__init__.py": "",
            f"{package_directory}/value.py": "VALUE = 1",
            ".gitignore": "*.egg-info",
            "pyproject.toml": PYPROJECT + setuptools_settings,
        }
    )
    write_probe_study(project, command)
    create_user_environment(project, ".")
    editable_files = {path: path.read_bytes() for path in project.root.glob(".venv/lib/*/site-packages/__editable__*")}
    assert editable_files
    launch_probe_during_edit(project, project.root / package_directory / "value.py")
    assert get_probe_values(project) == [1]
    assert {path: path.read_bytes() for path in editable_files} == editable_files
    environment = get_run_environment(project)
    assert environment["packages"] == {"lab": "1"}
    assert environment["executable"].startswith(f"{project.root}/")


def test_dirty_external_editable_install_is_hashed_and_restorable(project, make_project):
    library = make_project("library")
    library.write_files({"src/lab/__init__.py": "", "src/lab/value.py": "VALUE = 0", "pyproject.toml": PYPROJECT})
    library.commit()
    library.write_files({"src/lab/value.py": "VALUE = 1"})
    write_probe_study(project, f"{VENV_PYTHON} probe.py")
    create_user_environment(project, library.root)
    launch_probe_during_edit(project, library.root / "src/lab/value.py", exit_code=1)
    [reason] = project.query_column("select reason from runs")
    assert "changed while it ran: editable install lab: src/lab/value.py" in reason
    project.run_ledger("restore", project.get_run_id(), "../restored", "--editable", "lab")
    assert (project.root.parent / "restored/src/lab/value.py").read_text() == "VALUE = 1"

    project.edit_file(f"{STUDY_DIRECTORY}/study.toml", '"true"', f'"{VENV_PYTHON} -c pass"')
    project.run_runner("launch", STUDY_DIRECTORY, "probe")
    library.write_files({"src/lab/value.py": "VALUE = 3"})
    refusal = project.run_runner("launch", STUDY_DIRECTORY, "next", exit_code=3).stderr
    assert "editable install lab: src/lab/value.py" in refusal


def build_extension(project, value):
    """Compile the extension module `lab.value`, whose `VALUE` is `value`."""
    source = f"""
        #include <Python.h>
        static struct PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "value"}};
        PyMODINIT_FUNC PyInit_value(void) {{
            PyObject *module = PyModule_Create(&definition);
            PyModule_AddIntConstant(module, "VALUE", {value});
            return module;
        }}
    """
    include_option = f"-I{sysconfig.get_path('include')}"
    output_path = f"{STUDY_DIRECTORY}/lab/value.so"
    project.run("cc", "-shared", "-fPIC", include_option, "-xc", "-", "-o", output_path, stdin=source)


@pytest.mark.requires("cc", "python_headers")
def test_ignored_compiled_extension_is_importable_and_hashed(project):
    project.write_files({".gitignore": "*.so", f"{STUDY_DIRECTORY}/lab/__init__.py": ""})
    write_probe_study(project)
    project.release_hang()
    build_extension(project, 42)
    project.run_runner("launch", STUDY_DIRECTORY, "probe")
    assert get_probe_values(project) == [42]
    build_extension(project, 43)
    assert "lab/value.so (modified)" in project.run_runner("launch", STUDY_DIRECTORY, "next", exit_code=3).stderr


READ_DATA_STUDY = 'name = "t"\nseeds = [0, 1]\nstages.work.run = "cat data/a.txt"\n'
# The command prints only a.txt, so the content of b.txt cannot reach the store through the log.
# That content is random, since a snapshot of Gatebook's own editable install may include this file.
DATA_FILES = {"data/a.txt": "printed input content", "data/deep/b.txt": uuid.uuid4().hex}


def test_failure_lists_ignored_paths_and_input_provides_them_without_storing(project):
    project.write_files({".gitignore": "data/", "study.toml": READ_DATA_STUDY, **DATA_FILES})
    assert "[inputs]: data/" in project.run_runner("launch", ".", exit_code=1).stderr
    project.edit_file("study.toml", new='inputs.data = "data"')
    assert DATA_FILES["data/a.txt"] in project.run_runner("launch", ".", "--seed", "0").stderr
    assert_input_is_not_stored(project, [".gitignore", "study.toml"], DATA_FILES["data/deep/b.txt"])
    assert (project.root / "data/a.txt").exists()
    project.write_files({"data/deep/b.txt": "edited input content"})
    assert "inputs.data (modified)" in project.run_runner("launch", ".", exit_code=3).stderr


def test_input_that_git_does_not_ignore_is_not_stored(project):
    project.write_files({"study.toml": READ_DATA_STUDY + 'inputs.data = "data"', **DATA_FILES})
    assert DATA_FILES["data/a.txt"] in project.run_runner("launch", ".", "--seed", "0").stderr
    assert_input_is_not_stored(project, ["study.toml"], DATA_FILES["data/deep/b.txt"])


def test_input_modified_during_run_fails_run(project):
    study_text = 'name = "t"\nseeds = [0, 1]\ninputs.base = "base.pt"\nstages.work.run = "cp study.toml {inputs.base}"'
    project.write_files({"base.pt": "pinned", "study.toml": study_text})
    stderr = project.run_runner("launch", ".", exit_code=3).stderr
    assert "failed" in stderr
    assert "changed while it ran: inputs.base (modified)" in stderr
    assert project.query_column("select status from cells") == ["failed", "missing"]


def test_run_cannot_corrupt_worktree_or_upstream_output(study):
    overwrite_files = "open(sys.argv[1], 'w').write('corrupted'); open('train.py', 'w').write('corrupted')"
    study.edit_file("evaluate.py", new=overwrite_files)
    study.commit()
    study.run_runner("launch", ".")
    assert study.run_git("status", "--porcelain") == ""
    assert study.get_checkpoint_path().read_text() == "weights 0 0.001"
    study.run_ledger("verify")


def test_git_and_absolute_paths_resolve_to_workspace_copy(project):
    study_text = f'name = "t"\nseeds = [0]\nstages.inspect.run = "sh {project.root}/inspect.sh"'
    project.write_files({"inspect.sh": "", "study.toml": study_text})
    project.commit()
    project.write_files({"inspect.sh": "git rev-parse HEAD --show-toplevel; git diff --name-only; git add -A; echo $0"})
    project.run_runner("launch", ".")
    log = project.run_ledger("show", project.get_run_id(), "--log").stdout
    commit, workspace_root, changed_path, script_path = log.split()
    assert commit == project.run_git("rev-parse", "HEAD").strip()
    assert workspace_root.startswith(f"{project.root}/.ledger-runs/t/inspect-seed-0-")
    assert changed_path == "inspect.sh"
    assert script_path == f"{workspace_root}/inspect.sh"
    assert project.run_git("status", "--porcelain") == " M inspect.sh\n"


def test_user_packages_and_sitecustomize_do_not_conflict_with_gatebook(study):
    study.write_files({f"lib/{name}/__init__.py": "IS_USER_PACKAGE = True" for name in ("runners", "queries", "envs")})
    study.write_files({"lib/sitecustomize.py": "import builtins; builtins.IS_CUSTOMIZED = True"})
    assertions = [
        "import runners, queries, envs",
        "assert runners.IS_USER_PACKAGE and queries.IS_USER_PACKAGE and envs.IS_USER_PACKAGE",
        "assert IS_CUSTOMIZED",
    ]
    study.edit_file("smoke.py", new="\n".join(assertions))
    assert "3/3" in study.run_runner("launch", ".", env={"PYTHONPATH": str(study.root / "lib")}).stdout


def test_external_file_symlink_is_hashed_and_directory_symlink_is_reported(study, tmp_path):
    external_script = (study.root / "smoke.py").rename(tmp_path / "smoke.py")
    (study.root / "smoke.py").symlink_to("../smoke.py")
    (study.root / "assets").symlink_to("/usr")
    assert "hashed only if they are in [inputs]: assets" in study.run_runner("launch", ".", "smoke").stderr
    external_script.write_text("edited")
    assert "link:smoke.py (modified)" in study.run_runner("launch", ".", "train", exit_code=3).stderr


def test_installed_package_that_may_shadow_source_is_recorded(study):
    study.write_files({"src/click/__init__.py": "", "src/user_package/__init__.py": ""})
    assert "'click' is also installed" in study.run_runner("launch", ".", "smoke").stderr
    assert get_run_environment(study)["namesakes"] == {"click": f"{sysconfig.get_path('purelib')}/click"}
