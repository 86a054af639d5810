"""The commands `ledger plot` and `ledger report`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ledger.cli.common import repeatable_option
from ledger.cli.completion import CURVES, RUNS, STUDIES, STUDIES_AND_SCORES, create_axis_completer
from ledger.plots.options import DEFAULT_MAX_POINTS, MAX_POINTS_RANGE, Band

_OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("study", required=False, metavar="[NAME]", shell_complete=STUDIES)
@click.option("--output", "-o", required=True, type=_OUTPUT_FILE, help="A .pdf, .svg or .png file.")
@repeatable_option("--metric", "metrics", complete=CURVES, help="A name, or a pattern such as 'Loss/*'.")
@click.option(
    "--stage",
    shell_complete=create_axis_completer("step"),
    help="The stage to plot.  [default: the first that has the metrics]",
)
@repeatable_option(
    "--condition", "conditions", complete=create_axis_completer("condition"), help="Only this condition."
)
@repeatable_option("--task", "tasks", complete=create_axis_completer("task"), help="Only this task.")
@repeatable_option("--run", "runs", metavar="RUN", complete=RUNS, help="Plot this run, by name or id, not a study.")
@click.option(
    "--band",
    type=click.Choice([band.value for band in Band]),
    default=Band.RANGE.value,
    show_default=True,
    help="The spread of the seeds to shade.",
)
@click.option(
    "--points",
    "max_points",
    type=click.IntRange(*MAX_POINTS_RANGE),
    default=DEFAULT_MAX_POINTS,
    show_default=True,
    help="The maximum number of points per curve. Fewer are smoother.",
)
@click.option("--log", "log_scale", is_flag=True, help="Put values on a log scale.")
def plot(output: Path, study: str | None, **options: Any) -> None:
    """Plot the learning curves of the study called NAME: the median and a band over its planned seeds."""
    from ledger.api.plots import write_plot

    write_plot(output, study, **options)


@click.command()
@click.argument("studies", nargs=-1, metavar="[NAME]...", shell_complete=STUDIES_AND_SCORES)
@click.option("--output", "-o", required=True, type=_OUTPUT_FILE, help="An .html file.")
@repeatable_option("--metric", "metrics", complete=CURVES, help="Only these curves, by name or pattern.")
@click.option("--anonymous", is_flag=True, help="For blind review: also omit commits and source lines.")
def report(studies: tuple[str, ...], output: Path, metrics: tuple[str, ...], anonymous: bool) -> None:
    """Write one HTML file that opens offline. It covers each study or file of scores that is named, or else all."""
    from ledger.api.plots import write_report

    write_report(output, studies, metrics=metrics, anonymous=anonymous)
