"""`ledger import`: what it records for a run directory, and what happens when it is repeated or killed."""

import os
import random
import re
import shutil
import signal
import time

import pytest
from import_helpers import (
    EVENT_FILE,
    LATER_EVENT_FILE,
    LFS_POINTER,
    START_TIME,
    build_checkpoint,
    build_event_file,
    build_event_records,
    build_rsl_rl_run,
    count_points_by_run,
    get_run_details,
    trace_checkpoint,
)

TOKEN = "ghp_" + "a1B2" * 9
LATER_START_TIME = START_TIME + 9000


def read_files(directory):
    """Return the content of each file under `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_imported_checkpoint_is_identified_by_content_after_move(project):
    project.write_files(build_rsl_rl_run("logs/walk"))
    original_files = read_files(project.root / "logs")
    assert "walk: run " in project.run_ledger("import", "logs").stderr
    assert read_files(project.root / "logs") == original_files
    (project.root / "logs/walk/model_9.pt").rename(project.root / "best.pt")

    trace = trace_checkpoint(project, "best.pt")
    assert (trace["verdict"], trace["missing"]) == ("untraceable", ["source"])
    assert project.query_rows("select run_id, status, origin, seed, source_hash from runs") == [
        {"run_id": trace["run_id"], "status": "imported", "origin": "import", "seed": 7, "source_hash": None}
    ]
    assert not project.get_blob_path(trace["blake3"]).exists()
    project.run_ledger("verify")
    project.write_files({"logs/walk/model_9.pt": "other weights"})
    assert "changed or swapped" in trace_checkpoint(project, "logs/walk/model_9.pt")["why"]


def test_store_checkpoints_option_applies_to_already_imported_run(project):
    project.write_files(build_rsl_rl_run("walk"))
    project.run_ledger("import", "walk")
    project.run_ledger("import", "walk", "--store-checkpoints")
    project.run_ledger("get", trace_checkpoint(project, "walk/model_9.pt")["blake3"], "copy.pt")
    assert (project.root / "copy.pt").read_bytes() == (project.root / "walk/model_9.pt").read_bytes()
    assert "imported 0 runs" in project.run_ledger("import", "walk").stderr


def test_moved_copied_or_pruned_directory_is_not_imported_again(project):
    project.write_files(build_rsl_rl_run("logs/walk"))
    project.run_ledger("import", "logs", "logs/walk")
    (project.root / "logs/walk").rename(project.root / "logs/renamed")
    shutil.copytree(project.root / "logs/renamed", project.root / "logs/pruned", ignore=shutil.ignore_patterns("*.pt"))
    assert project.run_ledger("import", "logs").stderr.count(", already imported") == 2
    assert count_points_by_run(project) == {"walk": 10}


def test_extended_run_supersedes_earlier_import_and_keeps_attachments(project):
    project.write_files(build_rsl_rl_run("walk") | {"code/train.py": "pass"})
    project.run_ledger("import", "walk")
    first_run_id = project.get_run_id()
    project.run_ledger("attach", first_run_id, "--source", "code", "--reason", "from the backup")
    project.write_files(build_rsl_rl_run("walk", range(20)))
    assert f"supersedes run {first_run_id[:8]}" in project.run_ledger("import", "walk").stderr

    trace = trace_checkpoint(project, "walk/model_9.pt")
    assert trace["verdict"] == "diagnostic"
    point_counts = project.query_rows("select run_id, count(*) as point_count from metrics group by 1")
    assert point_counts == [{"run_id": trace["run_id"], "point_count": 20}]
    assert project.query_column("select count from results") == [20]
    assert project.query_column(f"select status from runs where run_id = '{first_run_id}'") == ["superseded"]
    project.run_python("import ledger; assert len(ledger.results()) == 1")
    project.run_ledger("restore", trace["run_id"], "restored")
    assert (project.root / "restored/train.py").read_text() == "pass"


def test_directories_with_same_name_and_config_are_different_runs(project):
    for parent in "ab":
        project.write_files({f"logs/{parent}/0/params/agent.yaml": "seed: 0", f"logs/{parent}/0/model_1.pt": parent})
    project.write_files({"logs/c/0/params/agent.yaml": "seed: 0"})
    stderr = project.run_ledger("import", "logs").stderr
    assert "imported 3 runs" in stderr
    assert "supersedes" not in stderr
    assert project.query_column("select status from runs") == ["imported"] * 3


def test_concurrent_imports_add_each_run_once(project):
    for index in range(8):
        project.write_files(build_rsl_rl_run(f"logs/{index}", start_time=START_TIME + index))
    processes = [project.start("ledger", "import", "logs") for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert count_points_by_run(project) == {str(index): 10 for index in range(8)}


def test_import_is_atomic_when_killed_at_any_fsync_or_rename(project):
    project.write_files(build_rsl_rl_run("walk"))
    script = """
        import itertools, os, signal
        from ledger.cli.main import main

        call_indexes = itertools.count()

        def inject_kill(function):
            def wrapper(*arguments):
                if next(call_indexes) == int(os.environ["FATAL_CALL_INDEX"]):
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*arguments)
            return wrapper

        os.rename = inject_kill(os.rename)
        os.fsync = inject_kill(os.fsync)
        main(["import", "walk"])
    """
    # Each attempt is killed one call later, and starts from the files that the earlier attempts left.
    for call_index in range(99):
        result = project.run_python(script, env={"FATAL_CALL_INDEX": str(call_index)}, exit_code=None)
        if result.returncode != -signal.SIGKILL:
            break
    assert result.returncode == 0, result.stderr
    assert call_index > 8
    assert count_points_by_run(project) == {"walk": 10}
    assert project.query_column("select status from runs") == ["imported"]
    assert "notice" not in project.run_ledger("verify").stdout


def wait_for_imported_runs(process, max_count):
    """Read the stderr of `process` until it has reported `max_count` new runs or exited. Return the count."""
    run_count = 0
    for line in process.stderr:
        if re.search(r": run \w+, [\d,]+ points", line):
            run_count += 1
        if run_count == max_count:
            break
    return run_count


def test_kills_at_random_times_lose_and_duplicate_no_point(project):
    rng = random.Random(3)
    for index in range(12):
        project.write_files(build_rsl_rl_run(f"logs/{index}", range(2000), start_time=START_TIME + index))
    reported_count = 0
    for _ in range(5):
        process = project.start("ledger", "import", "logs")
        reported_count += wait_for_imported_runs(process, rng.randrange(1, 3))
        time.sleep(rng.random() / 50)
        process.kill()
        process.communicate()
    assert reported_count > 0
    project.run_ledger("import", "logs")
    assert count_points_by_run(project) == {str(index): 2000 for index in range(12)}
    project.run_ledger("verify")


def test_invalid_directory_does_not_stop_other_imports(project):
    corrupted_events = bytearray(build_event_file(range(10), start_time=START_TIME + 1))
    corrupted_events[-6] ^= 1
    project.write_files(build_rsl_rl_run("logs/valid"))
    project.write_files(build_rsl_rl_run("logs/invalid-config", agent="seed: [", start_time=START_TIME + 2))
    project.write_files({f"logs/corrupted/{EVENT_FILE}": bytes(corrupted_events)})
    project.write_files({"logs/unreadable/params/agent.yaml": b"\xff\x00"})
    stderr = project.run_ledger("import", "logs", exit_code=1).stderr
    assert "bad checksum" in stderr
    assert "cannot read params/agent.yaml: it is not YAML" in stderr
    assert count_points_by_run(project) == {"valid": 10, "invalid-config": 10, "corrupted": 9}
    project.run_ledger("verify")


@pytest.mark.parametrize("path", ["missing", "notes", "notes/todo.txt"])
def test_path_without_run_is_bad_input_and_does_not_stop_other_imports(project, path):
    project.write_files(build_rsl_rl_run("walk") | {"notes/todo.txt": "text"})
    stderr = project.run_ledger("import", path, "walk", exit_code=2).stderr
    assert "error: " in stderr
    assert "imported 1 runs" in stderr


def test_truncated_event_file_keeps_complete_records_and_reports_tail_size(project):
    rng = random.Random(11)
    expected_point_counts = {}
    expected_tail_sizes = []
    for index in range(40):
        points = [(rng.choice("abc"), value // 2, value) for value in range(30)]
        records = build_event_records(points, START_TIME + index)
        complete_count = rng.randrange(1, len(records))
        tail_size = rng.randrange(1, len(records[complete_count]))
        content = b"".join(records[:complete_count]) + records[complete_count][:tail_size]
        project.write_files({f"logs/{index:02}/{EVENT_FILE}": content})
        expected_point_counts[f"{index:02}"] = complete_count - 1  # The first record is the header.
        expected_tail_sizes.append(tail_size)
    stderr = project.run_ledger("import", "logs").stderr
    notes = [line for line in stderr.splitlines() if "truncated" in line]
    assert [int(re.search(r"last (\d+)", note)[1]) for note in notes] == expected_tail_sizes
    assert count_points_by_run(project) == expected_point_counts


def test_import_records_no_hostname_or_absolute_path_in_events_and_stores_no_secret(project):
    run_directory = "runs/Jan04_10-00-00_labnode7"
    agent = f"log_dir: /home/ada/runs\nwandb_api_key: hunter22\nurl: {TOKEN}\n"
    git_diff = f"--- git status ---\n--- git diff ---\n+login('hunter22', '{TOKEN}')"
    project.write_files(build_rsl_rl_run(run_directory, agent=agent) | {f"{run_directory}/git/lab.diff": git_diff})
    project.run_ledger("import", project.root / "runs")

    events = project.get_events_path(project.get_run_id()).read_text()
    assert "Jan04_10-00-00" in events
    assert [text for text in ("labnode7", "/home/ada", str(project.root)) if text in events] == []
    stored_bytes = project.read_stored_bytes()
    # The config and the diff are stored uncompressed, so a search would find a secret in them.
    assert b"wandb_api_key" in stored_bytes
    assert b"+login(" in stored_bytes
    assert [secret for secret in (TOKEN, "hunter22") if secret.encode() in stored_bytes] == []


def test_negative_seed_is_unknown(project):
    project.write_files(build_rsl_rl_run("walk", agent="seed: -1\nresume: false"))
    assert "seed is unknown" in project.run_ledger("import", "walk").stderr
    assert project.query_column("select seed from runs") == [None]
    assert "seed" in trace_checkpoint(project, "walk/model_9.pt")["missing"]


@pytest.mark.parametrize(
    ("steps", "load_run", "has_base"),
    [
        pytest.param(range(9, 15), "first", True, id="logs the loaded iteration again"),
        pytest.param(range(10, 15), "first", True, id="resumes at the next iteration"),
        pytest.param(range(15), "first", False, id="steps start at 0"),
        pytest.param(range(12, 15), "first", False, id="no checkpoint matches"),
        pytest.param(range(9, 15), ".*", False, id="load_run is a pattern"),
    ],
)
def test_resume_is_recorded_only_with_evidence(project, steps, load_run, has_base):
    agent = f"seed: 7\nresume: true\nload_run: {load_run}\nload_checkpoint: model_.*.pt"
    project.write_files(build_rsl_rl_run("logs/first"))
    project.write_files(build_rsl_rl_run("logs/second", steps, agent, START_TIME + 900))
    project.run_ledger("import", "logs")
    artifacts = get_run_details(project, "second")["artifacts"]
    input_paths = [artifact["path"] for artifact in artifacts if artifact["role"] == "input"]
    expected_paths = [str(project.root / "logs/first/model_9.pt")] if has_base else []
    assert input_paths == expected_paths
    assert trace_checkpoint(project, "logs/second/model_14.pt")["links"]["base"]["found"] == has_base


def test_overlapping_attempts_are_both_kept_in_time_order(project):
    project.write_files({f"walk/{EVENT_FILE}": build_event_file(range(121))})
    project.write_files({f"walk/{LATER_EVENT_FILE}": build_event_file(range(100, 150), 2, LATER_START_TIME)})
    project.run_ledger("import", "walk")
    query = "select list(value order by time) as series, arg_max(value, time) as latest from metrics where step = 110"
    assert project.query_rows(query) == [{"series": [1, 2], "latest": 2}]


def test_launches_in_one_directory_are_separate_runs(project):
    project.write_files(build_rsl_rl_run("walk"))
    project.write_files({f"walk/{LATER_EVENT_FILE}": build_event_file(range(4), 2, LATER_START_TIME)})
    project.write_files({"walk/model_0.pt": "from either launch", "walk/model_3.pt": "written during the second"})
    os.utime(project.root / "walk/model_3.pt", (LATER_START_TIME + 2, LATER_START_TIME + 2))
    project.run_ledger("import", "walk")
    assert count_points_by_run(project) == {"walk#1": 10, "walk#2": 4, "walk#unassigned": 0}
    producers = project.query_column("select runs.name from artifacts join runs using (run_id) order by path")
    assert producers == ["walk#unassigned", "walk#2", "walk#1"]
    assert {"config", "seed"} < set(trace_checkpoint(project, "walk/model_9.pt")["missing"])


def test_later_launch_does_not_change_config_of_imported_run(project):
    project.write_files(build_rsl_rl_run("walk"))
    project.run_ledger("import", "walk")
    later_events = build_event_file(range(4), 2, LATER_START_TIME)
    project.write_files({f"walk/{LATER_EVENT_FILE}": later_events, "walk/params/agent.yaml": "seed: 8"})
    project.run_ledger("import", "walk")
    runs = project.query_rows("select name, seed from runs")
    assert runs == [{"name": "walk", "seed": 7}, {"name": "walk#2", "seed": 8}]


def test_mismatch_of_named_and_stored_iteration_is_reported(project):
    project.write_files(build_rsl_rl_run("walk", range(60)) | {"walk/model_50.pt": build_checkpoint(iter=0)})
    stderr = project.run_ledger("import", "walk").stderr
    assert stderr.count("is named for") == 1
    assert "model_50.pt is named for iteration 50, but stores iteration 0" in stderr
    assert "stores iteration 0, although its name says 50" in trace_checkpoint(project, "walk/model_50.pt")["why"]


def test_lfs_pointer_is_reported_and_not_recorded_as_checkpoint(project):
    project.write_files(build_rsl_rl_run("walk") | {"walk/model_9.pt": LFS_POINTER, f"walk/{EVENT_FILE}": LFS_POINTER})
    assert project.run_ledger("import", "walk").stderr.count("Git LFS pointer") == 2
    assert get_run_details(project, "walk")["artifacts"] == []
    trace = trace_checkpoint(project, "walk/model_9.pt")
    assert trace["verdict"] == "untraceable"
    assert "LFS pointer" in trace["why"]


def test_imported_runs_are_excluded_from_study_tables(completed_study):
    expected_table = completed_study.get_table()
    events = b"".join(build_event_records([("error", 0, 0.0)]))
    completed_study.write_files({f"logs/eval/{EVENT_FILE}": events, "logs/eval/config.yaml": "seed: 0"})
    assert "imported 1 runs" in completed_study.run_ledger("import", "logs").stderr
    assert completed_study.get_table() == expected_table
