"""`ledger.start` and `run.log`: exact values, statuses, concurrent writers and crash recovery."""

import math
import random
import signal
import struct

import pytest
from project import wait_until


def query_points(project, where="true"):
    """Return the (name, step, value) of each point that matches the SQL condition `where`."""
    rows = project.query_rows(f"select name, step, value from metrics where {where} order by name, position")
    return [(row["name"], row["step"], float(row["value"])) for row in rows]


def query_steps(project):
    return [step for _, step, _ in query_points(project)]


def test_names_steps_and_values_round_trip_exactly(project):
    project.run_python(
        """
        import math, struct, ledger

        def pack_doubles(numbers):
            return [struct.pack("<d", number) for number in numbers]

        values = [float("nan"), math.inf, -math.inf, -0.0, 5e-324, 1.7976931348623157e308, 0.1, 1 / 3, 2.0**60]
        steps = [2**63 - 1, -(2**63), 7, 7, 7, 0, 2**53 + 1, 3, 1]
        names = ["损失/λ 🦆", "a'b\\"c\\\\", "line\\nbreak\\0", "", "Loss", "loss"]
        with ledger.start("exact") as run:
            for step, value in zip(steps, values):
                run.log(dict.fromkeys(names, value), step=step)

        for name in names:
            points = ledger.sql("select step, value from metrics where name = ? order by position", [name]).to_pydict()
            assert points["step"] == steps, (name, points)
            assert pack_doubles(points["value"]) == pack_doubles(values), (name, points)
        results = {(row["name"], row["step"], row["value"]) for row in ledger.sql("from results").to_pylist()}
        assert results == {(name, 1, 2.0**60) for name in names}
        """
    )
    json_values = project.query_column("select value from metrics where name = 'loss' order by position")
    assert json_values[:3] == ["NaN", "Infinity", "-Infinity"]
    assert project.query_column("select count(*) from metrics where isnan(value)") == [6]


RANDOM_LOGGING_SCRIPT = """
import math, random, sys, ledger

seed, key_set_count = map(int, sys.argv[1:])
rng = random.Random(seed)
all_names = [f"m{index}" for index in range(60)]
key_sets = [rng.sample(all_names, rng.randint(1, 60)) for _ in range(key_set_count)]
series = {}
with ledger.start("random") as run:
    for _ in range(15000):
        values = {name: rng.uniform(-1, 1) for name in rng.choice(key_sets)}
        step = rng.randrange(1000)
        run.log(values, step)
        for name, value in values.items():
            series.setdefault(name, []).append((step, value))

expected_points = []
for name in sorted(series):
    expected_points += [(name, step, value) for step, value in series[name]]
columns = ledger.sql("select name, step, value from metrics order by name, position").to_pydict()
assert list(zip(*columns.values())) == expected_points

results = ledger.sql("from results").to_pylist()
assert len(results) == len(series)
for row in results:
    values = [value for _, value in series[row["name"]]]
    assert (row["step"], row["value"]) == series[row["name"]][-1]
    assert (row["min"], row["max"], row["count"]) == (min(values), max(values), len(values))
    assert math.isclose(row["mean"], math.fsum(values) / len(values), abs_tol=1e-14)
assert ledger.results() == [{key: row[key] for key in ("run_id", "name", "step", "value")} for row in results]
"""


@pytest.mark.parametrize(("seed", "key_set_count"), [(0, 1), (1, 3), (2, 400)])
def test_random_logging_matches_reference_model(project, seed, key_set_count):
    """The calls span several blocks, with key sets that change and repeat."""
    project.run("python", "-c", RANDOM_LOGGING_SCRIPT, seed, key_set_count)


@pytest.mark.requires("torch")
def test_log_accepts_array_scalars_nested_dicts_text_and_default_steps(project):
    result = project.run_python(
        """
        import ledger, numpy, torch
        with ledger.start("kinds") as run:
            for _ in range(2):
                run.log({"a": numpy.float32(0.1), "b": torch.ones(1, requires_grad=True).sum(), "c": True})
            run.log({"n": {"x": numpy.array([2]), "y": None}, "digest": "abc", "big": 2**64 + 1}, step=numpy.int64(9))
            run.log({"a": torch.tensor([3.0])})
        """
    )
    [float32_tenth] = struct.unpack("f", struct.pack("f", 0.1))
    assert query_points(project, "name = 'a'") == [("a", 0, float32_tenth), ("a", 1, float32_tenth), ("a", 10, 3.0)]
    assert query_points(project, "name in ('b', 'c', 'n/x')") == [
        ("b", 0, 1.0),
        ("b", 1, 1.0),
        ("c", 0, 1.0),
        ("c", 1, 1.0),
        ("n/x", 9, 2.0),
    ]
    [(_, _, null_value)] = query_points(project, "name = 'n/y'")
    assert math.isnan(null_value)
    assert project.query_rows("select name, text from texts") == [
        {"name": "digest", "text": "abc"},
        {"name": "big", "text": str(2**64 + 1)},
    ]
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        ('run.log({"x": [1, 2]})', "not one number"),
        ('run.log({"x": 1}, step=0.5)', "must be a 64-bit integer"),
        ('run.log({"x": 1}, step=2**63)', "must be a 64-bit integer"),
        ("run.log(3.0)", "cannot log a float"),
        ('run.log({"\\ud800": 1})', "not valid Unicode"),
        ('run.save("missing.pt")', "there is no file"),
        ('run.finish(); run.log({"x": 1})', "has finished"),
    ],
)
def test_invalid_call_raises_and_keeps_earlier_points(project, call, expected_message):
    script = f'import ledger\nwith ledger.start() as run:\n run.log({{"x": 1}})\n {call}'
    stderr = project.run_python(script, exit_code=1).stderr
    # The traceback quotes source lines, so only the text of the exception counts.
    assert expected_message in stderr.partition("ledger.errors.BadInput: ")[2]
    assert query_points(project) == [("x", 0, 1.0)]


@pytest.mark.parametrize(
    ("script", "exit_code", "expected_status"),
    [
        ("with ledger.start(): pass", 0, "completed"),
        ("with ledger.start(): sys.exit(0)", 0, "completed"),
        ("with ledger.start(): 1 / 0", 1, "failed"),
        ("with ledger.start(): raise KeyboardInterrupt", -signal.SIGINT, "interrupted"),
        ("ledger.start().log({'x': 1})", 0, "completed"),
        ("ledger.start().log({'x': 1}); 1 / 0", 1, "failed"),
        ("ledger.start(); sys.exit(5)", 5, "failed"),
    ],
)
def test_status_reflects_script_exit(project, script, exit_code, expected_status):
    project.run_python(f"import ledger, sys\n{script}", exit_code=exit_code)
    assert project.query_column("select status from runs") == [expected_status]


def test_start_and_log_import_no_large_library(project):
    project.run_python(
        """
        import ledger, sys
        run = ledger.start("probe", config={"lr": 3e-4})
        run.log({"x": 1.0})
        assert not {"duckdb", "pyarrow", "torch", "numpy"} & set(sys.modules)
        """
    )


def test_inputs_outputs_and_config_are_recorded(project, tmp_path):
    base_path = tmp_path / "base.pt"
    base_path.write_bytes(b"base")
    project.run_python(
        f"""
        import argparse, pathlib, ledger
        config = argparse.Namespace(seed=3, out=pathlib.Path("o"), limit=float("inf"))
        with ledger.start("lineage", config=config) as run:
            run.use({str(base_path)!r})
            open("model.pt", "w").write("first")
            run.save("model.pt")
            open("model.pt", "w").write("second")
        """
    )
    input_row, output_row = project.query_rows("from artifacts")
    assert (input_row["role"], input_row["path"], input_row["size"]) == ("input", str(base_path), 4)
    assert (output_row["role"], output_row["path"]) == ("output", "model.pt")
    assert not project.get_blob_path(input_row["blake3"]).exists()
    assert project.get_blob_path(output_row["blake3"]).exists()
    project.run_ledger("get", output_row["blake3"][:10], "restored.pt")
    assert (project.root / "restored.pt").read_text() == "first"
    assert project.query_rows("select seed, config ->> 'out' as out from runs") == [{"seed": 3, "out": "o"}]


def test_concurrent_writers_on_new_store_lose_no_point(project):
    script = """
import ledger, sys
sys.stdin.readline()
with ledger.start(sys.argv[1]) as run:
    for step in range(2000):
        run.log({"a": step, "b": -step}, step)
"""
    writers = [project.start("python", "-c", script, f"w{index}") for index in range(16)]
    for writer in writers:
        writer.stdin.write("start\n")
        writer.stdin.flush()
    for writer in writers:
        _, stderr = writer.communicate()
        assert (stderr, writer.returncode) == ("", 0)
    query = "select count(distinct (name, step)) from metrics where abs(value) = step group by run_id"
    assert project.query_column(query) == [4000] * 16
    assert project.query_column("select count(*) from metrics") == [64000]
    project.run_ledger("verify")


def test_threads_and_forked_children_share_one_run(project):
    project.run_python(
        """
        import os, threading, ledger

        def log_points(name):
            for step in range(3000):
                run.log({name: step, "shared": 1.0}, step)

        with ledger.start() as run:
            run.log({"before": 1.0})
            child_pid = os.fork()
            if child_pid == 0:
                log_points("child")
                raise SystemExit
            threads = [threading.Thread(target=log_points, args=(f"t{index}",)) for index in range(4)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            assert os.waitpid(child_pid, 0)[1] == 0
        """
    )
    counts = {row["name"]: row["count"] for row in project.query_rows("from results")}
    assert counts == {"before": 1, "shared": 15000, **dict.fromkeys(["child", "t0", "t1", "t2", "t3"], 3000)}
    assert project.query_column("select status from runs") == ["completed"]


INFINITE_LOGGING_SCRIPT = """
import itertools, os, ledger
run = ledger.start("infinite")
for step in itertools.count():
    run.log({"a": step, "b": 1.0}, step)
    os.write(1, b"%d\\n" % step)
"""


@pytest.mark.parametrize("seed", range(3))
def test_sigkill_loses_no_acknowledged_point(project, seed):
    writer = project.start("python", "-c", INFINITE_LOGGING_SCRIPT)
    line_count = random.Random(seed).randrange(1, 30000)
    lines = [writer.stdout.readline() for _ in range(line_count)]
    writer.kill()
    lines += writer.stdout
    writer.wait()
    acknowledged_count = int(lines[-1]) + 1
    query = """
        select count(*) as point_count, count(distinct step) as step_count, max(step) as last_step
        from metrics where name = 'a'
    """
    # The first iteration reads the journal. Its refresh seals the run, so the second reads the Parquet file.
    for _ in range(2):
        assert project.query_column("select status from runs") == ["lost"]
        [row] = project.query_rows(query)
        assert row["point_count"] == row["step_count"] == row["last_step"] + 1
        assert row["point_count"] in (acknowledged_count, acknowledged_count + 1)
        project.run_ledger("verify")
        project.run_ledger("refresh")
    assert not list((project.store / "live").iterdir())


def test_sql_reads_running_run(project):
    script = """
import ledger
with ledger.start("live") as run:
    run.log({"x": 2, "t": "hi"})
    print(flush=True)
    input()
"""
    writer = project.start("python", "-c", script)
    writer.stdout.readline()
    query = "select status, value from runs join results using (run_id) where results.name = 'x'"
    assert project.query_rows(query) == [{"status": "running", "value": 2.0}]
    assert query_points(project, "name = 'x'") == [("x", 0, 2.0)]
    assert project.query_column("select text from texts") == ["hi"]
    project.run_ledger("verify")
    writer.communicate("\n")
    wait_until(lambda: project.query_column("select status from runs") == ["completed"])


@pytest.fixture
def unsealed_journal(project):
    """The path of the journal of a process that logged steps 0 to 9 and exited without finishing its run."""
    project.run_python(
        """
        import os, ledger
        run = ledger.start()
        for step in range(10):
            run.log({"x": step})
        os._exit(0)
        """
    )
    return next(project.store.glob("live/*/*.points"))


@pytest.mark.parametrize(("removed_size", "zero_padding_size"), [(1, 0), (35, 0), (40, 4096)])
def test_torn_last_record_is_not_corruption(project, unsealed_journal, removed_size, zero_padding_size):
    unsealed_journal.write_bytes(unsealed_journal.read_bytes()[:-removed_size] + bytes(zero_padding_size))
    assert query_steps(project) == list(range(9))
    project.run_ledger("verify")


@pytest.mark.parametrize("offset", [-200, -199, -196, -180, -161])
def test_invalid_middle_record_is_reported_as_corruption(project, unsealed_journal, offset):
    content = bytearray(unsealed_journal.read_bytes())
    content[offset] ^= 0x40
    unsealed_journal.write_bytes(content)
    # The first iteration reads the journal. Its refresh seals the run, so the second reads the sealed stream.
    for _ in range(2):
        assert "bad record at byte" in project.run_ledger("verify", exit_code=1).stdout
        assert query_steps(project) == list(range(5))
        project.run_ledger("refresh")
    assert not unsealed_journal.exists()
    assert bytes(content) in project.read_stored_bytes()


def test_directory_with_other_files_is_rejected_as_store(project):
    project.write_files({"data/notes.txt": "text"})
    assert "is not a store" in project.run_runner("exec", "true", env={"LEDGER_DIR": "data"}, exit_code=2).stderr


def test_store_with_newer_format_is_rejected(project):
    project.run_runner("exec", "true")
    header_path = project.store / "store.json"
    header_path.write_text(header_path.read_text().replace('"format":1', '"format":2'))
    assert "upgrade Gatebook" in project.run_ledger("runs", exit_code=2).stderr
