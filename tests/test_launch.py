"""`runner launch`: which cells run, which launches are refused, and what each attempt counts as."""

import json

from project import STUDY, wait_until

TWO_CONDITION_STUDY = STUDY.replace("[gates", "[conditions.baseline]\n[conditions.ours]\nlr = 0.0003\n\n[gates")


def get_cell_statuses(project, stage):
    return project.query_column(f"select status from cells where stage = '{stage}' order by condition, seed")


def test_launch_runs_each_cell_once_and_prints_table(study):
    result = study.run_runner("launch", "study.toml")
    assert "default    3/3        2/3        pass     0.14 ± 0.04 (n=3)" in result.stdout
    assert "training seed 2" in result.stderr
    assert "training" not in result.stdout
    assert "nothing is outstanding" in study.run_runner("launch", ".").stderr
    assert study.read_calls() == [f"train {seed} 0.001" for seed in range(3)]
    assert study.run_git("status", "--porcelain") == ""
    run_directory = study.get_checkpoint_path().parents[2]
    remaining_files = [str(path.relative_to(run_directory)) for path in run_directory.rglob("*") if path.is_file()]
    assert sorted(remaining_files) == ["logs/run/model.pt", "metrics.json"]


def test_launch_refuses_stage_whose_gate_has_not_run(study):
    refusal = study.run_runner("launch", ".", "eval", exit_code=3).stderr
    assert "needs gate smoke" in refusal
    assert "needs stage train (seed 0, seed 1, seed 2)" in refusal
    assert "next: runner launch . smoke" in refusal
    assert study.query_rows("from runs") == []
    assert study.query_column("select count(*) from events where kind = 'refusal'") == [1]
    assert get_cell_statuses(study, "train") == ["missing"] * 3


def test_stale_gate_refusal_lists_changed_files_and_keys(study):
    study.run_runner("launch", ".", "smoke")
    study.edit_file("train.py")
    study.edit_file("study.toml", "lr = 0.001", "lr = 0.002")
    study.write_files({"helper.py": ""})
    refusal = study.run_runner("launch", ".", "train", exit_code=3).stderr
    for expected in ("stale", "train.py (modified)", "helper.py (added)", "config.lr: 0.001 → 0.002"):
        assert expected in refusal
    assert "stale" in study.run_runner("status", ".").stdout
    assert study.read_calls() == []
    study.run_runner("launch", ".")
    assert study.query_column("select count(*) from runs where stage = 'smoke'") == [2]
    [row] = study.get_table()
    assert (row["version"], row["disclosures"]) == (1, [])


def test_commit_reverted_edit_and_documentation_do_not_make_gate_stale(study):
    study.edit_file("train.py")
    study.run_runner("launch", ".", "smoke")
    study.commit()
    original = (study.root / "smoke.py").read_text()
    study.edit_file("smoke.py")
    study.run_runner("launch", ".", "train", exit_code=3)
    study.write_files({"smoke.py": original, "README.md": "hi", "docs/a.py": "", "paper/a.tex": "", "paper/a.pdf": ""})
    study.edit_file("study.toml")
    study.run_runner("launch", ".", "train", "--seed", "0")
    study.write_files({"README.md": "edited while locked", "evidence/export.zip": ""})
    study.run("sh", "-c", "runner launch . >table.txt 2>launch.log && ledger table reach >table.md")
    study.run_runner("launch", ".")


def test_gate_without_report_fails_despite_committed_report(study):
    study.write_files({"metrics.json": '{"reload_error": 0}', "smoke.py": "print('Traceback')"})
    study.commit()
    assert "'reload_error' was not reported" in study.run_runner("launch", ".", exit_code=1).stderr
    checks = study.query_rows("select status, exit_code, passed from runs join checks using (run_id)")
    assert checks == [{"status": "failed", "exit_code": 0, "passed": False}]
    assert study.read_calls() == []


def test_output_pattern_must_match_exactly_one_new_file(study):
    study.write_files({"logs/old/model.pt": "old", "train.py": "pass"})
    assert "matches no file that it wrote" in study.run_runner("launch", ".", "--seed", "0", exit_code=1).stderr
    script = """
        import os
        for directory in ("logs/a", "logs/b"):
            os.makedirs(directory)
            open(f"{directory}/model.pt", "w")
    """
    study.write_files({"train.py": script})
    study.run_runner("freeze", ".", "--reason", "write two checkpoints")
    assert "matches 2 files, not one" in study.run_runner("launch", ".", "--seed", "0", exit_code=1).stderr


def test_latest_gate_attempt_decides_for_indirect_dependents(study):
    study.run_runner("launch", ".", "smoke")
    study.run_runner("launch", ".", "train")
    study.run_runner("launch", ".", "smoke", env={"RELOAD_ERROR": "1"}, exit_code=1)
    assert "reload_error <= 1e-5: false at 1.0" in study.run_runner("launch", ".", "eval", exit_code=3).stderr
    assert "gate smoke is failed" in study.get_table()[0]["disclosures"][0]
    study.run_runner("launch", ".")
    assert len(study.read_calls()) == 3
    [disclosure] = study.get_table()[0]["disclosures"]
    assert "smoke: attempt 2" in disclosure
    assert "reload_error = 1" in disclosure


def test_failed_and_missing_seeds_stay_in_denominator(study):
    study.run_runner("launch", ".", "--seed", "0", "--seed", "1", env={"CRASH": "1"}, exit_code=1)
    [row] = study.get_table()
    assert (row["planned"], row["completed"], row["succeeded"], row["verdict"]) == (3, 1, 1, "incomplete")
    assert row["mean(error)"]["n"] == 1
    assert row["mean(error)"]["per_seed"] == [0.1, None, None]
    assert "1/3" in study.run_ledger("table", "reach").stdout
    assert get_cell_statuses(study, "eval") == ["completed", "failed", "missing"]
    assert study.query_column("select value from cell_results where name = 'loss'") == [0.5, None, None]
    study.run_runner("launch", ".", exit_code=1)
    assert study.get_table()[0]["verdict"] == "fail"
    assert len(study.read_calls()) == 3


def test_failed_cell_is_terminal_until_disclosed_retry(study):
    study.run_runner("launch", ".", env={"CRASH": "1"}, exit_code=1)
    failed_run_id = study.get_run_id("status = 'failed'")
    completed_run_id = study.get_run_id("stage = 'train' and seed = 0")
    refusal = study.run_runner("launch", ".", "train", "--seed", "1", exit_code=3).stderr
    assert f"runner retry {failed_run_id[:8]}" in refusal
    study.run_runner("retry", completed_run_id, "--reason", "low score", exit_code=3)
    study.run_runner("retry", failed_run_id, exit_code=2)
    study.run_runner("retry", failed_run_id[:8], "--reason", "the disk filled")
    study.run_runner("retry", failed_run_id, "--reason", "again", exit_code=3)
    assert get_cell_statuses(study, "train") == ["completed", "missing", "completed"]
    study.run_runner("launch", ".")
    [row] = study.get_table()
    assert row["verdict"] == "pass"
    for expected in ("exit code 7", "loss = 0.5", "the disk filled"):
        assert expected in row["disclosures"][0]
    for output_format in ("table", "csv", "markdown", "latex"):
        assert "the disk filled" in study.run_ledger("table", "reach", "--format", output_format).stdout
    study.run_ledger("verify")


def test_abort_leaves_cell_open_and_study_unlocked_until_third_attempt(study):
    for _ in range(2):
        study.run_runner("launch", ".", "--seed", "0", env={"ABORT": "0"}, exit_code=1)
        assert get_cell_statuses(study, "train")[0] == "aborted"
    assert "not locked" in study.run_runner("status", ".").stdout
    study.run_runner("launch", ".", "--seed", "0", env={"ABORT": "0"}, exit_code=1)
    cells = study.query_rows("select status, attempts from cells where stage = 'train'")
    assert cells[0] == {"status": "failed", "attempts": 3}


def test_crash_after_startup_period_is_failure(study):
    study.edit_file("study.toml", 'needs = ["smoke"]', 'needs = ["smoke"]\nstartup = "1ms"')
    study.run_runner("launch", ".", "--seed", "0", env={"ABORT": "0"}, exit_code=1)
    assert get_cell_statuses(study, "train")[0] == "failed"


def test_failed_gate_blocks_only_its_condition(project):
    project.add_study(TWO_CONDITION_STUDY)
    script = """
        import json, sys
        config = json.load(open(sys.argv[1]))
        json.dump({"reload_error": config["lr"] - 0.0003}, open("metrics.json", "w"))
    """
    project.write_files({"smoke.py": script})
    project.run_runner("launch", ".", exit_code=1)
    verdicts = {row["condition"]: row["verdict"] for row in project.get_table()}
    assert verdicts == {"baseline": "incomplete", "ours": "pass"}


def test_dry_run_decides_like_launch_and_records_nothing(study):
    lines = study.run_runner("launch", ".", "--dry-run").stdout.splitlines()
    assert lines[:2] == ["would run smoke", "would run train seed 0"]
    study.run_runner("launch", ".", "train", "--dry-run", exit_code=3)
    study.run_runner("status", ".")
    assert not study.store.exists()
    study.run_runner("launch", ".", "smoke")
    stored_bytes = study.read_stored_bytes()
    assert stored_bytes
    assert study.run_runner("launch", ".", "train", "--seed", "2", "--dry-run").stdout == "would run train seed 2\n"
    study.edit_file("train.py")
    study.run_runner("launch", ".", "train", "--dry-run", exit_code=3)
    assert study.read_stored_bytes() == stored_bytes


def test_launch_rejects_unknown_step_seed_condition_and_path(study):
    assert "did you mean 'train'?" in study.run_runner("launch", ".", "trian", exit_code=2).stderr
    assert "no seed 7" in study.run_runner("launch", ".", "--seed", "7", exit_code=2).stderr
    assert "no condition 'ours'" in study.run_runner("launch", ".", "--condition", "ours", exit_code=2).stderr
    assert "elsewhere" in study.run_runner("launch", "elsewhere", exit_code=2).stderr


def test_step_with_fewer_axes_is_shared_between_tasks(project):
    study_text = STUDY.replace('needs = ["smoke"]', 'needs = ["smoke"]\nper = ["seed"]')
    study_text = study_text.replace("{train.policy}", "{train.policy} {task}")
    summary_stage = '[stages.summary]\nneeds = ["eval"]\nper = []\nrun = "true"'
    project.add_study('tasks = ["door", "two words"]\n' + study_text + summary_stage)
    project.run_runner("launch", ".", "--seed", "0", "--task", "two words")
    run_names = project.query_column("select name from runs")
    assert run_names == ["reach/smoke", "reach/train seed 0", "reach/eval two words seed 0"]
    run = json.loads(project.run_ledger("show", "reach/eval two words seed 0", "--format", "json").stdout)
    assert run["command"][-1] == "two words"
    project.run_runner("launch", ".")
    assert [(row["task"], row["completed"]) for row in project.get_table()] == [("door", 3), ("two words", 3)]
    assert len(project.read_calls()) == 3
    assert get_cell_statuses(project, "summary") == ["completed"]


def test_concurrent_launchers_run_each_cell_once(project):
    project.add_study(TWO_CONDITION_STUDY)
    launchers = [project.start("runner", "launch", ".", "--jobs", "2") for _ in range(4)]
    outputs = [launcher.communicate() for launcher in launchers]
    assert [launcher.returncode for launcher in launchers] == [0] * 4, outputs
    [table] = {stdout for stdout, _ in outputs}
    assert "3/3" in table
    calls = project.read_calls()
    assert len(calls) == len(set(calls)) == 6
    assert project.query_column("select count(*) from runs") == [14]
    assert project.query_column("select count(*) from events where kind = 'freeze'") == [1]
    project.run_ledger("verify")


def test_jobs_run_concurrently_and_second_launcher_waits_for_dependency(study):
    first_launcher = study.start("runner", "launch", ".", "--jobs", "3", env={"HANG": "012"})
    wait_until(lambda: len(study.read_calls()) == 3)
    assert get_cell_statuses(study, "train") == ["running"] * 3
    second_launcher = study.start("runner", "launch", ".", "eval")
    assert "waiting for train" in second_launcher.stderr.readline()
    study.release_hang()
    assert (first_launcher.wait(), second_launcher.wait()) == (0, 0)
    assert "train seed 1 | training seed 1" in first_launcher.stderr.read()
    assert study.query_column("select count(*) from runs") == [7]


def test_gate_is_stale_after_upstream_gate_output_changes(project):
    project.add_study(
        """
        name = "reach"
        seeds = [0]
        gates.make = { run = "sh -c 'echo $CONTENT > out'", outputs = { file = "out" } }
        gates.read = { run = "cat {make.file}", needs = ["make"] }
        stages.train = { run = "true", needs = ["read"] }
        """
    )
    project.run_runner("launch", ".", "make", env={"CONTENT": "old content"})
    project.run_runner("launch", ".", "read")
    project.run_runner("launch", ".", "make", env={"CONTENT": "old content"})
    project.run_runner("launch", ".", "train", "--dry-run")
    project.run_runner("launch", ".", "make", env={"CONTENT": "new content"})
    assert "stale" in project.run_runner("launch", ".", "train", exit_code=3).stderr
    assert "new content" in project.run_runner("launch", ".").stderr
    project.run_ledger("verify")


def test_no_option_bypasses_stale_gate(study):
    study.run_runner("launch", ".", "smoke")
    study.edit_file("train.py")
    study.run_runner("launch", ".", "train", "--force", exit_code=2)
    study.run_runner("freeze", ".", "--reason", "deadline")
    study.run_runner("launch", ".", "train", "--frozen", exit_code=3)
    assert study.read_calls() == []
