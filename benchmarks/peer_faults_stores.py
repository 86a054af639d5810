"""How peer_faults.py tampers with each tool's store, and how the tool checks it. This runs in its environment."""

import io
import json
import logging
import shutil
import sqlite3
import struct
import subprocess
import sys
import zlib
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, override

from peers import ADAPTER_MODULES, GATEBOOK

STEP_COUNT = 40
POINT_COUNT = 2 * STEP_COUNT  # A store has two runs.
ORIGINAL_VALUE = 1234.5625
TAMPERED_VALUE = 4321.5625
_TAMPERED_RUN = "tampered"
_CHECKPOINT_CONTENT = bytes(range(256)) * 64
_CHECKPOINT_PATH = Path("model.pt")

# A function that downloads the checkpoint into a new directory, and returns the file's path.
type FetchCheckpoint = Callable[[str], str | Path]


class Inspection(NamedTuple):
    """The `repr` of each point that a tool reads from its store, and its error or warning, which is "" if none."""

    points: list[str]
    diagnostic: str

    def has_value(self, value: float) -> bool:
        """Return whether any point contains `value`."""
        return any(str(value) in point for point in self.points)


def run_program(name: str, *arguments: str) -> str:
    """Run the program `name` of this environment. Return its output if it fails, and "" if it succeeds."""
    result = subprocess.run([Path(sys.executable).with_name(name), *arguments], capture_output=True, text=True)
    return f"{result.stdout}{result.stderr}" if result.returncode else ""


def require_success(name: str, *arguments: str) -> None:
    """Run the program `name` of this environment. Raise `RuntimeError` with its output if it fails."""
    error_output = run_program(name, *arguments)
    if error_output:
        raise RuntimeError(error_output)


def overwrite_file(path: Path, content: bytes) -> None:
    """Replace the content of `path`, even if it is read-only, and keep its mode."""
    mode = path.stat().st_mode
    path.chmod(0o644)
    path.write_bytes(content)
    path.chmod(mode)


def flip_bit(path: Path) -> None:
    """Flip one bit of `path`. This is for a compressed file, in which a value cannot be found by its bytes."""
    content = bytearray(path.read_bytes())
    content[len(content) // 4] ^= 1
    overwrite_file(path, bytes(content))


class Store:
    """A tool's store in the current directory. The defaults fit text files, with a directory for each run."""

    tool: ClassVar[str]
    # If this is not empty, the checkpoint trial is skipped, and this is its table cell.
    checkpoint_skip_reason: ClassVar[str] = ""

    def __init__(self) -> None:
        self.adapter = import_module(ADAPTER_MODULES[self.tool])
        self.directory = Path(self.adapter.STORE_DIRECTORY)

    def record_run(self, name: str, values: list[float]) -> None:
        """Record a finished run that logs `values` as the metric `loss`."""
        log_values, finish_run = self.adapter.start_run(name)
        for step, value in enumerate(values):
            log_values({"loss": value}, step)
        finish_run()

    def record_runs(self) -> None:
        """Record two runs, of which one contains `ORIGINAL_VALUE`."""
        values = [step / 8 for step in range(STEP_COUNT)]
        marked_values = values.copy()
        marked_values[STEP_COUNT // 2] = ORIGINAL_VALUE
        self.record_run(_TAMPERED_RUN, marked_values)
        self.record_run("other", values)

    def read_points(self) -> list[object]:
        """Return the `loss` points of all runs."""
        return list(self.adapter.read_history("loss"))

    def check_integrity(self) -> str:
        """Return the error from the tool's integrity check, or "" if it passes or the tool has none."""
        return ""

    def count_steps_after_crash(self) -> int:
        """Record a new run, to show that the store is still writable, and return the number of earlier points."""
        self.record_run("next", [0.5])
        return len(self.read_points()) - 1

    def inspect_points(self) -> str:
        """Return an `Inspection` as a JSON array. An exception or a logged warning from the reader is a diagnostic."""
        logged_warnings = io.StringIO()
        handler = logging.StreamHandler(logged_warnings)
        handler.setLevel(logging.WARNING)
        logging.getLogger().addHandler(handler)
        try:
            points = [repr(point) for point in self.read_points()]
            diagnostic = self.check_integrity() or logged_warnings.getvalue()
        except Exception as error:
            points = []
            diagnostic = self.check_integrity() or f"{error!r} {getattr(error, 'stderr', '')}"
        return json.dumps(Inspection(points, diagnostic[:300]))

    def encode_value(self, value: float) -> bytes:
        """Return the bytes that represent `value` in the store."""
        return str(value).encode()

    def find_marked_files(self) -> list[Path]:
        """Return the files of the store that contain `ORIGINAL_VALUE`."""
        paths = (path for path in self.directory.rglob("*") if path.is_file() and not path.is_symlink())
        return [path for path in paths if self.encode_value(ORIGINAL_VALUE) in path.read_bytes()]

    def corrupt_bytes(self) -> None:
        """Replace `ORIGINAL_VALUE` with `TAMPERED_VALUE`, without updating any checksum."""
        original_bytes = self.encode_value(ORIGINAL_VALUE)
        tampered_bytes = self.encode_value(TAMPERED_VALUE)
        for path in self.find_marked_files():
            overwrite_file(path, path.read_bytes().replace(original_bytes, tampered_bytes))

    def forge_value(self) -> None:
        """Replace `ORIGINAL_VALUE` with `TAMPERED_VALUE`, and recompute every checksum in the store."""
        self.corrupt_bytes()

    def delete_run(self) -> None:
        """Delete the run that contains `ORIGINAL_VALUE`."""
        shutil.rmtree(self.directory / _TAMPERED_RUN)

    def run_checkpoint_trial(self) -> str:
        """Change one byte of a stored checkpoint, fetch it, and return the table cell for the outcome."""
        _CHECKPOINT_PATH.write_bytes(_CHECKPOINT_CONTENT)
        fetch_checkpoint = self.save_checkpoint()
        _CHECKPOINT_PATH.unlink()
        assert Path(fetch_checkpoint("before")).read_bytes() == _CHECKPOINT_CONTENT
        shutil.rmtree("before")

        copies = [path for path in Path().rglob("*") if path.is_file() and path.read_bytes() == _CHECKPOINT_CONTENT]
        for path in copies:
            overwrite_file(path, b"\1" + _CHECKPOINT_CONTENT[1:])
        try:
            content = Path(fetch_checkpoint("after")).read_bytes()
        except Exception as error:
            print(repr(error))
            return "reported"
        assert content != _CHECKPOINT_CONTENT
        return "reported" if self.check_integrity() else "missed: corrupted file returned"

    def save_checkpoint(self) -> FetchCheckpoint:
        """Store model.pt, and return the function that fetches it. Required without a `checkpoint_skip_reason`."""
        raise NotImplementedError


class GatebookStore(Store):
    """A Parquet file of points and a hash chain of events for each run."""

    tool = GATEBOOK

    @override
    def read_points(self) -> list[object]:
        return list(self.adapter.read_history("loss").to_pylist())

    @override
    def check_integrity(self) -> str:
        return run_program("ledger", "verify")

    def _find_run_files(self) -> tuple[Path, Path]:
        """Return the points file and the events file of the run that contains `ORIGINAL_VALUE`."""
        events_path = self.find_marked_files()[0]
        stream_id = events_path.name.partition(".")[0]
        return next(self.directory.glob(f"points/{stream_id}.*")), events_path

    @override
    def corrupt_bytes(self) -> None:
        points_path, _ = self._find_run_files()
        flip_bit(points_path)

    @override
    def forge_value(self) -> None:
        import pyarrow
        from pyarrow import parquet

        from ledger.store.chain import RawEvent, build_chain
        from ledger.store.files import hash_bytes, hash_file

        points_path, events_path = self._find_run_files()
        stream_id, original_hash, _ = points_path.name.split(".")
        table = parquet.read_table(points_path)
        values = [TAMPERED_VALUE if value == ORIGINAL_VALUE else value for value in table["value"].to_pylist()]
        parquet.write_table(table.set_column(2, "value", pyarrow.array(values)), "forged")
        forged_hash = hash_file("forged")
        Path("forged").rename(points_path.with_name(f"{stream_id}.{forged_hash}.parquet"))

        text = events_path.read_text().replace(original_hash, forged_hash)
        text = text.replace(str(ORIGINAL_VALUE), str(TAMPERED_VALUE))
        records = [json.loads(line) for line in text.splitlines()]
        events = [RawEvent(record["kind"], record["payload"], record["time"]) for record in records]
        forged_chain, _ = build_chain(stream_id, events)
        events_path.with_name(f"{stream_id}.{hash_bytes(forged_chain)}.jsonl").write_bytes(forged_chain)
        points_path.unlink()
        events_path.unlink()

    @override
    def delete_run(self) -> None:
        for path in self._find_run_files():
            path.unlink()

    @override
    def save_checkpoint(self) -> FetchCheckpoint:
        import ledger
        from ledger.store.files import hash_bytes

        with ledger.start("saved") as run:
            run.save(_CHECKPOINT_PATH)

        def fetch_checkpoint(directory: str) -> str:
            Path(directory).mkdir()
            path = f"{directory}/{_CHECKPOINT_PATH}"
            require_success("ledger", "get", hash_bytes(_CHECKPOINT_CONTENT), path)
            return path

        return fetch_checkpoint


class TensorBoardStore(Store):
    """Event files, whose records each have a CRC."""

    tool = "TensorBoard"
    checkpoint_skip_reason = "stores none"

    @override
    def encode_value(self, value: float) -> bytes:
        return struct.pack("<f", value)

    @override
    def read_points(self) -> list[object]:
        from peers import with_tensorboard

        return with_tensorboard.read_history("loss")

    @override
    def forge_value(self) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        [path] = self.find_marked_files()
        self.corrupt_bytes()
        content = path.read_bytes()
        offset = 0
        with path.open("wb") as file:
            # A record is an 8-byte length, its 4-byte CRC, the data, and the data's 4-byte CRC.
            while offset < len(content):
                length = int.from_bytes(content[offset : offset + 8], "little")
                RecordWriter(file).write(content[offset + 12 : offset + 12 + length])
                offset += length + 16


class TensorboardXStore(TensorBoardStore):
    """The same event files, which TensorBoard's reader reads."""

    tool = "tensorboardX"


class TrackioStore(Store):
    """One SQLite database."""

    tool = "trackio"

    @override
    def check_integrity(self) -> str:
        with closing(sqlite3.connect(self.directory / "bench.db")) as database:
            rows = database.execute("pragma integrity_check").fetchall()
        return "".join(row[0] for row in rows if row[0] != "ok")

    @override
    def delete_run(self) -> None:
        from trackio.sqlite_storage import SQLiteStorage

        SQLiteStorage.delete_run("bench", _TAMPERED_RUN)

    @override
    def save_checkpoint(self) -> FetchCheckpoint:
        import trackio

        self.adapter.start_run("saved")
        artifact = trackio.log_artifact(_CHECKPOINT_PATH, name="model", type="model")
        trackio.finish()
        return lambda directory: Path(artifact.download(directory), _CHECKPOINT_PATH)


class WandbStore(Store):
    """A transaction log for each run, whose records each have a CRC."""

    tool = "W&B"
    checkpoint_skip_reason = "not tested"

    @override
    def check_integrity(self) -> str:
        warnings = []
        for run_directory in self.directory.glob("offline-run-*"):
            warnings.extend(self.adapter.run_leet("history", run_directory, "--keys", "loss")["warnings"])
        return " ".join(map(str, warnings))

    @override
    def forge_value(self) -> None:
        [path] = (path for path in self.find_marked_files() if path.suffix == ".wandb")
        self.corrupt_bytes()
        content = bytearray(path.read_bytes())
        assert len(content) < 32768, "the log must fit in one block, so that no record is split"
        # After a 7-byte file header, a record is a 4-byte CRC, a 2-byte length, a 1-byte type and the data.
        offset = 7
        while offset < len(content):
            end = offset + 7 + int.from_bytes(content[offset + 4 : offset + 6], "little")
            content[offset : offset + 4] = struct.pack("<I", zlib.crc32(content[offset + 6 : end]))
            offset = end
        path.write_bytes(content)

    @override
    def delete_run(self) -> None:
        run_directory_name = self.find_marked_files()[0].parts[1]
        shutil.rmtree(self.directory / run_directory_name)


class MLflowStore(Store):
    """MLflow's file store, with a text file for each metric."""

    tool = "MLflow"

    @override
    def delete_run(self) -> None:
        shutil.rmtree(self.find_marked_files()[0].parents[1])

    @override
    def save_checkpoint(self) -> FetchCheckpoint:
        from mlflow import MlflowClient

        client = MlflowClient(self.adapter.STORE_DIRECTORY)
        run_id = client.create_run("0").info.run_id
        client.log_artifact(run_id, str(_CHECKPOINT_PATH))

        def fetch_checkpoint(directory: str) -> Path:
            Path(directory).mkdir()
            return Path(client.download_artifacts(run_id, _CHECKPOINT_PATH.name, directory))

        return fetch_checkpoint


class AimStore(Store):
    """RocksDB databases for each run."""

    tool = "Aim"

    @override
    def read_points(self) -> list[object]:
        self.adapter.index_runs()
        return super().read_points()

    @override
    def check_integrity(self) -> str:
        from aim import Repo

        return " ".join(Repo(".").list_corrupted_runs())

    def _find_run_hash(self) -> str:
        from aim import Repo

        return next(str(run.hash) for run in Repo(".").iter_runs() if run.experiment == _TAMPERED_RUN)

    def _open_run(self, run_hash: str | None = None) -> Any:
        from aim import Run

        return Run(run_hash, repo=".", system_tracking_interval=None, capture_terminal_logs=False)

    @override
    def corrupt_bytes(self) -> None:
        run_directory = self.directory / "seqs" / "chunks" / self._find_run_hash()
        data_paths = [path for path in run_directory.iterdir() if path.suffix in (".sst", ".log")]
        flip_bit(max(data_paths, key=lambda path: path.stat().st_size))

    @override
    def forge_value(self) -> None:
        run = self._open_run(self._find_run_hash())
        run.track({"loss": TAMPERED_VALUE}, step=STEP_COUNT // 2)
        run.close()

    @override
    def delete_run(self) -> None:
        from aim import Repo

        Repo(".").delete_run(self._find_run_hash())

    @override
    def save_checkpoint(self) -> FetchCheckpoint:
        run = self._open_run()
        run.set_artifacts_uri(Path("artifacts").absolute().as_uri())
        run.log_artifact(str(_CHECKPOINT_PATH), block=True)
        fetch_checkpoint: FetchCheckpoint = run.artifacts[_CHECKPOINT_PATH.name].download
        return fetch_checkpoint


class DvcStore(Store):
    """DVCLive's text files, tracked with `dvc add`."""

    tool = "DVC"

    @override
    def record_runs(self) -> None:
        super().record_runs()
        require_success("dvc", "add", self.adapter.STORE_DIRECTORY)

    @override
    def check_integrity(self) -> str:
        from dvc.repo import Repo

        return str(Repo().status() or "")

    @override
    def save_checkpoint(self) -> FetchCheckpoint:
        # The remote is a local directory, and its option `verify` hashes each pulled file.
        require_success("dvc", "add", str(_CHECKPOINT_PATH))
        require_success("dvc", "remote", "add", "-d", "storage", "storage")
        require_success("dvc", "remote", "modify", "storage", "verify", "true")
        require_success("dvc", "push")

        def fetch_checkpoint(directory: str) -> str | Path:
            shutil.rmtree(".dvc/cache")
            require_success("dvc", "pull")
            Path(directory).mkdir()
            return shutil.move(_CHECKPOINT_PATH, directory)

        return fetch_checkpoint


STORE_CLASSES = {
    store_class.tool: store_class
    for store_class in (
        GatebookStore,
        TensorboardXStore,
        TensorBoardStore,
        TrackioStore,
        WandbStore,
        MLflowStore,
        AimStore,
        DvcStore,
    )
}
