"""Aggregates over tasks and imported scores, compared with a published table and with reference implementations."""

import itertools
import json
import random
import statistics

import pytest
from project import REPO
from table_helpers import build_f1_reports, parse_csv_rows, write_study

from ledger.errors import BadInput
from ledger.formats.score_file import read_score_file
from ledger.tables.bootstrap import compute_aggregate_intervals, compute_improvement_interval

ATARI_DIRECTORY = REPO.parent / "shared" / "stats"
SCORES_CSV = "method,task,seed,score\nA,push,0,0.5\nA,push,1,1250.25\nB,push,0,\nB,pull,0,-2\n"


def compute_reference_aggregates(tasks):
    """Return the aggregates of `tasks`, a list of scores for each task, directly from their definitions."""
    task_means = [statistics.fmean(scores) for scores in tasks]
    pooled_scores = sorted(itertools.chain(*tasks))
    trim_count = len(pooled_scores) // 4
    return {
        "median": statistics.median(task_means),
        "mean": statistics.fmean(task_means),
        "iqm": statistics.fmean(pooled_scores[trim_count : len(pooled_scores) - trim_count]),
        "optimality_gap": statistics.fmean(max(0, 1 - score) for score in pooled_scores),
    }


def compute_reference_improvement(tasks, versus_tasks):
    """Return the mean over tasks of the probability that a score exceeds a `versus_tasks` score. A tie counts half."""
    probabilities = []
    for scores, versus_scores in zip(tasks, versus_tasks, strict=True):
        pairs = itertools.product(scores, versus_scores)
        probabilities.append(statistics.fmean((score > versus) + (score == versus) / 2 for score, versus in pairs))
    return statistics.fmean(probabilities)


def generate_tasks(rng, task_count):
    """Return random scores for each task, with unequal run counts and with ties."""
    tasks = []
    for _ in range(task_count):
        run_count = rng.randrange(2, 7)
        tasks.append(sorted(rng.randrange(-10, 40) / 20 for _ in range(run_count)))
    return tasks


def index_by_statistic(rows):
    """Return `rows` by (condition, statistic). The condition of a comparison is `condition>versus`."""
    rows_by_key = {}
    for row in rows:
        condition = f"{row['condition']}>{row['versus']}" if row.get("versus") else row["condition"]
        rows_by_key[condition, row["statistic"]] = row
    return rows_by_key


@pytest.mark.skipif(
    not ATARI_DIRECTORY.exists(), reason="the Atari 100k scores are third-party data, and are not in the repository"
)
def test_atari_aggregates_match_published_and_rliable_values(project):
    project.run_ledger("import", ATARI_DIRECTORY / "scores.csv")
    rows = index_by_statistic(project.get_table("scores", "human_normalised_score"))
    expected_rows = parse_csv_rows((ATARI_DIRECTORY / "expected.csv").read_text())
    assert len(expected_rows) == 31
    for expected in expected_rows:
        row = rows[expected["algorithm"], expected["metric"].replace("superhuman_games", "tasks_at_least_1")]
        # One reference value has three decimals only.
        value_tolerance = 5e-4 if expected["value"] == "1.046" else 1e-9
        assert row["value"] == pytest.approx(float(expected["value"]), abs=value_tolerance)
        if expected["ci_low"]:
            interval_tolerance = 0.01 if ">" in expected["algorithm"] else 0.005
            assert row["ci_low"] == pytest.approx(float(expected["ci_low"]), abs=interval_tolerance)
            assert row["ci_high"] == pytest.approx(float(expected["ci_high"]), abs=interval_tolerance)
        assert row["table_kind"] == "imported"
        assert row["disclosures"][0].startswith("imported from scores.csv")


@pytest.mark.parametrize(("seed", "is_lower_better"), [(0, False), (1, True)])
def test_sql_aggregates_match_reference_implementation(project, seed, is_lower_better):
    rng = random.Random(seed)
    tasks_by_condition = {condition: generate_tasks(rng, 5 + seed) for condition in "abc"}
    lines = ["algo,env,x", "a,t0,nan"]
    for condition, tasks in tasks_by_condition.items():
        for task_index, scores in enumerate(tasks):
            lines += [f"{condition},t{task_index},{score}" for score in scores]
    project.write_files({"s.csv": "\n".join(lines)})
    direction_option = ["--lower-is-better", "x"] if is_lower_better else []
    project.run_ledger("import", "s.csv", *direction_option)
    rows = index_by_statistic(project.get_table("s", "--resamples", "300"))

    for condition, tasks in tasks_by_condition.items():
        expected = compute_reference_aggregates(tasks)
        if is_lower_better:
            expected["optimality_gap"] = None
        assert {statistic: rows[condition, statistic]["value"] for statistic in expected} == pytest.approx(expected)
        nan_count = 1 if condition == "a" else 0
        assert rows[condition, "iqm"]["planned"] - rows[condition, "iqm"]["n"] == nan_count

    for condition, versus in itertools.permutations(tasks_by_condition, 2):
        row = rows[f"{condition}>{versus}", "probability_of_improvement"]
        higher, lower = (versus, condition) if is_lower_better else (condition, versus)
        expected_value = compute_reference_improvement(tasks_by_condition[higher], tasks_by_condition[lower])
        assert row["value"] == pytest.approx(expected_value)
        assert row["ci_low"] < row["value"] < row["ci_high"]
        assert (row["ci_low"] + row["ci_high"]) / 2 == pytest.approx(row["value"], abs=0.04)


def test_intervals_match_reference_bootstrap():
    rng = random.Random(0)
    tasks = generate_tasks(rng, 6)
    versus_tasks = generate_tasks(rng, 6)

    def resample_tasks(original_tasks):
        return [rng.choices(scores, k=len(scores)) for scores in original_tasks]

    samples = []
    for _ in range(6000):
        resampled_tasks = resample_tasks(tasks)
        sample = compute_reference_aggregates(resampled_tasks)
        sample["improvement"] = compute_reference_improvement(resampled_tasks, resample_tasks(versus_tasks))
        samples.append(sample)

    intervals = compute_aggregate_intervals(tasks, 20_000, 0)
    intervals["improvement"] = compute_improvement_interval(tasks, versus_tasks, 20_000, 0)
    assert intervals.keys() == samples[0].keys()
    for statistic, interval in intervals.items():
        quantiles = statistics.quantiles([sample[statistic] for sample in samples], n=40)
        assert interval == pytest.approx((quantiles[0], quantiles[-1]), abs=0.02)


@pytest.mark.parametrize("run_count", [40_000, 70_000])
def test_bootstrap_samples_large_task_uniformly(run_count):
    scores = [0.0] * (run_count // 2) + [1.0] * (run_count // 2)
    low, high = compute_aggregate_intervals([scores], 400, 0)["mean"]
    margin = 1.96 * 0.5 / run_count**0.5
    assert (low, high) == pytest.approx((0.5 - margin, 0.5 + margin), abs=margin / 4)


def test_study_aggregates_over_tasks_and_seed_determines_intervals(project):
    def get_aggregates(seed):
        return project.get_table("reach", "--show=aggregates", "--resamples=99", f"--seed={seed}")

    reports = {
        ("a", "x"): build_f1_reports(0.1, 0.5, 0.9),
        ("a", "y"): build_f1_reports(2, None, 1),
        ("b", "x"): build_f1_reports(0, 0.5, 0.2),
        ("b", "y"): build_f1_reports(0.3, 0.4, 0.7),
    }
    write_study(project, reports, 'metrics = [{ metric = "f1", better = "higher" }]\nshow = "aggregates"')
    stdout = project.run_runner("launch", ".", exit_code=1).stdout
    assert "IQM" in stdout
    assert "2/2    5/6" in stdout
    assert project.get_table()[0]["verdict"] == "pass"

    aggregates = get_aggregates(seed=0)
    assert get_aggregates(seed=0) == aggregates
    assert [row["ci_low"] for row in get_aggregates(seed=1)] != [row["ci_low"] for row in aggregates]
    rows = index_by_statistic(aggregates)
    assert (rows["a", "iqm"]["value"], rows["a", "iqm"]["is_best"]) == (pytest.approx(0.8), False)
    assert rows["a>b", "probability_of_improvement"]["value"] == pytest.approx((6.5 / 9 + 1) / 2)


def test_imported_scores_can_be_checked_replaced_with_disclosure_and_shared(project, make_project):
    latex_command = ["table", "paper", "--format", "latex", "--resamples", "50"]
    project.write_files({"paper.csv": SCORES_CSV})
    project.run_ledger("import", "paper.csv")
    assert "already imported" in project.run_ledger("import", "paper.csv").stderr
    original_latex = project.run_ledger(*latex_command).stdout
    assert "imported from paper.csv" in original_latex

    project.write_files({"paper.csv": SCORES_CSV.replace("0.5", "0.7"), "paper.tex": original_latex})
    project.run_ledger("table", "paper", "--check", "paper.tex")
    project.run_ledger("import", "paper.csv")
    project.run_ledger("table", "paper", "--check", "paper.tex", exit_code=1)

    project.run_ledger("export", "all.zip")
    recipient = make_project("recipient")
    recipient.run_ledger("pull", project.root / "all.zip")
    assert "ok: 0 faults" in recipient.run_ledger("verify").stdout
    rows = recipient.get_table("paper")
    assert "replaces 1 earlier import" in rows[0]["disclosures"][1]
    state = original_latex.split("Ledger state ")[1].split()[0]
    assert recipient.run_ledger(*latex_command, "--at", state).stdout == original_latex

    query = recipient.run_ledger("table", "paper", "--sql").stdout
    sql_rows = json.loads(recipient.run_ledger("sql", "-", "--format=json", stdin=query).stdout)
    assert [row["value"] for row in sql_rows] == [row["value"] for row in rows]
    assert "did you mean 'paper'?" in recipient.run_ledger("table", "papre", exit_code=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeff" + SCORES_CSV.replace("\n", "\r\n\r\n"), id="BOM, CRLF and empty lines"),
        pytest.param(SCORES_CSV.replace(",", ";").replace(".", ","), id="decimal commas"),
        pytest.param("Table 1: results, by method\n\n" + SCORES_CSV.replace(",", "\t"), id="title and tabs"),
        pytest.param(
            SCORES_CSV.replace("method,task,seed", " Algorithm ,GAME,Run")
            .replace(",", " , ")
            .replace("-", "\N{MINUS SIGN}"),
            id="other headers, padding and minus sign",
        ),
        pytest.param(
            "".join(f"{index or ''},{line},\n" for index, line in enumerate(SCORES_CSV.splitlines())),
            id="index column and trailing commas",
        ),
        pytest.param(SCORES_CSV.replace("0,\n", "0,NaN\n").replace("1250.25", '"1.25025E3"'), id="NaN and exponent"),
    ],
)
def test_csv_dialects_give_same_scores(tmp_path, text):
    path = tmp_path / "scores.csv"
    path.write_bytes(text.encode())
    score_file = read_score_file(path, {})
    assert score_file.axes["condition"] == ["A", "A", "B", "B"]
    assert score_file.axes["task"] == ["push", "push", "push", "pull"]
    assert score_file.metrics == {"score": [0.5, 1250.25, None, -2]}


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("1250.25", '"1,250"', "line 3 has score = '1,250'"),
        ("1250.25", "1,250.25", "line 3 has 5 fields"),
        ("0.5", "50%", "line 2 has score = '50%'"),
        ("push,1", "push,0", "lines 2 and 3 are the same run"),
        ("B,pull", "b,pull", "are they one condition"),
        ("B,pull", "B.,pull", "are they one condition"),
        ("B,pull", "B,", "line 5 has no task"),
        ("task", "level", "name another with --task"),
        ("method", "model", "name another with --condition"),
    ],
)
def test_ambiguous_score_file_is_rejected(tmp_path, old, new, expected_message):
    path = tmp_path / "scores.csv"
    path.write_text(SCORES_CSV.replace(old, new))
    with pytest.raises(BadInput, match=expected_message):
        read_score_file(path, {})
