"""Gates and evidence. Each test tries to violate one rule of docs/rules.md."""

import hashlib
import json

import pytest
from project import STUDY

FULL_SCALE_GATE = """
[gates.fullscale]
needs = ["smoke"]
run = "python smoke.py {config}"
checks = ["reload_error <= 1e-5"]
"""
TWO_GATE_STUDY = STUDY.replace('needs = ["smoke"]', 'needs = ["fullscale"]') + FULL_SCALE_GATE
WRITE_MARKER = "open('metrics.json', 'w').write('{\"done\": true}')"


def test_rule_01_source_hash_distinguishes_worktrees_of_one_commit(study):
    study.run_runner("launch", ".", "smoke")
    study.write_files({"helper.py": "untracked = True"})
    study.run_runner("launch", ".", "smoke")
    assert len(set(study.query_column("select source_hash from runs"))) == 2
    (study.root / "helper.py").unlink()
    output_directory = study.root.parent / "restored"
    study.run_ledger("restore", study.get_run_id(), output_directory)
    assert (output_directory / "helper.py").read_text() == "untracked = True"


@pytest.mark.parametrize(
    ("file_name", "old", "new", "expected_change"),
    [
        ("train.py", "", "# edited", "train.py (modified)"),
        ("study.toml", "lr = 0.001", "lr = 0.002", "config.lr: 0.001 → 0.002"),
        ("study.toml", "gain = 1", "gain = 2", "gain: 1 → 2"),
        ("door.npz", "", "more", "inputs.motion@door (modified)"),
    ],
)
def test_rule_02_gate_is_stale_after_source_config_or_input_change(project, file_name, old, new, expected_change):
    project.write_files({"door.npz": "motion"})
    study_text = STUDY.replace("{config.lr}", "{config.lr}:{config.gain}")
    project.add_study(study_text + '[tasks.door]\nconfig = { gain = 1 }\ninputs = { motion = "door.npz" }\n')
    project.run_runner("launch", ".", "smoke")
    project.edit_file(file_name, old, new)
    refusal = project.run_runner("launch", ".", "train", exit_code=3).stderr
    assert "stale" in refusal
    assert expected_change in refusal
    assert project.read_calls() == []


def test_rule_03_failed_indirect_dependency_blocks_later_steps(project):
    project.add_study(TWO_GATE_STUDY)
    project.run_runner("launch", ".", "smoke")
    project.run_runner("launch", ".", "fullscale")
    project.run_runner("launch", ".", "smoke", env={"RELOAD_ERROR": "1"}, exit_code=1)
    assert "needs gate smoke, which failed" in project.run_runner("launch", ".", "train", exit_code=3).stderr


def test_rule_04_smoke_gate_does_not_satisfy_full_scale_gate(project):
    project.add_study(TWO_GATE_STUDY)
    project.run_runner("launch", ".", "smoke")
    assert "needs gate fullscale" in project.run_runner("launch", ".", "train", exit_code=3).stderr
    project.edit_file("study.toml", 'stage = "eval"', 'stage = "fullscale"')
    assert "is a gate, and a table needs a stage" in project.run_runner("launch", ".", exit_code=2).stderr


def test_rule_05_gate_records_value_and_tolerance(study):
    study.run_runner("launch", ".", "smoke", env={"RELOAD_ERROR": "3e-6"})
    checks = study.query_rows("select value, bound, passed from checks")
    assert checks == [{"value": 3e-6, "bound": 1e-5, "passed": True}]


@pytest.mark.parametrize(
    ("script", "timeout_seconds", "expected_reason"),
    [
        ("pass", 300, "'done' was not reported"),
        (f"{WRITE_MARKER}; exit(1)", 300, "exit code 1"),
        (f"{WRITE_MARKER}; import time; time.sleep(60)", 4, "timeout"),
    ],
)
def test_rule_06_gate_needs_exit_0_before_timeout_and_new_marker(project, script, timeout_seconds, expected_reason):
    gate = f'[gates.init]\nrun = "python init.py"\ntimeout = {timeout_seconds}\nchecks = ["done == true"]'
    project.write_files(
        {"study.toml": 'name = "s"\nseeds = [0]\n' + gate, "init.py": script, "metrics.json": '{"done": true}'}
    )
    assert expected_reason in project.run_runner("launch", ".", exit_code=1).stderr


@pytest.mark.parametrize(
    ("report", "exit_code"),
    [('{"drift": [1e30, -5]}', 0), ('{"drift": [1, NaN, 2]}', 1), ('{"drift": Infinity}', 1), ("{}", 1)],
)
def test_rule_07_diagnostic_must_be_finite_and_has_no_bound(project, report, exit_code):
    study_text = 'name = "s"\nseeds = [0]\n[gates.rollout]\nrun = "cp r.json metrics.json"\nchecks = ["finite(drift)"]'
    project.write_files({"study.toml": study_text, "r.json": report})
    project.run_runner("launch", ".", exit_code=exit_code)
    assert project.query_rows("select passed, bound from checks") == [{"passed": exit_code == 0, "bound": None}]


def test_rule_08_run_records_config_source_times_artifacts_and_command(project):
    project.write_files({"base.pt": "base"})
    settings = '[config]\ndevice = "cpu"\ndtype = "float32"\ncontrol_hz = 50\n'
    project.add_study(STUDY.replace("[config]\n", f'[inputs]\nbase = "base.pt"\n{settings}'))
    project.run_runner("launch", ".", "--seed", "1")
    [run] = project.query_rows("from runs where stage = 'train'")
    assert json.loads(run["config"]) == {"device": "cpu", "dtype": "float32", "control_hz": 50, "lr": 0.001}
    assert run["source_hash"]
    assert run["config_hash"]
    assert run["started"] < run["ended"]
    assert run["exit_code"] == 0
    run_filter = f"run_id = '{run['run_id']}'"
    [payload] = project.query_column(f"select payload from events where kind = 'start' and {run_filter}")
    start = json.loads(payload)
    assert (start["format"], start["denominator"]) == (1, 3)
    assert project.query_column(f"select path from artifacts where {run_filter}") == ["base.pt", "logs/run/model.pt"]
    assert "python train.py 1 0.001" in project.run_ledger("show", run["run_id"]).stdout


def test_rule_09_input_needs_exact_path_and_matching_pin(project):
    project.write_files({"weights/a.pt": "other"})
    sha256 = hashlib.sha256(b"base").hexdigest()
    inputs = f'[inputs]\nbase = {{ path = "weights/*.pt", sha256 = "{sha256}", hint = "ask the authors" }}\n'
    project.add_study(STUDY + inputs)
    stderr = project.run_runner("launch", ".", exit_code=2).stderr
    assert "there is no file" in stderr
    assert "ask the authors" in stderr
    project.edit_file("study.toml", "*.pt", "a.pt")
    assert "is not the pinned file" in project.run_runner("launch", ".", exit_code=3).stderr
    project.write_files({"weights/a.pt": "base"})
    project.run_runner("launch", ".", "smoke")


@pytest.fixture
def restricted_study(project):
    """A study that forbids vendor/omni. Both that directory and vendor/phc contain a module `phc`."""
    project.write_files({"vendor/omni/phc.py": "", "vendor/phc/phc.py": ""})
    return project.add_study('forbid = ["vendor/omni"]\n' + STUDY)


def test_rule_10_launch_refuses_forbidden_directory_on_import_path(restricted_study):
    project = restricted_study
    project.run_runner("launch", ".", "smoke", env={"PYTHONPATH": str(project.root / "vendor/phc")})
    for import_path in (str(project.root / "vendor/omni"), "vendor/phc:vendor/omni"):
        for options in ([], ["--frozen"], ["--dry-run"]):
            refusal = project.run_runner("launch", ".", *options, env={"PYTHONPATH": import_path}, exit_code=3).stderr
            assert "vendor/omni is forbidden" in refusal
    project.edit_file("study.toml", "vendor/omni", "vendor/omin")
    assert "did you mean 'omni'" in project.run_runner("launch", ".", exit_code=2).stderr


def test_rule_10_run_may_read_but_not_import_forbidden_module(restricted_study):
    project = restricted_study
    project.edit_file("smoke.py", new="open('vendor/omni/phc.py').read()\n")
    project.run_runner("launch", ".", "smoke")
    project.edit_file("smoke.py", new="import sys; sys.path.insert(0, 'vendor/omni'); import phc\n")
    assert "it ran phc.py from omni, which is forbidden" in project.run_runner("launch", ".", exit_code=1).stderr
