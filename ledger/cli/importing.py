"""The commands `ledger import` and `ledger attach`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from ledger.cli.common import ExitCode, get_exit_code, reason_option
from ledger.cli.completion import RUNS
from ledger.errors import BadInput, Diagnostic

_SCORE_FILE_SUFFIXES = (".csv", ".tsv")
_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option("--store-checkpoints", is_flag=True, help="Copy checkpoints into the store, besides hashing them.")
@click.option("--name", help="The score file's name in `ledger table`.  [default: the file's name]")
@click.option(
    "--condition", "condition_column", metavar="COLUMN", help="Its condition column.  [default: algorithm, method…]"
)
@click.option("--task", "task_column", metavar="COLUMN", help="Its task column.  [default: task, game, env…]")
@click.option("--seed", "seed_column", metavar="COLUMN", help="Its seed column.  [default: seed, run, trial]")
@click.option("--lower-is-better", metavar="COLUMN", multiple=True, help="A score to minimize. Repeatable.")
def import_paths(paths: tuple[Path, ...], store_checkpoints: bool, name: str | None, **column_options: Any) -> None:
    """Import each run directory at or under PATH, or a file of scores.

    It reads rsl_rl, Isaac Lab, mjlab, rl_games, Hydra, TensorBoard, MLflow and W&B. Importing again adds only what
    has changed. Exits 1 if anything could not be read.

    A PATH that is a CSV file contains scores, one row per run, for `ledger table` to aggregate.
    """
    from ledger.api.importing import import_runs, import_scores

    score_paths = [path for path in paths if path.suffix.lower() in _SCORE_FILE_SUFFIXES and path.is_file()]
    run_paths = [path for path in paths if path not in score_paths]
    if (name and len(score_paths) != 1) or (any(column_options.values()) and not score_paths):
        cause = "--name requires exactly one such file, and the options that name columns require at least one"
        raise BadInput(Diagnostic("these options are for a CSV file of scores", cause, "import that file by itself"))
    if len({path.stem for path in score_paths}) < len(score_paths):
        raise BadInput(Diagnostic("two score files have the same name", hint="import each by itself, with --name"))

    for path in score_paths:
        import_scores(path, name=name, **column_options)
    if run_paths:
        result = import_runs(run_paths, store_checkpoints=store_checkpoints)
        sys.exit(max(map(get_exit_code, result.errors), default=ExitCode.SUCCESS))


@click.command()
@click.argument("run", shell_complete=RUNS)
@click.option("--config", type=_EXISTING_FILE, help="The run's config, as YAML or JSON.")
@click.option("--source", type=_EXISTING_DIRECTORY, help="A directory with the source that it ran.")
@click.option("--base", type=click.Path(exists=True, path_type=Path), help="The checkpoint that it started from.")
@click.option("--no-base", is_flag=True, help="It started from no checkpoint.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", help="Its seed.")
@click.option("--rollout", type=_EXISTING_FILE, help="A rollout of its policy: metrics, a trajectory or a video.")
@reason_option("How you know. `ledger verify` quotes it.")
def attach(run: str, reason: str, **links: Any) -> None:
    """Supply links that are missing from a RUN. `ledger verify CHECKPOINT` shows each as supplied afterwards."""
    from ledger.api.importing import attach_links

    attach_links(run, reason=reason, **links)
