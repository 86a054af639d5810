"""The Python API for imports, attachments, plots and reports, called in the test's own process."""

import json
import os
import pty
import subprocess
import termios
from contextlib import suppress

import numpy as np
import psutil
import pytest
from import_helpers import START_TIME, build_checkpoint, build_rsl_rl_run
from plot_helpers import read_report_json

import ledger

SCORES_CSV = "learner,level,cost,comment\nppo,a,1,ok\nppo,b,2,ok\nsac,a,3,ok\nsac,b,4,ok\n"


@pytest.fixture(autouse=True)
def enter_project(project, monkeypatch, capfd):
    """Run the test in `project`, and check that it writes nothing to stdout."""
    monkeypatch.chdir(project.root)
    monkeypatch.delenv("LEDGER_DIR", raising=False)
    monkeypatch.setenv("LEDGER_DUCKDB", "off")
    yield
    assert capfd.readouterr().out == ""


@pytest.fixture
def imported_runs(project):
    project.write_files(build_rsl_rl_run("logs/walk") | build_rsl_rl_run("logs/jump", start_time=START_TIME + 60))
    return ledger.import_runs("logs").runs


@pytest.fixture
def unlinked_run_id(project):
    """The id of an imported run that has a checkpoint and none of its links."""
    project.write_files(
        {"walk/model_9.pt": build_checkpoint(iter=9), "code/train.py": "pass", "config.yaml": "lr: 0.1"}
    )
    (run,) = ledger.import_runs("walk").runs
    return run.run_id


def query_column(query):
    return ledger.sql(query).column(0).to_pylist()


def read_report_data(path):
    return json.loads(read_report_json(path))


@pytest.mark.parametrize(
    "build_argument",
    [
        pytest.param(lambda root: "logs", id="string"),
        pytest.param(lambda root: root / "logs", id="path"),
        pytest.param(lambda root: ["logs", root / "logs/walk"], id="overlapping list"),
        pytest.param(lambda root: root.glob("logs/*"), id="generator"),
    ],
)
def test_import_runs_accepts_one_path_or_many(project, build_argument):
    project.write_files(build_rsl_rl_run("logs/walk"))
    result = ledger.import_runs(build_argument(project.root))
    (run,) = result.runs
    assert result.ok
    assert (run.name, run.directory, run.is_new) == ("walk", project.root / "logs/walk", True)
    assert (run.point_count, run.checkpoint_count) == (10, 1)
    assert query_column("select run_id from runs") == [run.run_id]


def test_import_runs_returns_existing_runs_when_repeated(imported_runs):
    repeated_runs = ledger.import_runs("logs").runs
    assert len(repeated_runs) == 2
    assert [(run.run_id, run.is_new) for run in repeated_runs] == [(run.run_id, False) for run in imported_runs]
    assert query_column("select count(*) from runs") == [2]


def test_import_runs_stores_checkpoints_only_on_request(project, imported_runs):
    checkpoint_hash = query_column("select blake3 from artifacts")[0]
    assert not project.get_blob_path(checkpoint_hash).exists()
    ledger.import_runs("logs", store_checkpoints=True)
    assert project.get_blob_path(checkpoint_hash).exists()


def test_import_runs_returns_errors_with_imported_runs(project):
    project.write_files(
        build_rsl_rl_run("logs/valid") | build_rsl_rl_run("logs/invalid", agent="seed: [", start_time=START_TIME + 60)
    )
    project.write_files({"logs/best.pt": "weights"})
    result = ledger.import_runs(["missing", "logs"])
    assert not result.ok
    assert [type(error) for error in result.errors] == [ledger.BadInput, ledger.LedgerError]
    assert "cannot import all of logs/invalid" in str(result.errors[1])
    assert [(run.name, len(run.errors)) for run in result.runs] == [("invalid", 1), ("valid", 0)]
    assert result.orphan_checkpoints == [project.root / "logs/best.pt"]


@pytest.mark.parametrize(
    ("paths", "expected_message"),
    [
        ("missing", "no such directory"),
        (["notes", "missing"], "(?s)there is no run in notes.*cannot import missing"),
        ([], "paths is empty"),
        (None, "paths must be a path, not None"),
    ],
)
def test_import_runs_raises_if_no_path_has_run(project, paths, expected_message):
    project.write_files({"notes/todo.txt": "text"})
    with pytest.raises(ledger.BadInput, match=expected_message):
        ledger.import_runs(paths)
    assert not project.store.exists()


def test_import_shows_progress_bar_only_on_terminal(project):
    project.write_files(build_rsl_rl_run("logs/walk"))
    assert "importing:" not in project.run_ledger("import", "logs").stderr

    controller_descriptor, terminal_descriptor = pty.openpty()
    termios.tcsetwinsize(terminal_descriptor, (24, 80))
    subprocess.run(["ledger", "import", "logs"], env=project.env, stderr=terminal_descriptor, check=True)
    os.close(terminal_descriptor)
    output = b""
    # Reading a closed terminal raises EIO once its buffer is empty.
    with suppress(OSError):
        while chunk := os.read(controller_descriptor, 4096):
            output += chunk
    os.close(controller_descriptor)
    assert b"importing:" in output
    assert b"\rwalk: run " in output


def test_import_scores_returns_summary_and_detects_repeats(project):
    project.write_files({"atari.csv": SCORES_CSV})
    options = {"condition_column": "learner", "task_column": "level"}
    result = ledger.import_scores("atari.csv", lower_is_better="cost", **options)
    assert (result.name, result.is_new, result.replaces_earlier_import) == ("atari", True, False)
    assert (result.run_count, result.conditions, result.tasks) == (4, ["ppo", "sac"], ["a", "b"])
    assert (result.metrics, result.ignored_columns) == (["cost"], ["comment"])
    assert not ledger.import_scores(project.root / "atari.csv", lower_is_better=["cost"], **options).is_new
    assert ledger.import_scores("atari.csv", **options).replaces_earlier_import
    assert ledger.import_scores("atari.csv", name="baseline", **options).name == "baseline"


@pytest.mark.parametrize(
    ("path", "options", "expected_message"),
    [
        ("missing.csv", {}, "there is no such file"),
        (".", {}, "it is not a file"),
        ("atari.csv", {}, "no column is named condition"),
        ("atari.csv", {"condition_column": "learner", "task_column": "level", "lower_is_better": "cots"}, "'cost'"),
    ],
)
def test_import_scores_rejects_bad_input(project, path, options, expected_message):
    project.write_files({"atari.csv": SCORES_CSV})
    with pytest.raises(ledger.BadInput, match=expected_message):
        ledger.import_scores(path, **options)
    assert not project.store.exists()


def test_attach_links_records_each_link(project, unlinked_run_id):
    result = ledger.attach_links(
        "walk", reason="backup", config="config.yaml", source=project.root / "code", no_base=True, seed=np.int64(0)
    )
    assert result.run_id == unlinked_run_id
    assert list(result.links) == ["config", "source", "base", "seed"]
    assert (result.links["base"], result.links["seed"]) == ("none", "0")
    recorded_links = query_column("select payload ->> 'link' from events where kind = 'attach'")
    assert sorted(recorded_links) == sorted(result.links)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "nothing to attach"),
        ({"seed": 1, "reason": " "}, "reason is empty"),
        ({"seed": -1}, "seed must be an integer from 0"),
        ({"seed": 2**63}, "seed must be an integer from 0"),
        ({"seed": "1"}, "seed must be an integer from 0"),
        ({"seed": True}, "seed must be an integer from 0"),
        ({"seed": 1, "config": "code"}, "it is not a file"),
        ({"source": "config.yaml"}, "it is not a directory"),
        ({"base": "missing.pt"}, "no such file or directory"),
        ({"rollout": 3}, "rollout must be a path"),
        ({"base": "config.yaml", "no_base": True}, "contradict"),
    ],
)
def test_attach_links_rejects_bad_input_and_records_nothing(unlinked_run_id, options, expected_message):
    with pytest.raises(ledger.BadInput, match=expected_message):
        ledger.attach_links(unlinked_run_id, **{"reason": "backup", **options})
    assert query_column("select count(*) from events where kind = 'attach'") == [0]


@pytest.mark.requires("vl_convert")
def test_write_plot_accepts_single_names(project, imported_runs):
    path = ledger.write_plot("figures/curves.svg", runs="walk", metrics="reward", max_points=5)
    assert path == project.root / "figures/curves.svg"
    svg = path.read_text()
    assert "walk " in svg
    assert "jump " not in svg
    assert "at most 5 equal spans" in svg


@pytest.mark.parametrize(
    ("output", "options", "expected_message"),
    [
        ("curves.jpg", {}, "use .pdf or .svg or .png"),
        ("directory.svg", {}, "it is a directory"),
        ("curves.svg", {"band": "quartile"}, "did you mean 'quartiles'"),
        ("curves.svg", {"max_points": 1}, "max_points must be an integer from 2 to 5000, not 1"),
        ("curves.svg", {"max_points": 20.5}, "max_points must be an integer"),
        ("curves.svg", {"metrics": [1]}, "metrics must be a string or a list of strings"),
        ("curves.svg", {"conditions": "base"}, "cannot be combined"),
    ],
)
def test_write_plot_rejects_bad_input_and_writes_nothing(project, imported_runs, output, options, expected_message):
    (project.root / "directory.svg").mkdir()
    with pytest.raises(ledger.BadInput, match=expected_message):
        ledger.write_plot(output, runs="walk", **options)
    assert not (project.root / output).is_file()


@pytest.mark.requires("vl_convert")
def test_write_report_covers_all_studies_or_named_one(project, imported_runs):
    project.write_files({"atari.csv": SCORES_CSV})
    ledger.import_scores("atari.csv", condition_column="learner", task_column="level")
    data = read_report_data(ledger.write_report(project.root / "all.html", metrics="reward"))
    assert [study["name"] for study in data["studies"]] == ["atari", None]
    assert set(data["runs"]) == {run.run_id for run in imported_runs}

    data = read_report_data(ledger.write_report("scores.html", "atari", anonymous=True))
    assert [study["name"] for study in data["studies"]] == ["atari"]
    assert data["anonymous"]


@pytest.mark.requires("vl_convert")
def test_write_report_diffs_committed_files_and_terminates_git_process(project):
    project.write_files({"first.py": "a = 1\n", "second.py": "b = 1"})
    project.commit()
    project.write_files({"first.py": "a = 2\n", "second.py": "b = 2"})
    project.run_python("import ledger\nwith ledger.start('probe'):\n    pass")
    original_children = set(psutil.Process().children())
    file_diffs = read_report_data(ledger.write_report("report.html"))["file_diffs"]
    assert {diff["path"]: diff["lines"][1:] for diff in file_diffs} == {
        "first.py": [["-", "a = 1"], ["+", "a = 2"]],
        "second.py": [["-", "b = 1"], ["+", "b = 2"]],
    }
    assert set(psutil.Process().children()) <= original_children


def test_write_report_raises_without_store():
    with pytest.raises(ledger.BadInput, match="there is no ledger"):
        ledger.write_report("report.html")
