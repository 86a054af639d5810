"""Resolves study names, and reads the cells and caveats of a study's current version."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ledger.errors import BadInput, Diagnostic, join_truncated
from ledger.query.database import Database, quote_literal
from ledger.store.kinds import StepKind
from ledger.store.layout import Store
from ledger.store.reader import StreamReader
from ledger.study.freezes import get_study_partition, read_freezes
from ledger.study.history import History


class Caveat(NamedTuple):
    """A statement that must accompany a study's results, or only those of one `condition` or `metric`."""

    text: str
    condition: str | None = None
    metric: str | None = None


class StageCell(NamedTuple):
    """A planned cell of a stage, with its effective run."""

    stage: str
    condition: str | None
    task: str | None
    seed: int | None
    run_id: str | None
    status: str
    attempt_count: int
    condition_label: str | None
    task_label: str | None
    condition_index: int
    """The position of `condition` in the plan."""


def resolve_study_names(store: Store, requested_names: Sequence[str] = ()) -> list[str]:
    """Return the current name of each of `requested_names`, or without any, the sorted names of all studies.

    Raise `BadInput` if a name is unknown.
    """
    reader = StreamReader(store)
    names_by_partition: dict[str, str] = {}
    for freeze in read_freezes(reader):
        names_by_partition.setdefault(freeze.partition, freeze.study)
    if not requested_names:
        return sorted(names_by_partition.values())
    return list(dict.fromkeys(names_by_partition[get_study_partition(reader, name)] for name in requested_names))


def resolve_single_study(store: Store, requested_name: str | None) -> str:
    """Return the current name of `requested_name`, or else of the only study. Raise `BadInput` if there is none."""
    names = resolve_study_names(store, [requested_name] if requested_name else [])
    if len(names) != 1:
        cause = f"the ledger has the studies {join_truncated(names)}" if names else "the ledger has no study"
        hint = "name a study, or runs with --run; `ledger runs` lists them"
        raise BadInput(Diagnostic("cannot determine what to plot", cause, hint))
    return names[0]


def list_caveats(database: Database, history: History) -> list[Caveat]:
    """Return the distinct caveats of the current version of the study in `history`."""
    freeze = history.current_freeze
    assert freeze
    freeze_filter = f"freeze_id = {quote_literal(freeze.freeze_id)}"
    grid = history.load_grid(freeze)
    caveats = []
    if grid.exploratory:
        caveats.append(Caveat("An exploratory study, and no main result."))
    if freeze.version > 1:
        caveats.append(Caveat(f"Version {freeze.version} of the study; its tables say what changed."))

    tables_query = f"select deviations, proxies, diagnostic_conditions from table_plans where {freeze_filter}"
    for deviations, proxies, diagnostic_conditions in database.query_rows(tables_query).rows:
        caveats += _create_deviation_caveats(deviations)
        caveats += (Caveat(f"{proxy} is a proxy metric.", metric=proxy) for proxy in proxies)
        caveats += (Caveat(f"The condition {name} is diagnostic.", condition=name) for name in diagnostic_conditions)
    caveats += _create_deviation_caveats(grid.deviations)

    demotions_query = f"""
        select condition, demoted_because from table_seeds
        where {freeze_filter} and demoted_because is not null group by all order by all"""
    for name, reason in database.query_rows(demotions_query).rows:
        caveats.append(Caveat(f"The condition {name} was demoted because: {reason.rstrip('.')}.", condition=name))
    return list(dict.fromkeys(caveats))


def read_stage_cells(database: Database, history: History) -> list[StageCell]:
    """Return the cells of every stage in the current version of the study in `history`, in plan order."""
    freeze = history.current_freeze
    assert freeze
    query = f"from cells where kind = '{StepKind.STAGE}' and study = {quote_literal(freeze.study)}"
    rows = database.query_rows(query).to_dicts()
    condition_labels = _read_axis_labels(database, freeze.freeze_id, "condition", [row["condition"] for row in rows])
    task_labels = _read_axis_labels(database, freeze.freeze_id, "task", [row["task"] for row in rows])
    conditions = dict.fromkeys(row["condition"] for row in rows if row["condition"])
    condition_indexes = {condition: index for index, condition in enumerate(conditions)}
    return [
        StageCell(
            stage=row["stage"],
            condition=row["condition"],
            task=row["task"],
            seed=row["seed"],
            run_id=row["run_id"],
            status=row["status"],
            attempt_count=row["attempts"],
            condition_label=condition_labels[row["condition"]],
            task_label=task_labels[row["task"]],
            condition_index=condition_indexes.get(row["condition"], 0),
        )
        for row in rows
    ]


def _create_deviation_caveats(deviations: Iterable[str]) -> list[Caveat]:
    return [Caveat(f"Deviation: {deviation.rstrip('.')}.") for deviation in deviations]


def _read_axis_labels(
    database: Database, freeze_id: str, axis: str, names: Iterable[str | None]
) -> dict[str | None, str | None]:
    """Return the label of each of `names` on `axis`, from the first table that gives it one, or else the name."""
    query = f"""
        select {axis}, arg_min({axis}_label, table_plans.position)
        from table_seeds join table_plans using (freeze_id, table_name)
        where freeze_id = {quote_literal(freeze_id)} and {axis}_label != {axis} group by all"""
    default_labels = {name: name for name in names}
    labels = default_labels | dict(database.query_rows(query).rows)
    # Two tables may give one label to different names, whose runs must not be pooled into one curve.
    are_distinct = len(set(labels.values())) == len(labels)
    return labels if are_distinct else default_labels
