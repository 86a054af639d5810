"""The two quickstart studies: they learn, their gates can fail, and an edit locks them."""

import shutil

import pytest
from project import REPO

pytestmark = pytest.mark.usefixtures("background_refresh")


def copy_study(project, name):
    shutil.copytree(REPO / "studies" / name, project.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    project.commit()


def evaluate_checkpoint(project, name, checkpoint):
    """Return the mean error, in metres, that the study's evaluation script prints for `checkpoint`."""
    output = project.run("python", project.root / name / "evaluate.py", checkpoint).stdout
    return float(output.removeprefix("mean error ").split()[0])


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("quickstart", ".npz"), pytest.param("quickstart_ppo", ".pt", marks=pytest.mark.requires("rsl_rl"))],
)
def test_study_learns_traces_checkpoint_and_refuses_edited_source(project, name, suffix):
    copy_study(project, name)
    project.run_runner("launch", name, "--jobs", "2")
    rows = project.get_table(name)
    run_counts = [(row["condition"], row["completed"], row["planned"]) for row in rows]
    assert run_counts == [("linear", 3, 3), ("squared", 3, 3)]
    assert rows[0]["verdict"] == "pass"

    [untrained_checkpoint] = project.root.glob(f".ledger-runs/*/train-linear-seed-1-*/**/model_0{suffix}")
    untrained_error = evaluate_checkpoint(project, name, untrained_checkpoint)
    for row in rows:
        assert row["mean(error)"]["max"] < untrained_error / 4

    final_checkpoint = untrained_checkpoint.with_stem("model_80")
    assert project.run_ledger("verify", final_checkpoint).stdout.startswith("canonical")
    project.run_ledger("verify")

    project.edit_file(f"{name}/train.py")
    assert f"{name}/train.py (modified)" in project.run_runner("launch", name, exit_code=3).stderr


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "failed_check"),
    [
        ("reach.py", "torques[:, None]", "0 * torques[:, None]", "return_std > 0"),
        ("agent.py", "LEARNING_RATE = 0.1", "LEARNING_RATE = 0.0", "weight_change > 0"),
        ("agent.py", "weights=weights)", "weights=weights.astype(np.float16))", "reload_error == 0"),
    ],
    ids=["torques-ignored", "no-update", "lossy-checkpoint"],
)
def test_smoke_gate_blocks_training_of_broken_source(project, file_name, old_text, new_text, failed_check):
    copy_study(project, "quickstart")
    project.edit_file(f"quickstart/{file_name}", old_text, new_text)
    project.run_runner("launch", "quickstart", exit_code=1)
    assert failed_check in project.query_column("select expression from checks where not passed")
    assert project.query_column("select count(*) from results where name = 'mean_return'") == [0]
