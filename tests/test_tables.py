"""`ledger table`: statistics, verdicts, escaping, and agreement with the runner."""

import json
import random
import statistics

import pytest
from table_helpers import parse_csv_rows, render_table


def write_single_stage_study(project, reports, table_keys, condition="default"):
    """Write a study whose seed N reports `reports[N]`, with the TOML `table_keys` in its table. Return `project`."""
    project.write_files({f"{seed}.json": json.dumps(report) for seed, report in enumerate(reports)})
    lines = [
        'name = "reach"',
        f"seeds = {list(range(len(reports)))}",
        f"[conditions.{json.dumps(condition)}]",
        "[stages.eval]",
        'run = "cp {seed}.json metrics.json"',
        "[tables.main]",
        'stage = "eval"',
        table_keys,
    ]
    project.write_files({"study.toml": "\n".join(lines)})
    return project


def test_statistics_cover_finite_values_and_report_their_count(project):
    values = [0.3, 0.9, 0.85, 0.95]
    reports = [*({"f1": value} for value in values), {"f1": float("nan")}, {"other": 1}]
    write_single_stage_study(project, reports, 'metrics = ["f1"]\nsuccess = ["f1 >= 0.8"]\npass = "3/6"')
    project.run_runner("launch", ".")
    [row] = project.get_table()
    assert (row["planned"], row["completed"], row["succeeded"], row["verdict"]) == (6, 6, 3, "pass")
    assert row["f1"] == {
        "n": 4,
        "mean": pytest.approx(statistics.mean(values)),
        "sd": pytest.approx(statistics.stdev(values)),
        "median": pytest.approx(0.875),
        "min": 0.3,
        "max": 0.95,
        "per_seed": [*values, "NaN", None],
    }
    [csv_row] = parse_csv_rows(render_table(project, "main", output_format="csv"))
    assert (csv_row["succeeded"], csv_row["planned"], csv_row["f1 n"], csv_row["f1 max"]) == ("3", "6", "4", "0.95")


def test_success_requires_every_threshold_in_same_seed(project):
    reports = [{"a": 1, "b": 0}, {"a": 0, "b": 1}, {"a": 1, "b": 1}]
    write_single_stage_study(project, reports, 'success = ["a == 1", "b == 1"]\npass = "2/3"')
    project.run_runner("launch", ".")
    [row] = project.get_table()
    assert (row["succeeded"], row["verdict"]) == (1, "fail")
    assert [seed["missed"] for seed in row["seeds"]] == [["b == 1"], ["a == 1"], []]


def test_missing_metric_fails_seed_without_success_checks(project):
    write_single_stage_study(project, [{"completed": 1}, {"b": 1}], 'metrics = ["completed"]')
    project.run_runner("launch", ".")
    [row] = project.get_table()
    assert (row["completed"], row["succeeded"], row["verdict"], row["last(completed)"]["n"]) == (2, 1, "fail", 1)


def test_series_without_aggregate_is_error_that_lists_aggregates(project):
    write_single_stage_study(project, [{"loss": [3, 2]}], 'metrics = ["loss"]')
    project.run_runner("launch", ".", exit_code=2)
    assert "last(loss), mean(loss)" in project.run_ledger("table", "reach", exit_code=2).stderr
    project.edit_file("study.toml", '"loss"', '"last(loss)"')
    freeze_output = project.run_runner("freeze", ".", "--reason", "choose an aggregate").stdout
    assert "carries over: eval" in freeze_output
    assert "to run" not in freeze_output
    assert project.get_table()[0]["last(loss)"]["mean"] == 2


def test_names_are_escaped_in_every_format(project):
    name = "=cmd|'x' <b>_a_ & \\input{x} 100% \x1b[31m 鸭"
    write_single_stage_study(project, [{"a": 1}], 'metrics = ["a"]', condition=name)
    project.run_runner("launch", ".")
    assert project.get_table()[0]["condition"] == name
    [csv_row] = parse_csv_rows(render_table(project, output_format="csv"))
    assert csv_row["condition"] == f"'{name}"

    markdown = render_table(project, output_format="markdown")
    assert r"=cmd\|'x' \<b\>\_a\_ \& \\input{x}" in markdown
    latex = render_table(project, output_format="latex")
    assert r"\_a\_ \& \textbackslash{}input\{x\} 100\%" in latex
    assert "U+9E2D" in latex
    status_output = project.run_runner("status", ".").stdout
    runs_output = project.run_ledger("runs").stdout
    for output in (render_table(project), markdown, latex, status_output, runs_output):
        assert "=cmd" in output
        assert "\x1b" not in output


def test_misspelled_study_or_table_gets_suggestion(completed_study):
    assert "did you mean 'reach'?" in completed_study.run_ledger("table", "raech", exit_code=2).stderr
    assert "did you mean 'reach'?" in completed_study.run_ledger("runs", "--study", "raech", exit_code=2).stderr
    assert "did you mean 'main'?" in completed_study.run_ledger("table", "reach", "man", exit_code=2).stderr


@pytest.mark.parametrize("seed", range(2))
def test_cells_view_matches_runner_status_after_random_operations(study, seed):
    rng = random.Random(seed)
    # The view does not compare with the worktree or follow dependencies.
    view_statuses = {"stale": "missing", "blocked": "missing"}
    for _ in range(9):
        failures = {name: "".join(rng.sample("012", rng.randrange(3))) for name in ("ABORT", "CRASH")}
        failures["RELOAD_ERROR"] = rng.choice("0001")
        selection = rng.choice([[], [], ["smoke"], ["--seed", "1"]])
        study.run_runner("launch", ".", *selection, env=failures, exit_code=None)

        query = "select run_id from cells where status = 'failed' and kind = 'stage' and attempts > 0"
        failed_ids = study.query_column(query)
        if failed_ids and rng.random() < 0.5:
            study.run_runner("retry", failed_ids[0], "--reason", "again")
        elif rng.random() < 0.4:
            study.edit_file("train.py")
            keep_option = rng.choice([[], ["--keep", "train"]])
            study.run_runner("freeze", ".", "--reason", "edit", *keep_option, exit_code=None)
            study.run_runner("freeze", ".", "--reason", "edit")

        expected_rows = []
        for cell in json.loads(study.run_runner("status", ".", "--format", "json").stdout):
            status = view_statuses.get(cell["status"], cell["status"])
            expected_rows.append({"status": status, "attempts": cell["attempts"], "run_id": cell["run_id"]})
        assert len(expected_rows) == 7
        assert study.query_rows("select status, attempts, run_id from cells") == expected_rows
    study.run_ledger("verify")


def test_unreported_metric_gets_suggestion(project):
    write_single_stage_study(project, [{"error": 1}], 'metrics = ["mean(eror)"]')
    stderr = project.run_runner("launch", ".").stderr
    assert "no completed run of eval reported 'eror' (did you mean 'error'?)" in stderr


@pytest.mark.requires("vl_convert")
def test_study_without_tables_shows_deviations(project):
    study = 'name = "t"\nseeds = [0]\ndeviations = ["a stand-in"]\nstages.work.run = "cp x.json metrics.json"'
    project.write_files(
        {"study.toml": study, "x.json": '{"x": [1, 2]}', "n.table.sql": "select count(*) as n from cells"}
    )
    for command in ("runner launch .", "runner status .", "ledger table t --query n.table.sql"):
        assert "deviation: a stand-in" in project.run(*command.split()).stdout
    project.run_ledger("plot", "--output", "curves.svg")
    assert "Deviation: a stand-in." in (project.root / "curves.svg").read_text()
    project.edit_file("study.toml", "a stand-in", "the real thing")
    assert "deviations: [" in project.run_runner("launch", ".", exit_code=3).stderr
