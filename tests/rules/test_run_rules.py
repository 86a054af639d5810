"""Warm starts, checkpoints and resuming. Each `test_rule_NN` tries to violate that rule of docs/rules.md."""

import hashlib
import json
import shutil
import signal

import psutil
import pytest
from project import STUDY, wait_until

# Counts and resumes as rsl_rl does: the loaded iteration is run again, and --iterations means that many more.
TRAINER_SCRIPT = """
    import argparse, os, sys, time, ledger
    parser = argparse.ArgumentParser()
    for flag in ("--seed", "--iterations", "--load", "--batch"):
        parser.add_argument(flag)
    args = parser.parse_args()
    checkpoint_path = os.environ.get("UNDECLARED_CHECKPOINT") or args.load
    checkpoint_fields = open(checkpoint_path).read().split() if checkpoint_path else []
    is_resuming = len(checkpoint_fields) > 1 and not os.environ.get("FROM_ZERO")
    first_step = int(checkpoint_fields[1]) if is_resuming else 0
    open(os.environ["CALLS"], "a").write(f"{first_step}+{args.iterations}\\n")
    os.makedirs("logs", exist_ok=True)
    loss_offset = 100 if first_step else 0
    with ledger.start(config={"iterations": int(args.iterations)}) as run:
        for step in range(first_step, first_step + int(args.iterations)):
            run.log({"loss": loss_offset + step, "Curriculum/friction": 0.5 if step < 6 else 0.0015}, step)
            if step % 2:
                open(f"logs/model_{step}.pt", "w").write(f"seed{args.seed} {step}")
            if step == 6 and os.environ.get("HANG"):
                open(os.environ["CALLS"] + ".pid", "w").write(str(os.getpid()))
                time.sleep(600)
            if step == 6 and args.batch == "big":
                sys.exit("out of memory")
"""
WALK_STUDY = """
name = "walk"
seeds = [0]
[config]
iterations = 10
[execution]
batch = "small"
[tables.main]
stage = "train"
metrics = ["count(loss)"]
[stages.train]
run = "python train.py --seed {seed} --iterations {config.iterations} --batch {execution.batch}"
outputs = { policy = "logs/model_9.pt", early = "logs/model_5.pt" }
"""
RESUME_SETTINGS = """
[stages.train.resume]
from = "logs/model_*.pt"
add = "--load {resume.checkpoint} --iterations {resume.remaining}"
total = "{config.iterations}"
"""
RESUMABLE_STUDY = WALK_STUDY.replace("model_5", "model_1") + RESUME_SETTINGS


def write_study(project, study_text=WALK_STUDY):
    project.write_files({"study.toml": study_text, "train.py": TRAINER_SCRIPT, ".gitignore": "*.pt"})


def add_load_argument(checkpoint):
    """Return `WALK_STUDY` with `--load checkpoint` in its command."""
    return WALK_STUDY.replace("--batch", f"--load {checkpoint} --batch")


def format_pinned_input(content):
    """Return the TOML value of the input base.pt, pinned to the hash of `content`."""
    return f'{{ path = "base.pt", sha256 = "{hashlib.sha256(content).hexdigest()}" }}'


def get_disclosures(project):
    return project.get_table("walk")[0]["disclosures"]


@pytest.fixture
def earlier_checkpoint(project):
    """The path of a copy, outside `project`, of the last checkpoint of its completed study."""
    write_study(project)
    project.run_runner("launch", ".")
    return shutil.copy(next(project.root.glob(".ledger-runs/**/model_9.pt")), project.root.parent / "old.pt")


def launch_second_study(project, study_text, **options):
    """Write `study_text` under the study name "second", launch it, and return the `CompletedProcess`."""
    project.write_files({"second.study.toml": study_text.replace('"walk"', '"second"')})
    return project.run_runner("launch", "second.study.toml", **options)


def test_rule_19_launch_refuses_earlier_checkpoint_in_command_or_config(project, earlier_checkpoint):
    in_command = WALK_STUDY.replace("--batch", f"--load={earlier_checkpoint} --batch")
    in_config = add_load_argument("{config.init}").replace("[config]", f"[config]\ninit = '{earlier_checkpoint}'")
    for study_text in (in_command, in_config):
        refusal = launch_second_study(project, study_text, exit_code=3).stderr
        assert "train would be a warm start" in refusal
        assert "(walk/train seed 0) produced" in refusal
    assert len(project.read_calls()) == 1


def test_rule_19_run_that_reads_undeclared_checkpoint_is_terminated(project, earlier_checkpoint):
    env = {"UNDECLARED_CHECKPOINT": str(earlier_checkpoint), "FROM_ZERO": "1", "HANG": "1"}
    stderr = launch_second_study(project, RESUMABLE_STUDY, env=env, exit_code=1).stderr
    assert "a warm start: it read old.pt, which run" in stderr
    # A retry must not resume from a checkpoint of the terminated run. If that run was aborted, it needs no retry.
    call_count = len(project.read_calls())
    project.run_runner("retry", project.get_run_id(), "--reason", "wrong checkpoint", exit_code=None)
    project.run_runner("launch", "second.study.toml")
    assert project.read_calls()[call_count:] == ["0+10"]


def test_rule_19_pickle_is_checkpoint_only_if_run_produced_its_content(project, earlier_checkpoint):
    pickle_path = shutil.copy(earlier_checkpoint, project.root.parent / "agent.pkl")
    launch_second_study(project, add_load_argument(pickle_path), exit_code=3)
    env = {"UNDECLARED_CHECKPOINT": str(pickle_path)}
    assert "a warm start" in launch_second_study(project, WALK_STUDY, env=env, exit_code=1).stderr
    pickle_path.write_text("motions")
    project.run_runner("retry", project.get_run_id(), "--reason", "wrong checkpoint", exit_code=None)
    launch_second_study(project, WALK_STUDY, env=env)


def test_rule_19_base_bans_every_other_checkpoint(project):
    external_path = project.root.parent / "download.pt"
    external_path.write_text("external")
    project.write_files({"base.pt": "base", "other.pt": "other"})
    inputs = f'[inputs]\nbase = {format_pinned_input(b"base")}\nother = "other.pt"\n'
    write_study(project, add_load_argument("{inputs.other}") + 'base = ["inputs.other"]\n' + inputs)
    assert "inputs.other is not pinned" in project.run_runner("launch", ".", exit_code=2).stderr
    project.edit_file("study.toml", '["inputs.other"]', '["inputs.base"]')
    refusal = project.run_runner("launch", ".", exit_code=3).stderr
    assert "it is passed {inputs.other}, which is not in its `base`" in refusal
    project.edit_file("study.toml", "{inputs.other}", "{inputs.base}")
    project.edit_file("study.toml", "seeds = [0]", "seeds = [0, 1, 2]")
    for seed, checkpoint in enumerate(("other.pt", str(external_path))):
        result = project.run_runner(
            "launch", ".", "--seed", seed, env={"UNDECLARED_CHECKPOINT": checkpoint}, exit_code=1
        )
        assert "which is not in its `base`" in result.stderr
    project.run_runner("launch", ".", "--seed", "2")


def test_external_checkpoint_is_recorded_as_input(project):
    external_path = project.root.parent / "download.pt"
    external_path.write_text("external")
    write_study(project)
    project.run_runner("launch", ".", env={"UNDECLARED_CHECKPOINT": str(external_path)})
    assert project.query_column("select path from artifacts where role = 'input'") == [str(external_path)]


def test_rule_19_freeze_refuses_input_that_descends_from_same_stage(project, earlier_checkpoint):
    script = f"import ledger; run = ledger.start(); run.use('{earlier_checkpoint}'); run.save('base.pt')"
    project.write_files({"tune.py": script, "base.pt": "tuned"})
    project.run("python", "tune.py")
    project.edit_file("study.toml", "--batch", "--load {inputs.base} --batch")
    project.edit_file("study.toml", new=f"[inputs]\nbase = {format_pinned_input(b'tuned')}")
    refusal = project.run_runner("freeze", ".", "--reason", "a better base", exit_code=3).stderr
    assert "inputs.base descends from run" in refusal
    assert "an earlier run of this stage" in refusal


def test_rule_20_abort_is_disclosed_and_does_not_fail_seed(study):
    study.run_runner("launch", ".", env={"ABORT": "1"}, exit_code=1)
    assert study.get_table()[0]["verdict"] == "incomplete"
    study.run_runner("launch", ".")
    statuses = study.query_column("select status from runs where stage = 'train' and seed = 1 order by attempt")
    assert statuses == ["aborted", "completed"]
    [row] = study.get_table()
    assert row["verdict"] == "pass"
    assert "aborted" in row["disclosures"][0]


def test_rule_21_output_pattern_must_be_unambiguous_and_is_locked(project):
    write_study(project, WALK_STUDY.replace("model_9", "model_*"))
    assert "matches 5 files, not one" in project.run_runner("launch", ".", exit_code=1).stderr
    project.edit_file("study.toml", "model_*", "model_7")
    assert "stages.train.outputs.policy" in project.run_runner("launch", ".", exit_code=3).stderr
    assert "to run: train seed 0" in project.run_runner("freeze", ".", "--reason", "7 scored best").stdout


@pytest.mark.parametrize(
    ("statements", "expected_reason"),
    [
        ("run.log({'before': 'ab12', 'after': 'ab13'})", "after == before: false"),
        ("run.log({'before': 'ab12', 'after': 'ab12'}); open('base.pt', 'a').write('!')", "inputs.base (modified)"),
    ],
)
def test_rule_22_modified_frozen_controller_fails_run(project, statements, expected_reason):
    stage = '[stages.train]\nrun = "python t.py"\nchecks = ["after == before"]'
    study_text = 'name = "s"\nseeds = [0]\ninputs.base = "base.pt"\n' + stage
    script = f"import ledger; run = ledger.start(); {statements}"
    project.write_files({"study.toml": study_text, "base.pt": "base", "t.py": script})
    assert expected_reason in project.run_runner("launch", ".", exit_code=1).stderr


EXPORT_STAGE = """
[stages.export]
needs = ["train"]
run = "cp {train.early} policy.onnx"
outputs = { onnx = "policy.onnx" }
requires = { "train.early" = ["Curriculum/friction == 0.0015"] }
"""


def test_rule_23_export_requires_checkpoint_from_last_curriculum_phase(project):
    write_study(project, WALK_STUDY + EXPORT_STAGE)
    for arguments in ([], ["export"], ["--dry-run"]):
        refusal = project.run_runner("launch", ".", *arguments, exit_code=3).stderr
        assert "export seed 0 may not use train.early" in refusal
        assert "at its iteration 5" in refusal
    assert project.query_column("select status from cells") == ["completed", "missing"]
    project.write_files({"study.toml": WALK_STUDY + EXPORT_STAGE.replace("train.early", "train.policy")})
    project.run_runner("freeze", ".", "--reason", "export the last checkpoint")
    project.run_runner("launch", ".")
    assert project.query_rows("select value, passed from checks") == [{"value": 0.0015, "passed": True}]
    assert len(project.read_calls()) == 1


@pytest.mark.parametrize(("file_stem", "saved_phase", "exit_code"), [("best", 0, 3), ("best", 1, 0), ("model_1", 1, 0)])
def test_rule_23_checkpoint_without_step_is_matched_by_timestamp(project, file_stem, saved_phase, exit_code):
    script = f"""
        import time, ledger
        run = ledger.start()
        for phase, friction in enumerate([0.5, 0.0015]):
            run.log({{"Curriculum/friction": friction}}, phase * 4096)
            if phase == {saved_phase}:
                open("{file_stem}.pt", "w").write("best")
            time.sleep(0.1)
    """
    study_text = 'name = "s"\nseeds = [0]\n[stages.train]\nrun = "python t.py"\noutputs = { early = "*.pt" }'
    project.write_files({"study.toml": study_text + EXPORT_STAGE, "t.py": script})
    project.run_runner("launch", ".", exit_code=exit_code)


def test_rule_29_changed_reference_reruns_every_seed_that_used_it(project):
    project.write_files({"door.npz": "door", "box.npz": "box"})
    study_text = STUDY.replace("[config]", 'tasks = ["door", "box"]\ninputs.motion = "{task}.npz"\n[config]')
    project.add_study('source = ["*.py"]\n' + study_text.replace("{seed} {config.lr}", "{seed} {inputs.motion}"))
    project.run_runner("launch", ".", "--jobs", "2")
    project.write_files({"door.npz": "retargeted"})
    assert "inputs.motion@door (modified)" in project.run_runner("launch", ".", exit_code=3).stderr
    refusal = project.run_runner("freeze", ".", "--reason", "fix", "--keep", "train", exit_code=3).stderr
    assert "cannot keep 'train'" in refusal
    lines = project.run_runner("freeze", ".", "--reason", "fix").stdout.splitlines()
    rerun_lines = [line for line in lines if "to run: train" in line]
    assert rerun_lines == [f"to run: train door seed {seed}" for seed in range(3)]


def test_rule_33_checkpoint_with_incomplete_lineage_is_untraceable(project):
    script = "import ledger; run = ledger.start(config={'lr': 1}); run.log({'x': 1}); run.save('a.pt')"
    project.write_files({"t.py": script, "a.pt": "no seed", "b.pt": "unknown"})
    project.run("python", "t.py")
    traces = json.loads(project.run_ledger("verify", "a.pt", "b.pt", "--format", "json", exit_code=1).stdout)
    assert [(trace["verdict"], "seed" in trace["missing"]) for trace in traces] == [("untraceable", True)] * 2


def interrupt_training(project, signal_number):
    """Launch `RESUMABLE_STUDY`, and send `signal_number` to the launcher at step 6. SIGKILL kills the trainer too."""
    write_study(project, RESUMABLE_STUDY)
    launcher = project.start("runner", "launch", ".", env={"HANG": "1"})
    pid_path = project.root.with_name("lab.calls.pid")
    trainer_pid = wait_until(lambda: pid_path.exists() and pid_path.read_text())
    trainer = psutil.Process(int(trainer_pid))
    launcher.send_signal(signal_number)
    launcher.wait()
    if signal_number == signal.SIGKILL:
        trainer.kill()
        wait_until(lambda: project.query_column("select status from runs") == ["lost"])


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_interrupted_run_resumes_as_same_cell(project, signal_number):
    interrupt_training(project, signal_number)
    project.run_runner("launch", ".")
    assert project.read_calls() == ["0+10", "5+5"]
    loss_query = "select value from cells join metrics using (run_id) where name = 'loss' order by position"
    assert project.query_column(loss_query) == [0, 1, 2, 3, 4, 105, 106, 107, 108, 109]
    [row] = project.get_table("walk")
    assert (row["planned"], row["verdict"], row["count(loss)"]["mean"]) == (1, "pass", 10)
    [disclosure] = [text for text in row["disclosures"] if "attempt 2 resumed from the checkpoint" in text]
    assert "at iteration 5" in disclosure
    assert ("hashed only afterwards" in disclosure) == (signal_number == signal.SIGKILL)
    project.run_ledger("verify")
    project.run_ledger("verify", next(project.root.glob(".ledger-runs/**/model_1.pt")))
    project.run_ledger("verify", next(project.root.glob(".ledger-runs/**/model_9.pt")))


def test_out_of_memory_run_resumes_with_smaller_batch(project, make_project):
    write_study(project, RESUMABLE_STUDY.replace('"small"', '"big"'))
    project.run_runner("launch", ".", exit_code=1)
    project.edit_file("study.toml", '"big"', '"small"')
    project.run_runner("retry", project.get_run_id(), "--reason", "out of memory")
    shutil.rmtree(project.root / ".ledger-runs")
    project.run_runner("launch", ".")
    assert project.read_calls() == ["0+10", "5+5"]
    disclosures = get_disclosures(project)
    assert "big in train seed 0; small in train seed 0 (attempt 2)" in " ".join(disclosures)
    export_path = project.root.parent / "evidence.zip"
    project.run_ledger("export", export_path)
    clone = make_project("clone")
    clone.run_ledger("pull", export_path)
    assert get_disclosures(clone) == disclosures


def test_attempt_whose_steps_restart_is_not_reported_as_resumed(project):
    interrupt_training(project, signal.SIGTERM)
    assert "its steps restarted" in project.run_runner("launch", ".", env={"FROM_ZERO": "1"}, exit_code=1).stderr
    assert any("attempt 2 was handed the checkpoint" in disclosure for disclosure in get_disclosures(project))


def test_resume_falls_back_to_previous_checkpoint_if_latest_is_corrupted(project):
    interrupt_training(project, signal.SIGKILL)
    next(project.root.glob(".ledger-runs/**/model_5.pt")).write_text("seed0 corrupted")
    project.run_runner("launch", ".", exit_code=1)
    project.run_runner("launch", ".")
    assert project.read_calls() == ["0+10", "3+7"]
    assert project.query_column("select status from runs order by attempt") == ["lost", "aborted", "completed"]
