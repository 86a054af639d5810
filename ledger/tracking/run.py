"""`Run`, which `ledger.start` returns, and the hooks that finish a run at exit and detach it after a fork."""

from __future__ import annotations

import atexit
import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from ledger.errors import BadInput, Diagnostic
from ledger.redact import is_credential_file
from ledger.source.environment import Interpreter
from ledger.source.inputs import hash_input
from ledger.store.events import Artifact, ReportedConfig, RunEnd
from ledger.store.files import generate_id
from ledger.store.kinds import RunOrigin, RunStatus
from ledger.store.layout import Store
from ledger.store.locks import lock_file
from ledger.store.point_writer import MAX_NESTING, PointWriter
from ledger.store.ranks import Rank
from ledger.store.stream import ROOT_VARIABLE, RUN_VARIABLE, StreamOwner, StreamWriter, join_stream
from ledger.tracking.artifacts import create_input_artifact, create_output_artifact
from ledger.tracking.start import begin_exploratory_run, get_config_seed

if TYPE_CHECKING:
    from ledger.tracking.distributed import RankLock

_open_runs: list[Run] = []
_rank_locks: list[RankLock] = []
_requested_exit: SystemExit | None = None
_original_exit = sys.exit


class Run:
    """A run that is being recorded. Create one with `ledger.start`.

        with ledger.start("walk", config={"lr": 3e-4, "seed": 0}) as run:
            run.use("weights/base.pt")
            run.log({"loss": 0.12, "reward": 3.4}, step=7)
            run.save("model_499.pt")

    `log(values, step=None)` records metrics, `use` records an input, and `save` stores an output. `id` identifies the
    run in commands and SQL. The run ends with the `with` block, at a call of `finish`, or else when the process exits.

    Threads may share a run. A forked child, such as a `DataLoader` worker, may call `log`, `use` and `save` until the
    parent finishes the run. On a full disk, the call that cannot write raises `OSError`.
    """

    def __init__(
        self, writer: StreamWriter, root: Path, rank: Rank | None = None, rank_lock: RankLock | None = None
    ) -> None:
        self._writer = writer
        self._root = root
        self._rank = rank
        self._rank_lock = rank_lock
        self._point_writer = PointWriter(writer.directory, writer.store.redactor, rank)

        self.id = writer.id
        """The run's id, as 16 hex digits. It is the `run_id` in SQL, and commands accept a unique prefix of it."""

        # The method is bound directly, since one more call frame would add a tenth to its time.
        self.log = self._point_writer.log
        """`log(values, step=None)` records the mapping `values` at `step`, which defaults to the previous step plus 1.

        A value is a number, a NumPy or torch scalar, a boolean, a string, or None for NaN. The keys of nested mappings
        are joined with `/`. A step is any 64-bit integer, and may repeat or decrease.

        The points survive `kill -9` once the call returns, and a power failure within a second.
        Raise `BadInput` if a value or `step` has an unsupported type, or if the run has finished.
        """
        _open_runs.append(self)

    def use(self, path: str | os.PathLike[str]) -> str:
        """Record the file or directory at `path` as an input of this run, and return its BLAKE3 hash.

        The content is hashed, but not stored. Call this for every checkpoint that training starts from: the hash links
        this run to the run that saved the checkpoint.

        Raise `BadInput` if `path` does not exist, or if the run has finished.
        """
        absolute_path = self._resolve_artifact_path(path, "use")
        # The runner's check for warm starts cannot otherwise observe a file that native code opens.
        sys.audit("ledger.use", absolute_path)
        store = self._writer.store
        artifact = create_input_artifact(store, absolute_path, self._root, hash_input(store, absolute_path))
        if self._rank:
            _append_unless_recorded(self._writer, artifact)
        else:
            self._writer.append(artifact)
        return artifact.blake3

    def save(self, path: str | os.PathLike[str]) -> str:
        """Store the current content of the file at `path` as an output of this run, and return its BLAKE3 hash.

        The file may be changed or deleted afterwards. `ledger get` retrieves the stored copy. Secrets in a text file of
        up to 4 MiB are redacted from the copy that is shared.

        Raise `BadInput` if `path` is not a file or has a credential file's name, or if the run has finished.
        """
        absolute_path = self._resolve_artifact_path(path, "save")
        if not absolute_path.is_file():
            raise BadInput(Diagnostic(f"cannot save {path}", "it is not a file", "save each file separately"))
        if is_credential_file(absolute_path.name):
            cause = "it has the name of a credential file, and a store may be shared"
            raise BadInput(Diagnostic(f"cannot save {path}", cause))
        artifact = create_output_artifact(self._writer.store, absolute_path, self._root)
        self._writer.append(artifact)
        return artifact.blake3

    def finish(self, error: BaseException | None = None) -> None:
        """End the run. Later calls do nothing.

        The status is `completed` if `error` is None or a `SystemExit` with code 0, `interrupted` if it is a
        `KeyboardInterrupt`, and otherwise `failed`. Under `runner`, the runner determines the status when the command
        exits. In a `torchrun` job, the run ends once all of its ranks have finished.
        """
        if self not in _open_runs:
            return
        _open_runs.remove(self)
        with self._writer as writer:
            self._point_writer.close()
            if self._rank_lock:
                self._rank_lock.release_lock(_create_run_end(error))
            elif isinstance(writer, StreamOwner):
                writer.seal([_create_run_end(error)])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> None:
        self.finish(error)

    def _detach_from_parent(self) -> None:
        """Give a forked child its own journals, and prevent it from ending the run."""
        self._point_writer.detach()
        self._rank_lock = None
        # The store is recreated, since another thread of the parent may have held one of its locks at the fork.
        parent_store = self._writer.store
        store = Store(parent_store.path, parent_store.project_root)
        store.redactor = parent_store.redactor
        self._writer = _create_rank_writer(store, self._writer, self._rank)

    def _resolve_artifact_path(self, path: str | os.PathLike[str], method_name: str) -> Path:
        message = f"cannot {method_name} {path}"
        if self not in _open_runs:
            raise BadInput(Diagnostic(message, "the run has finished"))
        absolute_path = Path(os.path.abspath(path))
        if not absolute_path.is_file() and not absolute_path.is_dir():
            raise BadInput(Diagnostic(message, f"there is no file or directory at {absolute_path}"))
        return absolute_path


def start(name: str | None = None, config: Any = None) -> Run:
    """Open an exploratory run, snapshot the project's source, and return the run.

    Under `runner`, or as a further rank of a distributed job, return the existing run instead. `name` defaults to the
    script's name. `config` is a mapping, a dataclass or an `argparse.Namespace`.
    Raise `BadInput` if `config` nests too deeply, or if the snapshot fails.
    """
    store = Store.find()
    name = str(name or Path(sys.argv[0]).stem or "python")
    if "torch" in sys.modules:
        warnings.filterwarnings("ignore", "Converting a tensor with requires_grad", module=r"ledger\.")
    config = _convert_config(config)
    # The config is redacted first, so that a secret in it is already known when the source is read.
    redacted_config = store.redactor.redact_data(config)
    rank = Rank.from_environment(os.environ)

    def join_with_config(stream_writer: StreamWriter) -> StreamWriter:
        writer = _create_rank_writer(store, stream_writer, rank)
        if config is not None:
            blobs = {"config": store.blobs.put_json(redacted_config)}
            writer.append(ReportedConfig(seed=get_config_seed(config), blobs=blobs))
        return writer

    if runner_writer := join_stream(store, os.environ.get(RUN_VARIABLE, "")):
        root = Path(os.environ.get(ROOT_VARIABLE, store.project_root))
        return Run(join_with_config(runner_writer), root, rank)

    store.create()
    _install_exit_hook()
    if not rank or os.environ["WORLD_SIZE"] == "1" or "MASTER_PORT" not in os.environ:
        return Run(_begin_run(store, name, config), store.project_root)

    from ledger.tracking.distributed import RankLock

    # The run's config is that of rank 0, regardless of which rank starts the run.
    start_config = config if rank.number == 0 else None
    rank_lock = RankLock(store, rank, lambda: _begin_run(store, name, start_config))
    _rank_locks.append(rank_lock)
    is_config_recorded = rank.number == 0 and isinstance(rank_lock.writer, StreamOwner)
    writer = rank_lock.writer if is_config_recorded else join_with_config(rank_lock.writer)
    return Run(writer, store.project_root, rank, rank_lock)


def _begin_run(store: Store, name: str, config: Any) -> StreamOwner:
    interpreter = Interpreter(sys.executable, sys.version.split()[0], [path for path in sys.path if path])
    return begin_exploratory_run(
        store, name=name, origin=RunOrigin.PYTHON, command=sys.orig_argv, config=config, interpreter=interpreter
    )


def _create_rank_writer(store: Store, writer: StreamWriter, rank: Rank | None) -> StreamWriter:
    """Return a writer that has a new journal, and takes over the lock of `writer`."""
    # Journals are read in the order of their names, so a lower rank's events come first.
    journal_name = f"1-{rank.number if rank else 0:06}-{generate_id()}.events"
    return StreamWriter(store, writer.partition, writer.id, writer.lock_descriptor, journal_name)


def _append_unless_recorded(writer: StreamWriter, artifact: Artifact) -> None:
    """Append `artifact` once per run, although every rank reads the same base checkpoint."""
    with lock_file(writer.directory / "once.lock"):
        if artifact not in writer.read_record().get_payloads(Artifact):
            writer.append(artifact)


def _convert_config(value: Any, depth: int = 0) -> Any:
    """Return `value` in JSON types. A class or function becomes `module:name`, and an unknown object its `str`."""
    if depth > MAX_NESTING:
        raise BadInput(Diagnostic("cannot record the config", f"it nests deeper than {MAX_NESTING} levels"))
    if value is None or isinstance(value, bool | int | float | str):
        return value
    # These checks avoid importing `dataclasses` and `argparse`.
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, type):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}
    elif type(value).__name__ in ("Namespace", "SimpleNamespace"):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(key): _convert_config(item, depth + 1) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return [_convert_config(item, depth + 1) for item in value]
    if hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}:{value.__qualname__}"
    if hasattr(value, "tolist"):
        return _convert_config(value.tolist(), depth + 1)
    return str(value)


def _create_run_end(error: BaseException | None) -> RunEnd:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return RunEnd(RunStatus.COMPLETED, 0)
    if isinstance(error, KeyboardInterrupt):
        return RunEnd(RunStatus.INTERRUPTED, reason="KeyboardInterrupt")
    exit_code = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1
    return RunEnd(RunStatus.FAILED, int(exit_code), type(error).__name__)


def _install_exit_hook() -> None:
    """Wrap `sys.exit`, since an `atexit` handler cannot read the exit code, which determines the run's status."""
    global _requested_exit
    _requested_exit = None
    sys.exit = _record_and_exit


def _record_and_exit(code: Any = None, /) -> NoReturn:
    global _requested_exit
    _requested_exit = SystemExit(code)
    _original_exit(code)


@atexit.register
def _finish_open_runs() -> None:
    # In an interactive session, `sys.last_value` is from an earlier statement, and did not end the process.
    is_interactive = hasattr(sys, "ps1")
    uncaught_error = None if is_interactive else getattr(sys, "last_value", None)
    for run in list(_open_runs):
        run.finish(uncaught_error or _requested_exit)
    for rank_lock in _rank_locks:
        rank_lock.wait_at_exit()


def _detach_after_fork() -> None:
    _rank_locks.clear()
    for run in _open_runs:
        run._detach_from_parent()


os.register_at_fork(after_in_child=_detach_after_fork)
