"""The `ledger` command."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import override

import click

from ledger.cli.common import create_command_group, set_short_help
from ledger.source.written import register_redirected_output
from ledger.store.layout import Store

_COMMAND_PATHS = {
    "anchor": "ledger.cli.audit:anchor",
    "attach": "ledger.cli.importing:attach",
    "demote": "ledger.cli.tables:demote",
    "diff": "ledger.cli.runs:diff",
    "export": "ledger.cli.sharing:export",
    "gc": "ledger.cli.sharing:gc",
    "get": "ledger.cli.runs:get",
    "import": "ledger.cli.importing:import_paths",
    "plot": "ledger.cli.plots:plot",
    "pull": "ledger.cli.sharing:pull",
    "push": "ledger.cli.sharing:push",
    "refresh": "ledger.cli.runs:refresh",
    "report": "ledger.cli.plots:report",
    "restore": "ledger.cli.runs:restore",
    "runs": "ledger.cli.runs:runs",
    "show": "ledger.cli.runs:show",
    "sql": "ledger.cli.runs:sql",
    "table": "ledger.cli.tables:table",
    "verify": "ledger.cli.audit:verify",
}


class _LazyCommands(Mapping[str, click.Command]):
    """The subcommands by name. A module is imported on first access, so a command does not load the others'."""

    @override
    def __getitem__(self, name: str) -> click.Command:
        module_name, _, attribute = _COMMAND_PATHS[name].partition(":")
        command: click.Command = getattr(import_module(module_name), attribute)
        set_short_help(command)
        return command

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(_COMMAND_PATHS)

    @override
    def __len__(self) -> int:
        return len(_COMMAND_PATHS)


@create_command_group
def main() -> None:
    """Query, audit and share the ledger: .ledger/ at the git root, or $LEDGER_DIR.

    `runner` launches studies. Exit codes: 0 success, 1 an audit found an error, 2 bad input, 3 refused.
    """
    register_redirected_output(Store.find())


main.commands = _LazyCommands()  # type: ignore[assignment]  # Click modifies it only in `add_command`.
