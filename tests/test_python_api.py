"""The public Python interface, as docs/python.md describes it."""

import inspect
import pydoc
import re

import pytest
from project import REPO

import ledger
from ledger.runners import api

PAGE = (REPO / "docs/python.md").read_text()


def test_documented_example_launches_tabulates_and_verifies_without_commands(study):
    [_, example] = re.findall(r"(?s)```python\n(.*?)```", PAGE)
    lines = study.run_python(example).stdout.splitlines()
    assert [line.split()[-2] for line in lines[:-1]] == ["completed"] * 7
    assert lines[-1] == "[{'condition': 'default', 'succeeded': 2, 'verdict': 'pass'}]"


def test_every_public_function_is_documented():
    functions = {}
    for module in (ledger, api):
        members = {name: getattr(module, name) for name in module.__all__}
        functions |= {name: member for name, member in members.items() if inspect.isfunction(member)}
    assert functions.keys() == set(re.findall(r"`(?:ledger\.)?(\w+)\(", PAGE)) - {"help"}
    assert [name for name, function in functions.items() if not function.__doc__] == []


def test_importing_ledger_loads_no_third_party_package(project):
    script = """
        import sys
        modules_before = set(sys.modules)
        import ledger
        print(*{name.partition(".")[0] for name in sys.modules.keys() - modules_before} - sys.stdlib_module_names)
    """
    assert project.run_python(script).stdout.split() == ["ledger"]


def test_standard_logger_controls_progress_messages(study):
    script = """
        import logging
        from ledger.runners import api
        logging.getLogger("ledger").setLevel(logging.{})
        api.launch_study(".", "smoke")
    """
    assert "smoke: completed" in study.run_python(script.format("INFO")).stderr
    assert study.run_python(script.format("WARNING")).stderr == ""


@pytest.fixture
def current_project(completed_study, monkeypatch):
    """The completed study, as the project of this process."""
    monkeypatch.chdir(completed_study.root)
    monkeypatch.setenv("LEDGER_DUCKDB", "off")
    return completed_study


def test_help_renders_for_every_public_name():
    for module in (ledger, api):
        for name in module.__all__:
            assert name in pydoc.render_doc(getattr(module, name), renderer=pydoc.plaintext)


@pytest.mark.requires("ipykernel")
def test_functions_work_in_a_jupyter_kernel(study):
    cell = "import ledger; from ledger.runners import api; result = api.launch_study('.'); "
    cell += "print(result.ok, ledger.get_table('reach')['verdict'][0], ledger.verify_store().ok)"
    script = f"""
        from jupyter_client.manager import run_kernel
        with run_kernel() as client:
            client.execute_interactive({cell!r}, timeout=300)
    """
    result = study.run_python(script, env={"IPYTHONDIR": str(study.root.with_name("ipython"))})
    assert result.stdout == "True pass True\n", result.stderr
    assert "training seed 2" in result.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ledger.get_run(ledger.list_runs()["run_id"][0]), "run must be a string, not StringScalar"),
        (lambda: ledger.get_table("reach", at=1), "at must be a string, not int"),
        (lambda: api.launch_study(".", ["train"]), "step must be a string, not list"),
        (lambda: api.launch_study(".", seeds="0"), "seed must be an integer"),
        (lambda: api.retry_run("abcd", None), "reason must be a string, not NoneType"),
        (lambda: api.get_status(None), "path must be a path"),
    ],
)
def test_argument_of_the_wrong_type_is_bad_input(project, monkeypatch, call, message):
    project.run_python("import ledger; ledger.start('walk')")
    monkeypatch.chdir(project.root)
    with pytest.raises(ledger.BadInput, match=message):
        call()


def test_sql_accepts_one_parameter_and_numpy_scalars(current_project):
    import numpy

    count_query = "select count(*) as n from runs where stage = ? and seed < ?"
    assert ledger.sql(count_query, ["train", numpy.int64(2)]).to_pylist() == [{"n": 2}]
    assert ledger.sql("select ? as text", "failed").to_pylist() == [{"text": "failed"}]
    assert ledger.sql("select $x as x", {"x": 1}).to_pylist() == [{"x": 1}]
    assert current_project.query_column("-- a comment\nselect 1") == [1]


def test_output_paths_expand_the_home_directory_and_create_parents(current_project, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    [policy] = ledger.get_run("reach/train seed 0").artifacts
    assert ledger.export_store("~/export.zip").path == tmp_path / "export.zip"
    assert ledger.restore_file(policy.blake3, "~/new/policy.pt") == tmp_path / "new/policy.pt"
    assert (tmp_path / "new/policy.pt").read_text() == "weights 0 0.001"
    assert not (current_project.root / "~").exists()


def test_reading_a_freed_log_says_that_it_was_freed(current_project):
    assert ledger.read_log("reach/train seed 0") == b"training seed 0\n"
    ledger.drop_blobs(containing="training seed 0", reason="space", include_evidence=True)
    with pytest.raises(ledger.BadInput, match="it is freed"):
        ledger.read_log("reach/train seed 0")


def test_launch_selects_only_the_seeds_of_an_iterator(study, monkeypatch):
    monkeypatch.chdir(study.root)
    result = api.launch_study(".", seeds=iter([1]), dry_run=True)
    assert [cell.label for cell in result.cells] == ["smoke", "train seed 1", "eval seed 1"]
