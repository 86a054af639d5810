"""The stores of earlier releases still open with all of their data.

Never regenerate a store in tests/stores. Add a new one for a new format.
"""

import json
import zipfile

import pytest
from project import REPO

STORE_ARCHIVES = sorted(REPO.glob("tests/stores/*.zip"))
assert STORE_ARCHIVES, "tests/stores has no archives, and pytest would skip a test without parameters"


def round_floats(value):
    """Return `value` with each float at 12 significant digits. The later digits depend on the order of a sum."""
    return json.loads(json.dumps(value), parse_float=lambda number: f"{float(number):.12g}")


def assert_rows_match(rows, expected_rows):
    """Assert that `rows` equal `expected_rows`, ignoring the columns that those do not have."""
    for row, expected_row in zip(rows, expected_rows, strict=True):
        assert round_floats({column: row[column] for column in expected_row}) == round_floats(expected_row)


@pytest.mark.parametrize("archive_path", STORE_ARCHIVES, ids=lambda path: path.stem)
def test_stored_project_verifies_reproduces_its_tables_and_has_no_stale_cell(project, make_project, archive_path):
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(project.root)
    project.write_files({".gitignore": "*\n!*.py\n!study.toml\n"})
    expected = json.loads((project.root / "expected.json").read_text())

    assert "ok: 0 faults" in project.run_ledger("verify").stdout
    for query, expected_rows in expected["queries"].items():
        assert_rows_match(project.query_rows(query), expected_rows)
    table = project.get_table()
    assert_rows_match(table, expected["table"])
    for table_name, expected_rows in expected.get("other_tables", {}).items():
        assert_rows_match(project.get_table(table_name), expected_rows)
    disclosures = "\n".join(disclosure for row in table for disclosure in row["disclosures"])
    for expected_text in expected.get("disclosed", []):
        assert expected_text in disclosures
    assert "nothing is outstanding" in project.run_runner("launch", ".").stderr
    project.run_runner("abandon", "killed", "--reason", "its host is gone")
    assert project.query_column("select value from metrics where name = 'y'") == [0, 0.5, 1]

    other_project = make_project("other")
    other_project.run_ledger("pull", project.root / "export.zip")
    assert other_project.get_table() == project.get_table()
