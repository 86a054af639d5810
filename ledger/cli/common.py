"""What the `ledger` and `runner` commands share: error handling, exit codes, common options and output."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, Any, override

import click

from ledger.errors import BadInput, Diagnostic, LedgerError, Refused

if TYPE_CHECKING:
    from ledger.cli.completion import Completer

ROW_FORMATS = ("table", "csv", "json", "markdown")


class ExitCode(IntEnum):
    """The exit codes that docs/commands.md documents."""

    SUCCESS = 0
    FAILURE = 1
    BAD_INPUT = 2
    REFUSED = 3


def get_exit_code(error: LedgerError) -> ExitCode:
    """Return the exit code of a command that raised `error`."""
    if isinstance(error, BadInput):
        return ExitCode.BAD_INPUT
    if isinstance(error, Refused):
        return ExitCode.REFUSED
    return ExitCode.FAILURE


def set_short_help(command: click.Command) -> None:
    """Set the summary of `command` to its whole first sentence, which Click would truncate at the end of the line."""
    first_sentence = " ".join((command.help or "").split()).partition(". ")[0]
    command.short_help = first_sentence.rstrip(".") + "."


class CommandGroup(click.Group):
    """A group that reports a `LedgerError` or an `OSError` as a diagnostic and an exit code, without a traceback."""

    @override
    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        set_short_help(cmd)
        super().add_command(cmd, name)

    @override
    def invoke(self, ctx: click.Context) -> Any:
        # Imports and reads create many objects and little garbage. Collecting it, especially at exit, would take
        # a tenth of a short command's time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        failure: LedgerError
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader needs no more output, as with `| head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(ExitCode.SUCCESS)
        except OSError as error:
            path_suffix = f": {error.filename}" if error.filename else ""
            hint = "fix that and run the command again; what was recorded is safe"
            failure = LedgerError(Diagnostic(f"{error.strerror or error}{path_suffix}", hint=hint))
        except UnicodeEncodeError as error:
            encoding = sys.getfilesystemencoding()
            if encoding == "utf-8":
                raise
            message = f"cannot use {error.object[error.start : error.end]!a} in a path or an argument"
            failure = BadInput(Diagnostic(message, f"this locale's encoding is {encoding}", "export PYTHONUTF8=1"))
        except LedgerError as error:
            failure = error
        click.echo(str(failure), err=True)
        sys.exit(get_exit_code(failure))


def create_command_group(function: Callable[..., None]) -> click.Group:
    """Decorate `function` as a top-level command with `-h` and `--version`."""
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    function = click.version_option(package_name="gatebook")(function)
    return click.group(cls=CommandGroup, context_settings=settings)(function)


def repeatable_option[F: Callable[..., Any]](
    *flags: str, complete: Completer, help: str, metavar: str = "NAME"
) -> Callable[[F], F]:
    """Return the decorator for an option that may be given several times."""
    return click.option(*flags, metavar=metavar, multiple=True, shell_complete=complete, help=f"{help} Repeatable.")


def format_option[F: Callable[..., Any]](*choices: str) -> Callable[[F], F]:
    """Return the decorator for `--format`, which is passed as `output_format`. The first choice is the default."""
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(choices, case_sensitive=False),
        default=choices[0],
        show_default=True,
        help="The output format.",
    )


def reason_option[F: Callable[..., Any]](help: str) -> Callable[[F], F]:
    """Return the decorator for a required `--reason`. The function that records it calls `require_reason`."""
    return click.option("--reason", required=True, help=help)


def write_stdout(data: str | bytes) -> None:
    """Write `data` to stdout, as UTF-8 if it is text, and flush."""
    sys.stdout.buffer.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
    sys.stdout.buffer.flush()
