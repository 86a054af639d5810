"""Errors and notices for users. An error says what is wrong, why, and what to run next."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import logging

_CONTROL_CHARACTER = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"

# Spaces, quotes and dashes as word processors and web pages write them.
_LOOKALIKE_CHARACTER = "[\u00a0\u2002-\u200d\u2013\u2014\u2018\u2019\u201c\u201d\u202f\u2212\u3000]"


class Diagnostic(NamedTuple):
    """One error, with its cause and a hint at the next command. `cause` and `hint` may have several lines."""

    message: str
    cause: str = ""
    hint: str = ""

    def render(self, label: str) -> str:
        """Return the text for a terminal, starting with `label`."""
        lines = [f"{label}: {escape_control_characters(self.message)}"]
        for heading, text in (("why:  ", self.cause), ("next: ", self.hint)):
            if not text:
                continue
            for index, line in enumerate(text.split("\n")):
                prefix = heading if index == 0 else " " * len(heading)
                lines.append(f"  {prefix}{escape_control_characters(line)}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, str]:
        """Return the object that the `reasons` blob of a `refusal` event stores."""
        return {"what": self.message, "why": self.cause, "next": self.hint}


class LedgerError(Exception):
    """An error in the user's input or data. Any other exception is a bug in Gatebook."""

    label = "error"

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(diagnostic.render(self.label) for diagnostic in self.diagnostics)


class Damaged(LedgerError):
    """Stored data is missing, or differs from what was recorded."""


class BadInput(LedgerError, ValueError):
    """An argument or a user's file is invalid."""


class Refused(LedgerError):
    """The request is valid, but the ledger's evidence does not allow it."""

    label = "refused"


class _Stderr:
    """Writes to whatever `sys.stderr` is at the time, since notebooks and test runners replace it."""

    def write(self, text: str) -> None:
        # A closed terminal must not stop a run from being recorded.
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()


class _LazyLogger:
    """The standard logger `ledger`. It is used only once the program has imported `logging`, which is slow to import.

    Messages go to stderr, so that stdout contains only data, unless the program has given the logger a handler.
    """

    @cached_property
    def _logger(self) -> logging.Logger:
        import logging

        standard_logger = logging.getLogger("ledger")
        if not standard_logger.handlers:
            standard_logger.addHandler(logging.StreamHandler(_Stderr()))
            standard_logger.propagate = False
        if standard_logger.level == logging.NOTSET:
            standard_logger.setLevel(logging.INFO)
        return standard_logger

    def info(self, message: str) -> None:
        """Log one line of progress."""
        self._log("INFO", escape_control_characters(message))

    def warning(self, message: str) -> None:
        """Log one line with the prefix `warning: `."""
        self._log("WARNING", f"warning: {escape_control_characters(message)}")

    def _log(self, level_name: str, line: str) -> None:
        if "logging" not in sys.modules:
            # No handler or level can have been configured, so this is what the standard logger would do.
            _Stderr().write(f"{line}\n")
            return
        import logging

        self._logger.log(logging.getLevelNamesMapping()[level_name], line)


logger = _LazyLogger()


def create_missing_extra_error(feature: str, extra: str) -> BadInput:
    """Return the error for a `feature` whose optional dependencies, in `extra`, are not installed.

    The hint lists the packages themselves, so that it works wherever Gatebook was installed from.
    """
    from importlib.metadata import requires

    packages = []
    for requirement in requires("gatebook") or []:
        package, _, marker = requirement.partition(";")
        if extra in re.findall(r"\w+", marker):
            packages.append(f"'{package.strip()}'")
    return BadInput(Diagnostic(f"{feature} needs the `{extra}` extra", hint=f"pip install {' '.join(packages)}"))


def describe_lookalike_character(content: str | bytes, line_number: int) -> str:
    """Return a clause that names a typographic space, quote or dash near `line_number`, or "" if there is none."""
    import unicodedata

    text = content if isinstance(content, str) else content.decode(errors="replace")
    lines = text.split("\n", line_number)[:line_number]
    # A YAML parser reports the line after the error, so the previous line is searched too.
    for number, line in reversed(list(enumerate(lines, 1))[-2:]):
        if match := re.search(_LOOKALIKE_CHARACTER, line):
            return f"; line {number} has a {unicodedata.name(match[0]).lower()} (U+{ord(match[0]):04X})"
    return ""


def escape_control_characters(text: str) -> str:
    """Return `text` with each character that a terminal would interpret written as an escape sequence."""
    if text.isprintable():
        return text
    return re.sub(_CONTROL_CHARACTER, lambda match: match[0].encode("unicode_escape").decode(), text)


def find_close_match(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` is probably a misspelling of, ignoring case, or None."""
    from difflib import get_close_matches

    choices_by_folded = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(word.casefold(), choices_by_folded, n=1)
    return choices_by_folded[matches[0]] if matches else None


def suggest_choice(word: str, choices: Iterable[str]) -> str:
    """Return a hint for an unknown `word`: its close match in `choices`, or else the choices themselves."""
    distinct_choices = list(dict.fromkeys(choices))
    if not distinct_choices:
        return "none is defined"
    match = find_close_match(word, distinct_choices)
    return f"choose from: {join_truncated(distinct_choices)}" if match is None else f"did you mean '{match}'?"


def join_truncated(items: Iterable[object], max_count: int = 12) -> str:
    """Return the first `max_count` of `items` joined by commas, followed by the number of omitted ones."""
    texts = list(map(str, items))
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def join_lines_truncated(items: Iterable[object], max_count: int = 30) -> str:
    """Return the first `max_count` of `items`, one on each line, followed by the number of omitted ones."""
    lines = list(map(str, items))
    if len(lines) > max_count:
        lines[max_count:] = [f"and {len(lines) - max_count} more"]
    return "\n".join(lines)


def require_reason(reason: str) -> None:
    """Raise `BadInput` if `reason`, which will be recorded in an event, is blank."""
    if not reason.strip():
        raise BadInput(Diagnostic("the reason is empty", "it is recorded, and shown to readers", "give a reason"))
