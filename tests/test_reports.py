"""Metrics from `run.log`, TensorBoard files and JSON reports, and how checks and tables evaluate them."""

import json
import math
import random

import pytest
from project import wait_until


def write_single_stage_study(project, script, checks=(), stage_keys=""):
    """Write a study with one cell that runs `script`, and return `project`. `stage_keys` is TOML for its stage."""
    study = f'name = "reach"\nseeds = [0]\n[stages.work]\nrun = "python work.py"\nchecks = {json.dumps(list(checks))}\n'
    project.write_files({"study.toml": study + stage_keys, "work.py": script})
    return project


def query_check_results(project):
    """Return whether each check passed, by expression."""
    return {row["expression"]: row["passed"] for row in project.query_rows("from checks")}


@pytest.mark.requires("torch")
def test_logged_tensorboard_and_json_metrics_belong_to_one_run(project):
    script = """
        import json, ledger
        from tensorboard.summary import Writer
        from torch.utils.tensorboard import SummaryWriter
        with ledger.start("ignored", config={"a": 1}) as run:
            run.log({"logged": 1.5})
        with SummaryWriter("logs/tb") as writer:
            for step in (0, 1, 1):
                writer.add_scalar("Train/reward", 0.1 * (step + 1), step)
            writer.add_scalar("double", 0.1, 0, new_style=True, double_precision=True)
            writer.add_text("text", "no scalar", 0)
        writer = Writer("logs/tensors")
        writer.add_scalar("tensor", 2.0, 5)
        writer.close()
        json.dump({"final": {"ok": True, "device": "cpu"}, "episodes": [{"e": 1}, {"e": 3}]}, open("metrics.json", "w"))
    """
    checks = [
        "logged == 1.5",
        "count(Train/reward) == 3",
        "last(Train/reward) <= 0.2",
        "double == 0.1",
        "tensor == 2",
        "final/ok == true",
        "final/device == 'cpu'",
        "mean(episodes/e) == 2",
    ]
    write_single_stage_study(project, script, checks).run_runner("launch", ".")
    assert query_check_results(project) == dict.fromkeys(checks, True)
    assert project.query_column("select count(*) from runs") == [1]
    assert project.query_column("select step from metrics where name = 'Train/reward' order by position") == [0, 1, 1]
    assert project.query_column("select count(*) from results") == [7]


def test_tensorboard_points_are_visible_during_run(project):
    script = """
        import os, time
        from tensorboard.summary import Writer
        writer = Writer("logs")
        writer.add_scalar("x", 1.0, 0)
        writer.flush()
        while not os.path.exists(os.environ["CALLS"] + ".go"):
            time.sleep(0.02)
        writer.add_scalar("x", 2.0, 1)
        writer.close()
        os.rename("logs", "moved")
    """
    launcher = write_single_stage_study(project, script).start("runner", "launch", ".")
    wait_until(lambda: project.query_column("select value from results") == [1.0])
    project.release_hang()
    assert launcher.wait() == 0
    assert project.query_column("select value from metrics") == [1.0, 2.0]


def test_checks_evaluate_edge_case_values(project):
    report = """{
        "nan": NaN, "inf": Infinity, "null": null, "series": [1, 2], "sparse": [1, null, 1], "text": "1",
        "duplicate": 1, "duplicate": 1, "id_a": 18446744073709551616, "id_b": 18446744073709551617, "a b": 1,
        "constant": [0.15, 0.15, 0.15]
    }"""
    expected_results = {
        "`nan` >= 0.8": False,
        "`nan` != 1": False,
        "`inf` > 0": False,
        "null == 0": False,
        "absent != 1": False,
        "count(absent) == 0": False,
        "series > 0": False,
        "duplicate == 1": False,
        "mean(sparse) == 1": False,
        "max(sparse) == 1": False,
        "text == 1": False,
        "id_a == id_b": False,
        "id_b == 18446744073709551617": True,
        "last(sparse) == 1": True,
        "1.5 < max(series)": True,
        "`a b` == true": True,
        "mean(constant) <= 0.15": True,
        "text != 'x'": True,
    }
    script = f"open('metrics.json', 'w', encoding='utf-8-sig').write({report!r})"
    write_single_stage_study(project, script, expected_results)
    stderr = project.run_runner("launch", ".", exit_code=1).stderr
    assert query_check_results(project) == expected_results
    assert "choose from: last(series), mean(series), min(series), max(series), count(series)" in stderr
    rows = project.query_rows("select value, bound from checks where expression like '1.5%'")
    assert rows == [{"value": 2.0, "bound": 1.5}]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        pytest.param("{half", "not JSON", id="invalid"),
        pytest.param("3", "no names", id="scalar"),
        pytest.param("[" * 100000, "nests deeper", id="deeply nested"),
        pytest.param(None, "wrote no report", id="missing"),
    ],
)
def test_invalid_or_missing_report_fails_run(project, content, expected_message):
    script = "pass" if content is None else f"open('out.json', 'w').write({content!r})"
    write_single_stage_study(project, script, stage_keys='report = "out.json"')
    assert expected_message in project.run_runner("launch", ".", exit_code=1).stderr


def test_check_compares_report_with_cell_placeholders(project):
    study = """
        name = "reach"
        seeds = [3, 42]
        config.device = "cpu"
        stages.train = { run = "python work.py", checks = ["seed == {seed}", "device == {config.device}"] }
    """
    script = """open("metrics.json", "w").write('{"seed": 42, "device": "cpu"}')"""
    project.write_files({"study.toml": study, "work.py": script})
    project.run_runner("launch", ".", exit_code=1)
    assert project.query_column("select status from cells") == ["failed", "completed"]
    assert project.query_rows("select value, bound from checks where not passed") == [{"value": 42.0, "bound": 3.0}]


def generate_report(rng):
    """Return a report with the metrics m0 to m24, each with one or two values."""
    values = [0, 1, -1, 0.1, 0.10000000149011612, 0.7, 0.699999988079071, math.nan, math.inf, True, "a", "b", 2**64 + 1]
    report = {}
    for index in range(25):
        value_count = rng.choice([1, 1, 2])
        report[f"m{index}"] = [rng.choice(values) for _ in range(value_count)]
    return report


def generate_metric_term(rng, report):
    """Return a term for a metric of `report`, or for one of two that it does not contain."""
    name = f"m{rng.randrange(27)}"
    terms = [f"{aggregate}({name})" for aggregate in ("last", "mean", "min", "max", "count")]
    # A table rejects the bare name of a series.
    if len(report.get(name, [])) < 2:
        terms = [name] * 4 + terms
    return rng.choice(terms)


def generate_checks(rng, report, check_count):
    """Return `check_count` distinct comparisons of the metrics of `report`, sorted."""
    literals = ["0.1", "0.7", "1", "true", "'a'", str(2**64 + 1)]
    checks = set()
    while len(checks) < check_count:
        first_term, *other_terms = (generate_metric_term(rng, report) for _ in range(3))
        operands = [first_term, rng.choice(other_terms + literals)]
        rng.shuffle(operands)
        operators = ["==", "!="]
        if "'a'" not in operands:
            operators += ["<", "<=", ">", ">="]
        operator = rng.choice(operators)
        if operands[0] != operands[1]:
            checks.add(f"{operands[0]} {operator} {operands[1]}")
    return sorted(checks)


@pytest.mark.parametrize("seed", range(2))
def test_sql_and_python_evaluate_checks_identically(project, seed):
    """Each expression is a gate's check, which Python evaluates, and a table's success rule, which SQL evaluates."""
    rng = random.Random(seed)
    report = generate_report(rng)
    checks = generate_checks(rng, report, 250)
    lines = [
        'name = "reach"',
        "seeds = [0]",
        'stages.work.run = "cp report metrics.json"',
        *(f'tables.t{index} = {{ stage = "work", success = ["{check}"] }}' for index, check in enumerate(checks)),
        f'gates.compare = {{ run = "cp report metrics.json", checks = {json.dumps(checks)} }}',
    ]
    project.write_files({"study.toml": "\n".join(lines), "report": json.dumps(report)})
    # Launching a step by name does not print the 250 tables.
    project.run_runner("launch", ".", "work")
    project.run_runner("launch", ".", "compare", exit_code=1)

    python_results = query_check_results(project)
    sql_results = {check: row["succeeded"] == 1 for check, row in zip(checks, project.get_table(), strict=True)}
    assert sql_results == python_results
    assert 30 < sum(python_results.values()) < 220


def test_checkpoint_check_fails_unless_run_reports_loading_that_checkpoint(study):
    study.edit_file("study.toml", '"count(error) == 4"', '"loaded == {train.policy}"')
    # Seed 0 reports nothing, seed 1 reports its checkpoint, and seed 2 reports another file.
    script_suffix = """
import ledger
if seed > 0:
    run = ledger.start()
    run.log({"loaded": run.use(sys.argv[1] if seed == 1 else "train.py")})
"""
    study.edit_file("evaluate.py", new=script_suffix)
    study.run_runner("launch", ".", exit_code=1)
    assert study.query_column("select status from cells where stage = 'eval'") == ["failed", "completed", "failed"]
    assert study.query_column("select passed from checks where expression like 'loaded%' order by 1") == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    "script",
    [
        "import ledger; ledger.start(config={'seed': 42, 'device': 'cpu'})",
        "import os; os.makedirs('logs/params'); open('logs/params/agent.yaml', 'w').write('seed: 42\\ndevice: cpu')",
    ],
    ids=["ledger.start", "config file"],
)
def test_run_that_reports_different_seed_or_device_fails(project, script):
    study = """
        name = "reach"
        seeds = [3, 42]
        conditions = { a.device = "cpu", b.device = "cuda:0" }
        stages.train.run = "python work.py {seed} {config}"
    """
    project.write_files({"study.toml": study, "work.py": script})
    stderr = project.run_runner("launch", ".", exit_code=1).stderr
    assert "asked for device cuda:0, and its own config says cpu" in stderr
    assert project.query_column("select status from cells") == ["failed", "completed", "failed", "failed"]
    assert project.query_rows("select distinct value, bound from checks where value > 0") == [{"value": 42, "bound": 3}]

    project.edit_file("study.toml", new="stages.train.check_stated = false")
    project.run_runner("freeze", ".", "--reason", "that file is a template")
    project.run_runner("launch", ".")


def test_evaluator_may_use_other_seed_and_identical_outputs_are_disclosed(study):
    study.edit_file("evaluate.py", new="import ledger; ledger.start(config={'seed': 1234})")
    study.edit_file("train.py", 'f"weights {seed} {lr}"', "f\"weights {min(seed, '1')} {lr}\"")
    study.run_runner("launch", ".")
    [row] = study.get_table()
    assert row["disclosures"] == ["train wrote the same bytes for seeds 1, 2, so its seed may have no effect"]


def test_tensorboard_series_with_same_tag_are_separate_unless_one_resumes_other(project):
    script = """
        from tensorboard.summary import Writer
        for directory, accuracy, first_step in (("train", 0.75, 0), ("validation", 0.25, 2)):
            writer = Writer(f"logs/{directory}")
            for step in range(3):
                writer.add_scalar("accuracy", accuracy, step)
                writer.add_scalar("resumed", 1.0, first_step + step)
            writer.close()
    """
    write_single_stage_study(project, script).run_runner("launch", ".")
    assert {row["name"]: (row["mean"], row["count"]) for row in project.query_rows("from results")} == {
        "train/accuracy": (0.75, 3),
        "validation/accuracy": (0.25, 3),
        "resumed": (1, 6),
    }
