"""`ledger.runners.api`, called in this process on real studies, as a notebook calls it."""

import io
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from project import wait_until

import ledger
from ledger.runners import api

HANDLED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


@pytest.fixture(autouse=True)
def enter_project(project, monkeypatch):
    """Give this process the project's working directory and environment."""
    monkeypatch.chdir(project.root)
    with mock.patch.dict(os.environ, project.env, clear=True):
        yield


def get_statuses(result):
    return {cell.label: cell.status for cell in result.cells}


def get_signal_handlers():
    return {number: signal.getsignal(number) for number in HANDLED_SIGNALS}


def send_signal_after_training_starts(project, signal_number):
    wait_until(project.read_calls)
    os.kill(os.getpid(), signal_number)


def test_launch_study_returns_each_cell_and_writes_nothing_to_stdout(study, capfd):
    handlers = get_signal_handlers()

    result = api.launch_study(study.root / "study.toml", jobs=2)

    assert (result.ok, result.study, result.version, result.diagnostics) == (True, "reach", 1, [])
    assert [(cell.step, cell.kind, cell.seed) for cell in result.cells] == [
        ("smoke", "gate", None),
        *(("train", "stage", seed) for seed in range(3)),
        *(("eval", "stage", seed) for seed in range(3)),
    ]
    assert {cell.status for cell in result.cells} == {api.OutcomeStatus.COMPLETED}
    assert {cell.run_id for cell in result.cells} == set(study.query_column("select run_id from runs"))
    assert capfd.readouterr().out == ""
    assert get_signal_handlers() == handlers
    assert api.get_status(".").is_complete
    assert api.launch_study(".").outstanding_cells == []


def test_launch_study_runs_only_selected_seeds(study):
    result = api.launch_study(".", seeds=range(1, 2))

    assert list(get_statuses(result)) == ["smoke", "train seed 1", "eval seed 1"]
    assert study.read_calls() == ["train 1 0.001"]
    status = api.get_status(".")
    assert status.is_locked
    assert not status.is_complete
    assert get_statuses(status)["train seed 0"] == "missing"
    assert get_statuses(status)["eval seed 0"] == "blocked"


def test_dry_run_lists_outstanding_cells_and_creates_no_store(study):
    result = api.launch_study(".", seeds=[0], dry_run=True)

    assert [cell.label for cell in result.outstanding_cells] == ["smoke", "train seed 0", "eval seed 0"]
    assert not study.store.exists()


def test_failed_run_is_returned_and_retry_run_reopens_its_cell(study):
    with mock.patch.dict(os.environ, CRASH="0"):
        result = api.launch_study(".", seeds=[0])

    failed_cell = result.cells[1]
    assert not result.ok
    assert (failed_cell.label, failed_cell.status, failed_cell.reason) == ("train seed 0", "failed", "exit code 7")
    assert f"runner retry {failed_cell.run_id[:8]}" in result.diagnostics[0].hint
    with pytest.raises(ledger.BadInput, match="reason is empty"):
        api.retry_run(failed_cell.run_id, " ")

    retry = api.retry_run(failed_cell.run_id[:8], "the disk was full")
    assert retry == api.RetryResult(run_id=failed_cell.run_id, study="reach", version=1)
    result = api.launch_study(".", seeds=[0])
    assert result.ok
    assert result.cells[1].attempt_count == 2
    with pytest.raises(ledger.Refused, match="completed"):
        api.retry_run(result.cells[1].run_id, "another try")


def test_refused_launch_raises_and_is_recorded(study):
    with pytest.raises(ledger.Refused) as refusal:
        api.launch_study(".", "train")

    assert "train needs gate smoke" in refusal.value.diagnostics[0].message
    assert study.query_column("select count(*) from events where kind = 'refusal'") == [1]
    assert study.read_calls() == []


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"jobs": 0}, "jobs must be an integer of at least 1, not 0"),
        ({"on": "pbs"}, "on must be 'slurm' or None, not 'pbs'"),
        ({"on": "slurm", "jobs": 2}, "--jobs is for this machine"),
        ({"conditions": "other"}, "no condition 'other'"),
        ({"seeds": 7}, "no seed 7"),
        ({"seeds": []}, "seeds is empty"),
        ({"seeds": [7]}, "the study has no seed 7"),
        ({"step": "trian"}, "did you mean 'train'"),
    ],
)
def test_launch_study_rejects_invalid_argument_before_recording(study, arguments, expected_message):
    with pytest.raises(ledger.BadInput, match=expected_message):
        api.launch_study(".", **arguments)
    assert not study.store.exists()


def test_later_calls_detect_edits_and_freeze_study_opens_version(study):
    assert not api.freeze_study(".").is_new_version
    assert api.launch_study(".", seeds=[0]).ok
    study.edit_file("evaluate.py")

    assert "is locked at version 1" in api.get_status(".").diagnostics[0].message
    with pytest.raises(ledger.Refused, match=r"evaluate\.py \(modified\)"):
        api.launch_study(".")
    with pytest.raises(ledger.BadInput, match="needs a reason"):
        api.freeze_study(".")
    preview = api.freeze_study(".", keep=["train"], dry_run=True)
    assert (preview.version, api.get_status(".").version) == (2, 1)

    result = api.freeze_study(".", "fix the evaluation", keep=["train"])
    assert (result.is_new_version, result.version) == (True, 2)
    assert [change.subject for change in result.changes] == ["evaluate.py"]
    assert [kept.stage for kept in result.kept_stages] == ["train"]
    assert [cell.label for cell in result.carried_over_cells] == ["smoke", "train seed 0"]
    assert "eval seed 0" in [cell.label for cell in result.outstanding_cells]
    assert api.launch_study(".", seeds=[0]).version == 2
    assert study.read_calls() == ["train 0 0.001"]


def test_later_calls_use_current_working_directory(study, make_project, monkeypatch):
    other_project = make_project("other").add_study()
    other_project.edit_file("study.toml", "lr = 0.001", "lr = 0.5")
    first_result = api.launch_study(".", seeds=[0])

    monkeypatch.chdir(other_project.root)
    second_result = api.launch_study(".", seeds=[0])

    assert study.read_calls() == ["train 0 0.001", "train 0 0.5"]
    assert set(study.query_column("select run_id from runs")) == {cell.run_id for cell in first_result.cells}
    assert set(other_project.query_column("select run_id from runs")) == {cell.run_id for cell in second_result.cells}


def test_calls_work_in_thread_with_text_only_stderr(study, monkeypatch):
    stderr = io.StringIO()
    monkeypatch.setattr(sys, "stderr", stderr)

    with ThreadPoolExecutor() as executor:
        launch_result = executor.submit(api.launch_study, ".", seeds=[0]).result()
        exec_result = executor.submit(api.execute_command, ["python", "-c", "print('from', 'exec')"]).result()

    assert launch_result.ok
    assert exec_result.ok
    assert "training seed 0\n" in stderr.getvalue()
    assert "from exec\n" in stderr.getvalue()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_records_launch_as_interrupted_and_raises_keyboard_interrupt(study, signal_number):
    handlers = get_signal_handlers()

    with ThreadPoolExecutor() as executor, mock.patch.dict(os.environ, HANG="0"):
        executor.submit(send_signal_after_training_starts, study, signal_number)
        with pytest.raises(KeyboardInterrupt) as interruption:
            api.launch_study(".", seeds=[0])

    assert interruption.value.signal_number == signal_number
    assert not interruption.value.result.ok
    assert get_statuses(interruption.value.result)["train seed 0"] == "interrupted"
    assert study.query_column("select status from runs where stage = 'train'") == ["interrupted"]
    assert get_signal_handlers() == handlers
    assert api.launch_study(".", seeds=[0]).ok


def test_ctrl_c_records_command_as_interrupted_and_raises_keyboard_interrupt(study):
    with ThreadPoolExecutor() as executor, mock.patch.dict(os.environ, HANG="0"):
        executor.submit(send_signal_after_training_starts, study, signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            api.execute_command(["python", "train.py", "0", "0.1"])

    assert study.query_column("select status from runs") == ["interrupted"]


def test_abandon_run_seals_run_of_killed_launcher(study):
    launcher = study.start("runner", "launch", ".", "--seed", "0", env={"HANG": "0"})
    wait_until(study.read_calls)
    running_cell = api.get_status(".").cells[1]
    assert running_cell.status == "running"
    with pytest.raises(ledger.Refused, match="is alive"):
        api.abandon_run(running_cell.run_id, "too slow")
    launcher.kill()
    launcher.wait()
    with pytest.raises(ledger.BadInput, match="reason is empty"):
        api.abandon_run(running_cell.run_id, "")

    result = api.abandon_run(running_cell.run_id[:8], "the launcher was killed")

    lost_cell = api.get_status(".").cells[1]
    assert (lost_cell.run_id, lost_cell.status, lost_cell.reason) == (result.run_id, "lost", result.reason)
    assert result.reason.endswith("the launcher was killed")


def test_execute_command_returns_exit_code_and_records_reports(project):
    project.write_files(
        {"fit.py": "import json, sys; json.dump({'loss': 0.25}, open('result.json', 'w')); sys.exit(4)"}
    )

    result = api.execute_command(["python", project.root / "fit.py"], name="fit", reports=["result.json"])

    assert (result.ok, result.status, result.exit_code) == (False, "failed", 4)
    assert project.query_rows("select run_id, name from runs") == [{"run_id": result.run_id, "name": "fit"}]
    assert [(row["name"], row["value"]) for row in ledger.results()] == [("loss", 0.25)]


@pytest.mark.parametrize("function", [api.execute_command, api.init_study])
@pytest.mark.parametrize("command", ["python train.py", [], ["python", "train.py", 3]])
def test_invalid_command_is_rejected_before_anything_is_written(project, function, command):
    with pytest.raises(ledger.BadInput, match="command"):
        function(command)
    assert os.listdir(project.root) == [".git"]


def test_init_study_writes_launchable_study(project):
    project.write_files(
        {"fit.py": "import json, sys; json.dump({'seed_used': int(sys.argv[2])}, open('metrics.json', 'w'))"}
    )

    result = api.init_study(["python", "fit.py", "--seed", "0"], output=project.root / "fit.study.toml")

    assert result.path == project.root / "fit.study.toml"
    assert api.launch_study(result.path).ok
    assert sorted(row["value"] for row in ledger.results()) == [0, 1, 2]
