"""`runner init` writes a study file for an existing command."""

import json
import tomllib

import pytest

RECORD_ARGUMENTS_SCRIPT = "import json, os, sys; open(os.environ['CALLS'], 'a').write(json.dumps(sys.argv[1:]) + '\\n')"


def test_generated_study_passes_original_arguments(project):
    project.write_files(
        {"t.py": RECORD_ARGUMENTS_SCRIPT, "data/a.npz": "a", "logs/old": "", "c.yaml": "", ".gitignore": "data\nlogs"}
    )
    templated_arguments = ["agent.seed=7", "--agent.max-iterations=9", "--data", "data"]
    literal_arguments = [
        "--sizes",
        "64",
        "32",
        "--tag",
        "007",
        "a b;'$x'",
        "{seed}",
        "ü",
        "c.yaml",
        "--log-dir",
        "logs",
    ]
    project.run_runner("init", "--", "python", "t.py", *templated_arguments, *literal_arguments)
    study = tomllib.loads((project.root / "study.toml").read_text())
    assert (study["name"], study["config"], study["inputs"]) == ("lab", {"agent.max_iterations": 9}, {"data": "data"})
    project.run_runner("launch", ".")
    calls = [json.loads(line) for line in project.read_calls()]
    assert [call[:2] for call in calls] == [
        ["agent.seed=0", "--agent.max-iterations=2"],
        ["agent.seed=0", "--agent.max-iterations=9"],
        ["agent.seed=1", "--agent.max-iterations=9"],
        ["agent.seed=2", "--agent.max-iterations=9"],
    ]
    assert [call[4:] for call in calls] == [literal_arguments] * 4
    assert project.get_table("lab")[0]["verdict"] == "pass"


@pytest.mark.parametrize(("script", "expected_seeds"), [("flags = ['--seed']", [0, 1, 2]), ("", [0])])
def test_multiple_seeds_are_planned_only_if_script_accepts_seed(project, script, expected_seeds):
    project.write_files({"t.py": script})
    project.run_runner("init", "python", "t.py")
    project.run_runner("launch", ".")
    assert project.query_column("select seed from cells") == expected_seeds


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--output", "old.study.toml", "true"], "exists"),
        (["--output", "plan.toml", "true"], "NAME.study.toml"),
        (["true", "--api-key", "0123456789abcdef"], "contains a token"),
    ],
)
def test_init_rejects_existing_file_invalid_name_and_secret(project, arguments, expected_message):
    project.write_files({"old.study.toml": "original"})
    assert expected_message in project.run_runner("init", *arguments, exit_code=2).stderr
    toml_files = {path.name: path.read_text() for path in project.root.glob("*.toml")}
    assert toml_files == {"old.study.toml": "original"}


def test_exec_suggests_report_pattern_and_init_declares_it(project):
    script = "import os; os.makedirs('out', exist_ok=True); open('out/results.json', 'w').write('{\"error\": 0.25}')"
    project.write_files({"t.py": script, ".gitignore": "out"})
    assert "--report '**/results.json'" in project.run_runner("exec", "python", "t.py").stderr
    assert "it wrote no report result.json" in project.run_runner("exec", "--report=result.json", "true").stderr
    assert "--report" not in project.run_runner("exec", "--report", "**/results.json", "python", "t.py").stderr
    project.run_runner("init", "python", "t.py")
    assert "0.25 (n=1)" in project.run_runner("launch", ".").stdout
