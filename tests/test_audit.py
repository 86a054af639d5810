"""`ledger verify` on a store that was tampered with, and on checkpoints."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
from blake3 import blake3
from project import flip_byte

from ledger.store.chain import RawEvent, build_chain

TRAIN_SEED_1 = "stage = 'train' and seed = 1"


def get_verify_errors(project, *arguments):
    """Return each error of `ledger verify`, which must fail, as `RUN_ID LOCATION: MESSAGE`."""
    report = json.loads(project.run_ledger("verify", *arguments, "--format", "json", exit_code=1).stdout)
    return [f"{error['run_id']} {error['place']}: {error['what']}" for error in report["faults"]]


def trace_checkpoint(project, path, exit_code):
    [trace] = json.loads(project.run_ledger("verify", path, "--format", "json", exit_code=exit_code).stdout)
    assert trace["path"] == str(path)
    return trace


def find_stored_copy(project, path):
    """Return the path of the blob that has the content of the file at `path`."""
    return project.get_blob_path(blake3(path.read_bytes()).hexdigest())


def get_points_path(project, run_id):
    return next(project.store.glob(f"points/{run_id}.*"))


def read_event_lines(project, run_id):
    return project.get_events_path(run_id).read_bytes().splitlines(keepends=True)


def replace_events_file(project, run_id, content):
    """Replace the run's events by `content`, in a file whose name has the matching hash."""
    old_path = project.get_events_path(run_id)
    old_path.unlink()
    old_path.with_name(f"{run_id}.{blake3(content).hexdigest()}.jsonl").write_bytes(content)


def rewrite_events(project, run_id, edit_events):
    """Let `edit_events` change the run's events in place, and store them with a valid chain and file name."""
    events = [json.loads(line) for line in read_event_lines(project, run_id)]
    edit_events(events)
    content, _ = build_chain(run_id, [RawEvent(event["kind"], event["payload"], event["time"]) for event in events])
    replace_events_file(project, run_id, content)


def flip_events_byte(project, run_id):
    flip_byte(project.get_events_path(run_id), 40)


def flip_points_byte(project, run_id):
    flip_byte(get_points_path(project, run_id))


def rewrite_point_values(project, run_id):
    path = get_points_path(project, run_id)
    table = pq.read_table(path)
    path.unlink()
    pq.write_table(table.set_column(2, "value", [[0.0] * len(table)]), path)


def delete_points(project, run_id):
    get_points_path(project, run_id).unlink()


def reorder_events(project, run_id):
    lines = read_event_lines(project, run_id)
    replace_events_file(project, run_id, b"".join(lines[index] for index in (0, 2, 1, 3, 4)))


def delete_last_event(project, run_id):
    replace_events_file(project, run_id, b"".join(read_event_lines(project, run_id)[:-1]))


def delete_events(project, run_id):
    project.get_events_path(run_id).unlink()


def rewrite_metric_summary(project, run_id):
    rewrite_events(project, run_id, lambda events: events[1]["payload"]["summary"].update(last=[0.0]))


def replace_checkpoint_blob(project, _):
    blob_path = find_stored_copy(project, project.get_checkpoint_path(1))
    blob_path.unlink()
    shutil.copy(project.get_checkpoint_path(0), blob_path)


def replace_checkpoint_file(project, _):
    shutil.copy(project.get_checkpoint_path(0), project.get_checkpoint_path(1))


@pytest.mark.parametrize(
    ("tamper", "expected_message"),
    [
        (flip_events_byte, "chain breaks at event 0"),
        (flip_points_byte, "points file has changed"),
        (rewrite_point_values, "points file has changed"),
        (delete_points, "points file is missing"),
        (reorder_events, "chain breaks at event 1"),
        (delete_last_event, "it is truncated"),
        (delete_events, "it is missing"),
        (rewrite_metric_summary, "it was rewritten"),
        (replace_checkpoint_blob, "its output logs/run/model.pt has changed"),
        (replace_checkpoint_file, "replaced by a different file"),
    ],
)
def test_verify_reports_run_and_location_of_tampering(completed_study, tamper, expected_message):
    assert completed_study.run_ledger("verify").stdout.startswith("ok: 0 faults in 7 runs")
    run_id = completed_study.get_run_id(TRAIN_SEED_1)
    tamper(completed_study, run_id)
    errors = get_verify_errors(completed_study)
    assert any(error.startswith(run_id) and expected_message in error for error in errors), errors
    assert completed_study.query_column("select count(*) from runs where seed = 0") == [2]


def test_verify_detects_flipped_byte_in_every_blob(study):
    study.run_runner("launch", ".", "--seed", "0")
    blob_paths = sorted(study.store.glob("blobs/*/*"))
    assert find_stored_copy(study, study.get_checkpoint_path()) in blob_paths
    for blob_path in blob_paths:
        flip_byte(blob_path)
        assert any(blob_path.name in error for error in get_verify_errors(study))
        flip_byte(blob_path)
    study.run_ledger("verify")


@pytest.mark.parametrize("destroy_file", [flip_byte, lambda path: path.unlink()], ids=["corrupted", "deleted"])
def test_table_discloses_failed_run_that_was_destroyed_and_rerun(study, destroy_file):
    study.run_runner("launch", ".", env={"CRASH": "1"}, exit_code=1)
    failed_run_id = study.get_run_id("status = 'failed'")
    destroy_file(study.get_events_path(failed_run_id))
    study.run_runner("launch", ".")
    [row] = study.get_table()
    assert row["disclosures"] == [f"records are damaged or gone, and not counted: {failed_run_id[:8]}"]


def test_verify_detects_invalid_launch_decision_without_heads(completed_study):
    shutil.rmtree(completed_study.root / ".git/gatebook")
    assert "have no head" in completed_study.run_ledger("verify").stdout
    eval_run_id = completed_study.get_run_id("stage = 'eval'")
    smoke_run_id = completed_study.get_run_id("stage = 'smoke'")

    rewrite_events(completed_study, eval_run_id, lambda events: events[0]["payload"]["evidence"].pop(smoke_run_id))
    expected_error = f"{eval_run_id} its launch decision: it should have been refused: smoke had not completed"
    assert get_verify_errors(completed_study) == [expected_error]

    rewrite_events(completed_study, smoke_run_id, lambda events: events[-1].update(time=1))
    assert sum("is missing or has changed" in error for error in get_verify_errors(completed_study)) == 5


def test_anchor_detects_run_deleted_with_its_head(completed_study, tmp_path):
    anchor_path = completed_study.root / "ledger.anchor"
    completed_study.run_ledger("anchor")
    assert "nothing is outstanding" in completed_study.run_runner("launch", ".").stderr
    published_path = shutil.copy(anchor_path, tmp_path / "published")
    completed_study.run_runner("exec", "true")
    completed_study.run_ledger("verify", "--anchor", published_path)

    run_id = completed_study.get_run_id("stage = 'eval'")
    completed_study.get_events_path(run_id).unlink()
    shutil.rmtree(completed_study.root / ".git/gatebook")
    assert get_verify_errors(completed_study)[0].startswith(run_id)
    completed_study.run_ledger("anchor", exit_code=1)
    anchor_path.unlink()
    completed_study.run_ledger("verify")

    # An editor on Windows may add a byte order mark and change the line endings.
    published_path.write_bytes(b"\xef\xbb\xbf" + published_path.read_bytes().replace(b"\n", b"\r\n"))
    assert get_verify_errors(completed_study, "--anchor", published_path)[0].startswith(run_id)
    completed_study.run_ledger("verify", "--anchor", "study.toml", exit_code=2)
    completed_study.run_ledger("anchor", "study.toml", exit_code=2)


def test_checkpoint_is_traced_by_content(completed_study, tmp_path):
    moved_path = shutil.move(completed_study.get_checkpoint_path(1), tmp_path / "final_v2.pt")
    trace = trace_checkpoint(completed_study, moved_path, exit_code=0)
    assert (trace["verdict"], trace["missing"]) == ("canonical", [])
    assert trace["run_id"] == completed_study.get_run_id(TRAIN_SEED_1)
    assert "reach/smoke" in completed_study.run_ledger("verify", moved_path).stdout

    corrupted_path = completed_study.get_checkpoint_path(0)
    flip_byte(corrupted_path)
    trace = trace_checkpoint(completed_study, corrupted_path, exit_code=1)
    assert (trace["verdict"], len(trace["missing"])) == ("untraceable", 5)
    assert "changed or swapped" in trace["why"]
    completed_study.run_ledger("verify", "no.pt", exit_code=2)


@pytest.mark.parametrize(("evidence", "expected_missing_links"), [("source", ["source"]), ("gate", [])])
def test_checkpoint_with_corrupted_evidence_is_untraceable(completed_study, evidence, expected_missing_links):
    evidence_paths = {
        "source": find_stored_copy(completed_study, completed_study.root / "train.py"),
        "gate": completed_study.get_events_path(completed_study.get_run_id("stage = 'smoke'")),
    }
    flip_byte(evidence_paths[evidence])
    trace = trace_checkpoint(completed_study, completed_study.get_checkpoint_path(), exit_code=1)
    assert (trace["verdict"], trace["missing"]) == ("untraceable", expected_missing_links)
    assert trace["faults"]


@pytest.mark.parametrize(
    ("config", "exit_code", "expected_verdict", "expected_missing_links"),
    [({"seed": 1}, 0, "diagnostic", []), (None, 1, "untraceable", ["config", "seed"])],
)
def test_exploratory_checkpoint_is_never_canonical(
    project, config, exit_code, expected_verdict, expected_missing_links
):
    project.run_python(
        f"""
        import ledger
        with ledger.start(config={config}) as run:
            run.log({{"reward": 1}})
            open("model.pt", "w").write("weights")
            run.save("model.pt")
        """
    )
    trace = trace_checkpoint(project, "model.pt", exit_code)
    assert (trace["verdict"], trace["missing"]) == (expected_verdict, expected_missing_links)


def test_output_of_failed_stage_is_diagnostic(study):
    study.edit_file("study.toml", 'needs = ["smoke"]', 'needs = ["smoke"]\nchecks = ["loss < 0.1"]')
    study.run_runner("launch", ".", "--seed", "0", exit_code=1)
    assert trace_checkpoint(study, study.get_checkpoint_path(), exit_code=0)["verdict"] == "diagnostic"


def test_unrecorded_file_in_checkpoint_directory_is_untraceable(study):
    study.edit_file("train.py", new="open('logs/run/policy.onnx', 'w').write('an export without its normaliser')")
    study.run_runner("launch", ".", "--seed", "0")
    trace = trace_checkpoint(study, study.get_checkpoint_path().with_name("policy.onnx"), exit_code=1)
    assert trace["verdict"] == "untraceable"
    assert "no run in the ledger wrote this file" in trace["why"]
