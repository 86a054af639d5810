"""Time `ledger import` of a million TensorBoard points against TensorBoard's reader, each as a whole process."""

import json
import shutil
import time
from functools import partial
from pathlib import Path

from harness import create_repository, measure_median_seconds, print_result, run_command, run_python

POINT_COUNT = 1_000_000
TARGET_RATIO = 5

# One scalar per record, as `SummaryWriter.add_scalar` writes them. TensorBoard's writer would take minutes.
_WRITE_SCRIPT = """
import os, random, struct, time
import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event

def append_masked_crc(content):
    crc = google_crc32c.value(content)
    return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

os.mkdir("logs")
with open("logs/events.out.tfevents.1700000000.host.1.0", "wb") as file:
    for index in range({point_count}):
        step, tag_index = divmod(index, {tag_count})
        event = Event(wall_time=time.time(), step=step)
        event.summary.value.add(tag=f"Episode_Reward/term_{{tag_index}}", simple_value=random.random())
        record = event.SerializeToString()
        file.write(append_masked_crc(struct.pack("<Q", len(record))) + append_masked_crc(record))
"""
_READ_SCRIPT = """
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

events = EventAccumulator("logs", size_guidance={"scalars": 0}, purge_orphaned_data=False).Reload()
print(sum(len(events.Scalars(tag)) for tag in events.Tags()["scalars"]))
"""


def delete_store(repository: Path) -> None:
    """Delete everything that an import has recorded in `repository`."""
    if (repository / ".ledger").exists():
        # Wait for the previous import's background refresh, which would otherwise compete for the cores.
        run_command("ledger", "refresh", cwd=repository)
    for name in (".ledger", ".ledger-runs", ".git/gatebook"):
        shutil.rmtree(repository / name, ignore_errors=True)


def benchmark_import(point_count: int, tag_count: int) -> None:
    """Print the time of both readers on an event file with `tag_count` scalars per step.

    Raise `SystemExit` if either does not read exactly `point_count` points.
    """
    with create_repository() as repository:
        run_python(_WRITE_SCRIPT.format(point_count=point_count, tag_count=tag_count), repository)

        start_time = time.perf_counter()
        peer_count = int(run_python(_READ_SCRIPT, repository))
        peer_seconds = time.perf_counter() - start_time

        import_logs = partial(run_command, "ledger", "import", "logs", cwd=repository)
        seconds = measure_median_seconds(import_logs, 3, setup=partial(delete_store, repository))
        output = run_command("ledger", "sql", "select count(*) as n from metrics", "--format", "json", cwd=repository)
        imported_count = json.loads(output)[0]["n"]

    if peer_count != point_count or imported_count != point_count:
        raise SystemExit(f"expected {point_count} points: TensorBoard read {peer_count}, and Gatebook {imported_count}")
    print_result(
        f"Import of {point_count:,} TensorBoard points, {tag_count} per step",
        f"{seconds:.2f} s",
        f"EventAccumulator {peer_seconds:.1f} s",
        peer_seconds / seconds,
        TARGET_RATIO,
    )


def main() -> None:
    for tag_count in (25, 1):
        benchmark_import(POINT_COUNT, tag_count)


if __name__ == "__main__":
    main()
