"""`ledger sql`, the views, ledger.duckdb, and the commands that inspect runs."""

import csv
import io
import json
import os
import random
import shutil
import subprocess

import duckdb
import pytest
from project import flip_byte, wait_until

pytestmark = pytest.mark.usefixtures("background_refresh")

DOCUMENTED_COLUMNS = {
    "cells": "study version stage condition task seed status attempts run_id",
    "cell_results": "study version stage condition task seed status attempts run_id name value",
    "runs": "run_id name study version stage condition task seed status exit_code source_hash config_hash config",
    "metrics": "run_id name step value time",
    "results": "run_id name step value",
    "checks": "run_id expression value passed",
    "artifacts": "run_id role path blake3 size",
    "events": "stream seq time kind run_id payload hash",
}


def record_run(project, value=1.0):
    """Record a run with one point."""
    project.run_python(f"import ledger\nwith ledger.start() as run: run.log({{'x': {value}}})")


def query_database_file(directory, query):
    """Return the rows of `query` from the ledger.duckdb in `directory`, or None if that file does not exist."""
    database_path = directory / "ledger.duckdb"
    if not database_path.exists():
        return None
    with duckdb.connect(database_path, read_only=True) as connection:
        return connection.sql(query).fetchall()


def test_views_have_documented_columns_in_empty_project_and_database_file(project):
    for view, columns in DOCUMENTED_COLUMNS.items():
        assert set(columns.split()) <= set(project.query_column(f"describe {view.upper()}"))
    assert not project.store.exists()

    project.add_study().run_runner("launch", ".")
    project.run_ledger("refresh")
    for view, columns in DOCUMENTED_COLUMNS.items():
        select_list = ", ".join(f"{name}::varchar as {name}" for name in columns.split())
        query = f"select {select_list} from {view} order by all"
        expected_rows = [tuple(row.values()) for row in project.query_rows(query)]
        assert expected_rows
        assert query_database_file(project.root, query) == expected_rows


def test_database_file_refreshes_in_background_and_survives_project_move(project, tmp_path):
    count_query = "select count(*) from metrics"
    record_run(project)
    wait_until(lambda: query_database_file(project.root, count_query) == [(1,)])
    record_run(project)
    wait_until(lambda: query_database_file(project.root, count_query) == [(2,)])

    project.run_ledger("refresh")
    new_root = shutil.move(project.root, tmp_path / "moved [1]*")
    assert query_database_file(new_root, "select sum(value) from metrics join runs using (run_id)") == [(2.0,)]
    version_query = "select tags['storage_version'] from duckdb_databases() limit 1"
    assert query_database_file(new_root, version_query) == [("v1.0.0+",)]
    assert project.query_column("select sum(value) from metrics", cwd=new_root) == [2.0]


def test_open_database_client_blocks_no_run_and_changes_no_table(completed_study):
    completed_study.run_ledger("refresh")
    expected_table = completed_study.get_table()
    # The statement after the checkpoint stays in the write-ahead log.
    script = """
import duckdb
connection = duckdb.connect("ledger.duckdb")
connection.sql("delete from metrics; checkpoint")
connection.sql("drop table runs")
print("edited", flush=True)
input()
"""
    client = completed_study.start("python", "-c", script)
    assert client.stdout.readline() == "edited\n"
    assert completed_study.get_table() == expected_table
    assert "nothing is outstanding" in completed_study.run_runner("launch", ".").stderr
    record_run(completed_study)

    client.kill()
    completed_study.run_ledger("refresh")
    assert not (completed_study.root / "ledger.duckdb.wal").exists()
    count_query = "select (select count(*) from metrics), (select count(*) from runs)"
    assert query_database_file(completed_study.root, count_query) == [(17, 8)]


def test_sql_prints_each_output_format(project):
    query = "select 'a,b' as t, null as n, 1.5 as d, [1, 2] as l, 'nan'::double as t, true as z"
    assert project.query_rows(query) == [{"t": "a,b", "n": None, "d": 1.5, "l": [1, 2], "t_5": "NaN", "z": True}]
    assert project.run_ledger("sql", query, "--format", "csv").stdout.splitlines()[1] == '"a,b",,1.5,"[1, 2]",NaN,true'
    markdown = project.run_ledger("sql", "-", "--format", "markdown", stdin="\ufeffselect 'a|b' as x").stdout
    assert markdown.endswith("| a\\|b |\n")
    assert project.run_ledger("sql", "select 1 as one, '鸭' as b, 2 as c").stdout == "one  b   c\n1    鸭  2\n"
    assert len(project.query_rows("select now()")) == 1


@pytest.mark.parametrize("query", ["selec 1", "from cell", "select 'x'::int"])
def test_invalid_query_is_reported_without_traceback(project, query):
    stderr = project.run_ledger("sql", query, exit_code=2).stderr
    assert stderr.startswith("error: ")
    assert "Traceback" not in stderr


@pytest.mark.parametrize("offset", [4, -2, -20])
def test_corrupted_points_file_leaves_other_runs_readable(project, offset):
    record_run(project)
    record_run(project)
    corrupted_path, intact_path = sorted(project.store.glob("points/*"))
    intact_run_id = intact_path.name[:16]
    flip_byte(corrupted_path, offset)
    assert intact_run_id in project.query_column("select run_id, name, value from metrics")
    corrupted_path.unlink()
    assert project.query_column("select run_id, value from metrics") == [intact_run_id]


def test_runs_show_and_diff_describe_failed_run(study):
    study.run_runner("launch", ".", env={"CRASH": "2"}, exit_code=1)
    failed_id = study.get_run_id("status = 'failed'")
    lines = study.run_ledger("runs", "--status", "failed").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["run", failed_id[:8]]
    assert study.run_ledger("show", failed_id[:6], "--log").stdout == "training seed 2\n"
    assert "python train.py 2 0.001" in study.run_ledger("show", failed_id).stdout
    details = json.loads(study.run_ledger("show", failed_id, "--format", "json").stdout)
    assert (details["exit_code"], details["config"], details["results"]) == (7, {"lr": 0.001}, {"loss": 0.5})
    assert details["git"]["commit"] == study.run_git("rev-parse", "HEAD").strip()
    assert not details["git"]["dirty"]
    assert "duckdb" in details["environment"]["packages"]
    study.run_ledger("show", "missing", exit_code=2)

    study.edit_file("train.py")
    study.edit_file("study.toml", "lr = 0.001", "lr = 0.1")
    study.run_runner("freeze", ".", "--reason", "again")
    study.run_runner("launch", ".", "--seed", "2")
    latest_id = study.get_run_id("stage = 'train'")
    diff = json.loads(study.run_ledger("diff", failed_id, latest_id, "--format", "json").stdout)
    assert diff["source"] == ["study.toml (modified)", "train.py (modified)"]
    assert (diff["config"], diff["inputs"], diff["environment"]) == (["config.lr: 0.001 → 0.1"], [], [])


def test_run_name_takes_precedence_over_id_prefix(project):
    project.run_runner("exec", "--name", "first", "true")
    name = project.get_run_id()[0]
    project.run_runner("exec", "--name", name, "true")
    assert json.loads(project.run_ledger("show", name, "--format", "json").stdout)["name"] == name


def format_sql_list(strings):
    return "[" + ", ".join(f"'{string}'" for string in strings) + "]"


def query_csv_rows(project, query):
    # Text mode would translate the carriage returns inside values.
    command = ["ledger", "sql", query, "--format", "csv"]
    output = subprocess.check_output(command, cwd=project.root, env=project.env)
    return list(csv.reader(io.StringIO(output.decode(), newline="")))


def test_duckdb_and_python_csv_writers_agree(project):
    texts = ["", "a,b", '"q"', "=1+1", "-x", "+", "@", "\tt", "\rr", "two\nlines", "#", " pad ", "鸭", "\\", "$", "."]
    numbers = ["nan", "inf", "-inf", "-0.0", "1e16", "1e15", "1e-5", "5e-324", "1.7976931348623157e308", "100"]
    rng = random.Random(0)
    numbers += [repr(rng.gauss() * 10.0 ** rng.randint(-30, 30)) for _ in range(500)]
    columns = """text as "=a", number::double as x, number::double > 0 as x, hash(number)::hugeint as large_integer,
        make_timestamp((1799000000000000 + hash(number) % 3 * 120000)::bigint) as time"""
    source = f"(select unnest({format_sql_list(texts)}) as text, unnest({format_sql_list(numbers)}) as number)"

    duckdb_rows = query_csv_rows(project, f"select {columns} from {source}")
    # A list column makes Python write the file.
    python_rows = query_csv_rows(project, f"select {columns}, [1] as list from {source}")
    assert duckdb_rows == [row[:-1] for row in python_rows]
    assert len(python_rows) == 511
    assert python_rows[0][:3] == ["'=a", "x", "x"]
    assert python_rows[4][:2] == ["'=1+1", "-0.0"]
    assert query_csv_rows(project, "select null::varchar as only") == [["only"], [""]]


def test_sql_keeps_columns_of_empty_result_and_executes_query_once(project):
    script = """
        import ledger
        print(ledger.sql("select run_id, value from metrics").column_names)
        print(ledger.sql("create sequence calls; select nextval('calls') as n").to_pylist())
    """
    assert project.run_python(script).stdout.splitlines() == ["['run_id', 'value']", "[{'n': 1}]"]


def test_points_are_same_with_stale_current_corrupted_or_edited_database_file(project):
    def query_values():
        return sorted(project.query_column("select value from metrics"))

    for run_count in (1, 2, 3):
        record_run(project, run_count)
        expected_values = list(range(1, run_count + 1))
        assert query_values() == expected_values
        project.run_ledger("refresh")
        assert query_values() == expected_values
        assert query_database_file(project.root, "select count(*) from metrics") == [(run_count,)]

    # Overwrite everything after the headers, and keep the size and the modification time.
    database_path = project.root / "ledger.duckdb"
    original_stat = database_path.stat()
    header_size = 3 * 4096
    with database_path.open("r+b") as file:
        file.seek(header_size)
        file.write(b"\xff" * (original_stat.st_size - header_size))
    os.utime(database_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert query_values() == [1, 2, 3]

    project.run_ledger("refresh")
    project.run_ledger("refresh")
    with duckdb.connect(database_path) as connection:
        assert connection.sql("select count(*) from metrics").fetchall() == [(3,)]
        connection.sql("update metrics set value = 9")
        assert query_values() == [1, 2, 3]
    assert query_values() == [1, 2, 3]


def test_refresh_reuses_standby_file_unless_client_has_it_open(project):
    database_path = project.root / "ledger.duckdb"

    def record_run_and_refresh():
        record_run(project)
        project.run_ledger("refresh")
        return database_path.stat().st_ino

    inodes = [record_run_and_refresh() for _ in range(4)]
    assert inodes[2:] == inodes[:2]
    with database_path.open("rb") as client_file:
        expected_content = client_file.read()
        record_run_and_refresh()
        record_run_and_refresh()
        client_file.seek(0)
        assert client_file.read() == expected_content
    assert query_database_file(project.root, "select count(*), count(distinct run_id) from metrics") == [(6, 6)]
