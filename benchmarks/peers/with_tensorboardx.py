"""tensorboardX's low-level writer with one event per step, which is faster than `add_scalar`. It has no reader."""

import sys

STORE_DIRECTORY = "tb"


def start_run(name):
    # tensorboardX imports boto3 if it is installed, which would double its start-up time. Aim installs it here.
    sys.modules["boto3"] = None
    from tensorboardX import FileWriter
    from tensorboardX.proto.summary_pb2 import Summary

    writer = FileWriter(f"{STORE_DIRECTORY}/{name}", max_queue=10_000)

    def log_values(values, step):
        scalars = [Summary.Value(tag=tag, simple_value=float(value)) for tag, value in values.items()]
        writer.add_summary(Summary(value=scalars), step)

    return log_values, writer.close
