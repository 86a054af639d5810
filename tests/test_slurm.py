"""`runner launch --on slurm`, on a real local cluster."""

import psutil
import pytest
from project import STUDY, wait_until
from slurm_cluster import HOSTNAME, run_cluster

LAUNCH_ARGUMENTS = ("launch", ".", "--on", "slurm")
RESUMABLE_STUDY = """
name = "walk"
seeds = [0]
[stages.train]
run = "python train.py"
resume = { from = "model_*.pt", add = "{resume.iteration} {resume.checkpoint}" }
[stages.eval]
needs = ["train"]
run = "true"
[tables.main]
stage = "eval"
"""
# Each attempt writes the next checkpoint, and then waits for `Project.release_hang`.
TRAINER_SCRIPT = """
    import os, sys, time, ledger
    step = int(sys.argv[1]) + 1 if sys.argv[1:] else 1
    ledger.start().log({"loss": 1 / step}, step)
    open(f"model_{step}.pt", "w").write(str(step))
    open(os.environ["CALLS"], "a").write(f"{step} {os.getpid()}\\n")
    while not os.path.exists(os.environ["CALLS"] + ".go"):
        time.sleep(0.1)
"""


@pytest.fixture
def slurm_project(project):
    """A project whose commands use a new cluster."""
    with run_cluster() as client_environment:
        project.env |= client_environment
        yield project


def query_queue(project, *options):
    """Return the whitespace-separated fields that `squeue` prints with `options`."""
    return project.run("squeue", "-h", "-r", *options).stdout.split()


def wait_for_empty_queue(project):
    wait_until(lambda: not query_queue(project), timeout=180)


def wait_for_attempt(project, attempt_number):
    """Wait until attempt `attempt_number` of `TRAINER_SCRIPT` has written its checkpoint, and return its job id."""
    wait_until(lambda: len(project.read_calls()) == attempt_number, timeout=120)
    return query_queue(project, "-n", "walk.train", "-t", "running", "-o", "%i")[0]


def test_queued_jobs_run_frozen_source_without_launcher(slurm_project):
    project = slurm_project
    project.add_study(STUDY + '[slurm]\npartition = "closed"\n[stages.train.slurm]\ncpus-per-task = 2\ntime = 30\n')
    project.edit_file("study.toml", "[stages.eval]", '[stages.eval]\ntimeout = "10m"\nslurm.exclusive = true')
    assert project.run_runner(*LAUNCH_ARGUMENTS, env={"CRASH": "2"}).stdout.splitlines() == [
        "submitted smoke: 1 cell, job 1",
        "submitted train: 3 cells, job 2",
        "submitted eval: 3 cells, job 3",
    ]
    train_job = query_queue(project, "-j", "2_0", "-o", "%c %l %E")
    assert train_job == ["2", "30:00", "afterany:1(unfulfilled)"]
    eval_job = query_queue(project, "-j", "3_0", "-o", "%l %h %E")
    assert eval_job == ["15:00", "NO", "afterany:1(unfulfilled),aftercorr:2_*(unfulfilled)"]
    assert "7 cells are queued or running already" in project.run_runner(*LAUNCH_ARGUMENTS).stderr
    assert "7 queued" in project.run_runner("status", ".").stdout
    (project.root / "study.toml").unlink()
    project.write_files({"train.py": "raise SystemExit('edited while queued')"})
    project.run("scontrol", "update", "PartitionName=closed", "State=UP")
    wait_for_empty_queue(project)
    assert project.query_column("select status from cells") == ["completed", *["completed", "completed", "failed"] * 2]
    [row] = project.get_table()
    assert (row["completed"], row["verdict"]) == (2, "fail")
    project.run_ledger("verify")


def test_job_repeats_launch_decision_when_it_starts(slurm_project):
    project = slurm_project
    project.add_study(STUDY + '[stages.train.slurm]\npartition = "unknown"\n')
    assert "needs gate smoke" in project.run_runner("launch", ".", "train", "--on", "slurm", exit_code=3).stderr
    project.run_runner("launch", ".", "smoke")
    assert "invalid partition" in project.run_runner(*LAUNCH_ARGUMENTS, exit_code=1).stderr.lower()
    project.edit_file("study.toml", "unknown", "closed")
    project.run_runner("launch", ".", "train", "--on", "slurm", "--seed", "0")
    project.run_runner("launch", ".", "smoke", env={"RELOAD_ERROR": "1"}, exit_code=1)
    project.run("scontrol", "update", "PartitionName=closed", "State=UP")
    wait_for_empty_queue(project)
    [log_path] = project.root.glob(".ledger-runs/.slurm/*/*_log.out")
    assert "refused: train needs gate smoke, which failed" in log_path.read_text()
    assert project.read_calls() == []


def test_each_job_termination_is_recorded_with_its_reason_and_cell_resumes(slurm_project):
    project = slurm_project
    project.write_files({"study.toml": RESUMABLE_STUDY, "train.py": TRAINER_SCRIPT})
    project.run_runner(*LAUNCH_ARGUMENTS)

    # Attempt 1 is pre-empted, attempt 2 reaches its time limit, and attempt 3 is cancelled.
    wait_for_attempt(project, 1)
    project.run("sbatch", "-p", "urgent", "-c", "4", "-o", "/dev/null", "--wrap", "true")
    job_id = wait_for_attempt(project, 2)
    project.run("scontrol", "update", f"JobId={job_id}", "EndTime=now+2")
    job_id = wait_for_attempt(project, 3)
    project.run("scancel", job_id)
    wait_for_empty_queue(project)

    # The node of attempt 4 fails. Its lock names another host, so only Slurm can show that the run is lost.
    project.run_runner(*LAUNCH_ARGUMENTS)
    wait_for_attempt(project, 4)
    _, trainer_pid = project.read_calls()[-1].split()
    trainer = psutil.Process(int(trainer_pid))
    [lock_path] = project.store.glob("live/*/lock")
    lock_path.write_text("another-node")
    for process in (trainer.parent().parent(), trainer.parent(), trainer):
        process.kill()
    assert "1 running" in project.run_runner("status", ".").stdout
    project.run("scontrol", "update", f"NodeName={HOSTNAME}", "State=DOWN", "Reason=failed")
    project.run("scontrol", "update", f"NodeName={HOSTNAME}", "State=RESUME")

    wait_for_attempt(project, 5)
    project.release_hang()
    wait_for_empty_queue(project)

    attempts = project.query_rows("select status, reason from runs where stage = 'train' order by attempt")
    assert [attempt["status"] for attempt in attempts] == ["interrupted"] * 3 + ["lost", "completed"]
    expected_reasons = ["pre-empted", "time limit", "cancelled", "was requeued"]
    for attempt, expected_reason in zip(attempts[:4], expected_reasons, strict=True):
        assert expected_reason in attempt["reason"], attempts
    steps = project.query_column("select step from cells join metrics using (run_id) order by position")
    assert steps == [1, 2, 3, 4, 5]
    assert project.get_table("walk")[0]["verdict"] == "pass"
    project.run_ledger("verify")
