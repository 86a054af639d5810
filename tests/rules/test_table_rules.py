"""Tables. Each test tries to produce a table that violates one rule of docs/rules.md."""

import math

from table_helpers import (
    FORMATS,
    build_f1_reports,
    edit_and_freeze,
    get_table_cells,
    get_validation_error,
    render_table,
    write_study,
)

PASS_SETTINGS = 'metrics = ["f1"]\nsuccess = ["f1 >= 0.8"]\npass = "2/3"\n'
DIAGNOSTIC_TABLE = '[tables.all]\nstage = "eval"\ndiagnostic = true\nmetrics = ["f1"]\n'


def get_verdicts(project):
    """Return the count of successful seeds and the verdict of each row."""
    return [(row["succeeded"], row["verdict"]) for row in project.get_table()]


def test_rule_04_gate_metric_never_enters_table(project):
    gate = '[gates.smoke]\nrun = "cp reports/smoke.json metrics.json"'
    write_study(project, {"ours": build_f1_reports(0.1)}, f'metrics = ["f1"]\n{gate}', stage_keys='needs = "smoke"')
    project.write_files({"reports/smoke.json": '{"f1": 1}', "best.table.sql": "select max(value) as best from results"})
    assert "is a gate, and a table needs a stage" in get_validation_error(project, 'stage = "eval"', 'stage = "smoke"')
    project.run_runner("launch", ".")
    assert project.get_table()[0]["f1"]["per_seed"] == [0.1]
    assert get_table_cells(project, "--query", "best.table.sql") == [["best"], ["0.1"]]


def test_rule_17_variant_is_never_pooled_with_default_or_labelled_as_it(project):
    tables = f'{PASS_SETTINGS}conditions = {{ grail = "Ours" }}\n{DIAGNOSTIC_TABLE}'
    reports = {"grail": build_f1_reports(0.1, 0.2, 0.3), "shaped": build_f1_reports(1, 1, 1)}
    write_study(project, reports, tables, study_keys='diagnostic = ["shaped"]')
    assert "'shaped' is diagnostic" in get_validation_error(project, 'grail = "Ours"', 'shaped = "Ours"')
    label_errors = {"Grail ": "cannot be labelled as the condition 'grail'", "ours": "has a row called"}
    for label, expected_message in label_errors.items():
        labelled_settings = f'diagnostic = true\nconditions.shaped = "{label}"'
        assert expected_message in get_validation_error(project, "diagnostic = true", labelled_settings)
    duplicate_labels = 'true\nconditions = { grail = "A", shaped = "A" }'
    assert "2 are labelled 'A'" in get_validation_error(project, "true", duplicate_labels)
    project.edit_file("study.toml", 'conditions = { grail = "Ours" }', "")
    project.write_files({"pooled.table.sql": "select avg(value) as f1, count(*) as n from cell_results"})
    project.run_runner("launch", ".")
    assert [row["condition"] for row in project.get_table("reach", "main")] == ["grail"]
    assert [row[0] for row in get_table_cells(project, "all")] == ["condition", "grail", "shaped (diagnostic)"]
    assert get_table_cells(project, "--query", "pooled.table.sql")[1] == ["0.2", "3"]


def test_rule_18_deviation_is_printed_with_every_table(project):
    tables = 'metrics = ["f1"]\n[tables.custom]\nquery = "custom.table.sql"'
    write_study(project, {"ours": build_f1_reports(0.9)}, tables, study_keys='deviations = ["control at 30 Hz"]')
    project.write_files({"custom.table.sql": "select value from results"})
    assert project.run_runner("launch", ".").stdout.count("deviation: control at 30 Hz") == 2
    for output_format in FORMATS[1:]:
        assert render_table(project, output_format=output_format).count("deviation: control at 30 Hz") == 2
    for arguments in (["main", "--show", "aggregates"], ["--query", "custom.table.sql"]):
        assert "deviation: control at 30 Hz" in render_table(project, *arguments)
    lines = render_table(project, "main", output_format="latex").splitlines()
    project.write_files({"main.tex": "\n".join(line for line in lines if "30 Hz" not in line)})
    stderr = project.run_ledger("table", "reach", "--check", "main.tex", exit_code=1).stderr
    assert "it is missing the deviation" in stderr
    edit_and_freeze(project, 'deviations = ["control at 30 Hz"]', "")
    assert "version 1 declared as a deviation, and this one does not: control at 30 Hz" in render_table(project, "main")


def test_rule_25_added_and_dropped_seeds_are_disclosed(project):
    write_study(project, {"ours": build_f1_reports(0.9, None, 0.7, 0.95)}, 'metrics = ["f1"]\nsuccess = ["f1 >= 0.8"]')
    project.edit_file("study.toml", "[0, 1, 2, 3]", "[0, 1, 2]")
    project.run_runner("launch", ".", exit_code=1)
    assert get_table_cells(project)[1] == ["ours", "2/3", "1/3", "fail", "0.8 ± 0.14 (n=2)"]
    project.edit_file("study.toml", "[0, 1, 2]", "[0, 3]")
    assert "seeds: [0, 1, 2] → [0, 3]" in project.run_runner("launch", ".", exit_code=3).stderr
    project.run_runner("freeze", ".", "--reason", "better seeds")
    project.run_runner("launch", ".")
    [row] = project.get_table()
    assert (row["verdict"], row["post_hoc"], row["first_verdict"]) == ("pass", True, "fail")
    expected = {"version 2 added the seed 3", "version 2 dropped the seeds 1, 2", "version 1 had ours 1/3 (fail)"}
    assert expected <= set(row["disclosures"])


def test_rule_26_seed_succeeds_only_if_every_threshold_is_met_by_finite_values(project):
    reports = [
        {"a": 1, "b": 0},
        {"a": 0, "b": 1},
        {"a": math.nan, "b": 1},
        {"a": math.inf, "b": 1},
        {"b": 1},
        {"a": [1, math.nan, 1], "b": 1},
        {"a": "yes", "b": 1},
        {"a": 1, "b": 1},
    ]
    write_study(project, {"ours": reports}, 'metrics = ["c"]\nsuccess = ["mean(a) >= 1", "b >= 1"]\npass = "2/8"')
    project.run_runner("launch", ".")
    [row] = project.get_table()
    assert [seed["succeeded"] for seed in row["seeds"]] == [False] * 7 + [True]
    assert row["verdict"] == "fail"
    assert row["disclosures"] == ["eval ours seed 7 met every check, but has no finite c"]


def test_rule_27_verdict_needs_every_seed_finished_and_k_of_n(project):
    reports = {
        "good": build_f1_reports(0.9, 0.9, 0.1),
        "poor": build_f1_reports(0.1, 0.1, 0.9),
        "crashed": build_f1_reports(0.9, 0.9, None),
    }
    write_study(project, reports, PASS_SETTINGS)
    project.run_runner("launch", ".", "--seed", "0", "--seed", "1")
    assert get_verdicts(project) == [(2, "incomplete"), (0, "incomplete"), (2, "incomplete")]
    assert 'must be "k/3"' in get_validation_error(project, '"2/3"', '"2/2"')
    project.run_runner("launch", ".", exit_code=1)
    assert get_verdicts(project) == [(2, "pass"), (1, "fail"), (2, "fail")]


def test_rule_28_changed_threshold_gives_post_hoc_verdict_with_first_verdict(project):
    write_study(project, {"ours": build_f1_reports(0.9, 0.7, 0.7)}, PASS_SETTINGS, stage_keys='checks = ["f1 <= 1"]')
    project.run_runner("launch", ".")
    edit_and_freeze(project, '["f1 >= 0.8"]', '{ touch = "f1>=0.80" }\nconditions.ours = "Ours"')
    assert get_table_cells(project)[1][3] == "fail"
    project.edit_file("study.toml", "0.80", "0.6")
    project.run_runner("launch", ".", exit_code=3)
    edit_and_freeze(project, "[tables.main]", "[tables.fresh]")
    assert get_table_cells(project)[1][2:4] == ["3/3", "pass (post hoc; first: fail)"]

    # The verdict stays post hoc in a further version, and with the first threshold but a lower `pass`.
    edit_and_freeze(project, "f1>=0.6", "f1 >= 0.65")
    expected = {"post hoc: in version 1 a seed succeeded if f1 >= 0.8", "by the checks of version 1, ours has 1/3"}
    assert expected <= set(project.get_table()[0]["disclosures"])
    project.edit_file("study.toml", "0.65", "0.8")
    edit_and_freeze(project, '"2/3"', '"1/3"')
    table_text = render_table(project)
    assert "pass (post hoc; first: fail)" in table_text
    assert "a row needed 2/3" in table_text

    project.edit_file("study.toml", '"1/3"', '"2/3"')
    edit_and_freeze(project, "f1 <= 1", "f1 <= 2")
    [row] = project.get_table()
    assert row["post_hoc"]
    assert "post hoc: in version 1 its stages checked f1 <= 1" in row["disclosures"]


def test_rule_30_three_seeds_give_per_seed_values_median_and_range_but_no_interval(project):
    reports = {"ours": build_f1_reports(0.9, 0.99, 0.7), "base": build_f1_reports(0.1, 0.2, 0.3)}
    write_study(project, reports, PASS_SETTINGS + 'show = "seeds"')
    project.run_runner("launch", ".")
    assert get_table_cells(project)[1:5] == [
        ["ours", "0", "completed", "yes", "0.9", ""],
        ["ours", "1", "completed", "yes", "0.99", ""],
        ["ours", "2", "completed", "no", "0.7", r"f1 \>= 0.8"],
        ["ours", "all", "3/3", "2/3: pass", r"**0.9 \[0.7, 0.99\] (n=3)**", ""],
    ]
    assert project.get_table()[0]["f1"]["per_seed"] == [0.9, 0.99, 0.7]
    aggregates = project.get_table("reach", "--show", "aggregates")
    assert {(row["ci_low"], row["ci_high"]) for row in aggregates} == {(None, None)}
    assert "probability_of_improvement" not in {row["statistic"] for row in aggregates}


def test_rule_31_added_and_omitted_conditions_are_disclosed(project):
    write_study(project, {"ours": build_f1_reports(0.1, 0.1, 0.9), "extra": build_f1_reports(1, 1, 1)}, PASS_SETTINGS)
    project.edit_file("study.toml", "conditions.extra = {}", "# placeholder")
    project.run_runner("launch", ".")
    project.edit_file("study.toml", "# placeholder", "conditions.extra = {}")
    project.run_runner("launch", ".", exit_code=3)
    edit_and_freeze(
        project, 'pass = "2/3"', f'pass = "2/3"\nconditions = ["extra"]\n{DIAGNOSTIC_TABLE}', "one more idea"
    )
    project.run_runner("launch", ".")
    [row] = project.get_table("reach", "main")
    assert row["disclosures"] == [
        "planned, and in no main table: ours",
        "version 2 added the condition extra",
        "version 1 had ours 1/3 (fail)",
        "version 2 was opened because: one more idea",
    ]


def test_rule_32_first_failures_are_counted_over_planned_seeds_and_episodes(project):
    success = {"reached": 1, "held": 1, "contact": 50}
    hold_failure = {"reached": 1, "held": 0, "contact": 10}
    both_failures = {"reached": 0, "held": 0, "contact": 0}
    reach_failure = {"reached": 0, "held": 1, "contact": 0}
    reports = [
        [success] * 4,
        [success, hold_failure, hold_failure],
        [both_failures, reach_failure, success, hold_failure],
        None,
        [success] * 4,
    ]
    episodes = '{ count = 4, success = { reach = "reached == 1", hold = "held == 1" }, frames.contact = 50 }'
    table = 'success = { reach = "min(reached) == 1", hold = "min(held) == 1" }'
    write_study(project, {"ours": reports}, table, stage_keys=f"episodes = {episodes}")
    seed_options = [f"--seed={seed}" for seed in range(4)]
    project.run_runner("launch", ".", *seed_options, exit_code=1)
    header, row = get_table_cells(project)
    assert dict(zip(header, row, strict=True)) == {
        "condition": "ours",
        "completed": "3/5",
        "succeeded": "1/5",
        "verdict": "incomplete",
        "seeds first failed at": "eval failed 1/5, reach 1/5, hold 1/5, unfinished 1/5",
        "episodes": "6/20",
        "unreported": "9/20",
        "episodes first failed at": "reach 2/20, hold 3/20",
        "contact frames": "330/1000",
    }


def test_rule_33_exec_run_imported_run_and_imported_score_never_enter_main_table(project):
    write_study(project, {"ours": build_f1_reports(0.1, 0.2)}, 'metrics = ["f1"]')
    project.run_runner("launch", ".", "--seed", "0")
    project.write_files(
        {"old.table.sql": "select max(value) as best from results", "reach.csv": "method,task,f1\nours,a,1"}
    )
    project.run_runner("exec", "--name", "reach/eval ours seed 1", "sh", "-c", """echo '{"f1": 1}' > metrics.json""")
    assert project.query_column("select max(value) from results") == [1]
    project.write_files({"logs/old/model_9.pt": "weights", "logs/old/params/agent.yaml": "seed: 1"})
    project.run_ledger("import", "logs")
    assert "never part of a study's tables" in project.run_ledger("import", "reach.csv", exit_code=2).stderr
    project.run_ledger("import", "reach.csv", "--name", "old")
    assert project.get_table()[0]["f1"]["per_seed"] == [0.1, None]
    assert get_table_cells(project, "--query", "old.table.sql")[1] == ["0.1"]
    project.write_files({"old.table.sql": "from imported_scores"})
    stderr = project.run_ledger("table", "reach", "--query", "old.table.sql", exit_code=2).stderr
    assert "imported_scores does not exist" in stderr


def test_rule_34_superseded_condition_is_demoted_with_reason_and_never_deleted(project, make_project):
    write_study(project, {"legacy": build_f1_reports(1, 1, 1), "ours": build_f1_reports(0.9, 0.9, 0.9)}, PASS_SETTINGS)
    project.run_runner("launch", ".")
    assert "the reason is empty" in project.run_ledger("demote", "reach", "legacy", "--reason", " ", exit_code=2).stderr
    stderr = project.run_ledger("demote", "reach", "legasy", "--reason", "old", exit_code=2).stderr
    assert "did you mean 'legacy'?" in stderr
    project.run_ledger("demote", "reach", "legacy", "--reason", "replaced by ours")
    # After the best row is demoted, no other row is marked in bold as the best.
    scores = [(row[0], row[4]) for row in get_table_cells(project)[1:]]
    assert scores == [("ours", "0.9 ± 0 (n=3)"), ("legacy (demoted)", "1 ± 0 (n=3)")]
    assert "nothing is outstanding" in project.run_runner("launch", ".").stderr
    project.run_ledger("export", "all.zip", "--study", "reach")
    other_project = make_project("other")
    other_project.run_ledger("pull", project.root / "all.zip")
    assert "ok: 0 faults" in project.run_ledger("verify").stdout
    assert "ok: 0 faults" in other_project.run_ledger("verify").stdout
    assert other_project.get_table()[1]["disclosures"] == ["the condition legacy was demoted because: replaced by ours"]
    edit_and_freeze(project, "conditions.legacy = {}", "")
    table_text = render_table(project)
    assert "dropped the condition legacy" in table_text
    assert "legacy 3/3 (pass)" in table_text


def test_rule_35_proxy_metric_is_marked_and_excluded_from_main_tables(project):
    tables = 'metrics = ["f1"]\n[tables.forces]\nstage = "eval"\ndiagnostic = true\nmetrics = ["max(force)"]'
    episodes = 'episodes = { count = 1, success = "force > 1", frames.force = 5 }'
    write_study(project, {"ours": [{"f1": 0.5, "force": 3}]}, tables, 'proxies = ["force"]', episodes)
    project.write_files({"a.table.sql": "from results where name = 'force'", "b.table.sql": "select name from results"})
    for settings in (
        'metrics = [{ metric = "mean(`force`)", label = "Contact" }]',
        'success.touch = "1 < force"',
        'metrics = ["episodes/success_rate", "frames/force/rate"]',
        '[tables.custom]\nquery = "a.table.sql"',
    ):
        assert "is a proxy" in get_validation_error(project, 'metrics = ["f1"]', settings)
    project.run_runner("launch", ".")
    assert get_table_cells(project, "main")[0][4:] == ["f1"]
    assert get_table_cells(project, "forces")[0][4] == "max(force) (proxy)"
    assert "force is a proxy metric" in project.get_table("reach", "forces")[0]["disclosures"]
    proxy_names = {"force", "episodes/succeeded", "frames/force"}
    assert proxy_names <= set(project.query_column("select name from results"))
    table_names = {name for [name] in get_table_cells(project, "--query", "b.table.sql")}
    assert "f1" in table_names
    assert table_names.isdisjoint(proxy_names)
