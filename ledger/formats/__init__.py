"""Readers for the files that other programs write: metrics, configs, checkpoints and scores.

The file name predicates are defined here, so that calling one imports neither protobuf nor NumPy.
"""

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".jit")
# Stable-Baselines3, JAX and Keras save checkpoints with these suffixes, but motions and data sets have them too.
AMBIGUOUS_CHECKPOINT_SUFFIXES = (".zip", ".pkl", ".pickle", ".msgpack", ".h5", ".keras")


def is_checkpoint(path: object) -> bool:
    """Return whether `path` has a suffix that only checkpoints have."""
    return str(path).endswith(CHECKPOINT_SUFFIXES)


def is_possible_checkpoint(path: object) -> bool:
    """Return whether `path` has a checkpoint suffix, including the ambiguous ones."""
    return str(path).endswith(CHECKPOINT_SUFFIXES + AMBIGUOUS_CHECKPOINT_SUFFIXES)


def is_event_file(path: object) -> bool:
    """Return whether `path` has the name of a TensorBoard event file."""
    file_name = str(path).rpartition("/")[2]
    return ".tfevents." in file_name
