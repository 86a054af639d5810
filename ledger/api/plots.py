"""Writes learning curves as a figure, and the ledger as an HTML report.

Each function imports its implementation after it has validated its arguments, since that import is slow.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ledger.api.normalization import StrPath, check_string_arguments, normalize_names, normalize_path, require_integer
from ledger.errors import BadInput, Diagnostic, logger, suggest_choice
from ledger.plots.options import DEFAULT_MAX_POINTS, MAX_POINTS_RANGE, Band, ImageFormat, PlotOptions
from ledger.source.written import register_generated_file
from ledger.store.files import write_file_atomically
from ledger.store.layout import Store


@check_string_arguments
def write_plot(
    output: StrPath,
    study: str | None = None,
    *,
    metrics: str | Iterable[str] = (),
    stage: str | None = None,
    conditions: str | Iterable[str] = (),
    tasks: str | Iterable[str] = (),
    runs: str | Iterable[str] = (),
    band: str = Band.RANGE,
    max_points: int = DEFAULT_MAX_POINTS,
    log_scale: bool = False,
) -> Path:
    """Plot learning curves to `output`, a .pdf, .svg or .png file, and return its absolute path.

    Each curve is the median and a `band` ("range" or "quartiles") over the planned seeds of `study`, which may be
    omitted if the ledger has only one. `stage`, `conditions` and `tasks` select among its cells. Alternatively, `runs`
    names individual runs. `metrics` are names or glob patterns. Each run is averaged down to `max_points` points.

    Raise `BadInput` if an argument is invalid or matches nothing, or if the `plot` extra is not installed.
    """
    output_path = _require_output_path(output, [f".{image_format}" for image_format in ImageFormat])
    if band not in tuple(Band):
        raise BadInput(Diagnostic(f"there is no band '{band}'", hint=suggest_choice(str(band), Band)))
    options = PlotOptions(
        study=study,
        runs=normalize_names("runs", runs),
        metrics=normalize_names("metrics", metrics),
        stage=stage,
        conditions=normalize_names("conditions", conditions),
        tasks=normalize_names("tasks", tasks),
        band=Band(band),
        max_points=require_integer("max_points", max_points, *MAX_POINTS_RANGE),
        log_scale=log_scale,
    )
    store = Store.find()
    store.require_existing()
    if options.runs and (options.study or options.stage or options.conditions or options.tasks):
        message = "--run cannot be combined with a study, --stage, --condition or --task"
        raise BadInput(Diagnostic(message, hint="give a study and its options, or --run"))

    from ledger.plots.plot import render_plot

    content = render_plot(store, options, ImageFormat(output_path.suffix.lower().removeprefix(".")))
    return _write_output(store, output_path, content)


def write_report(
    output: StrPath, studies: str | Iterable[str] = (), *, metrics: str | Iterable[str] = (), anonymous: bool = False
) -> Path:
    """Write a self-contained HTML report to `output`, and return its absolute path.

    `studies` names studies or imported score files. Without any, the report covers the whole ledger. `metrics` limits
    the curves, by name or glob pattern. `anonymous` also omits commits and source lines, for blind review.

    Raise `BadInput` if an argument is invalid or matches nothing, or if the `plot` extra is not installed.
    """
    output_path = _require_output_path(output, [".html", ".htm"])
    study_names = normalize_names("studies", studies)
    metric_patterns = normalize_names("metrics", metrics)
    store = Store.find()
    store.require_existing()

    from ledger.ui.report import build_report

    return _write_output(store, output_path, build_report(store, study_names, metric_patterns, anonymous=anonymous))


def _require_output_path(output: StrPath, suffixes: list[str]) -> Path:
    path = normalize_path("output", output)
    if path.suffix.lower() not in suffixes:
        hint = f"use {' or '.join(suffixes)}"
        raise BadInput(Diagnostic(f"cannot write {path}", "its suffix determines the format", hint))
    if path.is_dir():
        raise BadInput(Diagnostic(f"cannot write {path}", "it is a directory", "name a file"))
    return path


def _write_output(store: Store, path: Path, content: bytes) -> Path:
    absolute_path = path.resolve()
    write_file_atomically(absolute_path, content)
    # Otherwise the file would count as a change to the project's source.
    register_generated_file(store, path)
    logger.info(f"wrote {path} ({len(content) / 1e3:,.0f} kB)")
    return absolute_path
