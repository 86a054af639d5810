"""Verification, anchors, sharing and garbage collection, through the Python API alone."""

import json
import os
import pty
import shutil
import sys
import termios

import pytest
from blake3 import blake3
from project import Project, flip_byte
from s3_server import build_aws_environment, reserve_closed_port

from ledger.api.audit import verify_checkpoints, verify_store, write_anchor
from ledger.api.sharing import delete_temporary_files, drop_blobs, export_store, list_blobs, pull_store, push_store
from ledger.errors import BadInput, Damaged, Refused
from ledger.sharing.transfer import Transfer

SECRET = "an-odd-credential"
SWEEP_CHECKPOINT = f"{SECRET} ".encode() * 10_000
SWEEP_HASH = blake3(SWEEP_CHECKPOINT).hexdigest()

# A gate, three seeds of two stages, and one exploratory run.
RUN_COUNT = 8


@pytest.fixture(scope="module")
def project_template(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("api") / "template").add_study()
    project.run_runner("launch", ".")
    (project.root.parent / "sweep.pt").write_bytes(SWEEP_CHECKPOINT)
    project.run_python("import ledger\nwith ledger.start('sweep') as run: run.save('../sweep.pt')")
    return project


@pytest.fixture
def local_project(project_template, make_project, monkeypatch):
    """A copy of a project with a completed study and an exploratory run. It is the working directory."""
    project = make_project("local", git=False)
    shutil.copytree(project_template.root, project.root, dirs_exist_ok=True)
    for name in ("LEDGER_DIR", "LEDGER_RUNS_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LEDGER_DUCKDB", "off")
    monkeypatch.chdir(project.root)
    return project


@pytest.fixture
def empty_project(make_project):
    return make_project("empty")


def get_checkpoint_hash(project):
    return blake3(project.get_checkpoint_path().read_bytes()).hexdigest()


def test_verify_store_returns_counts_and_prints_nothing(local_project, capfd):
    result = verify_store()
    assert result.ok
    assert (result.errors, result.run_count, result.decision_count) == ([], RUN_COUNT, RUN_COUNT - 1)
    assert capfd.readouterr() == ("", "")
    assert result.to_json() == json.loads(local_project.run_ledger("verify", "--format", "json").stdout)


def test_verify_store_returns_corruption_without_raising(local_project):
    flip_byte(local_project.get_blob_path(SWEEP_HASH))
    result = verify_store()
    [error] = result.errors
    assert not result.ok
    assert error.location.endswith(SWEEP_HASH)
    assert result.stream_names[error.stream_id] == "sweep"


def test_verify_store_raises_if_store_was_deleted(local_project):
    shutil.rmtree(local_project.store)
    with pytest.raises(Damaged, match="there is no ledger"):
        verify_store()


@pytest.mark.parametrize(
    "build_argument",
    [str, lambda path: path, lambda path: [str(path)], lambda path: iter([path])],
    ids=["str", "path", "list", "iterator"],
)
def test_anchor_detects_run_removed_with_its_head(local_project, tmp_path, build_argument):
    anchor = write_anchor(str(tmp_path / "published.anchor"))
    assert anchor.stream_count == len(list(local_project.store.glob("events/*/*.jsonl")))
    [stream_path] = local_project.store.glob("events/exploratory/*.jsonl")
    stream_path.unlink()
    shutil.rmtree(local_project.root / ".git/gatebook")
    assert verify_store().ok
    [error] = verify_store(build_argument(anchor.path)).errors
    assert stream_path.name.startswith(error.stream_id)


def test_write_anchor_defaults_to_project_root_and_rejects_corrupted_store(local_project):
    anchor_path = write_anchor().path
    assert anchor_path == local_project.root / "ledger.anchor"
    content = anchor_path.read_bytes()
    flip_byte(next(local_project.store.glob("events/exploratory/*.jsonl")))
    with pytest.raises(Damaged, match="cannot anchor"):
        write_anchor()
    assert anchor_path.read_bytes() == content


def test_verify_checkpoints_accepts_one_path_or_several(local_project):
    checkpoint = local_project.get_checkpoint_path()
    [trace] = verify_checkpoints(checkpoint)
    assert (trace.ok, trace.verdict, trace.missing_links) == (True, "canonical", [])
    assert trace.blake3 == get_checkpoint_hash(local_project)
    assert verify_checkpoints(str(checkpoint)) == [trace]
    assert [trace.to_json()] == json.loads(local_project.run_ledger("verify", checkpoint, "--format", "json").stdout)

    unknown_trace, known_trace = verify_checkpoints(["train.py", checkpoint])
    assert (unknown_trace.ok, unknown_trace.run_id, unknown_trace.path) == (False, None, "train.py")
    assert known_trace == trace


def test_export_and_pull_copy_one_study(local_project, empty_project, tmp_path, monkeypatch, capfd):
    export = export_store(str(tmp_path / "reach.zip"), study="reach")
    assert (export.run_count, export.omitted_blob_counts) == (RUN_COUNT - 1, {})
    assert export.byte_count == (tmp_path / "reach.zip").stat().st_size

    monkeypatch.chdir(empty_project.root)
    assert pull_store(export.path).run_count == RUN_COUNT - 1
    assert pull_store(str(export.path)) == (0, 0, 0, 0)
    assert verify_checkpoints(local_project.get_checkpoint_path())[0].verdict == "canonical"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("max_size", [100_000, 1e5, "100k", "0.1 MiB"])
def test_export_omits_blobs_over_max_size(local_project, empty_project, tmp_path, monkeypatch, max_size):
    export = export_store(tmp_path / "small.zip", max_size=max_size)
    assert export.omitted_blob_counts == {"too large": 1}
    monkeypatch.chdir(empty_project.root)
    assert pull_store(export.path).absent_blob_count == 1
    assert verify_store().ok
    assert not empty_project.get_blob_path(SWEEP_HASH).exists()


def test_push_and_pull_copy_all_runs_through_directory(local_project, empty_project, tmp_path, monkeypatch):
    pushed = push_store(tmp_path / "shared")
    assert pushed.run_count == RUN_COUNT
    assert pushed.byte_count > len(SWEEP_CHECKPOINT)
    monkeypatch.chdir(empty_project.root)
    assert pull_store(tmp_path / "shared") == pushed
    assert verify_store().run_count == RUN_COUNT


def test_freed_blob_is_restored_only_on_request(local_project, tmp_path):
    push_store(tmp_path / "shared")
    largest_blob = list_blobs()[0]
    assert (largest_blob.blake3, largest_blob.size) == (SWEEP_HASH, len(SWEEP_CHECKPOINT))
    assert drop_blobs(runs="sweep", dry_run=True) == ([largest_blob], None)
    assert local_project.get_blob_path(SWEEP_HASH).exists()

    assert drop_blobs(SWEEP_HASH[:12], reason="space") == ([largest_blob], "freed")
    assert not local_project.get_blob_path(SWEEP_HASH).exists()
    assert verify_store().ok
    assert pull_store(tmp_path / "shared").file_count == 0
    assert pull_store(tmp_path / "shared", include_freed=True).file_count == 1


def test_purge_removes_secret_from_blobs_and_reason(local_project):
    assert SECRET.encode() in local_project.read_stored_bytes()
    assert drop_blobs(containing=SECRET, purge=True, reason=f"{SECRET} leaked").drop_kind == "purged"
    assert SECRET.encode() not in local_project.read_stored_bytes()


def test_evidence_is_dropped_only_on_request(local_project):
    checkpoint_hash = get_checkpoint_hash(local_project)
    with pytest.raises(Refused, match="a table depends on"):
        drop_blobs(checkpoint_hash, reason="space")
    dropped_hashes = [blob.blake3 for blob in drop_blobs(larger_than=1, reason="space").blobs]
    assert SWEEP_HASH in dropped_hashes
    assert checkpoint_hash not in dropped_hashes
    assert local_project.get_blob_path(checkpoint_hash).exists()
    drop_blobs([checkpoint_hash], reason="space", include_evidence=True)
    assert not local_project.get_blob_path(checkpoint_hash).exists()


def test_delete_temporary_files_keeps_recent_ones(local_project):
    old_path = local_project.store / "tmp" / "old"
    recent_path = local_project.store / "tmp" / "recent"
    old_path.touch()
    recent_path.touch()
    os.utime(old_path, (0, 0))
    assert delete_temporary_files() == [old_path]
    assert (old_path.exists(), recent_path.exists()) == (False, True)


INVALID_CALLS = {
    "missing anchor": (lambda: verify_store("no.anchor"), "no.anchor is not a file"),
    "malformed anchor": (lambda: verify_store(["study.toml"]), "cannot read the anchor"),
    "missing checkpoint": (lambda: verify_checkpoints("no.pt"), "no.pt is not a file"),
    "no checkpoints": (lambda: verify_checkpoints([]), "no checkpoint to verify"),
    "anchor over a directory": (lambda: write_anchor(".git"), ".git is not a file"),
    "anchor over another file": (lambda: write_anchor("study.toml"), "cannot read the anchor"),
    "export over a directory": (lambda: export_store(".git"), "not an earlier export"),
    "export over another file": (lambda: export_store("train.py"), "not an earlier export"),
    "unknown study": (lambda: export_store("x.zip", study="raech"), "did you mean 'reach'"),
    "malformed size": (lambda: export_store("x.zip", max_size="large"), "'large' is not a valid size"),
    "negative size": (lambda: drop_blobs(larger_than=-1, reason="space"), "'-1' is not a valid size"),
    "push to a file": (lambda: push_store("train.py"), "train.py is a file"),
    "SSH address": (lambda: push_store("me@host.invalid:/backup"), "unsupported URL or SSH address"),
    "malformed S3 URL": (lambda: pull_store("s3:/bucket"), "the S3 URL is invalid"),
    "missing remote": (lambda: pull_store("nowhere"), "there is no export or store"),
    "pull from another file": (lambda: pull_store("train.py"), "not a complete export"),
    "no selection": (lambda: drop_blobs(reason="space"), "no blob is selected"),
    "empty text": (lambda: drop_blobs(containing="", larger_than=1, reason="leak"), "`containing` is empty"),
    "blank reason": (lambda: drop_blobs(runs="sweep", reason=" "), "needs a reason"),
    "unknown run": (lambda: drop_blobs(runs="swoop", reason="space"), "there is no run 'swoop'"),
}


@pytest.fixture
def closed_s3_endpoint(monkeypatch):
    """Keep S3 requests on loopback, in case an invalid URL is wrongly accepted."""
    with reserve_closed_port() as port:
        for name, value in build_aws_environment(port).items():
            monkeypatch.setenv(name, value)
        yield


@pytest.mark.parametrize(("call", "message"), INVALID_CALLS.values(), ids=INVALID_CALLS)
@pytest.mark.usefixtures("closed_s3_endpoint")
def test_invalid_argument_raises_and_changes_nothing(local_project, call, message):
    stored_bytes = local_project.read_stored_bytes()
    with pytest.raises(BadInput, match=message):
        call()
    assert local_project.read_stored_bytes() == stored_bytes
    assert local_project.run_git("status", "--porcelain") == ""


def run_transfer():
    with Transfer("pulling", file_count=2, byte_count=2000) as transfer:
        transfer.run_concurrently(lambda _: list(transfer.track_parts([bytes(1000)])), ["first", "second"])


def test_transfer_logs_one_line_if_stderr_is_not_a_terminal(capfd):
    run_transfer()
    assert capfd.readouterr() == ("", "pulling 2 files, 0.0 MB\n")


def test_transfer_displays_progress_bar_on_terminal(monkeypatch):
    read_descriptor, write_descriptor = pty.openpty()
    termios.tcsetwinsize(write_descriptor, (24, 80))
    with open(read_descriptor, "rb", buffering=0) as reader, open(write_descriptor, "w") as terminal:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", terminal)
            run_transfer()
        print("end", file=terminal, flush=True)
        output = b""
        while b"end" not in output:
            output += reader.read(4096)
    assert b"pulling:   0%" in output
    assert b"/2.00k" in output
