"""Exports, pushes and pulls between directories, merges of two sites' work, and `ledger gc`."""

import json
import os
import random
import shutil
import socket
import zipfile
from functools import partial

import pytest
from blake3 import blake3
from project import STUDY, flip_byte

from ledger.sharing.destinations import DirectoryDestination
from ledger.sharing.merge import merge_remote
from ledger.sharing.remotes import StoreRemote, locate_store
from ledger.store.chain import RawEvent, build_chain
from ledger.store.layout import Store

CHECKPOINT_HASH = blake3(b"weights 0 0.001").hexdigest()
"""The hash of the checkpoint of seed 0."""
# Redaction does not recognise it, so it is stored.
SECRET = "an-odd-credential"


@pytest.fixture
def empty_project(make_project):
    return make_project("other")


def clone_project(project, make_project):
    clone = make_project("site", git=False)
    clone.run_git("clone", "-q", project.root, ".")
    return clone


def render_tables(project):
    """Return the study's table as JSON and as text."""
    return [project.run_ledger("table", "reach", "--format", name).stdout for name in ("json", "table")]


def read_zip(path):
    """Return the content of each member of the zip file at `path`, by name."""
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_export_is_reproducible_and_pull_is_idempotent(study, empty_project, tmp_path):
    study.run_runner("launch", ".", env={"CRASH": "1"}, exit_code=1)
    study.run_runner("retry", study.get_run_id("status = 'failed'"), "--reason", "flaky")
    study.run_runner("launch", ".")
    study.run_runner("exec", "true")
    export_path = tmp_path / "first.zip"
    second_export_path = tmp_path / "second.zip"
    for path in (export_path, second_export_path):
        study.run_ledger("export", path, "--study", "reach")
    assert export_path.read_bytes() == second_export_path.read_bytes()

    assert "pulled 8 new runs" in empty_project.run_ledger("pull", export_path).stderr
    stored_bytes = empty_project.read_stored_bytes()
    assert "pulled 0 new runs and 0 files" in empty_project.run_ledger("pull", export_path).stderr
    assert empty_project.read_stored_bytes() == stored_bytes
    assert render_tables(empty_project) == render_tables(study)
    assert empty_project.run_ledger("verify").stdout.startswith("ok")
    assert empty_project.run_ledger("verify", study.get_checkpoint_path()).stdout.startswith("canonical")
    empty_project.run_ledger("restore", empty_project.get_run_id(), "restored")
    assert (empty_project.root / "restored/train.py").read_bytes() == (study.root / "train.py").read_bytes()
    assert "not overwritten" in study.run_ledger("export", "train.py", exit_code=2).stderr


def test_omitted_blob_may_be_missing_only_in_receiving_store(completed_study, empty_project, tmp_path):
    completed_study.run_ledger("export", tmp_path / "small.zip", "--max-size", "10")
    empty_project.run_ledger("pull", tmp_path / "small.zip")
    assert "blobs are absent" in empty_project.run_ledger("verify").stdout
    assert render_tables(empty_project) == render_tables(completed_study)
    assert not empty_project.get_blob_path(CHECKPOINT_HASH).exists()

    completed_study.run_ledger("pull", empty_project.root)
    empty_project.run_ledger("pull", completed_study.root)
    assert empty_project.get_blob_path(CHECKPOINT_HASH).exists()
    assert "absent" not in empty_project.run_ledger("verify").stdout

    completed_study.get_blob_path(CHECKPOINT_HASH).unlink()
    completed_study.run_ledger("verify", exit_code=1)
    completed_study.run_ledger("pull", empty_project.root)
    completed_study.run_ledger("verify")


def find_texts_in_zip(path, texts):
    """Return those of `texts` that occur in a member of the zip file at `path`."""
    content = b"\n".join(read_zip(path).values())
    return [text for text in texts if text.encode() in content]


def test_anonymous_export_has_no_identifiers_and_verifies(study, empty_project, tmp_path):
    (tmp_path / "base.pt").write_text("base")
    study.edit_file("study.toml", "[config]", f'inputs.base = "{tmp_path}/base.pt"\n[config]')
    study.edit_file("train.py", new="print(os.getcwd()); json.dump({'where': os.getcwd()}, open('metrics.json', 'w'))")
    study.write_files({"notes.py": "# by quillon on big-box", "paths.py": "DATA = '/srv/lab/data'"})
    study.run_git("remote", "add", "origin", "https://example.org/our-lab/paper.git")
    study.run_runner("launch", ".")
    user_environment = {"LOGNAME": "quillon"}
    identifiers = [str(tmp_path), "/srv/lab", "quillon", "our-lab", f'"{socket.gethostname()}"']
    study.run_ledger("export", tmp_path / "full.zip")
    assert find_texts_in_zip(tmp_path / "full.zip", identifiers) == identifiers

    export_path = tmp_path / "anonymous.zip"
    study.run_ledger("export", export_path, "--anonymous", env=user_environment)
    assert find_texts_in_zip(export_path, [*identifiers, "/tmp/", os.environ["HOME"] + "/"]) == []
    empty_project.run_ledger("pull", export_path)
    empty_project.run_ledger("verify")
    assert render_tables(empty_project) == render_tables(study)
    assert "not in the store" in empty_project.run_ledger("show", empty_project.get_run_id("stage = 'train'")).stdout

    study.run_runner("exec", "--name", "quillon's try", "true")
    assert "quillon" in study.run_ledger("export", "x.zip", "--anonymous", env=user_environment, exit_code=3).stderr


@pytest.mark.requires("torch")
def test_anonymous_export_omits_torch_checkpoint_only_if_it_contains_path(project, tmp_path):
    import torch

    for name, origin in (("without_path", ""), ("with_path", "/data/2026/runs")):
        torch.save({"weights": [torch.ones(3) for _ in range(12)], "from": origin}, tmp_path / f"{name}.pt")
    project.run_python(
        """
        import ledger
        run = ledger.start()
        run.save("../without_path.pt")
        run.save("../with_path.pt")
        """
    )
    project.run_ledger("export", tmp_path / "anonymous.zip", "--anonymous")
    contents = read_zip(tmp_path / "anonymous.zip").values()
    assert (tmp_path / "without_path.pt").read_bytes() in contents
    assert (tmp_path / "with_path.pt").read_bytes() not in contents


def test_clone_resumes_study_from_committed_export_with_its_own_worktree(project, make_project, tmp_path):
    project.add_study('source = ["*.py"]\n' + STUDY)
    project.write_files({"notes.txt": "untracked here"})
    project.run_runner("launch", ".", "--seed", "0")
    project.run_ledger("export", "evidence/first.zip", "--anonymous")
    project.run_git("add", "evidence")
    project.run_git("commit", "-qm", "evidence")

    clone = clone_project(project, make_project)
    clone.run_ledger("pull", "evidence/first.zip")
    clone.run_runner("launch", ".")
    assert len(clone.read_calls()) == 2
    assert clone.get_table()[0]["disclosures"] == []
    clone.run_ledger("restore", clone.get_run_id(), "../restored")
    assert (tmp_path / "restored/train.py").exists()
    assert not (tmp_path / "restored/notes.txt").exists()

    project.run_ledger("pull", clone.root)
    assert render_tables(project) == render_tables(clone)
    project.run_ledger("verify")


def test_cell_run_at_two_sites_succeeds_only_if_both_runs_did(study, make_project, tmp_path):
    clone = clone_project(study, make_project)
    study.run_runner("launch", ".")
    clone.run_runner("launch", ".", env={"CRASH": "0"}, exit_code=1)
    for site in (study, clone):
        site.run_ledger("push", tmp_path / "shared")
    for site in (study, clone):
        site.run_ledger("pull", tmp_path / "shared")
        site.run_ledger("verify")
    assert render_tables(study) == render_tables(clone)
    [row] = study.get_table()
    assert (row["completed"], row["succeeded"], row["verdict"]) == (2, 1, "fail")
    assert "another site ran the same cell" in row["disclosures"][0]
    assert "fork" not in study.run_runner("launch", ".", exit_code=1).stderr


def test_divergent_freezes_are_disclosed_and_block_launch_until_new_version(study, make_project):
    clone = clone_project(study, make_project)
    clone.edit_file("train.py")
    study.run_runner("launch", ".")
    clone.run_runner("launch", ".", "--seed", "0")
    study.run_ledger("pull", clone.root)
    [row] = study.get_table()
    assert row["completed"] == 3
    assert row["disclosures"][-1].endswith("(a fork), had 1/3 (incomplete)")
    assert "has a fork" in study.run_runner("launch", ".", exit_code=3).stderr

    study.run_runner("freeze", ".", "--reason", "use the local source")
    assert "nothing is outstanding" in study.run_runner("launch", ".").stderr
    assert "1/3 (incomplete)" in " ".join(study.get_table()[0]["disclosures"])


def test_stage_is_kept_from_newest_version_that_ran_it_after_fork(study, make_project):
    clone = clone_project(study, make_project)
    study.run_runner("launch", ".")
    clone.edit_file("train.py", new="# first\n")
    clone.run_runner("launch", ".", "--seed", "0")
    clone.edit_file("train.py", new="# second\n")
    clone.run_runner("freeze", ".", "--reason", "a fix")
    clone.run_runner("launch", ".")
    study.run_ledger("pull", clone.root)
    study.edit_file("train.py", new="# third\n")
    study.run_runner("freeze", ".", "--reason", "replace both branches")
    study.run_runner("freeze", ".", "--reason", "no time to train", "--keep", "train")

    query = "select run_id from cells where stage = 'train' and status = 'completed' order by seed"
    expected_run_ids = clone.query_column(query)
    assert len(expected_run_ids) == 3
    assert study.query_column(query) == expected_run_ids


def write_edited_zip(source_path, output_path, edit_members):
    """Copy the zip file at `source_path`, after `edit_members` has changed the mapping of its members in place."""
    members = read_zip(source_path)
    edit_members(members)
    with zipfile.ZipFile(output_path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def find_member_name(members, prefix):
    return next(name for name in members if name.startswith(prefix))


def delete_member(prefix, members):
    del members[find_member_name(members, prefix)]


def overwrite_member(prefix, members):
    members[find_member_name(members, prefix)] = b"other"


def add_member_outside_store(members):
    members["../escape"] = b""


def set_unknown_format(members):
    members["export.json"] = members["export.json"].replace(b'"format":1', b'"format":9')


def rewrite_eval_stream(edit_events, members):
    """Let `edit_events` change the events of an `eval` run in place, and keep its chain and file name valid."""
    name = next(name for name in members if name.startswith("events/") and b'"stage":"eval"' in members[name])
    events = [json.loads(line) for line in members.pop(name).splitlines()]
    edit_events(events)
    raw_events = [RawEvent(event["kind"], event["payload"], event["time"]) for event in events]
    content, _ = build_chain(events[0]["stream"], raw_events)
    members[f"{name.partition('.')[0]}.{blake3(content).hexdigest()}.jsonl"] = content


INVALID_EXPORT_EDITS = [
    *(partial(delete_member, prefix) for prefix in ("blobs", "points", "events", "export")),
    *(partial(overwrite_member, prefix) for prefix in ("blobs", "points", "events")),
    add_member_outside_store,
    set_unknown_format,
    partial(rewrite_eval_stream, lambda events: events[0]["payload"].update(attempt="one")),
    partial(rewrite_eval_stream, lambda events: events[0]["payload"].update(folder="../../x")),
    partial(rewrite_eval_stream, lambda events: events[0]["payload"]["blobs"].update(config="../../store.json")),
    partial(rewrite_eval_stream, lambda events: events.pop()),
]


def test_pull_of_malformed_export_writes_nothing(completed_study, empty_project, tmp_path):
    valid_path = tmp_path / "valid.zip"
    malformed_path = tmp_path / "malformed.zip"
    completed_study.run_ledger("export", valid_path)
    for edit_members in INVALID_EXPORT_EDITS:
        write_edited_zip(valid_path, malformed_path, edit_members)
        assert "nothing was written" in empty_project.run_ledger("pull", malformed_path, exit_code=2).stderr

    rng = random.Random(0)
    valid_content = valid_path.read_bytes()
    truncated_contents = [valid_content[: rng.randrange(len(valid_content))] for _ in range(3)]
    for content in (b"", b"not a zip", *truncated_contents):
        malformed_path.write_bytes(content)
        empty_project.run_ledger("pull", malformed_path, exit_code=2)
    assert [path.name for path in empty_project.root.iterdir()] == [".git"]

    # The rewriting itself does not make an export invalid.
    write_edited_zip(valid_path, malformed_path, partial(rewrite_eval_stream, lambda events: None))
    assert "pulled 7 new runs" in empty_project.run_ledger("pull", malformed_path).stderr

    change_status = partial(rewrite_eval_stream, lambda events: events[-1]["payload"].update(status="failed"))
    write_edited_zip(valid_path, malformed_path, change_status)
    assert "was rewritten" in completed_study.run_ledger("pull", malformed_path, exit_code=2).stderr


def test_pull_during_push_copies_each_run_with_its_evidence(completed_study, empty_project):
    remote = StoreRemote(locate_store(completed_study.root))
    stream_names = {name for name in remote.names if name.startswith("events/")}
    # A concurrent push added every other stream after the first listing had passed it.
    listed_path = completed_study.get_events_path(completed_study.get_run_id("stage = 'eval' and seed = 1"))
    remote.late_names = stream_names - {str(listed_path.relative_to(completed_study.store))}
    merge_remote(remote, DirectoryDestination(Store(empty_project.store, empty_project.root)))
    run_names = empty_project.query_column("select name from runs")
    assert run_names == ["reach/smoke", "reach/train seed 1", "reach/eval seed 1"]
    empty_project.run_ledger("verify")


def test_corrupted_blob_is_neither_exported_nor_pushed(completed_study, tmp_path):
    assert "is not a store" in completed_study.run_ledger("push", tmp_path, exit_code=2).stderr
    flip_byte(completed_study.get_blob_path(CHECKPOINT_HASH))
    completed_study.run_ledger("export", tmp_path / "out.zip", exit_code=1)
    completed_study.run_ledger("push", tmp_path / "shared", exit_code=2)
    assert not (tmp_path / "out.zip").exists()
    assert not (tmp_path / "shared").exists()


def test_gc_drops_evidence_only_on_request_and_pull_does_not_restore_it(completed_study, tmp_path):
    project = completed_study
    exploratory_content = b"x" * 90000
    (tmp_path / "large.pt").write_bytes(exploratory_content)
    project.run_python("import ledger; ledger.start('try').save('../large.pt')")
    project.run_ledger("push", tmp_path / "backup")
    original_tables = render_tables(project)
    exploratory_blob = project.get_blob_path(blake3(exploratory_content).hexdigest())
    evidence_blob = project.get_blob_path(CHECKPOINT_HASH)

    assert project.run_ledger("gc").stdout.splitlines()[1].startswith(exploratory_blob.name[:12])
    project.run_ledger("gc", "--run", "try", exit_code=2)
    project.run_ledger("gc", "--run", "try", "--dry-run")
    assert exploratory_blob.exists()

    project.run_ledger("gc", CHECKPOINT_HASH[:12], "--reason", "space", exit_code=3)
    assert "a table depends on them" in project.run_ledger("gc", "--larger-than", "1", "--reason", "space").stderr
    assert not exploratory_blob.exists()
    assert evidence_blob.exists()

    project.run_ledger("gc", CHECKPOINT_HASH[:12], "--reason", "space", "--evidence")
    project.run_ledger("pull", tmp_path / "backup")
    assert not exploratory_blob.exists()
    assert not evidence_blob.exists()
    assert "freed" in project.run_ledger("verify").stdout
    assert render_tables(project) == original_tables
    assert project.run_ledger("verify", project.get_checkpoint_path()).stdout.startswith("canonical")

    project.run_ledger("pull", tmp_path / "backup", "--freed")
    assert exploratory_blob.exists()


def has_secret(directory):
    return any(SECRET.encode() in path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_purge_propagates_and_survives_pull_from_older_copy(project, empty_project, tmp_path):
    shared_directory = tmp_path / "shared"
    project.write_files({"conf.py": f"LOGIN = '{SECRET}'"})
    project.run_runner("exec", "cat", "conf.py", "conf.py")
    project.run_ledger("push", shared_directory)
    older_copy = shutil.copytree(shared_directory, tmp_path / "older")
    empty_project.run_ledger("pull", shared_directory)
    assert has_secret(older_copy)
    assert SECRET.encode() in empty_project.read_stored_bytes()

    result = project.run_ledger("gc", "--containing", SECRET, "--purge", "--reason", f"{SECRET} leaked")
    assert "purged 2 blobs" in result.stderr
    project.run_runner("exec", "true")
    project.run_ledger("push", shared_directory)
    empty_project.run_ledger("pull", shared_directory)
    for site in (project, empty_project):
        site.run_ledger("pull", older_copy, "--freed")
        assert SECRET.encode() not in site.read_stored_bytes()
        assert "purged" in site.run_ledger("verify").stdout
    assert not has_secret(shared_directory)


def test_study_resumes_after_its_plan_is_purged(study):
    study.edit_file("study.toml", "lr = 0.001", f'lr = 0.001\nlogin = "{SECRET}"')
    study.run_runner("launch", ".", "--seed", "0")
    study.edit_file("study.toml", f'login = "{SECRET}"', "")
    study.run_ledger("gc", "--containing", SECRET, "--purge", "--reason", "leak", exit_code=3)
    # The second refresh leaves a standby copy of the database, which the purge must also delete.
    study.run_ledger("refresh")
    study.run_ledger("refresh")
    assert len(list(study.root.rglob("*.duckdb"))) == 2
    assert SECRET.encode() in (study.root / "ledger.duckdb").read_bytes()
    study.run_ledger("gc", "--containing", SECRET, "--purge", "--evidence", "--reason", "leak")
    assert list(study.root.rglob("*.duckdb")) == []

    study.run_runner("launch", ".", exit_code=3)
    study.run_runner("freeze", ".", "--reason", "without the credential")
    study.run_runner("launch", ".")
    study.run_ledger("refresh")
    assert len(study.read_calls()) == 3
    assert SECRET.encode() not in study.read_stored_bytes()
    assert SECRET.encode() not in (study.root / "ledger.duckdb").read_bytes()
    study.run_ledger("verify")


def test_launch_is_refused_until_required_checkpoint_is_in_store(study, make_project, tmp_path):
    clone = clone_project(study, make_project)
    study.run_runner("launch", ".", "smoke")
    study.run_runner("launch", ".", "train")
    study.run_ledger("export", tmp_path / "small.zip", "--max-size", "10")
    clone.run_ledger("pull", tmp_path / "small.zip")
    assert "train.policy for eval seed 0" in clone.run_runner("launch", ".", exit_code=3).stderr
    clone.run_python(f"import ledger; ledger.start().save({str(study.get_checkpoint_path(0))!r})")
    clone.run_runner("launch", ".", "--seed", "0")
    clone.run_ledger("pull", study.root)
    clone.run_runner("launch", ".")


def test_views_show_unsuccessful_run_of_cell_run_at_two_sites(study, make_project):
    study.edit_file("evaluate.py", "import json, sys", "import json, os, sys")
    study.edit_file("evaluate.py", "[0.1 + 0.04 * seed]", "[0.9 if str(seed) in os.environ['FAILING_SEEDS'] else 0.1]")
    study.commit()
    clone = clone_project(study, make_project)
    study.run_runner("launch", ".", env={"FAILING_SEEDS": "0"})
    clone.run_runner("launch", ".", env={"FAILING_SEEDS": "1,2"})
    study.run_ledger("pull", clone.root)
    [row] = study.get_table()
    assert (row["succeeded"], row["mean(error)"]["per_seed"]) == (0, [0.9] * 3)
    assert study.query_column("select mean from cell_results where name = 'error'") == [0.9] * 3


def test_freed_checkpoint_is_read_from_its_run_directory(study):
    study.run_runner("launch", ".", "smoke")
    study.run_runner("launch", ".", "train")
    study.run_ledger("gc", CHECKPOINT_HASH, "--reason", "space", "--evidence")
    assert not study.get_blob_path(CHECKPOINT_HASH).exists()
    study.run_runner("launch", ".")


def test_push_does_not_treat_ssh_address_as_directory(project):
    project.run_runner("exec", "true")
    assert "SSH address" in project.run_ledger("push", "me@host.invalid:/backup", exit_code=2).stderr
