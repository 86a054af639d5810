"""`ledger attach`, and its effect on the verdict of `ledger verify CHECKPOINT`."""

import pytest
from import_helpers import LFS_POINTER, build_checkpoint, trace_checkpoint
from project import flip_byte

CHECKPOINT = "walk/model_9.pt"
LINK_FILES = {
    "old/train.py": "pass",
    "old/cfg.yaml": "lr: 1e-3\napi_key: hunter22",
    "base.pt": "weights",
    "walk.mp4": "video",
}


@pytest.fixture
def project(project):
    """A project with an imported checkpoint that has none of its five links."""
    project.write_files({CHECKPOINT: build_checkpoint(iter=9), **LINK_FILES})
    project.run_ledger("import", "walk")
    return project


def test_checkpoint_is_diagnostic_only_after_all_five_links_are_attached(project):
    links = {"config": "old/cfg.yaml", "source": "old", "base": "base.pt", "seed": "0", "rollout": "walk.mp4"}
    for index, (link, value) in enumerate(links.items()):
        trace = trace_checkpoint(project, CHECKPOINT)
        assert (trace["verdict"], trace["missing"]) == ("untraceable", list(links)[index:])
        project.run_ledger("attach", "walk", f"--{link}", value, "--reason", "from Ada's backup")
    stdout = project.run_ledger("verify", CHECKPOINT).stdout
    assert stdout.startswith("diagnostic")
    assert stdout.count("supplied afterwards") == stdout.count("from Ada's backup") == 5
    stored_bytes = project.read_stored_bytes()
    assert b"api_key" in stored_bytes
    assert b"hunter22" not in stored_bytes
    project.run_ledger("verify")

    [rollout_hash] = project.query_column("select payload ->> '$.blobs.content' from events where payload like '%mp4%'")
    flip_byte(project.get_blob_path(rollout_hash))
    assert trace_checkpoint(project, CHECKPOINT)["verdict"] == "untraceable"


def test_later_attachment_replaces_earlier_and_both_are_shown(project):
    project.run_ledger("attach", "walk", "--seed", "1", "--no-base", "--reason", "memory")
    project.run_ledger("attach", "walk", "--seed", "2", "--reason", "the job script")
    links = trace_checkpoint(project, CHECKPOINT)["links"]
    assert links["seed"]["detail"] == "supplied afterwards: 2 (the job script), in place of 1"
    assert links["base"]["detail"] == "supplied afterwards: none (memory)"


def test_attach_rejects_bad_input_and_records_nothing(project):
    project.write_files({"pointer.pt": LFS_POINTER, "list.yaml": "[1]", "seeded/params/agent.yaml": "seed: 4"})
    (project.root / "empty").mkdir()
    project.run_ledger("import", "seeded")
    for arguments, expected_message in [
        (["walk", "--seed", "1", "--reason", " "], "reason is empty"),
        (["walk"], "nothing to attach"),
        (["missing", "--seed", "1"], "there is no run"),
        (["walk", "--seed", "1", "--base", "pointer.pt"], "LFS pointer"),
        (["walk", "--config", "list.yaml"], "not a mapping"),
        (["walk", "--source", "empty"], "no source file"),
        (["walk", "--base", "base.pt", "--no-base"], "contradict"),
        (["seeded", "--seed", "5"], "already has its seed"),
    ]:
        assert expected_message in project.run_ledger("attach", "--reason", "memory", *arguments, exit_code=2).stderr
    assert project.query_column("select count(*) from events where kind = 'attach'") == [0]
