"""Several GPUs on one host, and several hosts on one store."""

import errno
import os
import time
from collections import Counter

import pytest
from project import wait_until

from ledger.store import live
from ledger.store.layout import Store
from ledger.store.reader import StreamReader
from ledger.store.stream import seal_lost_streams

# It records its GPUs, and exits only when $CONCURRENT_RUNS runs have started, so that those overlap.
RECORD_GPUS_SCRIPT = """
    import os, time
    open(os.environ["CALLS"], "a").write(f"[{os.environ['CUDA_VISIBLE_DEVICES']}]\\n")
    while len(open(os.environ["CALLS"]).readlines()) < int(os.environ["CONCURRENT_RUNS"]):
        time.sleep(0.02)
"""


@pytest.mark.parametrize(
    ("job_count", "stage_keys", "expected_run_counts"),
    [
        (4, "", {"[4]": 2, "[GPU-a]": 1, "[6]": 1}),
        (1, "", {"[4,GPU-a,6]": 4}),
        (1, "gpus = 2", {"[4,GPU-a]": 4}),
        (2, "gpus = 0", {"[]": 4}),
        (2, "env.CUDA_VISIBLE_DEVICES = 7", {"[7]": 4}),
    ],
)
def test_each_run_gets_least_loaded_gpus(project, job_count, stage_keys, expected_run_counts):
    study = f'name = "s"\nseeds = [0, 1, 2, 3]\n[stages.train]\nrun = "python train.py"\n{stage_keys}\n'
    project.write_files({"study.toml": study, "train.py": RECORD_GPUS_SCRIPT})
    project.env |= {"CUDA_VISIBLE_DEVICES": "4,GPU-a,6", "CONCURRENT_RUNS": str(job_count)}
    project.run_runner("launch", ".", "--jobs", job_count)
    assert Counter(project.read_calls()) == expected_run_counts


def test_gpu_count_must_be_available_and_may_change_in_locked_study(study):
    study.env["CUDA_VISIBLE_DEVICES"] = "0"
    study.run_runner("launch", ".", "--seed", "0")
    study.edit_file("study.toml", "[stages.train]", "[stages.train]\ngpus = 2")
    assert "train needs 2 GPUs, and this launch can see 1" in study.run_runner("launch", ".", exit_code=3).stderr
    study.run_runner("launch", ".", env={"CUDA_VISIBLE_DEVICES": "0,1"})
    [row] = study.get_table()
    assert (row["version"], row["completed"]) == (1, 3)


def run_runner_with_clock_offset(project, offset_hours, *arguments, **options):
    """Run `runner` as on a host whose clock is `offset_hours` ahead of the file system's."""
    source = f"""
        import time
        real_time_ns = time.time_ns
        time.time_ns = lambda: real_time_ns() + {offset_hours} * 3600 * 10**9
        time.time = lambda: time.time_ns() / 1e9
        from ledger.runners.cli.main import main
        main({list(arguments)})
    """
    return project.run_python(source, **options)


def test_attempt_order_does_not_depend_on_timestamps(study):
    run_runner_with_clock_offset(study, 48, "launch", ".", "smoke")
    run_runner_with_clock_offset(study, -48, "launch", ".", "smoke", env={"RELOAD_ERROR": "1"}, exit_code=1)
    assert study.query_column("select status from runs order by started") == ["failed", "completed"]
    assert "which failed" in study.run_runner("launch", ".", "train", exit_code=3).stderr
    assert study.query_column("select status from cells where stage = 'smoke'") == ["failed"]
    study.run_ledger("verify")


def test_stat_cache_omits_recent_file_when_host_clock_is_ahead(study):
    # A file is cached once it is 2 s old. train.py stays younger than that, however slowly the command starts.
    next_hour = time.time() + 3600
    os.utime(study.root / "train.py", (next_hour, next_hour))
    time.sleep(2.1)
    run_runner_with_clock_offset(study, 48, "launch", ".", "--dry-run")
    cache_text = "".join(path.read_text() for path in study.root.glob(".ledger-runs/.cache/*"))
    assert "evaluate.py" in cache_text
    assert "train.py" not in cache_text


def test_run_on_another_host_stays_running_and_stale_handle_is_skipped(study, monkeypatch):
    launcher = study.start("runner", "launch", ".", env={"HANG": "0"})
    wait_until(study.read_calls)
    [lock_path] = study.store.glob("live/*/lock")
    # No process holds the new file, as on a network file system whose locks are local to each host.
    lock_path.unlink()
    lock_path.write_text("another-host\nanother-boot")
    store = Store(study.store, study.root)
    seal_lost_streams(store)
    assert study.query_column("select status from runs where stage = 'train'") == ["running"]
    assert {stream.state for stream in StreamReader(store).read()} > {"sealed"}

    def raise_stale_handle(_):
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(live, "read_raw_events", raise_stale_handle)
    assert {stream.state for stream in StreamReader(store).read()} == {"sealed"}
    study.release_hang()
    launcher.communicate()
    assert launcher.returncode == 0
