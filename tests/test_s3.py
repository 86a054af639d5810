"""Pushes to and pulls from a real S3 server on loopback."""

import random
import shutil
import signal
import socket
import threading
from contextlib import contextmanager, suppress

import pytest
from blake3 import blake3
from project import flip_byte, wait_until
from s3_server import BUCKET, SECRET_KEY, build_aws_environment, remove_aws_variables, reserve_closed_port, run_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with run_server(tmp_path_factory.mktemp("s3")) as running_server:
            yield running_server


@pytest.fixture
def s3_client(server):
    return server.client


@pytest.fixture
def url(tmp_path):
    """The URL of a remote that no other test uses."""
    return f"s3://{BUCKET}/our papers/{tmp_path.name}"


@pytest.fixture
def make_site(make_project, server):
    """A function that creates a project whose S3 endpoint is `server`."""

    def create_site(name):
        project = make_project(name)
        project.env = remove_aws_variables(project.env) | build_aws_environment(server.port)
        return project

    return create_site


class StallingProxy:
    """A TCP proxy to `server_port` that stops forwarding after `byte_limit` bytes, until `resume` is called."""

    def __init__(self, listener, server_port, byte_limit):
        self.environment = build_aws_environment(listener.getsockname()[1])
        self._listener = listener
        self._server_port = server_port
        self._remaining_bytes = byte_limit
        self._lock = threading.Lock()
        self._stalled = threading.Event()
        self._resumed = threading.Event()

    def wait_until_stalled(self):
        assert self._stalled.wait(60)

    def resume(self):
        self._resumed.set()

    def accept_connections(self):
        with suppress(OSError):
            while True:
                client_socket, _ = self._listener.accept()
                server_socket = socket.create_connection(("127.0.0.1", self._server_port))
                for source, destination in ((client_socket, server_socket), (server_socket, client_socket)):
                    threading.Thread(target=self._forward_bytes, args=(source.dup(), destination), daemon=True).start()

    def _forward_bytes(self, source, destination):
        with suppress(OSError), source:
            while chunk := source.recv(1 << 16):
                with self._lock:
                    self._remaining_bytes -= len(chunk)
                if self._remaining_bytes < 0:
                    self._stalled.set()
                    self._resumed.wait()
                destination.sendall(chunk)
            destination.shutdown(socket.SHUT_WR)


@contextmanager
def run_stalling_proxy(server, byte_limit):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = StallingProxy(listener, server.port, byte_limit)
        threading.Thread(target=proxy.accept_connections, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.resume()
            listener.shutdown(socket.SHUT_RDWR)


def list_evidence_files(project):
    """Return the relative paths of the store's streams, points files and blobs."""
    paths = [path for name in ("events", "points", "blobs") for path in (project.store / name).rglob("*")]
    return {path.relative_to(project.store) for path in paths if path.is_file()}


def save_checkpoint(project, content):
    """Record a run that saves a file with `content`, and return the blob's hash."""
    (project.root.parent / "model.pt").write_bytes(content)
    project.run_python("import ledger; ledger.start().save('../model.pt')")
    return blake3(content).hexdigest()


def format_blob_url(url, blob_hash):
    return f"{url}/blobs/{blob_hash[:2]}/{blob_hash}"


def test_pull_into_empty_store_gives_identical_files_and_tables(make_site, url):
    sender = make_site("sender").add_study()
    receiver = make_site("receiver")
    sender.write_files({"empty.py": ""})
    sender.run_runner("launch", ".", env={"CRASH": "1"}, exit_code=1)
    assert "pushed 6 new runs" in sender.run_ledger("push", url).stderr
    assert "pulled 6 new runs" in receiver.run_ledger("pull", url).stderr
    assert list_evidence_files(receiver) == list_evidence_files(sender)
    assert list((receiver.store / "tmp").iterdir()) == []
    for output_format in ("json", "latex"):
        arguments = ["table", "reach", "--format", output_format]
        assert receiver.run_ledger(*arguments).stdout == sender.run_ledger(*arguments).stdout
    assert receiver.run_ledger("verify").stdout.startswith("ok")
    assert SECRET_KEY.encode() not in sender.read_stored_bytes() + receiver.read_stored_bytes()


def test_concurrent_first_pushes_and_paginated_listing(make_site, s3_client, url):
    first_sender = make_site("first")
    second_sender = make_site("second")
    receiver = make_site("receiver")
    for sender, numbers in ((first_sender, range(505)), (second_sender, range(495, 1000))):
        sender.write_files({f"src/{number}.py": f"x = {number}" for number in numbers})
        sender.run_runner("exec", "true")
    push_processes = [sender.start("ledger", "push", url) for sender in (first_sender, second_sender)]
    for process in push_processes:
        _, stderr = process.communicate()
        assert "pushed 1 new runs" in stderr
    blob_prefix = url.removeprefix(f"s3://{BUCKET}/") + "/blobs/"
    assert s3_client.call_s3("list_objects_v2", Bucket=BUCKET, Prefix=blob_prefix)["IsTruncated"]

    # The receiver already has the blobs, so the pull lists them all but downloads few.
    shutil.copytree(first_sender.store, receiver.store)
    shutil.copytree(second_sender.store / "blobs", receiver.store / "blobs", dirs_exist_ok=True)
    receiver.run_ledger("pull", url)
    assert list_evidence_files(receiver) == list_evidence_files(first_sender) | list_evidence_files(second_sender)
    assert "pushed 0 new runs and 0 files" in receiver.run_ledger("push", f"{url}/").stderr


@pytest.fixture
def sigint_enabled():
    """A shell starts a background job with SIGINT ignored, and the commands under test would inherit that."""
    old_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, old_handler)


@pytest.mark.usefixtures("sigint_enabled")
def test_interrupted_push_and_pull_resume(make_site, s3_client, url, server):
    sender = make_site("sender")
    receiver = make_site("receiver")
    content = random.Random(0).randbytes(36_000_000)
    blob_hash = save_checkpoint(sender, content)

    with run_stalling_proxy(server, byte_limit=20_000_000) as proxy:
        push_process = sender.start("ledger", "push", url, env=proxy.environment)
        proxy.wait_until_stalled()
        # The bucket has store.json, and every file except the checkpoint and its run's stream.
        wait_until(lambda: len(s3_client.find(url)) == len(list_evidence_files(sender)) - 1)
        push_process.send_signal(signal.SIGINT)
        proxy.resume()
        _, stderr = push_process.communicate()
    assert push_process.returncode != 0
    assert "Traceback" not in stderr
    assert not s3_client.exists(format_blob_url(url, blob_hash))
    assert not s3_client.find(f"{url}/events")
    assert not s3_client.list_multipart_uploads(BUCKET)
    assert "pushed 1 new runs and 1 files (36.0 MB)" in sender.run_ledger("push", url).stderr

    with run_stalling_proxy(server, byte_limit=20_000_000) as proxy:
        pull_process = receiver.start("ledger", "pull", url, env=proxy.environment)
        proxy.wait_until_stalled()
        pull_process.kill()
        pull_process.wait()
    assert not list_evidence_files(receiver)
    # The first part of 16 MiB is not downloaded again.
    assert " files, 19.2 MB\n" in receiver.run_ledger("pull", url).stderr
    assert receiver.get_blob_path(blob_hash).read_bytes() == content
    assert list_evidence_files(receiver) == list_evidence_files(sender)


def test_purge_deletes_old_object_versions_and_concurrent_upload(make_site, s3_client, server):
    s3_client.call_s3("create_bucket", Bucket="versions")
    s3_client.call_s3("put_bucket_versioning", Bucket="versions", VersioningConfiguration={"Status": "Enabled"})
    url = "s3://versions"
    purging_site = make_site("purging")
    stale_site = make_site("stale")
    leaked_hash = save_checkpoint(purging_site, b"an-odd-credential" * 100_000)
    stale_site.run_ledger("pull", purging_site.root)

    with run_stalling_proxy(server, byte_limit=500_000) as proxy:
        stalled_push = stale_site.start("ledger", "push", url, env=proxy.environment)
        proxy.wait_until_stalled()
        purging_site.run_ledger("push", url)
        assert s3_client.exists(format_blob_url(url, leaked_hash))
        purging_site.run_ledger("gc", leaked_hash[:12], "--purge", "--reason", "leaked")
        purging_site.run_ledger("push", url)
        assert not s3_client.exists(format_blob_url(url, leaked_hash))
        proxy.resume()
        _, stderr = stalled_push.communicate()
    assert "pushed 1 new runs" in stderr

    keys = [version["Key"] for version in s3_client.call_s3("list_object_versions", Bucket="versions")["Versions"]]
    assert keys
    assert [key for key in keys if leaked_hash in key] == []
    stale_site.run_ledger("pull", url)
    assert not stale_site.get_blob_path(leaked_hash).exists()
    assert "purged" in stale_site.run_ledger("verify").stdout


def test_corrupted_blob_is_not_transferred_and_omitted_blob_is_absent(make_site, s3_client, url):
    sender = make_site("sender")
    receiver = make_site("receiver")
    blob_hash = save_checkpoint(sender, b"weights")
    freed_hash = save_checkpoint(sender, b"old weights")
    sender.run_ledger("gc", freed_hash[:12], "--reason", "space")

    flip_byte(sender.get_blob_path(blob_hash))
    assert "does not match its hash" in sender.run_ledger("push", url, exit_code=2).stderr
    assert not s3_client.find(url)
    flip_byte(sender.get_blob_path(blob_hash))
    assert "1 blobs were omitted" in sender.run_ledger("push", url).stderr

    s3_client.pipe_file(format_blob_url(url, blob_hash), b"weighTs")
    assert "does not match its hash" in receiver.run_ledger("pull", url, exit_code=2).stderr
    assert not list_evidence_files(receiver)
    s3_client.pipe_file(format_blob_url(url, blob_hash), b"weights")
    receiver.run_ledger("pull", url)
    assert "absent" in receiver.run_ledger("verify").stdout


@pytest.fixture
def closed_port():
    with reserve_closed_port() as port:
        yield port


def test_errors_state_their_cause_without_secret_key(make_site, s3_client, url, closed_port, tmp_path):
    site = make_site("site")
    site.run_python("import ledger; ledger.start()")
    s3_client.pipe_file(f"{url}/notes.txt", b"mine")
    (tmp_path / "s3fs.py").write_text("raise ImportError")
    unreachable_server = build_aws_environment(closed_port) | {"AWS_MAX_ATTEMPTS": "1", "AWS_SESSION_TOKEN": SECRET_KEY}
    for command, remote, environment, exit_code, expected_message in [
        ("push", url, {}, 2, "it contains other files, such as notes.txt"),
        ("pull", f"{url}/new", {}, 2, "there is no store at"),
        ("push", "s3://mistyped/x", {}, 2, "there is no bucket mistyped"),
        ("push", f"s3://key:{SECRET_KEY}@{BUCKET}/x", {}, 2, "with no key in it"),
        ("push", url, {"AWS_SECRET_ACCESS_KEY": f"{SECRET_KEY}x"}, 2, "does not accept the credentials"),
        ("pull", url, {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, 2, "no credentials were found"),
        ("push", url, unreachable_server, 1, f"no response from 127.0.0.1:{closed_port}"),
        ("push", url, {"PYTHONPATH": str(tmp_path)}, 2, "needs the `s3` extra"),
    ]:
        stderr = site.run_ledger(command, remote, env=environment, exit_code=exit_code).stderr
        assert expected_message in stderr
        assert SECRET_KEY not in stderr
    assert len(s3_client.find(url)) == 1
