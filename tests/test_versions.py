"""Locked studies, new versions, and the stages that carry over or are kept."""

import hashlib
import re
import shutil

import pytest
from project import STUDY, wait_until

SCOPED_STUDY = STUDY.replace('needs = ["smoke"]', 'needs = ["smoke"]\nsource = ["train.py"]')


def get_disclosure_text(project, row_index=0):
    return "\n".join(project.get_table()[row_index]["disclosures"])


@pytest.mark.parametrize(
    ("file_name", "old", "new", "expected_change"),
    [
        ("train.py", "", "# note\n", "train.py (modified)"),
        ("study.toml", "lr = 0.001", "lr = 0.01", "config.lr: 0.001 → 0.01"),
        ("study.toml", "<= 0.15", "<= 0.2", "tables.main.success"),
        ("study.toml", '"2/3"', '"1/3"', "tables.main.pass: 2 → 1"),
        ("study.toml", "[0, 1, 2]", "[0, 1, 5]", "seeds: [0, 1, 2] → [0, 1, 5]"),
        ("study.toml", 'needs = ["smoke"]', "", "stages.train.needs"),
        ("study.toml", '"reach"', '"fresh"', 'name: "reach" → "fresh"'),
    ],
)
def test_locked_study_refuses_launch_and_lists_change(study, file_name, old, new, expected_change):
    study.run_runner("launch", ".", "--seed", "0")
    study.edit_file(file_name, old, new)
    refusal = study.run_runner("launch", ".", exit_code=3).stderr
    for expected in (expected_change, "--frozen", "runner freeze . --reason"):
        assert expected in refusal
    assert expected_change in study.run_runner("status", ".").stdout
    assert len(study.read_calls()) == 1


def test_frozen_option_runs_frozen_source_and_config(study):
    study.run_runner("launch", ".", "--seed", "0")
    study.write_files({"train.py": "raise SystemExit(1)"})
    study.edit_file("study.toml", "lr = 0.001", "lr = 0.5")
    stderr = study.run_runner("launch", ".", "--frozen", "--seed", "1").stderr
    assert "ignores: train.py (modified)" in stderr
    assert "ignores: config.lr" in stderr
    study.write_files({"study.toml": "invalid TOML"})
    study.run_runner("launch", ".", "--frozen")
    assert study.read_calls() == [f"train {seed} 0.001" for seed in range(3)]
    assert study.query_column("select count(distinct source_hash) from runs") == [1]


def test_new_version_carries_over_cells_with_unchanged_key(project):
    project.add_study(SCOPED_STUDY)
    project.run_runner("launch", ".")
    project.edit_file("evaluate.py", "0.04", "0.0")
    project.run_runner("freeze", ".", exit_code=2)
    preview = project.run_runner("freeze", ".", "--dry-run").stdout
    for expected in ("carries over: train (3 cells)", "to run: eval seed 0", "to run: smoke"):
        assert expected in preview
    assert project.get_table()[0]["version"] == 1
    project.run_runner("freeze", ".", "--reason", "the evaluator was wrong")
    assert project.get_table()[0]["verdict"] == "incomplete"
    project.run_runner("launch", ".")
    [row] = project.get_table()
    assert (row["version"], row["succeeded"]) == (2, 3)
    assert len(project.read_calls()) == 3
    disclosures = get_disclosure_text(project)
    assert "version 1 had 2/3 (pass)" in disclosures
    assert "the evaluator was wrong" in disclosures
    assert "nothing has changed" in project.run_runner("freeze", ".", "--reason", "again").stderr
    project.run_ledger("verify")


def test_stage_key_depends_only_on_config_that_it_receives(completed_study):
    completed_study.edit_file("study.toml", "lr = 0.001", "lr = 0.001\nunused = 1")
    assert completed_study.run_runner("freeze", ".", "--reason", "add a key").stdout.count("to run:") == 1
    completed_study.edit_file("study.toml", "lr = 0.001", "lr = 0.002")
    assert completed_study.run_runner("freeze", ".", "--reason", "change lr").stdout.count("to run:") == 7


def test_reverting_to_earlier_config_does_not_rerun_failed_seed(study):
    study.run_runner("launch", ".", env={"CRASH": "1"}, exit_code=1)
    for old, new in (("0.001", "0.002"), ("0.002", "0.001")):
        study.edit_file("study.toml", old, new)
        study.run_runner("freeze", ".", "--reason", "try")
    study.run_runner("launch", ".", exit_code=1)
    assert len(study.read_calls()) == 3


def test_kept_condition_uses_earlier_source_for_gates_and_new_seeds(project):
    project.add_study(STUDY.replace("[gates", "[conditions.old]\n\n[gates"))
    project.run_runner("launch", ".")
    project.edit_file("train.py", 'f"train {seed}', 'f"NEW {seed}')
    project.edit_file("study.toml", "[gates", "[conditions.new]\nlr = 0.5\n\n[gates")
    project.run_runner("freeze", ".", "--reason", "a baseline", "--keep", "smoke", exit_code=2)
    project.run_runner("freeze", ".", "--reason", "a baseline", "--keep", "train")
    project.run_runner("launch", ".")
    assert project.read_calls()[3:] == [f"NEW {seed} 0.5" for seed in range(3)]
    assert "train old is kept from version 1, despite changes to: train.py (modified)" in get_disclosure_text(project)
    assert "kept" not in get_disclosure_text(project, row_index=1)

    project.edit_file("study.toml", "[0, 1, 2]", "[0, 1, 2, 3]")
    project.edit_file("study.toml", "2/3", "2/4")
    project.run_runner("freeze", ".", "--reason", "one more seed")
    project.run_runner("launch", ".", "smoke", "--condition", "old")
    project.run_runner("launch", ".")
    assert project.read_calls()[6:] == ["train 3 0.001", "NEW 3 0.5"]
    source_count_query = "select count(distinct source_hash) from runs where condition = 'old' and stage != 'eval'"
    assert project.query_column(source_count_query) == [1]
    assert "kept from version 1" in get_disclosure_text(project)

    project.edit_file("train.py")
    assert "to run: train old seed 0" in project.run_runner("freeze", ".", "--dry-run").stdout
    project.run_ledger("verify")


def test_keeping_stage_keeps_its_upstream_stages(completed_study):
    completed_study.edit_file("train.py")
    completed_study.run_runner("freeze", ".", "--reason", "a comment", "--keep", "eval")
    assert "nothing is outstanding" in completed_study.run_runner("launch", ".").stderr
    disclosures = get_disclosure_text(completed_study)
    assert "train is kept" in disclosures
    assert "eval is kept" in disclosures


def test_running_launch_skips_cells_superseded_by_new_version(study):
    launcher = study.start("runner", "launch", ".", env={"HANG": "0"})
    wait_until(study.read_calls)
    study.edit_file("evaluate.py", "0.04", "0.0")
    study.run_runner("freeze", ".", "--reason", "fix the evaluator", "--keep", "train")
    study.release_hang()
    _, stderr = launcher.communicate()
    assert "frozen again" in stderr
    assert launcher.returncode == 3
    assert study.query_column("select count(*) from runs where stage = 'eval'") == [0]
    study.run_runner("launch", ".")
    assert study.get_table()[0]["succeeded"] == 3
    assert len(study.read_calls()) == 3


def test_changed_input_needs_new_pin_and_reruns_seeds(study):
    study.write_files({".gitignore": "weights/", "weights/base.pt": "one"})
    sha256 = hashlib.sha256(b"one").hexdigest()
    inputs = f'[inputs]\nbase = {{ path = "weights/base.pt", sha256 = "{sha256}" }}\n'
    study.edit_file("study.toml", "[config]", inputs + "[config]")
    study.run_runner("launch", ".", "--seed", "0")
    study.write_files({"weights/base.pt": "two"})
    refusal = study.run_runner("launch", ".", exit_code=3).stderr
    assert "not the pinned file" in refusal
    assert "inputs.base (modified)" in refusal
    assert "inputs.base (modified)" in study.run_runner("launch", ".", "--frozen", exit_code=3).stderr
    study.run_runner("freeze", ".", "--reason", "new base", exit_code=3)
    study.edit_file("study.toml", sha256, hashlib.sha256(b"two").hexdigest())
    assert "to run: train seed 0" in study.run_runner("freeze", ".", "--reason", "new base").stdout


def test_renamed_copy_of_study_is_disclosed_and_duplicate_name_is_refused(completed_study):
    completed_study.write_files({"again.study.toml": STUDY.replace('"reach"', '"again"')})
    completed_study.run_runner("launch", "again.study.toml")
    assert get_disclosure_text(completed_study) == "the study again has the same stage commands"
    completed_study.write_files({"third.study.toml": STUDY})
    refusal = completed_study.run_runner("launch", "third.study.toml", exit_code=3).stderr
    assert 'path: "study.toml" → "third.study.toml"' in refusal


def test_replacing_deleted_store_is_disclosed(completed_study):
    completed_study.run_ledger("refresh")
    shutil.rmtree(completed_study.store)
    assert "has had one" in completed_study.run_ledger("verify", exit_code=1).stderr
    completed_study.run_runner("launch", ".")
    assert "another store" in get_disclosure_text(completed_study)
    assert "another store" in completed_study.run_ledger("verify").stdout


def test_environment_difference_is_disclosed_with_diff_command(study):
    study.run_runner("launch", ".", "--seed", "0", env={"OMP_NUM_THREADS": "3"})
    study.run_runner("launch", ".", env={"OMP_NUM_THREADS": "4"})
    disclosure = study.get_table()[0]["disclosures"][-1]
    assert disclosure.startswith("the runs of train differ in their environment's settings")
    diff_command = re.search(r"\((.*)\)$", disclosure)[1]
    assert "OMP_NUM_THREADS" in study.run(*diff_command.split()).stdout


def test_runs_of_one_version_read_same_files_outside_source_scope(project):
    project.add_study('source = ["*.py", "!plot.py"]\n' + STUDY)
    project.write_files({"plot.py": "", "data.txt": "frozen content"})
    project.edit_file("train.py", 'print("training seed", seed)', 'print(open("data.txt").read())')
    project.run_runner("launch", ".", "--seed", "0")
    project.write_files({"plot.py": "edited", "data.txt": "edited content"})
    stderr = project.run_runner("launch", ".").stderr
    for expected in ("frozen copy", "data.txt (modified)", "frozen content"):
        assert expected in stderr
    assert "edited content" not in stderr


def test_freeze_refuses_to_evaluate_kept_checkpoint_with_changed_config(study):
    study.edit_file("study.toml", "{train.policy}", "{train.policy} {config}")
    study.run_runner("launch", ".")
    study.edit_file("study.toml", "lr = 0.001", "lr = 0.5\nepisodes = 9")
    refusal = study.run_runner("freeze", ".", "--reason", "r", "--keep", "train", exit_code=3).stderr
    assert "eval would be passed other values than train ran with: config.lr\n" in refusal
    study.edit_file("study.toml", "lr = 0.5", "lr = 0.001")
    study.run_runner("freeze", ".", "--reason", "r", "--keep", "train")


def test_later_freeze_can_add_or_remove_keep(study):
    study.run_runner("launch", ".", "--seed", "0", "--seed", "1", env={"CRASH": "1"}, exit_code=1)
    study.edit_file("train.py")
    assert "to run: train seed 0" in study.run_runner("freeze", ".", "--reason", "forgot").stdout
    assert "carries over: train (2 cells)" in study.run_runner("freeze", ".", "--reason", "r", "--keep", "train").stdout
    assert "--unkeep train" in study.run_runner("launch", ".", exit_code=1).stderr
    assert "kept from version 1" in get_disclosure_text(study)
    assert "--unkeep train" in study.run_runner("freeze", ".", "--reason", "r").stderr
    study.run_runner("freeze", ".", "--reason", "r", "--unkeep", "eval", exit_code=2)
    study.run_runner("freeze", ".", "--reason", "the edit mattered", "--unkeep", "train")
    study.run_runner("launch", ".")
    assert len(study.read_calls()) == 6
    assert "kept" not in get_disclosure_text(study)
    study.run_ledger("verify")


def test_tee_log_and_gitignore_edit_are_not_source_changes(study):
    study.run("sh", "-c", "runner launch . --seed 0 2>&1 | tee launch.log")
    study.write_files({"notes.txt": ""})
    assert "belongs in .gitignore" in study.run_runner("launch", ".", exit_code=3).stderr
    study.write_files({".gitignore": "notes.txt"})
    study.run_runner("launch", ".")
