"""Exports a checkpoint as one ONNX file that contains the observation normaliser and the robot's metadata."""

import hashlib
import io
import math
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

import ledger
from envs.roller import robot
from envs.roller.policy import Checkpoint, load_checkpoint
from ledger.errors import Diagnostic, Refused

TEST_OBSERVATION_COUNT = 1000


def export_checkpoint(checkpoint_path: Path, output_path: Path) -> None:
    """Write the actor of `checkpoint_path` to `output_path`, and record the file and its error in a ledger run.

    Raise `BadInput` if the file is not a roller checkpoint, and `Refused` if it was saved before training reached
    the real wheel friction.
    """
    checkpoint = load_checkpoint(checkpoint_path)
    if not math.isclose(checkpoint.wheel_friction, robot.REAL_WHEEL_FRICTION):
        message = f"{checkpoint_path} is from before the last friction stage"
        cause = (
            f"it was trained at a wheel friction of {checkpoint.wheel_friction:g}, "
            f"and the real robot has {robot.REAL_WHEEL_FRICTION:g}"
        )
        raise Refused(Diagnostic(message, cause, "export a later checkpoint"))

    with ledger.start("roller_export") as run:
        run.use(checkpoint_path)
        checkpoint_sha256 = hashlib.sha256(checkpoint_path.read_bytes()).hexdigest()
        onnx.save(_convert_to_onnx(checkpoint, checkpoint_sha256), output_path)
        max_error = _measure_max_error(checkpoint, output_path)
        run.log({"onnx_error": max_error})
        run.save(output_path)
    print(f"{output_path}: within {max_error:.1e} of torch on {TEST_OBSERVATION_COUNT} observations")


def _convert_to_onnx(checkpoint: Checkpoint, checkpoint_sha256: str) -> onnx.ModelProto:
    module = checkpoint.actor.as_onnx(verbose=False)
    buffer = io.BytesIO()
    # mjlab also uses the deprecated exporter. The dynamo exporter writes absolute source paths into the file.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            module,
            module.get_dummy_inputs(),
            buffer,  # type: ignore[arg-type]
            opset_version=18,
            dynamo=False,
            input_names=module.input_names,
            output_names=module.output_names,
        )
    onnx_model = onnx.load_from_string(buffer.getvalue())
    metadata = {
        "joint_names": ",".join(robot.SERVO_JOINTS),
        "default_joint_pos": ",".join(f"{angle:.4f}" for angle in robot.HOME_POSE.values()),
        "observation_names": ",".join(robot.ACTOR_OBSERVATION_SIZES),
        "command_names": "twist",
        "action_scale": "1.0",
        "checkpoint_sha256": checkpoint_sha256,
    }
    onnx.helper.set_model_props(onnx_model, metadata)
    return onnx_model


@torch.inference_mode()
def _measure_max_error(checkpoint: Checkpoint, onnx_path: Path) -> float:
    """Return the largest absolute difference between the actions of `checkpoint` and of `onnx_path`.

    The test observations have the mean and standard deviation of those in training.
    """
    generator = torch.Generator().manual_seed(0)
    normalised_observations = torch.randn(TEST_OBSERVATION_COUNT, robot.OBSERVATION_SIZE, generator=generator)
    observations = checkpoint.actor.obs_normalizer.inverse(normalised_observations)
    session = onnxruntime.InferenceSession(onnx_path)
    onnx_actions = [session.run(None, {"obs": observation[None].numpy()})[0] for observation in observations]
    torch_actions = checkpoint.compute_actions(observations).numpy()
    return float(np.abs(np.concatenate(onnx_actions) - torch_actions).max())
