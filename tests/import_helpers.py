"""Helpers for the tests of imports: encoders of other tools' files, and readers of what was imported."""

import io
import json
import pickle
import struct
import zipfile
import zlib

from google_crc32c import value as compute_crc32c
from tensorboard.compat.proto.event_pb2 import Event

START_TIME = 1_700_000_000.25
EVENT_FILE = "events.out.tfevents.1700000000.labnode7.4242.0"
LATER_EVENT_FILE = "events.out.tfevents.1700009000.labnode7.4343.0"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 1634722\n"

# A W&B log has LevelDB's format: each record is split into chunks that do not cross a block boundary.
WANDB_HEADER = b":W&B\xe1\xbe\x00"
WANDB_BLOCK_SIZE = 32768
WANDB_CHUNK_HEADER = struct.Struct("<IHB")
# A chunk's type says whether it is the first, and whether it is the last, of its record.
WANDB_CHUNK_TYPES = {(True, True): 1, (True, False): 2, (False, False): 3, (False, True): 4}


def append_masked_crc(content):
    crc = compute_crc32c(content)
    masked_crc = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    return content + struct.pack("<I", masked_crc)


def encode_record(event):
    """Return the TensorBoard `event` as a TFRecord."""
    content = event.SerializeToString()
    return append_masked_crc(struct.pack("<Q", len(content))) + append_masked_crc(content)


def build_event_records(points, start_time=START_TIME):
    """Return an event file's header record, followed by a record for each (tag, step, value) in `points`."""
    records = [encode_record(Event(wall_time=start_time, file_version="brain.Event:2"))]
    for index, (tag, step, value) in enumerate(points):
        event = Event(wall_time=start_time + 1 + index / 100, step=step)
        event.summary.value.add(tag=tag, simple_value=value)
        records.append(encode_record(event))
    return records


def build_event_file(steps, value=1.0, start_time=START_TIME):
    """Return an event file in which `reward` has `value` at each of `steps`."""
    points = [("reward", step, value) for step in steps]
    return b"".join(build_event_records(points, start_time))


def build_checkpoint(salt="", **top_level_keys):
    """Return a checkpoint in torch's zip layout. The nested `iter` is the optimizer's, which a reader must ignore."""
    state = {"optimizer": {"iter": 777, "salt": salt}, **top_level_keys}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model/data.pkl"), pickle.dumps(state, 2))
    return content.getvalue()


def build_rsl_rl_run(directory, steps=range(10), agent="seed: 7\nresume: false\n", start_time=START_TIME):
    """Return the files of an rsl_rl run in `directory`, by path. `agent` is the content of params/agent.yaml."""
    return {
        f"{directory}/{EVENT_FILE}": build_event_file(steps, start_time=start_time),
        f"{directory}/params/agent.yaml": agent,
        f"{directory}/model_{steps[-1]}.pt": build_checkpoint(directory, iter=steps[-1]),
    }


def encode_varint(value):
    if value < 128:
        return bytes([value])
    return bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_field(field_number, content):
    """Return `content` as a length-delimited protobuf field."""
    return encode_varint(field_number << 3 | 2) + encode_varint(len(content)) + content


def encode_wandb_items(values):
    items = []
    for key, value in values.items():
        item = encode_field(1, key.encode()) + encode_field(16, json.dumps(value).encode())
        items.append(encode_field(1, item))
    return b"".join(items)


def append_wandb_record(log, record):
    """Append the chunks of `record` to the bytearray `log`."""
    is_first = True
    while record:
        remaining_size = -len(log) % WANDB_BLOCK_SIZE
        if remaining_size < WANDB_CHUNK_HEADER.size:
            log += bytes(remaining_size)
        max_chunk_size = WANDB_BLOCK_SIZE - len(log) % WANDB_BLOCK_SIZE - WANDB_CHUNK_HEADER.size
        chunk, record = record[:max_chunk_size], record[max_chunk_size:]
        is_last = not record
        chunk_type = WANDB_CHUNK_TYPES[is_first, is_last]
        log += WANDB_CHUNK_HEADER.pack(zlib.crc32(bytes([chunk_type]) + chunk), len(chunk), chunk_type) + chunk
        is_first = False


def build_wandb_log(config, history_rows):
    """Return the `.wandb` file of a run named `brisk-otter`."""
    log = bytearray(WANDB_HEADER)
    run_record = encode_field(4, encode_wandb_items(config)) + encode_field(8, b"brisk-otter")
    append_wandb_record(log, encode_field(17, run_record))
    for row in history_rows:
        append_wandb_record(log, encode_field(2, encode_wandb_items(row)))
    return bytes(log)


def get_run_details(project, run):
    """Return the JSON output of `ledger show`."""
    return json.loads(project.run_ledger("show", run, "--format", "json").stdout)


def trace_checkpoint(project, path):
    """Return the JSON output of `ledger verify` for the checkpoint at `path`, whatever its verdict."""
    [trace] = json.loads(project.run_ledger("verify", path, "--format", "json", exit_code=None).stdout)
    return trace


def count_points_by_run(project):
    """Return the number of points of each run, by run name."""
    query = "select runs.name, count(step) as point_count from runs left join metrics using (run_id) group by all"
    return {row["name"]: row["point_count"] for row in project.query_rows(query)}
