"""The Python API for tables and runs, called in this process."""

import json
import math
import os
from datetime import datetime

import duckdb
import numpy
import pyarrow
import pytest
from project import STUDY

import ledger
from ledger.query import lookup
from ledger.query.rendering import format_text_grid
from ledger.store.layout import Store
from ledger.store.refresh import acquire_refresh_lock

DEVIATION = "deviation: half the budget"
TWO_CONDITION_STUDY = STUDY.replace("[config]", 'deviations = ["half the budget"]\n[config]').replace(
    "[gates.smoke]", "[conditions.ours]\n[conditions.baseline]\nlr = 0.1\n[gates.smoke]"
)


@pytest.fixture(autouse=True)
def enter_project(project, monkeypatch):
    """Run the test in `project`, without the caller's ledger and git variables."""
    for name in list(os.environ):
        if name.startswith(("LEDGER_", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LEDGER_DUCKDB", "off")
    monkeypatch.chdir(project.root)


def record_run(project, name, value):
    project.run_python(f"import ledger\nwith ledger.start({name!r}) as run: run.log({{'x': {value}}})")


def find_run_id(stage, seed):
    [row] = ledger.sql("select run_id from runs where stage = ? and seed = ?", [stage, seed]).to_pylist()
    return row["run_id"]


def test_get_table_matches_json_output(completed_study, capfd):
    for layout in (None, "seeds", "aggregates", "trace"):
        layout_option = ["--show", layout] if layout else []
        expected_rows = completed_study.get_table("reach", "main", *layout_option)
        table = ledger.get_table("reach", "main", layout=layout)
        assert table.column_names == list(expected_rows[0])
        assert table.to_pylist() == expected_rows
    [row] = ledger.get_table("reach").to_pylist()
    assert (row["succeeded"], row["planned"], row["verdict"]) == (2, 3, "pass")
    assert row["mean(error)"]["per_seed"] == pytest.approx([0.1, 0.14, 0.18])
    assert capfd.readouterr().out == ""


def test_get_table_converts_query_columns(completed_study):
    completed_study.write_files(
        {
            "values.table.sql": "select 'nan'::double as x, (1::hugeint << 100) as large, 'user' as study",
            "empty.sql": "select seed from cells where false",
        }
    )
    [row] = ledger.get_table("reach", query_file=completed_study.root / "values.table.sql").to_pylist()
    assert math.isnan(row["x"])
    assert (row["table"], row["large"], row["query study"]) == ("values", str(1 << 100), "user")
    empty_table = ledger.get_table("reach", query_file="empty.sql")
    assert empty_table.num_rows == 0
    assert "seed" in empty_table.column_names


def test_get_table_merges_aggregate_and_improvement_columns(project):
    lines = ["method,task,score"]
    for task in ("push", "pull"):
        lines += [f"ours,{task},2", f"ours,{task},3", f"baseline,{task},0", f"baseline,{task},1"]
    project.write_files({"scores.csv": "\n".join(lines)})
    project.run_ledger("import", "scores.csv")
    rows = ledger.get_table("scores", resamples=numpy.int64(100), seed=7).to_pylist()
    assert {row["condition"]: row["value"] for row in rows if row["versus"]} == {"ours": 1, "baseline": 0}
    assert {(row["resamples"], row["bootstrap_seed"]) for row in rows} == {(100, 7)}


def test_format_table_and_get_table_sql_give_same_numbers(completed_study):
    latex = ledger.format_table("reach", "main", output_format="latex", hide="verdict")
    assert r"3/3 & 2/3 & 0.14 $\pm$ 0.04 (n=3) \\" in latex
    with duckdb.connect(ledger.refresh_database(), read_only=True) as connection:
        result = connection.sql(ledger.get_table_sql("reach", "main"))
        assert result.select("succeeded, n, mean").fetchall() == [(2, 3, pytest.approx(0.14))]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"layout": "query"}, "unknown layout 'query'"),
        ({"output_format": "html"}, "unknown output_format 'html'"),
        ({"resamples": 0}, "resamples must be an integer from 1 to 1000000, not 0"),
        ({"resamples": 10**6 + 1}, "resamples must be an integer"),
        ({"resamples": 2.5}, "resamples must be an integer"),
        ({"seed": -1}, "seed must be an integer"),
        ({"seed": 2**63}, "seed must be an integer"),
        ({}, "there is no study 'reach'"),
    ],
)
def test_format_table_rejects_invalid_argument(arguments, expected_message):
    with pytest.raises(ledger.BadInput, match=expected_message):
        ledger.format_table("reach", **arguments)


def test_check_table_reports_changed_numbers_and_missing_disclosures(project):
    project.add_study(TWO_CONDITION_STUDY).run_runner("launch", ".")
    paper_path = project.root / "paper.md"
    markdown = ledger.format_table("reach", output_format="markdown")
    paper_path.write_text(markdown)
    result = ledger.check_table("reach", paper_path)
    assert result.ok
    assert result.diagnostics == []
    [comparison] = result.tables
    assert comparison.ledger_state == ledger.get_table("reach")["ledger_state"][0].as_py()

    paper_path.write_text(markdown.replace("half the budget", "the full budget"))
    result = ledger.check_table("reach", "paper.md", "main")
    assert not result.ok
    assert (result.tables[0].differences, result.tables[0].missing_deviations) == ([], [DEVIATION])

    paper_path.write_text(markdown)
    with pytest.raises(ledger.BadInput, match="did you mean 'baseline'"):
        ledger.demote_condition("reach", "baselin", reason="superseded")
    with pytest.raises(ledger.BadInput, match="empty"):
        ledger.demote_condition("reach", "baseline", reason=" ")
    ledger.demote_condition("reach", "baseline", reason="superseded")
    assert ledger.get_table("reach")["demoted_because"].to_pylist() == [None, "superseded"]
    [demoted] = ledger.check_table("reach", paper_path).tables
    assert not demoted.ok
    assert any(line.startswith("+baseline (demoted)") for line in demoted.differences)
    assert demoted.missing_disclosures == ["the condition baseline was demoted because: superseded"]
    assert ledger.check_table("reach", paper_path, at=comparison.ledger_state).ok

    for invalid_path in ("missing.md", project.root):
        with pytest.raises(ledger.BadInput, match="no such file"):
            ledger.check_table("reach", invalid_path)
    with pytest.raises(ledger.BadInput, match="cannot read the query"):
        ledger.get_table("reach", query_file="missing.sql")


def test_runs_can_be_listed_inspected_and_compared(completed_study, capfd):
    record_run(completed_study, "exploration", 1.5)
    runs = ledger.list_runs()
    assert isinstance(runs, pyarrow.Table)
    assert runs.column_names == list(json.loads(completed_study.run_ledger("runs", "--format", "json").stdout)[0])
    assert runs.num_rows == 8
    assert ledger.list_runs("reach").num_rows == 7
    assert ledger.list_runs(status="failed").num_rows == 0
    with pytest.raises(ledger.BadInput, match="did you mean 'failed'"):
        ledger.list_runs(status="faild")
    with pytest.raises(ledger.BadInput, match="there is no study"):
        ledger.list_runs("other")

    run = ledger.get_run(find_run_id("train", 1)[:8])
    assert (run.stage, run.seed, run.status, run.config) == ("train", 1, "completed", {"lr": 0.001})
    assert run.results == {"loss": 0.5}
    assert isinstance(run.ended, datetime)
    assert run.started < run.ended
    assert (completed_study.root / run.run_directory / "logs/run/model.pt").exists()
    assert ledger.read_log(run.run_id) == b"training seed 1\n"
    assert {"run_id": ledger.get_run("exploration").run_id, "name": "x", "step": 0, "value": 1.5} in ledger.results()
    with pytest.raises(ledger.BadInput, match="there is no run"):
        ledger.get_run("missing")

    diff = ledger.diff_runs(run.run_id, find_run_id("train", 2))
    assert (diff.cell, diff.source, diff.config) == (["cell.seed: 1 → 2"], [], [])
    assert capfd.readouterr().out == ""


def test_get_run_reads_run_that_is_sealed_during_call(project, monkeypatch):
    script = "import ledger\nwith ledger.start('live') as run: run.log({'x': 2.0}); print(flush=True); input()"
    process = project.start("python", "-c", script)
    process.stdout.readline()
    read_run_details = lookup.read_run_details

    def finish_run_then_read(store, record):
        if process.returncode is None:
            process.communicate("\n")
        return read_run_details(store, record)

    monkeypatch.setattr(lookup, "read_run_details", finish_run_then_read)
    run = ledger.get_run("live")
    assert (run.status, run.results) == ("completed", {"x": 2.0})


def test_source_and_files_can_be_restored(completed_study, tmp_path):
    run = ledger.get_run(find_run_id("train", 0))
    original_script = (completed_study.root / "train.py").read_text()
    completed_study.edit_file("train.py")
    result = ledger.restore_source(run.run_id, str(tmp_path / "source"))
    assert (result.ok, result.exact_file_count, result.directory) == (True, 4, tmp_path / "source")
    assert (result.directory / "train.py").read_text() == original_script
    with pytest.raises(ledger.BadInput, match="cannot restore into"):
        ledger.restore_source(run.run_id, result.directory)
    with pytest.raises(ledger.BadInput, match="no editable install 'other'"):
        ledger.restore_source(run.run_id, tmp_path / "editable", editable="other")

    [checkpoint] = [artifact for artifact in run.artifacts if artifact.name == "policy"]
    path = ledger.restore_file(checkpoint.blake3[:12], str(tmp_path / "model.pt"))
    assert path.read_text() == "weights 0 0.001"
    with pytest.raises(ledger.BadInput, match="exists"):
        ledger.restore_file(checkpoint.blake3, path)
    assert path.read_text() == "weights 0 0.001"


def test_failed_refresh_releases_lock(project):
    with pytest.raises(ledger.BadInput, match="there is no ledger"):
        ledger.refresh_database()
    record_run(project, "first", 1.0)
    (project.root / "ledger.duckdb").mkdir()
    with pytest.raises(IsADirectoryError):
        ledger.refresh_database()
    lock_descriptor = acquire_refresh_lock(Store.find())
    assert lock_descriptor is not None
    os.close(lock_descriptor)


def test_cache_omits_points_of_deleted_file(project, capfd):
    record_run(project, "deleted", 1.0)
    record_run(project, "intact", 2.0)
    # Two refreshes put the points in both the published file and the standby copy.
    ledger.refresh_database()
    ledger.refresh_database()
    deleted_id = ledger.get_run("deleted").run_id
    next(project.store.glob(f"points/{deleted_id}.*")).unlink()

    assert ledger.sql("select value from metrics")["value"].to_pylist() == [2.0]
    assert f"the points of run {deleted_id} are missing" in capfd.readouterr().err
    for _ in range(2):
        with duckdb.connect(ledger.refresh_database(), read_only=True) as connection:
            assert connection.sql("select value from metrics").fetchall() == [(2.0,)]


def test_results_imports_no_large_library(project):
    record_run(project, "first", 1.0)
    script = """
        import sys, ledger
        print(len(ledger.results()), {"duckdb", "pyarrow", "numpy", "msgspec"} & sys.modules.keys())
    """
    assert project.run_python(script).stdout == "1 set()\n"


@pytest.mark.parametrize(
    ("text", "expected_width"),
    [("a ± b ↑", 7), ("鸭鸭", 4), ("e\N{COMBINING ACUTE ACCENT}e", 2), ("a\N{ZERO WIDTH SPACE}b", 2), ("😀", 2)],
)
def test_text_grid_is_aligned_by_display_width(text, expected_width):
    assert format_text_grid([text, "x"], [["", "y"]]).splitlines()[1] == " " * expected_width + "  y"
