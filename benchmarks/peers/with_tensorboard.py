"""The writer that `torch.utils.tensorboard` wraps, with one event per step, and TensorBoard's Python reader."""

import time
from pathlib import Path

STORE_DIRECTORY = "tb"


def start_run(name):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(f"{STORE_DIRECTORY}/{name}", max_queue_size=10_000)

    def log_values(values, step):
        event = Event(wall_time=time.time(), step=step)
        add_value = event.summary.value.add
        for tag, value in values.items():
            add_value(tag=tag, simple_value=float(value))
        writer.add_event(event)

    return log_values, writer.close


def _iterate_runs():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for run_directory in Path(STORE_DIRECTORY).iterdir():
        yield EventAccumulator(str(run_directory), size_guidance={"scalars": 0}, purge_orphaned_data=False).Reload()


def read_last_values():
    last_values = []
    for run in _iterate_runs():
        last_values.extend(run.Scalars(tag)[-1] for tag in run.Tags()["scalars"])
    return last_values


def read_history(name):
    points = []
    for run in _iterate_runs():
        if name in run.Tags()["scalars"]:
            points.extend(run.Scalars(name))
    return points
