"""Imports real run directories, and compares with TensorBoard's own reader. The corpus is not in this repository."""

import json
from typing import NamedTuple

import pytest
from blake3 import blake3
from project import REPO, Project

CORPUS = REPO.parent / "shared" / "corpus"
EXPECTED_BY_DIRECTORY = json.loads((CORPUS / "expected.json").read_text())["runs"] if CORPUS.is_dir() else {}
SERIES_QUERY = """
    select run_id, name, count(*) as points, count(distinct m.step) as distinct_steps, min(m.step) as first_step,
        any_value(results.step) as last_step, any_value(results.value) as last_value
    from metrics as m join results using (run_id, name) group by all
"""

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason=f"there is no corpus of run directories at {CORPUS}")


class ImportedRun(NamedTuple):
    name: str
    seed: int | None
    notes: list[str]
    git_commit: str | None
    series: dict[str, dict]
    """The rows of `SERIES_QUERY`, by metric name."""
    outputs: list[dict]
    """The payloads of the run's output artifacts."""


def query_payloads(project, kind):
    """Return the (run id, payload) of each event of `kind`."""
    query = f"select run_id, payload::varchar as payload from events where kind = '{kind}' order by stream, seq"
    return [(row["run_id"], json.loads(row["payload"])) for row in project.query_rows(query)]


def read_git_commit(project, start_payload):
    git_hash = start_payload["blobs"].get("git")
    if git_hash is None:
        return None
    return json.loads(project.get_blob_path(git_hash).read_text()).get("commit")


@pytest.fixture(scope="module")
def imported_runs(tmp_path_factory):
    """Every run in the corpus, sorted by name."""
    project = Project(tmp_path_factory.mktemp("corpus") / "lab")
    project.run_ledger("import", CORPUS)
    assert "imported 0 runs" in project.run_ledger("import", CORPUS).stderr
    project.run_ledger("verify")

    runs = {}
    for run_id, start in query_payloads(project, "start"):
        git_commit = read_git_commit(project, start)
        runs[run_id] = ImportedRun(start["name"], start["seed"], start["notes"], git_commit, series={}, outputs=[])
    for row in project.query_rows(SERIES_QUERY):
        runs[row["run_id"]].series[row["name"]] = row
    for run_id, artifact in query_payloads(project, "artifact"):
        if artifact["role"] == "output":
            runs[run_id].outputs.append(artifact)
    return sorted(runs.values(), key=lambda run: run.name)


def is_in_directory(run, directory):
    run_directory = run.name.partition("#")[0]
    return f"{run_directory}/".startswith(f"{directory}/")


@pytest.mark.parametrize("directory", EXPECTED_BY_DIRECTORY)
def test_corpus_directory_matches_expected_values(imported_runs, directory):
    expected = EXPECTED_BY_DIRECTORY[directory]
    runs = [run for run in imported_runs if is_in_directory(run, directory)]
    assert {run.seed for run in runs} == {expected["seed"]}
    assert {run.git_commit for run in runs} == {expected.get("git_commit")}

    all_series = []
    outputs = {}
    notes = []
    for run in runs:
        all_series += run.series.values()
        notes += run.notes
        for artifact in run.outputs:
            outputs[artifact["path"]] = (artifact["size"], artifact["stored_iteration"], artifact["blake3"])
    assert len({series["name"] for series in all_series}) == expected["scalar_tags"]
    assert sum(series["points"] for series in all_series) == expected["scalar_points"]

    expected_launches = list(expected.get("event_files", {}).values()) or [expected]
    for run, launch in zip(runs[: len(expected_launches)], expected_launches, strict=True):
        for name, series in launch.get("series", {}).items():
            expected_series = {key: value for key, value in series.items() if key != "timestamp_ms"}
            assert {key: run.series[name][key] for key in expected_series} == expected_series
        has_truncation_note = any("the last 12 bytes" in note for note in run.notes)
        assert has_truncation_note == ("torn_tail_bytes" in launch)

    expected_files = expected["checkpoints"] | expected.get("exports", {})
    expected_outputs = {}
    for path, file in expected_files.items():
        if not file.get("lfs_pointer"):
            content_hash = blake3((CORPUS / directory / path).read_bytes()).hexdigest()
            expected_outputs[path] = (file["bytes"], file.get("iter", file.get("epoch")), content_hash)
    assert outputs == expected_outputs
    has_lfs_pointers = len(expected_outputs) < len(expected_files)
    assert any("LFS" in note for note in notes) == has_lfs_pointers
