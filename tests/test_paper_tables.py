"""Tables for a paper: row selection, labels, LaTeX, `--check`, `--at`, traces and SQL export."""

import json
import random
import re

import duckdb
import pytest
from project import REPO, Project
from table_helpers import (
    FORMATS,
    TEXT_FORMATS,
    build_f1_reports,
    edit_and_freeze,
    get_table_cells,
    get_validation_error,
    parse_csv_rows,
    render_table,
    write_study,
)

from ledger.store.chain import RawEvent, build_chain
from ledger.store.record import StreamRecord
from ledger.tables.latex import escape_latex, format_tabular
from ledger.tables.state import LedgerState

LADDER_TABLES = """
conditions = { full = "Ours", base = "PPO" }
tasks = { pull = "Pull", push = "Push" }
metrics = ["f1", { metric = "cost", label = "Cost (J)", better = "lower", digits = 2 }]
success = ["0.5 <= f1"]
[tables.ablation]
stage = "eval"
success = ["finite(f1)"]
conditions = ["base", "half", "full"]
tasks = ["push"]
metrics = ["mean(f1)"]
[tables.custom]
query = "custom.table.sql"
"""
PIVOT_QUERY = (
    "pivot (select condition, task, value from cell_results where name = 'f1') on task using max(value) order by 1;"
)


def build_f1_and_cost_reports(*values):
    return [{"f1": value, "cost": 10 * value} for value in values]


@pytest.fixture(scope="module")
def ladder_study(tmp_path_factory):
    """A launched study with two ladders and a query table, in which seed 1 of `full` on `pull` failed."""
    reports = {
        ("base", "push"): build_f1_and_cost_reports(0.1, 0.3),
        ("base", "pull"): build_f1_and_cost_reports(0.8, 0.6),
        ("half", "push"): build_f1_and_cost_reports(0.4, 0.4),
        ("half", "pull"): build_f1_and_cost_reports(0.4, 0.4),
        ("full", "push"): build_f1_and_cost_reports(0.9, 0.7),
        ("full", "pull"): [*build_f1_and_cost_reports(0.9), None],
    }
    project = Project(tmp_path_factory.mktemp("ladders") / "lab")
    write_study(project, reports, LADDER_TABLES)
    query_text = f"\ufeff-- Is this a comment; or not?\r\n{PIVOT_QUERY} -- done\r\n"
    project.write_files({"custom.table.sql": query_text.encode()})
    project.run_runner("launch", ".", "--jobs", "2", exit_code=1)
    return project


def select_keys(row, keys):
    return {key: row[key] for key in keys}


def check_paper(project, path, exit_code=0):
    """Return the stderr of `ledger table --check` for the file at `path`."""
    return project.run_ledger("table", "reach", "--check", path, exit_code=exit_code).stderr


def test_ladders_share_runs_and_only_complete_rows_are_bold(ladder_study):
    assert [[*row[:2], *row[5:]] for row in get_table_cells(ladder_study, "main")] == [
        ["condition", "task", "f1 ↑", "Cost (J) ↓"],
        ["Ours", "Pull", "0.9 (n=1)", "9.00 (n=1)"],
        ["Ours", "Push", "**0.8 ± 0.14 (n=2)**", "8.00 ± 1.41 (n=2)"],
        ["PPO", "Pull", "0.7 ± 0.14 (n=2)", "**7.00 ± 1.41 (n=2)**"],
        ["PPO", "Push", "0.2 ± 0.14 (n=2)", "**2.00 ± 1.41 (n=2)**"],
    ]
    ablation = ladder_study.get_table("reach", "ablation")
    assert [(row["condition"], row["best_mean"]) for row in ablation] == [("base", []), ("half", []), ("full", [])]
    assert ablation[0]["disclosures"] == ["planned, and in no main table: half pull"]
    seed_rows = parse_csv_rows(render_table(ladder_study, "main", "--show", "seeds", output_format="csv"))
    assert [(row["f1 value"], row["first_failure"]) for row in seed_rows[:2]] == [("0.9", ""), ("", "eval failed")]


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('"half", "full"', '"halve"', "did you mean 'half'?"),
        ('"lower"', '"low"', "did you mean 'lower'?"),
        ('["push"]', "[]", "at least one task"),
        ('"custom.table.sql"', '"missing.sql"', "there is no file"),
        ("seeds =", 'diagnostic = ["bas"]\nseeds =', "did you mean 'base'?"),
    ],
)
def test_launch_rejects_invalid_table_declaration(ladder_study, old, new, expected_message):
    assert expected_message in get_validation_error(ladder_study, old, new)


def test_exported_sql_gives_same_numbers_from_database_file(ladder_study):
    def execute_exported_sql(*arguments):
        with duckdb.connect(ladder_study.root / "ledger.duckdb", read_only=True) as connection:
            result = connection.sql(render_table(ladder_study, *arguments, "--sql"))
            rows = [dict(zip(result.columns, values, strict=True)) for values in result.fetchall()]
        assert rows
        return rows

    ladder_study.run_ledger("refresh")

    # The SQL has one row for each row and metric of the table.
    expected_rows = []
    for row in ladder_study.get_table("reach", "main"):
        counts = select_keys(row, ["condition", "task", "planned", "succeeded", "verdict"])
        expected_rows += [counts | row["f1"], counts | row["cost"]]
    assert [select_keys(row, expected_rows[0]) for row in execute_exported_sql("main")] == expected_rows

    custom_rows = ladder_study.get_table("reach", "custom")
    assert execute_exported_sql("custom") == [select_keys(row, ["condition", "pull", "push"]) for row in custom_rows]

    expected_values = [row["value"] for row in ladder_study.get_table("reach", "main", "--show", "aggregates")]
    assert [row["value"] for row in execute_exported_sql("main", "--show", "aggregates")] == expected_values

    assert "name one: main, ablation, custom" in ladder_study.run_ledger("table", "reach", "--sql", exit_code=2).stderr


@pytest.mark.parametrize("output_format", FORMATS)
def test_check_accepts_printed_table_and_rejects_edited_number(ladder_study, tmp_path, output_format):
    paper_path = tmp_path / "paper"
    text = render_table(ladder_study, output_format=output_format)
    if output_format in TEXT_FORMATS:
        text = f"Results\n| an | earlier table | \\\\\n{text}\nThe end\n"
    paper_path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert check_paper(ladder_study, paper_path).count("matches the ledger") == 3

    paper_path.write_text(text.replace("0.4", "0.5", 1))
    stderr = check_paper(ladder_study, paper_path, exit_code=1)
    assert re.search(r"table ablation in .* does not match.*\n.*-.*half.*0\.5.*\n.*\+.*half.*0\.4", stderr)


def test_table_with_hidden_columns_shows_missing_seed_and_can_be_checked(ladder_study, tmp_path):
    hide_options = [f"--hide={name}" for name in ("completed", "verdict", "Cost (J)", "n")]
    latex = render_table(ladder_study, "main", *hide_options, output_format="latex")
    assert "Ours & Pull & 1/2 & 0.9 (n=1) \\\\\nOurs & Push & 2/2 & \\textbf{0.8 $\\pm$ 0.14} \\\\" in latex
    assert "n is 2 unless shown" in latex

    paper_path = tmp_path / "paper.tex"
    for old, new, exit_code in (
        (r"\textbf{0.8 $\pm$ 0.14}", r"0.8  $\pm$ 0.14", 0),
        (r"0.2 $\pm$ 0.14", r"\textbf{0.2 $\pm$ 0.14}", 1),
        (" (n=1)", "", 1),
        ("PPO & Pull", "% PPO & Pull", 1),
    ):
        assert old in latex
        paper_path.write_text(latex.replace(old, new))
        check_paper(ladder_study, paper_path, exit_code)
    stderr = ladder_study.run_ledger("table", "reach", "--hide", "verdic", exit_code=2).stderr
    assert "did you mean 'verdict'?" in stderr


def test_unjudged_version_has_no_verdict(project):
    write_study(project, {"ours": build_f1_reports([0, 1], [0, 1])}, 'success = "f1 >= 0.8"')
    project.run_runner("launch", ".", exit_code=2)
    edit_and_freeze(project, "f1 >=", "last(f1) >=")
    [row] = project.get_table()
    assert (row["verdict"], row["post_hoc"], row["disclosures"][0]) == ("pass", False, "version 1 had ours (unjudged)")

    edit_and_freeze(project, "last(f1)", "max(f1)")
    text = render_table(project, "--hide", "verdict")
    assert "ours is pass (post hoc; first: pass)." in text
    assert "0/2" not in text


def test_first_verdict_comes_from_last_version_with_first_rule(project):
    write_study(project, {"ours": build_f1_reports(0.9, 0.1)}, 'success = "f1 >= 0.8"')
    project.run_runner("launch", ".", "--seed=0")
    edit_and_freeze(project, "success =", 'metrics = ["`f1`"]\nsuccess =')
    project.run_runner("launch", ".")
    edit_and_freeze(project, "0.8", "0.1")
    assert [row[3:] for row in get_table_cells(project)] == [
        ["verdict", "f1 ↑"],
        ["pass (post hoc; first: fail)", "0.5 ± 0.57 (n=2)"],
    ]


def test_ledger_state_reproduces_table_and_only_changed_numbers_fail_check(project, make_project):
    write_study(project, {"ours": build_f1_reports(0.2, 0.4, 0.9)}, 'metrics = ["f1"]')
    project.run_runner("launch", ".", "--seed=0", "--seed=1")
    original_latex = render_table(project, output_format="latex")
    state = re.search(r"Ledger state (\S+)", original_latex)[1]
    project.write_files({"docs/main.tex": original_latex})

    edit_and_freeze(project, "[tables.main]", '[tables.other]\nstage = "eval"\n[tables.main]', "another table")
    stderr = check_paper(project, "docs/main.tex")
    assert "matches the ledger" in stderr
    assert "does not disclose: version 2 was opened" in stderr

    project.run_runner("launch", ".")
    stderr = check_paper(project, "docs/main.tex", exit_code=1)
    assert "-ours | 2/3" in stderr
    assert "+ours | 3/3" in stderr
    assert f"--at {state}" in stderr

    project.run_ledger("export", "all.zip")
    recipient = make_project("recipient")
    recipient.run_ledger("pull", project.root / "all.zip")
    assert render_table(project, "--at", state, output_format="latex") == original_latex
    assert render_table(recipient, "--at", state, output_format="latex") == original_latex

    unknown_state = state[:-1] + ("1" if state.endswith("0") else "0")
    stderr = project.run_ledger("table", "reach", "--at", unknown_state, exit_code=2).stderr
    assert "does not contain the state" in stderr
    assert "contains no table of reach" in check_paper(project, "study.toml", exit_code=2)


@pytest.mark.parametrize("seed", range(3))
def test_ledger_state_is_resolved_after_pulls_and_out_of_order_seals(seed):
    rng = random.Random(seed)
    streams = []
    store_indexes = []
    for index in range(90):
        store_index = rng.randrange(3)
        end_time = int((index + rng.uniform(0, 6)) * 1000)
        stream_id = f"{index:016x}"
        lines, _ = build_chain(stream_id, [RawEvent("retry", {"store": f"{store_index:016x}"}, end_time)])
        streams.append(StreamRecord("study", stream_id, lines, "sealed"))
        store_indexes.append(store_index)

    for _ in range(10):
        # Each store had sent a prefix of its streams, whatever their end times.
        last_sent_indexes = [rng.randrange(90) for _ in range(3)]
        sent_streams = [
            stream for index, stream in enumerate(streams) if index <= last_sent_indexes[store_indexes[index]]
        ]
        state = LedgerState(lambda _: True)
        state.filter_streams(sent_streams)
        assert LedgerState(lambda _: True, state.name).filter_streams(streams) == sent_streams


def test_trace_links_cell_to_runs_checkpoints_and_gates(completed_study):
    trace = {row["label"]: row for row in completed_study.get_table("reach", "--show", "trace")}
    assert trace["smoke"]["checks"] == [{"expression": "reload_error <= 1e-5", "value": 0, "passed": True}]
    [row] = completed_study.get_table()
    eval_run_ids = completed_study.query_column("select run_id from runs where stage = 'eval' order by seed")
    assert len(eval_run_ids) == 3
    assert [trace[seed["label"]]["run_id"] for seed in row["seeds"]] == eval_run_ids

    [train_output] = trace["train seed 1"]["made"]
    [eval_input] = trace["eval seed 1"]["used"]
    checkpoint_hash = train_output["blake3"]
    assert eval_input["blake3"] == checkpoint_hash
    assert completed_study.get_blob_path(checkpoint_hash).read_bytes() == b"weights 1 0.001"
    assert f"policy {checkpoint_hash[:12]}" in render_table(completed_study, "--show", "trace")


def test_table_named_like_view_renders_during_run(project):
    write_study(project, {"ours": build_f1_reports(1)}, 'metrics = ["f1"]')
    project.edit_file("study.toml", "[tables.main]", "[tables.metrics]")
    project.edit_file("study.toml", "cp reports/{condition}-any-{seed}.json metrics.json", "python print_table.py")
    script = """
        import ledger, subprocess
        ledger.start().log({"f1": 1})
        subprocess.run(["ledger", "table", "reach"], check=True)
    """
    project.write_files({"print_table.py": script})
    assert "incomplete" in project.run_runner("launch", ".").stderr


def test_pulled_query_cannot_access_files(project, make_project, tmp_path):
    secret_path = tmp_path / "secret.csv"
    secret_path.write_text("word\nhunter2\n")
    log_path = tmp_path / "log.csv"
    queries = {
        "read_function": f"from read_csv('{secret_path}')",
        "read_path": f"from '{secret_path}'",
        "write": f"copy (select 1) to '{secret_path}'",
        "injection": f"select 'é'); copy (select 1) to '{secret_path}'; from (select 1",
        "logging": f"from enable_logging(storage = 'file', storage_path = '{log_path}')",
    }
    tables = "".join(f'[tables.{name}]\nquery = "{name}.table.sql"\n' for name in queries)
    write_study(project, {"ours": build_f1_reports(1)}, tables)
    project.write_files({f"{name}.table.sql": query for name, query in queries.items()})
    project.run_runner("launch", ".", "eval")
    project.run_ledger("export", "all.zip")
    recipient = make_project("recipient")
    recipient.run_ledger("pull", project.root / "all.zip")

    for name in queries:
        result = recipient.run_ledger("table", "reach", name, exit_code=2)
        assert f"table {name}" in result.stderr
        assert "hunter2" not in result.stdout + result.stderr
    assert secret_path.read_text() == "word\nhunter2\n"
    assert not log_path.exists()


def test_declared_query_is_frozen_with_study(project):
    write_study(project, {"ours": build_f1_reports(0.2, 0.4)}, '[tables.custom]\nquery = "custom.table.sql"')
    project.write_files({"custom.table.sql": "select min(value) as f1 from results"})
    project.run_runner("launch", ".")
    project.edit_file("custom.table.sql", "min", "max")
    assert get_table_cells(project, "custom")[1] == ["0.2"]
    assert "tables.custom.query" in project.run_runner("launch", ".", exit_code=3).stderr
    assert "not frozen with the study" in render_table(project, "--query", "custom.table.sql")

    project.run_runner("freeze", ".", "--reason", "the best seed")
    [row] = project.get_table("reach", "custom")
    assert row["f1"] == 0.4
    assert "post hoc: its query has changed since version 1" in row["disclosures"]


def test_documented_example_runs_with_excluded_cell(project):
    study, query = re.findall(r"```(?:toml|sql)\n(.*?)```", (REPO / "docs/tables.md").read_text(), re.DOTALL)
    episode = {"reached": True, "angle": 0.6, "fell": False, "contact": 150, "energy": 2, "net_force": 1}
    script = f"import json; json.dump([{episode}] * 3, open('metrics.json', 'w'))"
    exclusion = 'exclude = [{ condition = "ppo", task = "pull", reason = "it has no gripper" }]\n'
    project.write_files({"study.toml": exclusion + study, "cost.table.sql": query, "evaluate.py": script})
    project.run_runner("launch", ".", "--seed", "0")

    rows = project.get_table("door", "main")
    assert [(row["condition"], row["task"]) for row in rows] == [("ours", "push"), ("ours", "pull"), ("ppo", "push")]
    assert "ppo is not planned on pull: it has no gripper" in rows[2]["disclosures"]
    assert {"kind": "frames", "name": "contact", "count": 450, "planned": 3600} in rows[2]["tallies"]
    cost_rows = project.get_table("door", "cost")
    assert [(row["planned"], row["n"], row["energy"]) for row in cost_rows] == [(6, 2, 4), (3, 1, 2)]


def test_exploratory_study_has_no_pass_verdict(project):
    write_study(project, {"ours": build_f1_reports(1)}, 'success = "f1 >= 0.5"', study_keys="exploratory = true")
    project.run_runner("launch", ".")
    [row] = project.get_table()
    assert (row["succeeded"], row["verdict"], row["table_kind"]) == (1, "exploratory", "exploratory")
    assert "this table is exploratory" in render_table(project, output_format="latex")


@pytest.mark.requires("latex")
def test_latex_compiles_with_special_characters_in_names(project):
    name = "[*] \\input{x} $a_b^c$ & 100% #1 ~<|>\"' ^^M \n\n \x1b é ß λ Ω 鸭 😀 \\end{tabular}"
    quoted_name = json.dumps(name, ensure_ascii=False)
    table_keys = [
        f"conditions = {{ a = {quoted_name}, b = 'b' }}",
        f'metrics = [{{ metric = "f1", label = {quoted_name}, better = "higher" }}]',
        f"success = {{ {quoted_name} = 'f1 > 5' }}",
    ]
    reports = {"a": build_f1_reports(2), "b": build_f1_reports(1)}
    write_study(project, reports, "\n".join(table_keys), study_keys=f"deviations = [{quoted_name}]")
    project.edit_file("study.toml", "[tables.main]", f"[tables.{quoted_name}]")
    project.run_runner("launch", ".")
    tables = [
        render_table(project, "--show", layout, output_format="latex") for layout in ("mean", "seeds", "aggregates")
    ]
    assert r"\textbf{2 (n=1)}" in tables[0]
    assert r"\toprule" in tables[0]

    character_rows = [[escape_latex(chr(code)), "1"] for code in (*range(0x500), *range(0x2000, 0x2300))]
    body = "\n".join([*tables, format_tabular(["a", "b"], character_rows, 1)])
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    project.write_files({"paper.tex": f"{preamble}\n{body}\\end{{document}}"})
    project.run("pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex")
    assert "Disclosed: deviation:" in project.run("pdftotext", "paper.pdf", "-").stdout
    assert "matches the ledger" in check_paper(project, "paper.tex")
