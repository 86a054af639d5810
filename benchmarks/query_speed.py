"""Time two queries over many runs in every tool, each in a new process: all last values, and one metric's history."""

import os
import shutil
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path

from harness import (
    COMPARISON_COLUMNS,
    create_project,
    get_store_path,
    measure_median_seconds,
    measure_seconds,
    print_header,
    print_result,
    print_row,
    run_command,
    run_with_adapter,
)
from peers import ADAPTER_MODULES, GATEBOOK

SMALL_RUN_COUNT = 200
LARGE_RUN_COUNT = 5000
_METRIC_COUNT = 20
_STEP_COUNT = 500
# These tools would take an hour to log `_STEP_COUNT` steps. Fewer steps can only make their queries faster.
_REDUCED_STEP_COUNTS = {"MLflow": 20, "Aim": 5}
# These tools store each run in a directory, so one run is logged and the others are hard links to its files.
_HARD_LINKED_TOOLS = ("TensorBoard", "DVC")
_TIME_BUDGET_SECONDS = 10

_POPULATE_SCRIPT = """
import random
rows = []
for _ in range({run_count} + {step_count}):
    rows.append({{f"m{{index}}": random.random() for index in range({metric_count})}})
for index in range({run_count}):
    run_rows = rows[index : index + {step_count}]
    if hasattr(adapter, "insert_run"):
        adapter.insert_run(f"run{{index}}", run_rows)
    else:
        log_values, finish_run = adapter.start_run(f"run{{index}}")
        for step, row in enumerate(run_rows):
            log_values(row, step)
        finish_run()
if hasattr(adapter, "index_runs"):
    adapter.index_runs()
"""
_LAST_VALUES_SQL = "select run_id, name, value from results"
_HISTORY_SQL = "select run_id, step, value from metrics where name = 'm3'"
_LAST_VALUES_CALL = "read_last_values()"
_HISTORY_CALL = "read_history('m3')"


class Query(StrEnum):
    """A timed query. The value is its label in the tables."""

    LAST_VALUES = "Last values"
    HISTORY = "History"


# Seconds by query, for each peer or for each of Gatebook's interfaces.
type Timings = dict[Query, dict[str, float]]


def populate_store(tool: str, repository: Path, run_count: int, step_count: int) -> None:
    """Record `run_count` runs of `step_count` steps with `tool`."""
    logged_run_count = 1 if tool in _HARD_LINKED_TOOLS else run_count
    script = _POPULATE_SCRIPT.format(run_count=logged_run_count, step_count=step_count, metric_count=_METRIC_COUNT)
    run_with_adapter(tool, script, repository)
    store_path = get_store_path(tool, repository)
    for index in range(logged_run_count, run_count):
        shutil.copytree(store_path / "run0", store_path / f"run{index}", copy_function=os.link)


def measure_query(run_query: Callable[[], str]) -> float:
    """Return the median time of 3 to 9 calls after a warm-up, or the warm-up's time if it exceeds the budget."""
    first_seconds = measure_seconds(run_query)
    if first_seconds >= _TIME_BUDGET_SECONDS:
        return first_seconds
    repeat_count = max(3, min(9, int(_TIME_BUDGET_SECONDS / first_seconds)))
    return measure_median_seconds(run_query, repeat_count)


def measure_adapter_call(tool: str, repository: Path, call: str, expected_row_count: int) -> float:
    """Return the time of a process that evaluates `call` on the adapter of `tool` and checks the result's length."""
    script = f"assert len(adapter.{call}) == {expected_row_count}"
    return measure_query(partial(run_with_adapter, tool, script, repository))


def measure_sql_command(repository: Path, sql: str) -> float:
    """Return the time in which `ledger sql` prints the result of `sql` as CSV."""
    return measure_query(partial(run_command, "ledger", "sql", sql, "--format", "csv", cwd=repository))


def measure_gatebook(run_count: int) -> Timings:
    """Return the time of each query through each interface. A query's first interface is the adapter's."""
    with create_project(GATEBOOK) as repository:
        populate_store(GATEBOOK, repository, run_count, _STEP_COUNT)
        measure_call = partial(measure_adapter_call, GATEBOOK, repository)
        last_values_seconds = {
            "`ledger.results()`": measure_call(_LAST_VALUES_CALL, run_count * _METRIC_COUNT),
            "`ledger sql`": measure_sql_command(repository, _LAST_VALUES_SQL),
            "`ledger.sql`": measure_call(f"ledger.sql({_LAST_VALUES_SQL!r})", run_count * _METRIC_COUNT),
        }
        uncached_seconds = measure_call(_HISTORY_CALL, run_count * _STEP_COUNT)
        run_command("ledger", "refresh", cwd=repository)
        history_seconds = {
            "`ledger.sql`": measure_call(_HISTORY_CALL, run_count * _STEP_COUNT),
            "`ledger sql`": measure_sql_command(repository, _HISTORY_SQL),
            "`ledger.sql`, without `ledger.duckdb`": uncached_seconds,
        }
    return {Query.LAST_VALUES: last_values_seconds, Query.HISTORY: history_seconds}


def measure_peers(peers: list[str], run_count: int) -> Timings:
    """Return the time of each query in each of `peers`."""
    timings: Timings = {query: {} for query in Query}
    for peer in peers:
        step_count = _REDUCED_STEP_COUNTS.get(peer, _STEP_COUNT)
        with create_project(peer) as repository:
            populate_store(peer, repository, run_count, step_count)
            measure_call = partial(measure_adapter_call, peer, repository)
            timings[Query.LAST_VALUES][peer] = measure_call(_LAST_VALUES_CALL, run_count * _METRIC_COUNT)
            timings[Query.HISTORY][peer] = measure_call(_HISTORY_CALL, run_count * step_count)
    return timings


def rank_peers(seconds_by_peer: dict[str, float]) -> list[str]:
    """Return the peers, fastest first."""
    return sorted(seconds_by_peer, key=lambda peer: seconds_by_peer[peer])


def print_comparisons(
    query: Query, run_count: int, gatebook_timings: Timings, peer_timings: Timings, target: float
) -> None:
    """Print each of Gatebook's interfaces for `query` against the fastest peer."""
    best_peer = rank_peers(peer_timings[query])[0]
    peer_seconds = peer_timings[query][best_peer]
    for interface, seconds in gatebook_timings[query].items():
        workload = f"{query}, {run_count:,} runs, {interface}"
        print_result(workload, f"{seconds:.3f} s", f"{best_peer} {peer_seconds:.2f} s", peer_seconds / seconds, target)


def main() -> None:
    # tensorboardX has no reader.
    peers = [tool for tool in ADAPTER_MODULES if tool not in (GATEBOOK, "tensorboardX")]
    small_gatebook_timings = measure_gatebook(SMALL_RUN_COUNT)
    small_peer_timings = measure_peers(peers, SMALL_RUN_COUNT)
    print_header(f"{SMALL_RUN_COUNT} runs", *Query)
    adapter_seconds = [next(iter(small_gatebook_timings[query].values())) for query in Query]
    print_row(GATEBOOK, *(f"{seconds:.2f} s" for seconds in adapter_seconds))
    for peer in peers:
        print_row(peer, *(f"{small_peer_timings[query][peer]:.2f} s" for query in Query))

    fastest_peers = set()
    for query in Query:
        fastest_peers.update(rank_peers(small_peer_timings[query])[:2])
    large_gatebook_timings = measure_gatebook(LARGE_RUN_COUNT)
    large_peer_timings = measure_peers(sorted(fastest_peers), LARGE_RUN_COUNT)
    print_header(*COMPARISON_COLUMNS)
    for query in Query:
        print_comparisons(query, SMALL_RUN_COUNT, small_gatebook_timings, small_peer_timings, target=3)
        print_comparisons(query, LARGE_RUN_COUNT, large_gatebook_timings, large_peer_timings, target=10)


if __name__ == "__main__":
    main()
