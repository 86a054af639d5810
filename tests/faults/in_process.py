"""Runs the `ledger` command in this process, since starting an interpreter takes most of a short command's time."""

import json
from contextlib import chdir

from click.testing import CliRunner

from ledger.cli.main import main


def invoke_ledger(project, *arguments, exit_codes=(0,)):
    """Return the command's result, whose exit code must be in `exit_codes`. An uncaught exception propagates."""
    environment = {"LEDGER_DIR": None, "LEDGER_RUNS_DIR": None, **project.env}
    with chdir(project.root):
        result = CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert result.exit_code in exit_codes, f"exit {result.exit_code}\n{result.output}"
    return result


def get_json_rows(project, *arguments):
    """Return the rows that the command prints with `--format json`."""
    return json.loads(invoke_ledger(project, *arguments, "--format", "json").stdout)
