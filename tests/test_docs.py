"""The examples in the docs run, their links resolve, and their lists of commands, options and rules are complete."""

import re
from collections import Counter

import click
import pytest
from project import REPO

from ledger.cli.main import main as ledger_command
from ledger.runners.cli.main import main as runner_command

PAGE_PATHS = [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]
RULE_COUNT = 35


def read_code_blocks(page, language):
    """Return the code blocks in `language` on `page`, a path relative to the repository. Fail if there is none."""
    code_blocks = re.findall(rf"```{language}\n(.*?)```", (REPO / page).read_text(), re.DOTALL)
    assert code_blocks, f"{page} has no {language} code block"
    return code_blocks


def read_heading_anchors(page_path):
    """Return the anchor that GitHub generates for each heading in the file at `page_path`."""
    prose = re.sub(r"(?ms)^```.*?^```", "", page_path.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def build_report_script(metrics):
    """Return a script that writes `metrics` to metrics.json."""
    return f"import json\njson.dump({metrics}, open('metrics.json', 'w'))\n"


@pytest.mark.parametrize(("program", "group"), [("ledger", ledger_command), ("runner", runner_command)])
def test_every_command_and_option_is_documented(program, group):
    all_pages = "\n".join(page_path.read_text() for page_path in PAGE_PATHS)
    documented_options = set(re.findall(r"--[a-z][a-z-]*", all_pages))
    documented_commands = re.findall(rf"`{program} (\w+)", (REPO / "docs/commands.md").read_text())
    visible_commands = {name: command for name, command in group.commands.items() if not command.hidden}

    assert set(documented_commands) == set(visible_commands)
    for name, command in visible_commands.items():
        assert command.help, f"{program} {name} has no help text"
        options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
        for option in options:
            long_name = max(option.opts, key=len)
            assert option.help, f"{program} {name} {long_name} has no help text"
            assert long_name in documented_options, f"no page mentions {program} {name} {long_name}"


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda page_path: page_path.name)
def test_link_targets_exist(page_path):
    for relative_path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page_path.read_text()):
        target_path = page_path.parent / relative_path if relative_path else page_path
        assert target_path.exists(), f"{relative_path} does not exist"
        if anchor:
            assert anchor in read_heading_anchors(target_path), f"{target_path.name} has no heading #{anchor}"


def test_study_file_example_runs_and_sql_recipes_query_it(project):
    save_checkpoint = "import os\nos.makedirs('logs')\nopen('logs/model_499.pt', 'w')\n"
    project.write_files(
        {
            "study.toml": read_code_blocks("docs/study-file.md", "toml")[0],
            "weights/base.pt": "base",
            "smoke.py": build_report_script({"reload_error": 0, "digest_before": "ab", "digest_after": "ab"}),
            "train.py": build_report_script({"loss": [2, 1]}) + save_checkpoint,
            "eval.py": build_report_script({"error": [0.1] * 100, "contact_f1": 0.9}),
        }
    )
    project.run_runner("launch", ".", "--jobs", "2")
    assert [row["verdict"] for row in project.get_table()] == ["pass"] * 4

    success_query, curve_query, config_query = read_code_blocks("docs/sql.md", "sql")
    assert [(row["k"], row["n"]) for row in project.query_rows(success_query)] == [(6, 6)] * 2
    assert [row["median"] for row in project.query_rows(curve_query)] == [2, 1, 2, 1]
    # The query selects every run: 2 of the gate, 6 of `train` and 12 of `eval`.
    assert Counter(row["status"] for row in project.query_rows(config_query)) == {"completed": 20}


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_example_runs(project, page):
    project.write_files({"weights/base.pt": "base", "model_499.pt": "trained"})
    project.run_python(read_code_blocks(page, "python")[0])
    assert project.query_column("select value from results where name = 'reward'") == [3.4]


def test_every_rule_is_listed_and_tested():
    listed_numbers = re.findall(r"(?m)^\| (\d+) \|", (REPO / "docs/rules.md").read_text())
    test_source = "\n".join(path.read_text() for path in REPO.glob("tests/rules/*.py"))
    tested_numbers = re.findall(r"def test_rule_(\d+)_", test_source)

    expected_numbers = list(range(1, RULE_COUNT + 1))
    assert [int(number) for number in listed_numbers] == expected_numbers
    assert sorted({int(number) for number in tested_numbers}) == expected_numbers
