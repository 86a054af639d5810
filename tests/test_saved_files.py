"""Files saved by editors and spreadsheets give the same result, or an error that names the cause."""

import pytest
from table_helpers import parse_csv_rows, render_table

from ledger.errors import BadInput
from ledger.formats.documents import read_document
from ledger.formats.json_report import read_json_report
from ledger.runners.studyfile.toml_reader import read_toml

STUDY = """
    name = "reach"
    seeds = [0, 1]
    deviations = ["a stand-in"]
    stages.eval.run = "cp {seed}.json metrics.json"
    tables.main = { stage = "eval", metrics = ["error"] }
"""


def read_study_file(path):
    return read_toml(path, path.name)


@pytest.mark.parametrize(
    ("read_file", "name", "text", "expected_message"),
    [
        (read_study_file, "a.toml", "a = 1\nlr =\u00a03", "no-break space"),
        (read_study_file, "a.toml", "name = \u201creach\u201d", "left double quotation mark"),
        (read_document, "a.yaml", "a: 1\nb:\u00a02: 3\n c: [", "no-break space"),
        (read_document, "a.yaml", "agent:\n\tlr: 3", "not tabs"),
        (read_document, "a.json", '{"lr":\n\u22123}', "minus sign"),
        (read_document, "a.json", "", "it is empty"),
        (read_json_report, "report", " \n", "it is empty"),
    ],
)
def test_parse_error_names_confusable_character_or_empty_file(tmp_path, read_file, name, text, expected_message):
    path = tmp_path / name
    path.write_text(text)
    with pytest.raises((BadInput, ValueError), match=expected_message):
        read_file(path)


def test_check_reads_csv_table_saved_by_spreadsheet(project):
    project.write_files({"study.toml": STUDY, "0.json": '{"error": 0.1}', "1.json": '{"error": 0.2}'})
    project.run_runner("launch", ".")
    [row] = parse_csv_rows(render_table(project, output_format="csv"))
    assert row["error mean"] == "0.15000000000000002"
    del row["error sd"]
    row |= {"error mean": "0,15", "error min": "1,00E-01", "post_hoc": "FALSE", "planned": " 2.0"}
    for changes, exit_code in [({}, 0), ({"error mean": "0,151"}, 1), ({"disclosures": ""}, 1)]:
        edited_row = row | changes
        lines = ["\ufeffResults;;", "", ";".join(reversed(edited_row)), ";".join(reversed(edited_row.values()))]
        project.write_files({"docs/table.csv": "\r\n".join(lines).encode()})
        project.run_ledger("table", "reach", "--check", "docs/table.csv", exit_code=exit_code)


def test_number_reported_as_string_gets_warning(project):
    project.write_files({"study.toml": STUDY, "0.json": '{"error": "0.1"}', "1.json": '{"error": "0.2"}'})
    assert "reported 'error' as text" in project.run_runner("launch", ".").stderr


def test_name_that_locale_cannot_encode_is_rejected_with_hint(project):
    project.write_files({"study.toml": 'name = "café"\nseeds = [0]\nstages.work.run = "true"'})
    ascii_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert "export PYTHONUTF8=1" in project.run_runner("launch", ".", env=ascii_locale, exit_code=2).stderr
    project.run_runner("launch", ".", env=ascii_locale | {"PYTHONUTF8": "1"})
