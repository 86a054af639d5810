"""Selects the curves of a plot, reads their values, and writes the notes under them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter

from ledger.errors import BadInput, Diagnostic, join_truncated, logger, suggest_choice
from ledger.plots.captions import CAPTIONS
from ledger.plots.chart import COLORS, Spec, import_vl_convert
from ledger.plots.curve_groups import (
    Curve,
    CurveGroup,
    RunRow,
    find_points_files,
    group_individual_runs,
    group_stage_cells,
    match_metrics,
    require_metric_matches,
)
from ledger.plots.downsampling import downsample_curve
from ledger.plots.layout import PlotData, build_figure_spec
from ledger.plots.marks import MAX_MARKS, Mark, build_marks, read_curricula
from ledger.plots.options import ImageFormat, PlotOptions
from ledger.plots.studies import StageCell, list_caveats, read_stage_cells, resolve_single_study
from ledger.query.database import Database
from ledger.store.layout import Store
from ledger.store.reader import StreamReader
from ledger.study.history import History

_MAX_PANELS = 60
_PNG_SCALE = 4


def render_plot(store: Store, options: PlotOptions, image_format: ImageFormat) -> bytes:
    """Return the plot's file content. Raise `BadInput` as `build_plot_spec` does, or without the `plot` extra."""
    vl_convert = import_vl_convert()
    spec = build_plot_spec(store, options)
    # An empty `allowed_base_urls` forbids network access.
    match image_format:
        case ImageFormat.SVG:
            return str(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])).encode()
        case ImageFormat.PNG:
            return bytes(vl_convert.vegalite_to_png(spec, scale=_PNG_SCALE, allowed_base_urls=[]))
        case ImageFormat.PDF:
            return bytes(vl_convert.vegalite_to_pdf(spec, allowed_base_urls=[]))


def build_plot_spec(store: Store, options: PlotOptions) -> Spec:
    """Return the plot's Vega-Lite specification, with its data.

    Raise `BadInput` if `options` names something unknown, or selects no curve or too many.
    """
    history = None if options.runs else History(store, resolve_single_study(store, options.study), None)
    with Database(store, partition=history.partition if history else None) as database:
        database.load_views(["summaries", "raw_points"])
        group = _select_stage(database, history, options) if history else _select_runs(database, options.runs)
        curves = group.curves
        metrics = _select_metrics(group, options.metrics)
        _require_legible_size(curves, metrics)
        points_files = find_points_files(database, curves)
        series = [downsample_curve(points_files, curve, metrics, options.max_points) for curve in curves]
        marks, unmarked_names = build_marks(curves, read_curricula(database, points_files))
        notes = list(_iter_caveat_notes(database, history, metrics, options.conditions))

    if len(marks) > MAX_MARKS:
        marks = []
        unmarked_names.append(CAPTIONS["all_marks"])
    data = PlotData(metrics, curves, series, marks)
    notes += _iter_method_notes(data, options)
    notes += (_format_mark_note(number, mark, curves) for number, mark in enumerate(marks, 1))
    if unmarked_names:
        notes.append(CAPTIONS["unmarked"].format(names=join_truncated(unmarked_names, 4)))
    return build_figure_spec(data, notes, options)


def _select_stage(database: Database, history: History, options: PlotOptions) -> CurveGroup:
    """Return the curves of the first selected stage that has all the requested metrics."""
    cells = read_stage_cells(database, history)
    cells = _filter_cells(cells, "stage", [options.stage] if options.stage else [])
    cells = _filter_cells(cells, "condition", options.conditions)
    cells = _filter_cells(cells, "task", options.tasks)
    groups = [group for group in group_stage_cells(database, cells) if group.metrics]
    if not groups:
        cause = "no counted run of a stage has logged a number more than once"
        raise BadInput(Diagnostic("there is no curve to plot", cause, "runner status STUDY"))
    require_metric_matches(options.metrics, groups)
    for group in groups:
        if all(match_metrics([pattern], group.metrics) for pattern in options.metrics):
            return group
    message = f"the metrics {join_truncated(options.metrics)} belong to different stages"
    raise BadInput(Diagnostic(message, "a plot shows one stage", "plot each stage separately"))


def _filter_cells(cells: list[StageCell], axis: str, requested_names: Sequence[str]) -> list[StageCell]:
    """Return the `cells` whose `axis` is among `requested_names` or is None. Without any names, return all."""
    if not requested_names:
        return cells
    get_name = attrgetter(axis)
    available_names = [name for name in map(get_name, cells) if name is not None]
    for name in requested_names:
        if name not in available_names:
            raise BadInput(Diagnostic(f"the study has no {axis} '{name}'", hint=suggest_choice(name, available_names)))
    return [cell for cell in cells if get_name(cell) in (None, *requested_names)]


def _select_runs(database: Database, names_or_ids: Sequence[str]) -> CurveGroup:
    """Return a curve for each run in `names_or_ids`. A name selects all of its runs that are not superseded."""
    reader = StreamReader(database.store)
    rows = database.query_rows("select run_id, name, status from attempts order by started").rows
    runs_by_id = {run_id: RunRow(run_id, name, status) for run_id, name, status in rows}
    selected_runs = []
    for name_or_id in names_or_ids:
        named_runs = [run for run in runs_by_id.values() if run.name == name_or_id and run.status != "superseded"]
        selected_runs += named_runs or [runs_by_id[reader.find_run(name_or_id).id]]
    group = group_individual_runs(database, dict.fromkeys(selected_runs))
    if not group.metrics:
        cause = "none of those runs logged a number more than once"
        raise BadInput(Diagnostic("there is no curve to plot", cause, "ledger show RUN"))
    return group


def _select_metrics(group: CurveGroup, patterns: Sequence[str]) -> list[str]:
    """Return the metrics that match `patterns`, or without any, the one with the highest priority."""
    if patterns:
        require_metric_matches(patterns, [group])
        return match_metrics(patterns, group.metrics)
    default_metric, *other_metrics = group.metrics
    if other_metrics:
        logger.info(f"plotting {default_metric}; --metric chooses others: {join_truncated(other_metrics, 8)}")
    return [default_metric]


def _require_legible_size(curves: list[Curve], metrics: list[str]) -> None:
    label_count = len({curve.label for curve in curves})
    if label_count > len(COLORS):
        cause = f"the palette has {len(COLORS)} distinguishable colors"
        hint = "choose some with --condition, or --run by id"
        raise BadInput(Diagnostic(f"{label_count} curves are too many", cause, hint))
    panel_count = len(metrics) * len({curve.task for curve in curves})
    if panel_count > _MAX_PANELS:
        cause = f"there is one for each metric and task, and the limit is {_MAX_PANELS}"
        raise BadInput(Diagnostic(f"{panel_count} panels are too many", cause, "choose some with --metric or --task"))


def _iter_caveat_notes(
    database: Database, history: History | None, metrics: Sequence[str], conditions: Sequence[str]
) -> Iterator[str]:
    """Yield the caveats that apply to `metrics` and to `conditions`, where empty means all conditions."""
    if history is None:
        yield "Single runs, not planned seeds."
        return
    for caveat in list_caveats(database, history):
        if caveat.metric in (None, *metrics) and (not conditions or caveat.condition in (None, *conditions)):
            yield caveat.text


def _iter_method_notes(data: PlotData, options: PlotOptions) -> Iterator[str]:
    """Yield notes on how the curves were aggregated, and on which seeds are incomplete."""
    if any(len(curve.members) > 1 for curve in data.curves):
        yield CAPTIONS["pooled"].format(band=options.band)
    is_averaged = False
    seed_notes = []
    for curve, series_by_metric in zip(data.curves, data.series, strict=True):
        is_averaged |= any(series.is_averaged for series in series_by_metric.values())
        seed_notes += curve.seed_notes
    if is_averaged:
        yield f"Each run is averaged over at most {options.max_points} equal spans of steps."
    if seed_notes:
        yield f"{join_truncated(seed_notes)}."


def _format_mark_note(number: int, mark: Mark, curves: list[Curve]) -> str:
    restriction = ""
    if len(mark.curve_indexes) < len(curves):
        curve_names = (curves[index].name for index in mark.curve_indexes)
        restriction = CAPTIONS["only"].format(curves=join_truncated(curve_names, 4))
    return CAPTIONS["mark"].format(number=number, steps=mark.step_range, text=mark.text, only=restriction)
