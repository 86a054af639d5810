"""Supervision and snapshots inside a long-lived process, such as a notebook kernel."""

import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger import BadInput
from ledger.redact import Redactor
from ledger.runners.process.interpreter import find_python
from ledger.runners.process.output import OutputRecorder
from ledger.runners.process.signals import SignalMonitor
from ledger.source.snapshot import put_redacted_blob
from ledger.source.worktree import list_files
from ledger.store.events import DroppedBlobs
from ledger.store.kinds import DropKind
from ledger.store.layout import MAINTENANCE_PARTITION, Store
from ledger.store.stream import record_event


def test_output_reaches_text_only_stderr(tmp_path, monkeypatch):
    stderr = io.StringIO()
    monkeypatch.setattr(sys, "stderr", stderr)
    read_descriptor, write_descriptor = os.pipe()
    recorder = OutputRecorder(read_descriptor, tmp_path / "log", Redactor(), "train | ")
    recorder.start()
    os.write(write_descriptor, b"caf\xc3\xa9\n\xff\n")
    os.close(write_descriptor)
    recorder.finish()
    assert stderr.getvalue() == "train | café\ntrain | \ufffd\n"
    assert (tmp_path / "log").read_bytes() == b"caf\xc3\xa9\n\xff\n"


def test_signal_monitor_sets_handlers_only_in_main_thread():
    def get_handler_inside_monitor():
        with SignalMonitor():
            return signal.getsignal(signal.SIGTERM)

    original_handler = signal.getsignal(signal.SIGTERM)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_handler_inside_monitor).result() == original_handler
    assert get_handler_inside_monitor() != original_handler
    assert signal.getsignal(signal.SIGTERM) == original_handler


def test_find_python_is_cached_until_environment_changes(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (site_packages,) = tmp_path.glob("venv/lib/*/site-packages")
    start_log = tmp_path / "starts"
    (site_packages / "count.pth").write_text(f"import os; open({str(start_log)!r}, 'a').write('.')\n")

    def get_import_paths():
        return find_python(["venv/bin/python"], os.environ, tmp_path).interpreter.import_paths

    initial_paths = get_import_paths()
    initial_starts = start_log.read_text()
    assert get_import_paths() == initial_paths
    assert start_log.read_text() == initial_starts

    first_directory = tmp_path / "first"
    first_directory.mkdir()
    (site_packages / "editable.pth").write_text(f"{first_directory}\n")
    assert get_import_paths() == [*initial_paths, str(first_directory)]

    second_directory = tmp_path / "second"
    (site_packages / "editable.pth").write_text(f"{second_directory}\n")
    assert get_import_paths() == initial_paths
    second_directory.mkdir()
    assert get_import_paths() == [*initial_paths, str(second_directory)]


def test_blob_is_not_stored_again_after_purge(tmp_path):
    store = Store(tmp_path / ".ledger", tmp_path)
    store.create()
    blob = put_redacted_blob(store, "notes.txt", b"leaked")
    assert blob is not None
    purge = DroppedBlobs(drop_kind=DropKind.PURGED, hashes=[blob], reason="leak")
    record_event(store, MAINTENANCE_PARTITION, purge, refresh=False)
    assert put_redacted_blob(store, "notes.txt", b"leaked") is None


def test_missing_git_raises_bad_input(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInput, match="install git"):
        list_files(tmp_path)
