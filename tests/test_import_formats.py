"""`ledger import` on each tool's files, and on untrusted configs and checkpoints."""

import json
import pickle
import random
from pathlib import Path

import pytest
import yaml
from import_helpers import (
    EVENT_FILE,
    LATER_EVENT_FILE,
    START_TIME,
    build_checkpoint,
    build_event_file,
    build_event_records,
    build_wandb_log,
    count_points_by_run,
    encode_record,
    get_run_details,
    trace_checkpoint,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_FLOAT


def write_agent_configs(project, documents):
    """Write a run directory for each of `documents`, a mapping from a run name to YAML."""
    project.write_files({f"logs/{name}/params/agent.yaml": document for name, document in documents.items()})


def import_agent_configs(project, documents):
    """Import `documents` as the configs of runs, and return every imported config by run name."""
    write_agent_configs(project, documents)
    project.run_ledger("import", "logs")
    rows = project.query_rows("select name, config::varchar as config from runs")
    return {row["name"]: json.loads(row["config"])["agent"] for row in rows}


def test_yaml_tags_and_pickles_are_not_executed(project):
    class DirectoryCreator:
        def __reduce__(self):
            return Path.mkdir, (project.root / "unpickled",)

    legacy_parts = (1, 1001, {}, {"infos": DirectoryCreator(), "iter": 3})
    project.write_files(
        {
            "logs/a/model_4.pt": b"".join(pickle.dumps(part, 2) for part in legacy_parts),
            "logs/a/model_5.pt": build_checkpoint(infos=DirectoryCreator(), iter=5),
        }
    )
    document = """
        call: !!python/object/apply:os.mkdir [constructed]
        size: !!python/tuple [1, 2]
        func: !!python/name:mjlab.entity.%3Clambda%3E ''
        base: &base {a: 1, b: 2, itself: *base}
        merged: {<<: *base, b: 3}
        day: 2024-01-06
    """
    assert import_agent_configs(project, {"a": document})["a"] == {
        "call": {"!!python/object/apply:os.mkdir": ["constructed"]},
        "size": [1, 2],
        "func": "mjlab.entity.<lambda>",
        "base": {"a": 1, "b": 2, "itself": "*base"},
        "merged": {"a": 1, "b": 3, "itself": "*base"},
        "day": "2024-01-06",
    }
    assert "stores iteration 3" in trace_checkpoint(project, "logs/a/model_4.pt")["why"]
    assert not (project.root / "constructed").exists()
    assert not (project.root / "unpickled").exists()


def build_alias_chain(first_value, template):
    """Return YAML with 30 keys after `first_value`. Each is `template`, with `@` as an alias of the previous key."""
    lines = [f"k0: &k0 {first_value}\n"]
    for index in range(1, 31):
        value = template.replace("@", f"*k{index - 1}")
        lines.append(f"k{index}: &k{index} {value}\n")
    return "".join(lines)


def test_yaml_over_size_or_depth_limit_is_rejected(project):
    documents = {
        "aliases": build_alias_chain("[x]", "[@, @]"),
        "merges": build_alias_chain("{a: 1}", "{<<: [@, @, @, @]}"),
        "text": build_alias_chain("x" * 100_000, "[@, @]"),
        "nesting": "a: " + "[" * 100,
        "nesting-by-alias": build_alias_chain("[x]", "[[@]]"),
    }
    write_agent_configs(project, documents)
    stderr = project.run_ledger("import", "logs", exit_code=1).stderr
    assert stderr.count("over 1,000,000 values or 16 MiB") == 3
    assert stderr.count("deeper than 32 levels") == 2


def test_line_endings_change_file_hash_but_not_values(project):
    unix_document = b"seed: 1\nnote: |\n  two\n  lines\n"
    windows_document = b"\xef\xbb\xbf" + unix_document.replace(b"\n", b"\r\n")
    configs = import_agent_configs(project, {"unix": unix_document, "windows": windows_document})
    expected_config = {"seed": 1, "note": "two\nlines\n"}
    assert configs == {"unix": expected_config, "windows": expected_config}
    hashes = project.query_column("select payload ->> 'parts' from events where kind = 'start'")
    assert len(set(hashes)) == 2


def test_unquoted_exponent_is_number_with_or_without_decimal_point(project):
    configs = import_agent_configs(project, {"bare": "lr: 1e-5", "point": "lr: 1.0e-5", "quoted": "lr: '1e-5'"})
    assert configs == {"bare": {"lr": 1e-5}, "point": {"lr": 1e-5}, "quoted": {"lr": "1e-5"}}
    json_configs = {"point-json": configs["point"], "quoted-json": configs["quoted"]}
    json_documents = {name: json.dumps(config) for name, config in json_configs.items()}
    assert import_agent_configs(project, json_documents) == configs | json_configs


def test_config_name_is_case_insensitive_and_seed_may_be_integral_float(project):
    project.write_files({"walk/Config.JSON": '{"seed": 7.0}', "walk/model_1.pt": "weights"})
    project.run_ledger("import", "walk")
    assert get_run_details(project, "walk")["seed"] == 7


def test_pyyaml_output_round_trips(project):
    rng = random.Random(5)
    leaves = [None, True, 0, -7, 2**70, 1e-5, -2.5e30, "", "yes", "null", "007", "1:30", "a: b", "é\n", [1], {"k": 2}]

    def generate_value(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(leaves)
        items = [generate_value(depth - 1) for _ in range(rng.randrange(4))]
        if rng.random() < 0.5:
            return items
        return {f"k{index}": item for index, item in enumerate(items)}

    configs = {}
    documents = {}
    for index in range(40):
        config = {"index": index, "value": generate_value(5)}
        configs[str(index)] = config
        documents[str(index)] = yaml.dump(config, default_flow_style=index % 2 == 0).encode()
    assert import_agent_configs(project, documents) == configs


def build_tensor_event(step, tag, plugin_name):
    event = Event(wall_time=START_TIME, step=step)
    value = event.summary.value.add(tag=tag)
    value.metadata.plugin_data.plugin_name = plugin_name
    value.tensor.dtype = DT_FLOAT
    value.tensor.float_val.append(0.5)
    return event


def test_simple_and_tensor_scalars_are_read_and_other_summaries_are_skipped(project):
    mixed_event = Event(wall_time=START_TIME, step=3)
    mixed_event.summary.value.add(tag="image").image.encoded_image_string = bytes(3 << 20)
    mixed_event.summary.value.add(tag="zero", simple_value=0)
    events = [
        build_tensor_event(0, "loss", "scalars"),
        build_tensor_event(1, "loss", ""),
        build_tensor_event(2, "weights", "histograms"),
        mixed_event,
    ]
    project.write_files({f"train/{EVENT_FILE}": b"".join(map(encode_record, events))})
    project.run_ledger("import", "train")
    rows = project.query_rows("select name, step, value from metrics order by step")
    assert [tuple(row.values()) for row in rows] == [("loss", 0, 0.5), ("loss", 1, 0.5), ("zero", 3, 0)]


def test_long_event_file_matches_tensorboard_reader(project):
    rng = random.Random(2)
    tags = "abé"
    # An event with no value and a nearby one with two must not shift the steps of the others.
    value_counts = {2000: 0, 2100: 2}
    records = []
    for index in range(6000):
        event = Event(wall_time=START_TIME + index, step=index // 3)
        for _ in range(value_counts.get(index, 1)):
            event.summary.value.add(tag=rng.choice(tags), simple_value=rng.choice([0, index, -1e30]))
        records.append(encode_record(event))
    project.write_files({f"long/{EVENT_FILE}": b"".join(records)})
    project.run_ledger("import", "long")

    reader = EventAccumulator(str(project.root / "long"), {"scalars": 0}, purge_orphaned_data=False).Reload()
    expected_points = []
    for tag in tags:
        expected_points += [(tag, scalar.step, scalar.wall_time, scalar.value) for scalar in reader.Scalars(tag)]
    rows = project.query_rows("select name, step, epoch(time) as seconds, value from metrics")
    assert len(rows) == 6000
    assert sorted(tuple(row.values()) for row in rows) == sorted(expected_points)


def build_rl_games_event_file(epoch_count, start_time):
    points = []
    for index in range(epoch_count):
        points += [(tag, 8192 * index, index + 1) for tag in ("info/epochs", "losses/a_loss")]
    return b"".join(build_event_records(points, start_time))


def test_rl_games_checkpoint_is_assigned_to_launch_that_reached_its_epoch(project):
    project.write_files(
        {
            f"pole/summaries/{EVENT_FILE}": build_rl_games_event_file(9, START_TIME),
            f"pole/summaries/{LATER_EVENT_FILE}": build_rl_games_event_file(2, START_TIME + 9000),
            "pole/config.yaml": "train: {seed: '${..seed}'}\nseed: 42",
            "pole/nn/pole.pth": build_checkpoint(epoch=7),
        }
    )
    project.run_ledger("import", "pole")
    assert count_points_by_run(project) == {"pole#1": 18, "pole#2": 4}
    run = get_run_details(project, "pole#1")
    assert run["seed"] == 42
    assert [artifact["path"] for artifact in run["artifacts"]] == ["nn/pole.pth"]


def test_logs_inside_hydra_output_inherit_its_config(project):
    project.write_files(
        {
            "outputs/first/.hydra/config.yaml": "agent: {seed: 3}",
            "outputs/first/.hydra/overrides.yaml": "- agent.seed=3",
            "outputs/first/checkpoints/last.ckpt": "weights",
            f"outputs/first/tb/{EVENT_FILE}": build_event_file(range(5)),
            "outputs/second/.hydra/config.yaml": "seed: 4",
            f"outputs/second/train/{EVENT_FILE}": build_event_file(range(6)),
            f"outputs/second/validation/{EVENT_FILE}": build_event_file(range(2)),
        }
    )
    project.run_ledger("import", "outputs")
    assert count_points_by_run(project) == {"first": 5, "second": 0, "second/train": 6, "second/validation": 2}
    run = get_run_details(project, "first")
    assert (run["seed"], run["command"], len(run["artifacts"])) == (3, ["agent.seed=3"], 1)
    assert get_run_details(project, "second/train")["seed"] == 4


def test_mlflow_file_store_is_imported_and_unreadable_line_is_reported(project):
    files = {
        "meta.yaml": "run_uuid: ab12\nstatus: 1\nstart_time: 1700000000000\nuser_id: ada",
        "metrics/loss": "1700000001000 0.5 0\r\n1700000002000 nan 1\n17000",
        "metrics/eval/score": "1700000003000 2 5 walks 9f8e\n1700000004000 3\n",
        "params/seed": "11",
        "tags/mlflow.runName": "calm-owl",
        "artifacts/model/data/model.pth": "weights",
    }
    project.write_files({f"mlruns/0/ab12/{name}": content for name, content in files.items()})
    project.write_files({"mlruns/0/meta.yaml": ""})
    stderr = project.run_ledger("import", "mlruns", exit_code=1).stderr
    assert "metrics/loss has 1 unreadable lines, first line 3" in stderr
    run = get_run_details(project, "calm-owl")
    assert (run["seed"], run["status"], run["config"], len(run["artifacts"])) == (11, "imported", {"seed": "11"}, 1)
    assert run["started"].startswith("2023-11-14 22:13:20")
    assert project.query_column("select step from metrics order by time") == [0, 1, 5, 0]


@pytest.mark.parametrize("is_truncated", [False, True])
def test_wandb_directory_gives_history_and_config(project, is_truncated):
    history = [
        {"_step": 2 * index, "_timestamp": START_TIME + index, "loss": 1 / (index + 1), "eval": {"score": index}}
        for index in range(900)
    ]
    # This record spans three blocks.
    history[0]["view"] = {"_type": "image-file", "width": 64, "caption": "x" * 70_000}
    log = build_wandb_log({"seed": 5, "api_key": "hunter22"}, history)
    metadata = {"program": "train.py", "args": ["--password", "opensesame"], "state": "running"}
    project.write_files(
        {
            "wandb/run-1-x/run-x.wandb": log[:-5] if is_truncated else log,
            "wandb/run-1-x/files/wandb-metadata.json": json.dumps(metadata),
            f"tensorboard/{EVENT_FILE}": build_event_file(range(3)),
        }
    )
    (project.root / "wandb/latest-run").symlink_to("run-1-x")
    (project.root / "wandb/run-1-x/files" / EVENT_FILE).symlink_to(project.root / "tensorboard" / EVENT_FILE)
    stderr = project.run_ledger("import", "wandb").stderr
    assert ("truncated" in stderr) == is_truncated

    point_count = 899 if is_truncated else 900
    query = "select name, count(*) as point_count, max(step) as last_step from metrics group by all order by name"
    assert project.query_rows(query) == [
        {"name": name, "point_count": point_count, "last_step": 2 * point_count - 2} for name in ("eval/score", "loss")
    ]
    run = get_run_details(project, "brisk-otter")
    assert (run["seed"], run["status"], run["config"]["api_key"]) == (5, "imported", "[redacted]")
    stored_bytes = project.read_stored_bytes()
    assert b"--password" in stored_bytes
    assert b"opensesame" not in stored_bytes


def test_legacy_wandb_directory_gives_history_from_json_lines(project):
    files = {
        "config.yaml": "wandb_version: 1\nseed: {desc: null, value: 2}",
        "wandb-summary.json": '{"loss": 0.25}',
        "wandb-history.jsonl": '{"loss": 0.5, "_step": 0}\n{"loss": 0.25, "_step": 1}\n',
    }
    project.write_files({f"run-1-x/{name}": content for name, content in files.items()})
    project.run_ledger("import", "run-1-x")
    run = get_run_details(project, "run-1-x")
    assert (run["config"], run["results"]) == ({"seed": 2}, {"loss": 0.25})
    assert project.query_column("select value from metrics order by step") == [0.5, 0.25]


def test_randomly_corrupted_files_neither_crash_import_nor_corrupt_store(project):
    rng = random.Random(9)
    valid_files = {
        EVENT_FILE: build_event_file(range(20)),
        "model_3.pt": build_checkpoint(iter=3),
        "params/agent.yaml": b"seed: &s 1\nl: !!python/tuple [*s, 1e3, 0x1f]\nm: {<<: {a: 'b'}, ? [1]: !!float 2}\n",
        "run-x.wandb": build_wandb_log({"seed": 1}, [{"loss": 0.5, "_step": 0}] * 3),
    }
    for index in range(100):
        name = rng.choice(list(valid_files))
        content = bytearray(valid_files[name])
        for _ in range(rng.randrange(1, 4)):
            content[rng.randrange(len(content))] = rng.randrange(128)
        project.write_files({f"logs/{index}/{name}": bytes(content)})
    stderr = project.run_ledger("import", "logs", exit_code=1).stderr
    assert stderr.splitlines()[-1].startswith("imported ")
    project.run_ledger("verify")
