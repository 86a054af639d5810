"""The command line of the articulation commands: CONFIG CONTROLLER HUMANOID REFERENCE --object MJCF, then options."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from envs.articulation.config import Config, parse_config
from envs.articulation.inputs import InputFiles
from envs.common.cli import OptionSpec, exit_on_error, parse_arguments
from envs.common.json_files import write_metrics


def run_command(command: Callable[..., None], description: str | None, **options: OptionSpec) -> None:
    """Call `command(raw_config, files, **options)` with the command line. On a `LedgerError`, print it and exit."""
    options = {"object": {"type": Path, "required": True}, **options}
    with exit_on_error():
        arguments = parse_arguments(description, ("controller", "humanoid", "reference"), options)
        controller_path, humanoid_path, reference_path = arguments.paths
        files = InputFiles(controller_path, humanoid_path, reference_path, arguments.options.pop("object"))
        command(arguments.config, files, **arguments.options)


def run_measurement(measure: Callable[[Config, InputFiles], Mapping[str, Any]], description: str | None) -> None:
    """Run `measure` like `run_command`, with the parsed config, and write its metrics to metrics.json."""

    def write_report(raw_config: dict[str, Any], files: InputFiles) -> None:
        write_metrics(measure(parse_config(raw_config), files))

    run_command(write_report, description)
