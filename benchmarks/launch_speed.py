"""Time `runner launch` and `ledger verify` against DVC."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import (
    COMPARISON_COLUMNS,
    commit_all,
    create_repository,
    install_peers,
    measure_median_seconds,
    print_header,
    print_result,
    run_command,
    run_python,
)

_STUDY_FILE = 'name = "noop"\nseeds = [0]\ngates.noop.run = "true"\n'
_DVC_PIPELINE = "stages:\n  noop:\n    cmd: 'true'\n    deps: [src]\n"
_BLOB_PATTERN = ".ledger/blobs/*/*"

_SAVE_SCRIPT = """
import glob, ledger
run = ledger.start()
for path in glob.glob("weights/*"):
    run.save(path)
"""
_HASH_SCRIPT = """
import glob, blake3
for path in glob.glob({pattern!r}):
    blake3.blake3(max_threads=blake3.blake3.AUTO).update_mmap(path).hexdigest()
"""
_PEAK_MEMORY_SCRIPT = """
import psutil, subprocess, time
process = psutil.Popen(["ledger", "verify"], stdout=subprocess.DEVNULL)
peak_bytes = 0
while process.poll() is None:
    memory = process.memory_info()
    peak_bytes = max(peak_bytes, memory.rss - memory.shared)
    time.sleep(0.002)
print(peak_bytes >> 20)
"""


def write_dirty_source(repository: Path, file_count: int) -> None:
    """Commit `file_count` Python files to `repository`, and leave an uncommitted edit in one."""
    for index in range(file_count):
        path = repository / "src" / f"package_{index % 50}" / f"module_{index}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {index}\n" * 150)
    commit_all(repository)
    (repository / "src/package_0/module_0.py").write_text("VALUE = 'edited'\n")


def compare_commands(
    workload: str, command: Callable[[], str], peer_name: str, peer_command: Callable[[], str], target: float | None
) -> None:
    """Print the median times of `command` and `peer_command`."""
    # The pause lets the background refresh of ledger.duckdb finish, so that it slows neither tool.
    wait_for_refresh = partial(time.sleep, 1.5)
    seconds = measure_median_seconds(command, 7, setup=wait_for_refresh)
    peer_seconds = measure_median_seconds(peer_command, 3, setup=wait_for_refresh)
    print_result(workload, f"{seconds:.2f} s", f"`{peer_name}` {peer_seconds:.2f} s", peer_seconds / seconds, target)


def benchmark_launch(dvc: Path, file_count: int, launch_target: float | None) -> None:
    """Print the time of a launch and of a dry run in a dirty repository of `file_count` files."""
    with create_repository() as repository, create_repository() as dvc_repository:
        (repository / "study.toml").write_text(_STUDY_FILE)
        (dvc_repository / "dvc.yaml").write_text(_DVC_PIPELINE)
        run_command(dvc, "init", "-q", cwd=dvc_repository)
        write_dirty_source(repository, file_count)
        write_dirty_source(dvc_repository, file_count)
        time.sleep(2)  # Neither tool trusts the stat data of a file that was just written.

        launch = partial(run_command, "runner", "launch", ".", "noop", cwd=repository)
        dvc_experiment = partial(run_command, dvc, "exp", "run", "--temp", "--force", "-q", cwd=dvc_repository)
        dvc_repro = partial(run_command, dvc, "repro", "-q", cwd=dvc_repository)
        for warm_up in (launch, dvc_repro, dvc_experiment):
            warm_up()

        size = f"dirty repository of {file_count:,} files"
        compare_commands(f"Launch of a no-op step, {size}", launch, "dvc exp run --temp", dvc_experiment, launch_target)
        compare_commands(f"`--dry-run`, {size}", partial(launch, "--dry-run"), "dvc repro", dvc_repro, target=3)
        benchmark_snapshot_size(repository)


def benchmark_snapshot_size(repository: Path) -> None:
    """Edit one source file in `repository`, and print the size of the blobs that the next run adds."""
    previous_blobs = set(repository.glob(_BLOB_PATTERN))
    edited_path = repository / "src/package_1/module_1.py"
    with edited_path.open("a") as file:
        file.write("# one more line\n")
    run_python("import ledger; ledger.start()", repository)
    new_blobs = set(repository.glob(_BLOB_PATTERN)) - previous_blobs
    added_bytes = sum(path.stat().st_size for path in new_blobs)
    print_result(
        f"Storage added by the next run after an edit to a {edited_path.stat().st_size / 1e3:.1f} kB file",
        f"{added_bytes / 1e3:.0f} kB",
    )


def benchmark_verify(dvc: Path, checkpoint_count: int, checkpoint_megabytes: int) -> None:
    """Print the time of `ledger verify` against `dvc status` and against hashing alone, and its peak memory."""
    with create_repository() as repository:
        weights_directory = repository / "weights"
        weights_directory.mkdir()
        content = os.urandom(checkpoint_megabytes * 10**6)
        for index in range(checkpoint_count):
            (weights_directory / f"{index}.pt").write_bytes(index.to_bytes(4) + content)
        run_command(dvc, "init", "-q", cwd=repository)
        run_command(dvc, "add", "-q", "weights", cwd=repository)
        run_python(_SAVE_SCRIPT, repository, LEDGER_DUCKDB="off")
        os.sync()

        def invalidate_dvc_hashes() -> None:
            for path in weights_directory.iterdir():
                path.touch()

        seconds = measure_median_seconds(partial(run_command, "ledger", "verify", cwd=repository))
        dvc_status = partial(run_command, dvc, "status", "-q", cwd=repository)
        peer_seconds = measure_median_seconds(dvc_status, 3, setup=invalidate_dvc_hashes)
        print_result(
            f"`ledger verify`, {checkpoint_count} checkpoints of {checkpoint_megabytes} MB",
            f"{seconds:.2f} s",
            f"`dvc status` re-hashing {peer_seconds:.2f} s",
            peer_seconds / seconds,
            target=10,
        )
        for label, pattern in (("the stored files", _BLOB_PATTERN), ("the original files", "weights/*")):
            hash_seconds = measure_median_seconds(partial(run_python, _HASH_SCRIPT.format(pattern=pattern), repository))
            workload = f"… against BLAKE3 alone, on {label}"
            print_result(workload, f"{seconds:.2f} s", f"{hash_seconds:.2f} s", hash_seconds / seconds)
        peak_mebibytes = int(run_python(_PEAK_MEMORY_SCRIPT, repository))
        print_result("… peak memory, excluding mapped files", f"{peak_mebibytes} MiB")


def main() -> None:
    print_header(*COMPARISON_COLUMNS)
    dvc = install_peers() / "dvc"
    benchmark_launch(dvc, file_count=100, launch_target=None)
    benchmark_launch(dvc, file_count=5000, launch_target=10)
    benchmark_verify(dvc, checkpoint_count=20, checkpoint_megabytes=200)


if __name__ == "__main__":
    main()
