"""The ranks of a distributed job record one run, in which each metric counts once."""

import json
import random
from collections import Counter

import pytest
from project import wait_until
from tensorboard.summary import Writer

from ledger.redact import Redactor
from ledger.runners.execution.points import read_parquet_points
from ledger.store.point_writer import PointWriter
from ledger.store.points import summarize_live_points
from ledger.store.ranks import Rank

TORCHRUN = ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]

LOGGING_SCRIPT = """
    import os, ledger

    rank = int(os.environ["RANK"])
    with ledger.start("walk", config={"seed": 5 + rank}) as run:
        run.use("base.pt")
        for step in range(3):
            run.log({"loss": 10 * rank + step}, step)
            run.log({"error": 0.1}, 2 * step + rank)
        if rank:
            run.log({"only_rank1": "text"})
"""
FILE_WRITING_SCRIPT = """
    import json, torch
    from tensorboard.summary import Writer

    torch.distributed.init_process_group("gloo")
    total = torch.tensor(1.0)
    torch.distributed.all_reduce(total)
    shared_writer = Writer("logs")
    rank_writer = Writer(f"ranks/{rank}")
    for step in range(3):
        shared_writer.add_scalar("shared", float(total), step)
        rank_writer.add_scalar("separate", float(rank), step)
    shared_writer.close()
    rank_writer.close()
    json.dump({"score": rank}, open(f"ranks/{rank}/metrics.json", "w"))
    torch.distributed.destroy_process_group()
"""

# The (count, last value) of each metric of the two scripts.
LOGGED_RESULTS = {"loss": (3, 2), "rank1/loss": (3, 12), "error": (6, 0.1), "only_rank1": (1, None)}
FILE_RESULTS = {
    "shared": (3, 2),
    "rank1/shared": (3, 2),
    "separate": (3, 0),
    "rank1/separate": (3, 1),
    "score": (1, 0),
    "rank1/score": (1, 1),
}


@pytest.fixture
def project(project):
    """A project with a training script for several ranks, which communicate over loopback only."""
    project.env |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    project.write_files({"train.py": LOGGING_SCRIPT, "base.pt": "base"})
    return project


def query_results(project):
    """Return the (count, last value) of each metric, by name."""
    return {row["name"]: (row["count"], row["value"]) for row in project.query_rows("from results")}


def build_rank_environment(rank, world_size):
    """Return the variables that a distributed launcher sets. No process of these tests opens the port."""
    return {"RANK": str(rank), "WORLD_SIZE": str(world_size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}


def has_unsealed_runs(project):
    return any((project.store / "live").iterdir())


def wait_for_statuses(project):
    """Wait until every run is sealed, and return the (status, exit_code, reason) of each."""
    wait_until(lambda: not has_unsealed_runs(project))
    return [tuple(row.values()) for row in project.query_rows("select status, exit_code, reason from runs")]


@pytest.mark.requires("torch")
def test_torchrun_stage_is_one_run_that_counts_each_metric_once(project):
    study = f"""
        name = "walk"
        seeds = [5]
        inputs.base = "base.pt"
        [stages.train]
        run = {json.dumps([*TORCHRUN, "train.py", "{seed}", "{inputs.base}"])}
        report = "ranks/*/metrics.json"
        checks = ["count(loss) == 3", "count(shared) == 3", "count(error) == 6", "score == 0"]
    """
    project.write_files({"study.toml": study, "train.py": LOGGING_SCRIPT + FILE_WRITING_SCRIPT})
    project.run_runner("launch", ".")
    expected_results = LOGGED_RESULTS | FILE_RESULTS
    assert query_results(project) == expected_results
    expected_point_count = sum(count for count, _ in expected_results.values())
    assert project.query_column("select count(*) from metrics") == [expected_point_count]


@pytest.mark.requires("torch")
def test_torchrun_without_runner_is_one_run_sealed_on_exit(project):
    project.run(*TORCHRUN, "train.py")
    assert not has_unsealed_runs(project)
    runs = project.query_rows("select name, status, seed from runs")
    assert runs == [{"name": "walk", "status": "completed", "seed": 5}]
    assert query_results(project) == LOGGED_RESULTS
    assert project.query_column("select path from artifacts") == ["base.pt"]
    project.run_ledger("verify")


# Before the first restart, rank 1 crashes once rank 0 has logged, and torchrun then terminates rank 0.
CRASHING_SCRIPT = """
    import os, time, ledger
    rank = int(os.environ["RANK"])
    restart_count = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    run = ledger.start("walk", config={"seed": 5 + rank})
    run.log({"loss": 10 * restart_count + rank}, 0)
    if restart_count == 0 and rank == 0:
        open("logged", "w")
        time.sleep(500)
    while not os.path.exists("logged"):
        time.sleep(0.01)
    assert restart_count > 0
"""


@pytest.mark.requires("torch")
def test_rank_crash_fails_run_and_restart_duplicates_no_metric(project):
    def query_values(origin):
        query = f"select results.name, value from results join runs using (run_id) where origin = '{origin}'"
        return {row["name"]: row["value"] for row in project.query_rows(query)}

    project.write_files({"train.py": CRASHING_SCRIPT})
    project.run(*TORCHRUN, "train.py", exit_code=1)
    assert wait_for_statuses(project) == [("failed", 1, "rank 1: AssertionError; rank 0: killed")]

    (project.root / "logged").unlink()
    project.run_runner("exec", "--", *TORCHRUN, "--max-restarts", "1", "train.py")
    assert project.query_column("select seed from runs") == [5, 5]
    assert query_values("python") == {"loss": 0, "rank1/loss": 1}
    assert query_values("exec") == {"loss": 10, "rank1/loss": 11, "try1/rank0/loss": 0, "try1/rank1/loss": 1}


# It blocks on stdin before its first run, and inside each run.
BLOCKING_SCRIPT = """
import os, sys, ledger
print(flush=True)
sys.stdin.readline()
for run_index in range(int(sys.argv[1])):
    with ledger.start(config={"seed": 10 * run_index + int(os.environ["RANK"])}) as run:
        run.log({"x": run_index})
        print(flush=True)
        sys.stdin.readline()
"""


def start_ranks(project, run_counts):
    """Start `BLOCKING_SCRIPT` for each of `run_counts`, and return the processes once all of them are blocked."""
    processes = []
    for rank, run_count in enumerate(run_counts):
        environment = build_rank_environment(rank, len(run_counts))
        processes.append(project.start("python", "-c", BLOCKING_SCRIPT, run_count, env=environment))
    for process in processes:
        assert process.stdout.readline() == "\n"
    return processes


def unblock_rank(process, line_count=1):
    process.stdin.write("\n" * line_count)
    process.stdin.flush()


def count_finished_runs(project, rank):
    """Return the number of unsealed runs in whose lock file `rank` has written its status."""
    return sum(lock_path.stat().st_size > 0 for lock_path in project.store.glob(f"live/*/rank-{rank}"))


def test_late_rank_joins_runs_that_other_ranks_have_finished(project):
    rank0, rank1, idle_rank = start_ranks(project, [2, 2, 0])
    unblock_rank(rank1, 3)
    wait_until(lambda: count_finished_runs(project, rank=1) == 2)
    unblock_rank(rank0, 3)
    wait_until(lambda: count_finished_runs(project, rank=0) == 2)
    for process in (idle_rank, rank0, rank1):
        _, stderr = process.communicate("\n")
        assert stderr == ""
    assert wait_for_statuses(project) == [("completed", 0, None)] * 2
    query = "select seed, list(value) as x from runs join results using (run_id) group by 1 order by 1"
    assert project.query_rows(query) == [{"seed": 0, "x": [0, 0]}, {"seed": 10, "x": [1, 1]}]


def test_killed_rank_fails_run_and_next_job_starts_new_run(project):
    rank0, rank1 = start_ranks(project, [1, 1])
    for process in (rank0, rank1):
        unblock_rank(process)
        process.stdout.readline()
    rank1.kill()
    rank0.communicate("\n")
    assert wait_for_statuses(project) == [("failed", None, "rank 1: killed")]
    assert query_results(project) == {"x": (1, 0), "rank1/x": (1, 0)}

    project.run_python("import ledger; ledger.start()", env=build_rank_environment(0, 2))
    assert not has_unsealed_runs(project)
    assert wait_for_statuses(project)[1:] == [("completed", 0, None)]


def test_natively_written_and_overwritten_rank_files_count_once(project):
    writer = Writer(str(project.root.parent / "template"))
    writer.add_scalar("x", 1.0, 0)
    writer.close()
    # `cp` stands for a writer in native code, whose `open` Python does not see.
    script = """
        import json, os
        os.makedirs("logs", exist_ok=True)
        os.system(f"cp ../template/* logs/events.out.tfevents.1.gpu.lab.{os.getpid()}.0")
        json.dump({"score": 1}, open("metrics.json", "w"))
    """
    project.write_files({"rank.py": script})
    shell_command = "export WORLD_SIZE=2; RANK=1 python rank.py; RANK=0 python rank.py"
    stderr = project.run_runner("exec", "--", "sh", "-c", shell_command).stderr
    assert query_results(project) == {"x": (1, 1), "rank1/x": (1, 1), "score": (1, 1)}
    assert "several ranks wrote metrics.json" in stderr


@pytest.mark.parametrize("seed", range(20))
def test_merged_journals_keep_every_point_and_ranks_share_no_metric_step(tmp_path, seed):
    rng = random.Random(seed)
    # Each rank logs its own number as the value, so a point identifies its writer.
    logged_points = Counter()
    for rank in rng.sample(range(12), 4):
        writer = PointWriter(tmp_path, Redactor(), Rank(rank, 0))
        for _ in range(rng.randrange(1, 6)):
            names = rng.sample("abc", rng.randrange(1, 3))
            step = rng.randrange(12)
            writer.log(dict.fromkeys(names, rank), step)
            logged_points.update((name, step, rank) for name in names)
        writer.close()

    summaries = summarize_live_points(tmp_path, tmp_path / "parquet").metrics
    points = [point[:3] for point in read_parquet_points(tmp_path / "parquet", summaries)]
    assert Counter((name[-1], step, rank) for name, step, rank in points) == logged_points
    assert len({(name, step) for name, step, _ in points}) == len(set(points))
    for name, _, rank in points:
        logged_name = name[-1]
        assert name in (logged_name, f"rank{rank:.0f}/{logged_name}")
    # The lowest rank that logged a metric keeps its name without a prefix.
    for name in {name for name, _, _ in logged_points}:
        assert summaries[name].min == min(rank for logged_name, _, rank in logged_points if logged_name == name)


@pytest.mark.requires("torch")
def test_forked_workers_log_use_and_save_while_parent_saves(project):
    project.run_python(
        """
        import multiprocessing, os, threading, torch, ledger

        def record_item(index):
            run.log({"item": index}, index)
            open(f"../{index}.pt", "w").write(f"item {index}")
            run.save(f"../{index}.pt")
            run.use(f"../{index}.pt")
            return index

        def save_until_stopped():
            while not stop_event.is_set():
                open("../parent.pt", "wb").write(os.urandom(8))
                run.save("../parent.pt")

        class RecordingDataset(torch.utils.data.Dataset):
            def __getitem__(self, index):
                return record_item(index)

            def __len__(self):
                return 12

        with ledger.start() as run:
            stop_event = threading.Event()
            thread = threading.Thread(target=save_until_stopped)
            thread.start()
            loader = torch.utils.data.DataLoader(
                RecordingDataset(), num_workers=2, timeout=60, multiprocessing_context="fork"
            )
            assert len(list(loader)) == 12
            with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1) as pool:
                pool.map_async(record_item, range(12, 24), 1).get(60)
            stop_event.set()
            thread.join()
        """
    )
    assert project.query_column("select step from metrics where value = step order by 1") == list(range(24))
    assert project.query_column("select count(distinct blake3) from artifacts where size < 8 group by role") == [24, 24]
    assert wait_for_statuses(project) == [("completed", 0, None)]
    project.run_ledger("verify")
