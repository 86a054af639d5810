"""Runs the tutorial in docs/month.md, with the study files and commands on that page."""

import json
import re
from collections import Counter

from project import REPO, wait_until

PROJECT_FILES = {
    "train.py": """
        import argparse, json, os, time
        parser = argparse.ArgumentParser()
        for flag in ("--seed", "--lr", "--iterations", "--config", "--motion"):
            parser.add_argument(flag)
        settings = vars(parser.parse_args())
        config_path = settings.pop("config")
        if config_path:
            settings |= json.load(open(config_path))
        if settings["motion"]:
            settings["motion"] = open(settings["motion"]).read()
        open(os.environ["CALLS"], "a").write(json.dumps(settings) + "\\n")
        while os.environ.get("HANG") and not os.path.exists(os.environ["CALLS"] + ".go"):
            time.sleep(0.02)
        iteration_count = int(settings["iterations"])
        log_directory = f"logs/{time.time_ns()}"
        os.makedirs(log_directory)
        for iteration in (0, iteration_count - 1):
            json.dump(settings, open(f"{log_directory}/model_{iteration}.pt", "w"))
        losses = [(1 - float(settings["lr"])) ** step for step in range(iteration_count)]
        json.dump({"loss": losses}, open("metrics.json", "w"))
    """,
    # The slice is the bug that week 2 fixes.
    "evaluate.py": """
        import json, sys
        episodes = [0, 1, 1, 1, 1][:-1]
        policy = json.load(open(sys.argv[1]))
        json.dump({"success": sum(episodes) / len(episodes), "error": 3 / policy["horizon"]}, open("metrics.json", "w"))
    """,
    "distil.py": """
        import json, sys
        teacher = json.load(open(sys.argv[1]))
        teacher_settings = {"seed": int(teacher["seed"]), "depth": teacher["depth"], "horizon": teacher["horizon"]}
        json.dump({"success": 0.9, **teacher_settings}, open("metrics.json", "w"))
    """,
    "plot.py": "",
    "README.md": "",
    "motions/reach.npz": "reach",
    "motions/door.npz": "door",
    ".gitignore": "logs/\nmotions/\nmetrics.json\n",
}


def test_tutorial_runs_as_written(project):
    page = (REPO / "docs/month.md").read_text()
    study_files = dict(re.findall(r"(?s)```toml\n# (\S+)\n(.*?)```", page))
    project.write_files(PROJECT_FILES | study_files)
    project.commit()
    commands = [("sh", "-ec", script) for script in re.findall(r"(?s)```sh\n(.*?)```", page)]
    init_command, sweep_command, teacher_command, fix_command, student_command, rebuttal_command = commands

    check_generated_study(project, init_command)
    check_sweep(project, sweep_command)
    earlier_call_count = len(project.read_calls())

    check_teacher_study(project, teacher_command, student_command)
    check_evaluator_fix(project, teacher_command, fix_command)
    # 5 combinations of condition and task, with 3 seeds each. The fix retrained nothing.
    assert len(project.read_calls()) == earlier_call_count + 5 * 3

    check_student_study(project, student_command)
    check_rebuttal(project, rebuttal_command)
    # 7 combinations with 5 seeds each, and none was trained twice.
    call_counts = Counter(project.read_calls()[earlier_call_count:])
    assert list(call_counts.values()) == [1] * (7 * 5)

    project.run_ledger("verify")


def check_generated_study(project, init_command):
    """Day 1: the study that `runner init` writes passes, and selects the last checkpoint."""
    project.run(*init_command)

    [row] = project.get_table("first")
    assert (row["verdict"], row["planned"], row["last(loss)"]["mean"]) == ("pass", 3, 0.9**19)
    policy_names = project.query_column("select distinct parse_filename(path) from artifacts where name = 'policy'")
    assert policy_names == ["model_19.pt"]
    assert "model_{config.iterations-1}.pt" in (project.root / "first.study.toml").read_text()


def check_sweep(project, sweep_command):
    """Day 2: a sweep accepts a new value without a new version."""
    project.run(*sweep_command)
    project.edit_file("lr.study.toml", "0.3]", "0.3, 0.9]")
    project.run(*sweep_command)

    results = {row["condition"]: (row["verdict"], row["version"]) for row in project.get_table("lr-sweep")}
    assert results == {f"lr-{lr}": ("exploratory", 1) for lr in (0.03, 0.3, 0.9)}


def check_teacher_study(project, teacher_command, student_command):
    """Week 1: edits outside `source` do not affect training, and the student is refused until the teacher passes."""
    earlier_call_count = len(project.read_calls())
    launcher = project.start(*teacher_command, env={"HANG": "1"})
    wait_until(lambda: len(project.read_calls()) > earlier_call_count)
    project.edit_file("README.md")
    project.edit_file("plot.py")
    assert "it is incomplete" in project.run(*student_command, exit_code=3).stderr

    project.release_hang()
    _, stderr = launcher.communicate()
    assert launcher.returncode == 0, stderr
    assert "nothing is outstanding" in project.run(*teacher_command).stderr
    assert [(row["table"], row["condition"], row["task"]) for row in project.get_table("teacher")] == [
        ("reward", "base", "door"),
        ("reward", "contact", "door"),
        ("observation", "depth", "reach"),
        ("observation", "depth", "door"),
        ("observation", "base", "reach"),
        ("observation", "base", "door"),
    ]
    calls = [json.loads(line) for line in project.read_calls()[earlier_call_count:]]
    assert {(call["motion"], call["horizon"]) for call in calls} == {("reach", 100), ("door", 300)}
    assert "has not passed: it is fail, at 0/3" in project.run(*student_command, exit_code=3).stderr


def check_evaluator_fix(project, teacher_command, fix_command):
    """Week 2: the fix requires a new version, in which the tables pass."""
    project.edit_file("evaluate.py", "[:-1]", "")
    assert "evaluate.py (modified)" in project.run(*teacher_command, exit_code=3).stderr

    project.run(*fix_command)
    assert {row["verdict"] for row in project.get_table("teacher")} == {"pass"}


def check_student_study(project, student_command):
    """Week 3: each student receives the selected teacher with its own seed, and the paper's table is current."""
    project.run(*student_command)

    rows = project.query_rows("select seed, name, value from cell_results where study = 'student'")
    for seed in range(3):
        metrics = {row["name"]: row["value"] for row in rows if row["seed"] == seed}
        assert metrics == {"success": 0.9, "seed": seed, "depth": 1, "horizon": 300}
    latex = (project.root / "reward.tex").read_text()
    for expected_text in ("Sparse", "Error (m)", "left out the last episode", "touches nothing"):
        assert expected_text in latex
    project.run_ledger("table", "teacher", "reward", "--check", "reward.tex")


def check_rebuttal(project, rebuttal_command):
    """Week 4: new seeds and a baseline make the verdict post hoc and the paper's table stale, but not the student."""
    project.edit_file("teacher.study.toml", "seeds = [0, 1, 2]", "seeds = [0, 1, 2, 3, 4]")
    for _table_name in ("reward", "observation"):
        project.edit_file("teacher.study.toml", '"2/3"', '"4/5"')
    project.edit_file("teacher.study.toml", '"+ contact"', '"+ contact", cloning = "Cloning"')
    project.edit_file("teacher.study.toml", new='[conditions.cloning]\nreward = "cloning"\n')
    project.edit_file("train.py", new="# the baseline's code\n")
    project.run(*rebuttal_command)

    assert {(row["planned"], row["verdict"]) for row in project.get_table("teacher")} == {(5, "pass")}
    assert project.get_table("teacher", "reward")[0]["post_hoc"]
    assert "nothing is outstanding" in project.run_runner("launch", "student.study.toml").stderr
    project.run_ledger("table", "teacher", "reward", "--check", "reward.tex", exit_code=1)
