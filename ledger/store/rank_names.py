"""Prevents ranks from counting a metric twice: a series that repeats another rank's steps gets a prefix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ledger.store.parquet import PointBlock
from ledger.store.ranks import Rank

type _Steps = NDArray[np.int64]


def build_rank_renamers(
    journal_paths: list[Path], read_blocks: Callable[[Path], Iterable[PointBlock]]
) -> dict[Path, Callable[[str], str]]:
    """Return a function that renames metrics, for each journal that needs one. A journal without a rank is rank 0's."""
    ranks = {path: Rank.from_journal_name(path.name) for path in journal_paths}
    last_restart = max((rank.restart for rank in ranks.values() if rank), default=0)
    paths_by_rank: dict[Rank, list[Path]] = defaultdict(list)
    for path, rank in ranks.items():
        paths_by_rank[rank or Rank(0, last_restart)].append(path)
    if len(paths_by_rank) < 2:
        return {}

    renamers: dict[Path, Callable[[str], str]] = {}
    used_steps: dict[str, _Steps] = {}
    for index, rank in enumerate(sorted(paths_by_rank, key=lambda rank: rank.precedence)):
        blocks = chain.from_iterable(map(read_blocks, paths_by_rank[rank]))
        unchanged_names = set()
        for name, steps in _collect_steps(blocks).items():
            if name not in used_steps:
                used_steps[name] = steps
            elif np.isin(steps, used_steps[name]).any():
                continue
            else:
                used_steps[name] = np.concatenate([used_steps[name], steps])
            unchanged_names.add(name)
        if index > 0:
            restart_prefix = "" if rank.restart == last_restart else f"try{rank.restart + 1}/"
            rename = partial(_add_prefix, f"{restart_prefix}rank{rank.number}/", unchanged_names)
            renamers |= dict.fromkeys(paths_by_rank[rank], rename)
    return renamers


def _add_prefix(prefix: str, unchanged_names: set[str], name: str) -> str:
    return name if name in unchanged_names else prefix + name


def _collect_steps(blocks: Iterable[PointBlock]) -> dict[str, _Steps]:
    arrays_by_name: dict[str, list[_Steps]] = defaultdict(list)
    for block in blocks:
        steps_per_name = np.split(block.steps, np.cumsum(block.counts)[:-1])
        for name, steps in zip(block.names, steps_per_name, strict=True):
            arrays_by_name[name].append(steps)
    return {name: np.concatenate(arrays) for name, arrays in arrays_by_name.items()}
