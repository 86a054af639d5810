"""The command line of the pick-and-place commands: CONFIG CONTROLLER HUMANOID MOTION, then options."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from envs.common.cli import OptionSpec, exit_on_error, parse_arguments
from envs.common.json_files import write_metrics
from envs.humanoid.inputs import InputFiles, RunInputs


def run_command(command: Callable[..., None], description: str | None, **options: OptionSpec) -> None:
    """Parse the command line and call `command(inputs, **options)`. On a `LedgerError`, print it and exit."""
    with exit_on_error():
        arguments = parse_arguments(description, InputFiles._fields, options)
        command(RunInputs(arguments.config, InputFiles(*arguments.paths)), **arguments.options)


def run_measurement(measure: Callable[..., Mapping[str, Any]], description: str | None, **options: OptionSpec) -> None:
    """Run `measure` like `run_command`, and write its metrics and the inputs' hashes to metrics.json."""

    def write_report(inputs: RunInputs, **option_values: Any) -> None:
        write_metrics({**measure(inputs, **option_values), "hash": inputs.compute_hashes()})

    run_command(write_report, description, **options)
