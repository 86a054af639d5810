"""Tab completion for the shell. It only reads, and each source of candidates imports its dependencies when called."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from ledger.errors import LedgerError, escape_control_characters
from ledger.store.layout import Store

if TYPE_CHECKING:
    from click import Context, Parameter
    from click.shell_completion import CompletionItem

    from ledger.study.history import History

type Completer = Callable[[Context, Parameter, str], list[CompletionItem]]

type FirstArgument = str | None
"""The command's first argument, if it has been typed."""

type Candidate = str | tuple[str, str]
"""A completion, optionally with its description."""

# Bash inserts a completion unquoted, and a name may come from a pulled ledger.
_SHELL_SAFE_PATTERN = r"[\w@+./-]+"
_MAX_CANDIDATES = 200


def create_completer(
    list_candidates: Callable[[FirstArgument], Iterable[Candidate]], *, include_files: bool = False
) -> Completer:
    """Return a click completer over `list_candidates`. With `include_files`, it falls back to file names."""

    def complete(context: Context, _: Parameter, prefix: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        descriptions: dict[str, str] = {}
        with suppress(LedgerError, OSError):
            descriptions = _filter_candidates(list_candidates(_get_first_argument(context)), prefix)
        if include_files and not descriptions:
            return [CompletionItem(prefix, type="file")]
        return [
            CompletionItem(value, help=escape_control_characters(description).replace(",", "") or None)
            for value, description in islice(descriptions.items(), _MAX_CANDIDATES)
        ]

    return complete


def create_run_completer(*statuses: str) -> Completer:
    """Return a completer for the ids of the runs that have one of `statuses`, or of all runs. The newest is first."""

    def iter_run_ids(_: FirstArgument) -> Iterator[Candidate]:
        from ledger.store.reader import StreamReader

        runs = (stream for stream in StreamReader(Store.find()).read() if stream.is_run)
        for run in sorted(runs, key=lambda run: -run.start_time):
            if not statuses or run.end.status in statuses:
                yield run.id[:8], f"{run.start.name} ({run.end.status})"

    return create_completer(iter_run_ids)


def create_axis_completer(axis: str) -> Completer:
    """Return a completer for the named study's values of `axis`: `condition`, `task`, or `step` for its stages."""

    def iter_axis_values(study_name: FirstArgument) -> Iterator[Candidate]:
        from ledger.store.kinds import StepKind

        for history in _load_histories(study_name):
            for cell in history.load_grid(history.freezes[0]).cells:
                if cell.kind == StepKind.STAGE and getattr(cell, axis):
                    yield getattr(cell, axis)

    return create_completer(iter_axis_values)


def _filter_candidates(candidates: Iterable[Candidate], prefix: str) -> dict[str, str]:
    descriptions = {}
    for candidate in candidates:
        value, description = (candidate, "") if isinstance(candidate, str) else candidate
        if value.startswith(prefix) and re.fullmatch(_SHELL_SAFE_PATTERN, value):
            descriptions[value] = description
    return descriptions


def _get_first_argument(context: Context) -> FirstArgument:
    names = (parameter.name or "" for parameter in context.command.params if parameter.param_type_name == "argument")
    # An option without its value stops the parser, which then leaves the arguments in `context.args`.
    typed = context.params.get(next(names, "")) or context.args
    return typed if isinstance(typed, str) else next(iter(typed), None)


def _list_study_names(_: FirstArgument = None) -> list[str]:
    from ledger.store.reader import StreamReader
    from ledger.study.freezes import read_freezes

    # A study's current freeze comes first, and an earlier one may have another name.
    freezes = reversed(read_freezes(StreamReader(Store.find())))
    names_by_partition = {freeze.partition: freeze.study for freeze in freezes}
    return sorted(names_by_partition.values())


def _list_study_and_score_names(_: FirstArgument) -> list[str]:
    from ledger.store.reader import StreamReader
    from ledger.tables.names import list_imported_score_names

    return [*_list_study_names(), *list_imported_score_names(StreamReader(Store.find()))]


def _load_histories(study_name: FirstArgument) -> list[History]:
    """Return the history of the study `study_name`, or of every study if it is None."""
    from ledger.study.history import History

    names = [study_name] if study_name else _list_study_names()
    histories = (History(Store.find(), name, None) for name in names)
    return [history for history in histories if history.current_freeze]


def _iter_table_names(study_name: FirstArgument) -> Iterator[str]:
    for history in _load_histories(study_name):
        yield from (table["name"] for table in history.load_grid(history.freezes[0]).tables)


def _iter_curve_names(study_name: FirstArgument) -> Iterator[str]:
    """Yield the metrics that have several points, from one completed run of each step."""
    from ledger.store.events import Points
    from ledger.store.kinds import RunStatus

    for history in _load_histories(study_name):
        completed_ids = (attempt.run_id for attempt in history.attempts if attempt.status == RunStatus.COMPLETED)
        run_ids_by_step = {history.get_start(run_id).step: run_id for run_id in completed_ids}
        for run_id in run_ids_by_step.values():
            for points in history.streams[run_id].get_payloads(Points):
                counts = zip(points.summary.name, points.summary.count, strict=True)
                yield from (name for name, count in counts if count > 1)


FILES = create_completer(lambda _: (), include_files=True)
RUNS = create_run_completer()
STUDIES = create_completer(_list_study_names)
STUDIES_AND_SCORES = create_completer(_list_study_and_score_names)
TABLES = create_completer(_iter_table_names)
CURVES = create_completer(_iter_curve_names)
