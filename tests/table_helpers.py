"""Helpers for the tests of tables: a study whose cells report given metrics, and readers of `ledger table`."""

import csv
import io
import json

TEXT_FORMATS = ("table", "markdown", "latex")
FORMATS = (*TEXT_FORMATS, "csv", "json")
NO_TASK = "any"


def write_study(project, reports, tables, study_keys="", stage_keys=""):
    """Write the study `reach`, whose stage `eval` copies its metrics from `reports`, and return `project`.

    `reports` maps a condition, or a (condition, task) pair, to one report per seed. A report of None fails its cell.
    `tables`, `study_keys` and `stage_keys` are TOML for `[tables.main]`, the top level and `[stages.eval]`.
    """
    reports_by_row = {key if isinstance(key, tuple) else (key, NO_TASK): value for key, value in reports.items()}
    for (condition, task), seed_reports in reports_by_row.items():
        for seed, report in enumerate(seed_reports):
            project.write_files({f"reports/{condition}-{task}-{seed}.json": json.dumps(report or "no report")})

    conditions = list(dict.fromkeys(condition for condition, _ in reports_by_row))
    tasks = list(dict.fromkeys(task for _, task in reports_by_row))
    has_tasks = tasks != [NO_TASK]
    task_placeholder = "{task}" if has_tasks else NO_TASK
    seed_count = len(next(iter(reports.values())))
    lines = [
        'name = "reach"',
        f"seeds = {list(range(seed_count))}",
        f"tasks = {tasks}" if has_tasks else "",
        study_keys,
        *(f"conditions.{condition} = {{}}" for condition in conditions),
        "[stages.eval]",
        f'run = "cp reports/{{condition}}-{task_placeholder}-{{seed}}.json metrics.json"',
        stage_keys,
        "[tables.main]",
        'stage = "eval"',
        tables,
    ]
    project.write_files({"study.toml": "\n".join(lines) + "\n"})
    return project


def build_f1_reports(*values):
    """Return a report of the metric `f1` for each of `values`. None stays None, which fails that seed."""
    return [None if value is None else {"f1": value} for value in values]


def render_table(project, *arguments, output_format="table", **options):
    """Return the stdout of `ledger table reach` with `arguments`."""
    return project.run_ledger("table", "reach", *arguments, "--format", output_format, **options).stdout


def get_table_cells(project, *arguments):
    """Return the header and the rows of one table, parsed from its Markdown."""
    lines = render_table(project, *arguments, output_format="markdown").splitlines()
    return [line[2:-2].split(" | ") for line in lines if line.startswith("| ") and not line.startswith("| ---")]


def parse_csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def edit_and_freeze(project, old, new, reason="second thoughts"):
    """Replace `old` by `new` in study.toml, and open a new version."""
    project.edit_file("study.toml", old, new)
    project.run_runner("freeze", ".", "--reason", reason)


def get_validation_error(project, old, new):
    """Return the stderr of a launch that rejects study.toml with `old` replaced by `new`, and restore the file."""
    original_text = (project.root / "study.toml").read_text()
    project.edit_file("study.toml", old, new)
    try:
        return project.run_runner("launch", ".", "--dry-run", exit_code=2).stderr
    finally:
        project.write_files({"study.toml": original_text})
