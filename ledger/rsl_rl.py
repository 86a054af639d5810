"""A log writer for rsl_rl 5.4 and later: `cfg["logger"] = {"class_name": "ledger.rsl_rl:LedgerWriter"}`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ledger
from ledger.errors import logger
from ledger.store.stream import RUN_VARIABLE
from ledger.tracking.run import Run

if TYPE_CHECKING:
    # The core is checked without rsl_rl, and so without torch.
    LogWriter = object
else:
    from rsl_rl.utils import LogWriter


class LedgerWriter(LogWriter):
    """Records one call of `learn` as a run, or joins the run of `runner`.

    rsl_rl passes the other keys of the `logger` dict as arguments. `name` is the run's name, and defaults to that of
    `log_dir`. `base` is the path of the checkpoint that training resumes from, which rsl_rl does not tell a writer.
    """

    def __init__(self, log_dir: str, name: str | None = None, base: str | None = None) -> None:
        self._name = name or Path(log_dir).name
        self._base_checkpoint = base
        self._config: dict[str, Any] | None = None
        self._is_finished = False
        # `runner` detects loaded checkpoints by itself.
        self._expects_first_iteration = base is None and RUN_VARIABLE not in os.environ

    @cached_property
    def run(self) -> Run:
        """The run. It starts on first use, since rsl_rl passes the config after it creates the writer."""
        run = ledger.start(self._name, self._config)
        if self._base_checkpoint:
            run.use(self._base_checkpoint)
        return run

    def store_config(self, env_cfg: object, train_cfg: Mapping[str, Any]) -> None:
        """Start the run with both configs. Its seed is that of `train_cfg`, or else that of `env_cfg`."""
        env_seed = env_cfg.get("seed") if isinstance(env_cfg, Mapping) else getattr(env_cfg, "seed", None)
        self._config = {"seed": train_cfg.get("seed", env_seed), "agent": train_cfg, "env": env_cfg}
        logger.info(f"run {self.run.id[:8]}")

    def add_scalar(self, tag: str, scalar_value: Any, global_step: int) -> None:
        """Log `scalar_value` as the metric `tag`. Warn if training resumes from a checkpoint that `base` omits."""
        if self._expects_first_iteration and global_step > 1:
            logger.warning(f"training begins at iteration {global_step}, but the logger's dict names no base")
        self._expects_first_iteration = False
        self.run.log({tag: scalar_value}, global_step)

    def save_model(self, model_path: str, it: int) -> None:
        """Store the checkpoint at `model_path`, or warn if the run has already finished."""
        if self._is_finished:
            logger.warning(f"{model_path} was saved after its run had ended, and is not recorded")
        else:
            self.run.save(model_path)

    def stop(self) -> None:
        """Finish the run as completed."""
        self._finish_run(None)

    def abort(self) -> None:
        """Finish the run with the current exception. rsl_rl before 6.1 never calls this, so the run ends at exit."""
        self._finish_run(sys.exception() or RuntimeError())

    def _finish_run(self, error: BaseException | None) -> None:
        self._is_finished = True
        self.run.finish(error)
