"""Argument parsing and error reporting for the tasks' commands."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from envs.common.json_files import read_json
from ledger.cli.common import get_exit_code
from ledger.errors import BadInput, Diagnostic, LedgerError

# The keyword arguments of `ArgumentParser.add_argument`.
type OptionSpec = dict[str, Any]


class Arguments(NamedTuple):
    """A parsed command line: the content of the config file, the positional files after it, and the options."""

    config: dict[str, Any]
    paths: list[Path]
    options: dict[str, Any]


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Print a `LedgerError` to stderr without a traceback, and exit with its exit code."""
    try:
        yield
    except LedgerError as error:
        print(error, file=sys.stderr)
        sys.exit(get_exit_code(error))


def parse_arguments(description: str | None, file_names: Sequence[str], options: Mapping[str, OptionSpec]) -> Arguments:
    """Parse `sys.argv` as a JSON config file, one file for each of `file_names`, and `options`, and return them.

    Raise `BadInput` if a positional file does not exist or the config is not JSON.
    """
    positional_names = ("config", *file_names)
    parser = argparse.ArgumentParser(description=description)
    for name in positional_names:
        parser.add_argument(name, type=Path)
    for name, spec in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **spec)
    values = vars(parser.parse_args())
    for name in positional_names:
        if not values[name].is_file():
            raise BadInput(Diagnostic(f"{name} file {values[name]} does not exist"))
    return Arguments(
        config=read_json(values["config"]),
        paths=[values[name] for name in file_names],
        options={name: values[name] for name in options},
    )
