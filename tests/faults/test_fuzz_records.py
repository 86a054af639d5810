"""Fuzzes the parsers of other tools' files, of journals and of exports.

Most inputs have valid checksums, so that the corruption reaches the code behind the checksum test.
"""

import io
import json
import pickle
import shutil
import zipfile
from types import SimpleNamespace

import import_helpers
import pytest
from fault_settings import create_rng
from fuzzing import EDGE_CASE_VALUES, iter_trials, limit_resources, mutate_content, mutate_document, write_file
from in_process import get_json_rows, invoke_ledger
from project import REPO, Project
from tensorboard.compat.proto.event_pb2 import Event as TensorBoardEvent

from ledger.errors import Damaged
from ledger.formats.checkpoints import CheckpointFile
from ledger.redact import Redactor
from ledger.store.chain import RawEvent, build_chain
from ledger.store.files import hash_bytes
from ledger.store.layout import Store
from ledger.store.point_reader import summarize_journals
from ledger.store.point_writer import PointWriter
from ledger.study.resolved_plan import ResolvedPlan, get_document

JSON_VALUES = [*EDGE_CASE_VALUES, None, "\ud800"]
FINITE_JSON_VALUES = [value for value in JSON_VALUES if json.dumps(value) not in ("Infinity", "NaN")]

CONFIG = {"seed": 1, "checkpoint": "a/nn/b.pth", "agent": {"resume": True, "load_run": "a", "load_checkpoint": "*"}}
GIT_DIFF = b"--- git commit ---\n" + b"a" * 40 + b"\n--- git status ---"
MLFLOW_FILES = {
    "meta.yaml": b"start_time: 1700000000000\nstatus: 3\nrun_uuid: a",
    "metrics/loss": b"1700000000000 0.5 3\n",
}
WANDB_ROW = {
    "loss": 0.5,
    "eval": {"error": 1},
    "_step": 3,
    "_timestamp": import_helpers.START_TIME,
    "image": {"_type": "image"},
}
WANDB_METADATA = {
    "program": "a.py",
    "args": ["-x"],
    "git": {"commit": "ab"},
    "state": "failed",
    "startedAt": "2024-01-01",
}

COMMON_COMPRESSIONS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]
COMPRESSION_CHOICES = [*COMMON_COMPRESSIONS * 10, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]

READ_COMMANDS = [
    ["verify"],
    ["table", "reach"],
    ["sql", "from runs, (from cells limit 1), (from checks limit 1)"],
    ["show", "walk"],
    ["table", "scores", "--resamples", "10"],
    ["export", "again.zip"],
]
REPORT_COMMAND = ["report", "--output", "report.html"]


def build_corrupted_event_file(rng):
    """Return a TensorBoard event file with three records that have valid checksums. One has mutated content."""
    event = TensorBoardEvent(wall_time=import_helpers.START_TIME, step=5)
    event.summary.value.add(tag=rng.choice(["loss", "info/epochs"]), simple_value=1)
    if rng.random() < 0.5:
        value = event.summary.value.add(tag="tensor")
        value.metadata.plugin_data.plugin_name = "scalars"
        value.tensor.dtype = 1
        value.tensor.tensor_content = bytes(4)
    corrupted_event = SimpleNamespace(SerializeToString=lambda: mutate_content(rng, event.SerializeToString()))
    return b"".join(map(import_helpers.encode_record, rng.sample([event, event, corrupted_event], 3)))


def build_corrupted_run_directory(rng):
    """Return the files of a run directory in a random trainer's layout, with corrupted content, by name."""

    def mutate(document):
        return mutate_document(rng, document, JSON_VALUES)

    def encode_mutated(document):
        return json.dumps(mutate(document)).encode()

    def corrupt_mlflow_file():
        name = rng.choice(list(MLFLOW_FILES))
        return MLFLOW_FILES | {name: mutate_content(rng, MLFLOW_FILES[name])}

    rsl_rl_files = import_helpers.build_rsl_rl_run(".", range(3))
    event_files = {import_helpers.EVENT_FILE: import_helpers.build_event_file([5])}
    wandb_files = {"files/wandb-metadata.json": json.dumps(WANDB_METADATA)}
    builders = [
        lambda: rsl_rl_files | {import_helpers.LATER_EVENT_FILE: build_corrupted_event_file(rng)},
        lambda: {import_helpers.EVENT_FILE: build_corrupted_event_file(rng)},
        lambda: {import_helpers.EVENT_FILE: mutate_content(rng, import_helpers.build_event_file(range(3)))},
        lambda: rsl_rl_files | event_files | {"params/agent.yaml": encode_mutated(CONFIG["agent"])},
        lambda: event_files | {"config.json": encode_mutated(CONFIG)},
        lambda: rsl_rl_files | {"git/a.diff": mutate_content(rng, GIT_DIFF)},
        lambda: {".hydra/config.yaml": encode_mutated(CONFIG), ".hydra/overrides.yaml": encode_mutated(["a=1", "b=2"])},
        corrupt_mlflow_file,
        lambda: {"run-a.wandb": mutate_content(rng, import_helpers.build_wandb_log(CONFIG, [WANDB_ROW]))},
        lambda: {"run-a.wandb": import_helpers.build_wandb_log(mutate(CONFIG), [mutate(WANDB_ROW)])},
        lambda: wandb_files | {"files/wandb-history.jsonl": encode_mutated(WANDB_ROW)},
        lambda: {
            "files/wandb-metadata.json": encode_mutated(WANDB_METADATA),
            "files/config.yaml": encode_mutated({"seed": {"value": 1}}),
        },
    ]
    build_files = rng.choice(builders)
    return build_files()


@pytest.mark.parametrize("batch_index", iter_trials(1))
def test_import_of_corrupted_run_directories_leaves_readable_store(project, batch_index):
    rng = create_rng("folders", batch_index)
    for index in range(60):
        files = build_corrupted_run_directory(rng)
        project.write_files({f"logs/{index}/{name}": content for name, content in files.items()})
        with limit_resources(files):
            stderr = invoke_ledger(project, "import", f"logs/{index}", exit_codes=(0, 1)).stderr
            # The text of a `UnicodeError` is not a usable message.
            assert "codec" not in stderr, stderr
            assert "imported " in stderr.splitlines()[-1], stderr
    invoke_ledger(project, "verify")
    runs = get_json_rows(project, "runs")
    assert len(runs) > 30
    assert get_json_rows(project, "sql", "from metrics")
    assert get_json_rows(project, "sql", "from runs")
    for run in runs[::10]:
        invoke_ledger(project, "show", run["run_id"])


def build_zip(members, compression=zipfile.ZIP_STORED):
    """Return the bytes of a zip file with `members`, a mapping from name to content."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return buffer.getvalue()


def test_checkpoint_iteration_is_top_level_value_or_none(tmp_path):
    rng = create_rng("checkpoints")
    path = tmp_path / "best.pt"
    for _ in iter_trials(400):
        iteration = rng.choice([0, 255, 70_000, 2**40])
        state = {"optimizer": {"iter": 7, "steps": (1, [2.5, b"x"])}, "iter": iteration, "name": "iter"}
        pickled_state = pickle.dumps(state, protocol=rng.randrange(2, 6))
        compression = rng.choice(COMPRESSION_CHOICES)
        valid_content = rng.choice([pickled_state, build_zip({"a/data.pkl": pickled_state}, compression)])
        write_file(path, valid_content)
        allowed_iterations = [iteration] if compression in COMMON_COMPRESSIONS else [iteration, None]
        assert CheckpointFile(path).iteration in allowed_iterations

        mutated_file = mutate_content(rng, valid_content)
        zip_with_mutated_pickle = build_zip({"a/data.pkl": mutate_content(rng, pickled_state)})
        corrupted_content = rng.choice([mutated_file, zip_with_mutated_pickle])
        write_file(path, corrupted_content)
        with limit_resources(corrupted_content):
            assert (CheckpointFile(path).iteration or 0) in range(2**63)


def test_corrupted_journal_yields_intact_prefix_and_reports_lost_points(tmp_path):
    rng = create_rng("journal")
    writer = PointWriter(tmp_path, Redactor())
    call_end_offsets = []
    for step in range(20):
        other_values = rng.choice([{}, {"b": -step}, {"c": 1, "d": 2}])
        writer.log({"a": step, **other_values}, step)
        [path] = tmp_path.iterdir()
        call_end_offsets.append(path.stat().st_size)
    writer.close()
    valid_content = path.read_bytes()

    for _ in iter_trials(300):
        corrupted_content = mutate_content(rng, valid_content)
        write_file(path, corrupted_content)
        intact_call_count = sum(corrupted_content.startswith(valid_content[:offset]) for offset in call_end_offsets)
        # A journal whose end has changed cannot be told from one whose writer was killed.
        is_end_changed = not corrupted_content.endswith(valid_content[-16:])
        with limit_resources(corrupted_content):
            summary = summarize_journals([path], None)
            point_count = summary.metrics["a"].point_count if summary.metrics else 0
            assert point_count >= intact_call_count
            assert all(metric.min > -20 and metric.max < 20 for metric in summary.metrics.values())
            assert summary.errors or point_count >= 19 or is_end_changed


def test_journal_with_missing_record_can_be_summarized(tmp_path):
    writer = PointWriter(tmp_path, Redactor())
    for values in ({"a": 1}, {"b": "text"}, {"a": 2}):
        writer.log(values)
    writer.close()
    [path] = tmp_path.iterdir()
    content = path.read_bytes()

    error_counts = set()
    record_start = 0
    while record_start < len(content):
        record_end = record_start + int.from_bytes(content[record_start : record_start + 4], "little")
        write_file(path, content[:record_start] + content[record_end:])
        error_counts.add(len(summarize_journals([path], None).errors))
        record_start = record_end
    assert error_counts == {0, 1}


@pytest.fixture(scope="module")
def export_members():
    """The files of a valid export, by name."""
    export_path = zipfile.Path(REPO / "tests/stores/release-0.2.0.zip", "export.zip")
    with zipfile.ZipFile(io.BytesIO(export_path.read_bytes())) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def preloaded_commands(export_members, tmp_path_factory):
    """Run each command once on the valid export, so that the CPU limit covers only work that depends on the input.

    The first report in a process also bundles the chart library's JavaScript, which takes about 2 s of CPU time.
    """
    project = Project(tmp_path_factory.mktemp("preload") / "project")
    project.write_files({"export.zip": build_zip(export_members)})
    for command in [["pull", "export.zip"], *READ_COMMANDS, REPORT_COMMAND]:
        invoke_ledger(project, *command)


def format_blob_name(blob_hash):
    return f"blobs/{blob_hash[:2]}/{blob_hash}"


def replace_stream(members, name, events):
    """Return `members` with the stream `name` replaced by `events`, with a valid chain and file name."""
    raw_events = [RawEvent(event["kind"], event["payload"], event["time"]) for event in events]
    lines, _ = build_chain(events[0]["stream"], raw_events)
    other_members = {other_name: content for other_name, content in members.items() if other_name != name}
    return other_members | {f"{name.partition('.')[0]}.{hash_bytes(lines)}.jsonl": lines}


def mutate_export(rng, members):
    """Change one value in an event, or in a JSON blob that it names, and keep every hash valid.

    Return the new members and a description of the change.
    """
    events_by_name = {}
    for name, content in members.items():
        if name.endswith(".jsonl"):
            events_by_name[name] = [json.loads(line) for line in content.splitlines()]
    named_events = [(name, event) for name, events in events_by_name.items() for event in events]
    kinds = sorted({event["kind"] for _, event in named_events})
    kind = rng.choice(kinds + ["freeze", "start"] * 3)
    name, event = rng.choice([(name, event) for name, event in named_events if event["kind"] == kind])

    blob_hashes = event["payload"].get("blobs", {})
    contents_by_role = {role: members.get(format_blob_name(blob_hash), b"") for role, blob_hash in blob_hashes.items()}
    json_roles = [role for role, content in contents_by_role.items() if content.startswith((b'{"', b'["'))]
    if json_roles and rng.random() < 0.6:
        role = rng.choice(json_roles)
        old_document = json.loads(contents_by_role[role])
        new_document = mutate_document(rng, old_document, FINITE_JSON_VALUES)
        new_content = json.dumps(new_document).encode()
        blob_hashes[role] = hash_bytes(new_content)
        members = members | {format_blob_name(blob_hashes[role]): new_content}
    else:
        role = "payload"
        old_document = event["payload"]
        new_document = mutate_document(rng, old_document, FINITE_JSON_VALUES)
        event["payload"] = new_document
    description = (kind, role, list(iter_differences(old_document, new_document)))
    return replace_stream(members, name, events_by_name[name]), description


def iter_differences(old, new, path=""):
    """Yield the path and the new value of each difference between two JSON documents. `...` is a missing value."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old = dict(enumerate(old))
        new = dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from iter_differences(old.get(key, ...), new.get(key, ...), f"{path}/{key}")
    elif repr(old) != repr(new):
        yield path, new


def test_pull_of_corrupted_zip_succeeds_or_writes_nothing(project):
    rng = create_rng("zip")
    header = b'{"format":1,"streams":0,"absent":[]}'
    project.write_files({"valid.zip": build_zip({"export.json": header})})
    invoke_ledger(project, "pull", "valid.zip")
    for _ in iter_trials(100):
        shutil.rmtree(project.store, ignore_errors=True)
        mutated_header = json.dumps(mutate_document(rng, json.loads(header), JSON_VALUES))
        mutated_zip = mutate_content(rng, build_zip({"export.json": header}, rng.choice(COMPRESSION_CHOICES)))
        content = rng.choice([mutated_zip, build_zip({"export.json": mutated_header})])
        project.write_files({"corrupted.zip": content})
        with limit_resources(content):
            if invoke_ledger(project, "pull", "corrupted.zip", exit_codes=(0, 2)).exit_code == 2:
                assert not project.store.exists()


@pytest.mark.parametrize("case_index", iter_trials(6))
@pytest.mark.requires("vl_convert")
@pytest.mark.usefixtures("preloaded_commands")
def test_malformed_export_is_rejected_or_readable(project, export_members, case_index):
    members, change = mutate_export(create_rng("export", case_index), export_members)
    project.write_files({"malformed.zip": build_zip(members)})
    with limit_resources(change):
        if invoke_ledger(project, "pull", "malformed.zip", exit_codes=(0, 2)).exit_code == 2:
            assert not project.store.exists()
            return
    commands = [*READ_COMMANDS, REPORT_COMMAND] if case_index % 3 == 0 else READ_COMMANDS
    for command in commands:
        # DuckDB's threads and the chart library reserve far more memory than they use.
        with limit_resources((command, change), limit_memory=False):
            invoke_ledger(project, *command, exit_codes=(0, 1, 2))


def test_malformed_frozen_plan_raises_damaged(project):
    store = Store(project.store, project.root)
    store.create()
    for content in (b"{", b"[" * 100_000, b'{"plan": 1}'):
        with pytest.raises(Damaged, match="not a valid frozen plan"):
            get_document(store.blobs, store.blobs.put(content), ResolvedPlan)


@pytest.mark.parametrize("output_format", ["latex", "markdown", "table", "csv", "json"])
def test_table_check_handles_mutated_table(project, export_members, output_format):
    project.write_files({"export.zip": build_zip(export_members)})
    invoke_ledger(project, "pull", "export.zip")
    rng = create_rng("paper", output_format)
    table = invoke_ledger(project, "table", "teacher", "--format", output_format).stdout
    for _ in iter_trials(1):
        text = mutate_content(rng, table)
        project.write_files({"paper": text.encode()})
        with limit_resources(text, limit_memory=False):
            invoke_ledger(project, "table", "teacher", "--check", "paper", exit_codes=(0, 1, 2))
