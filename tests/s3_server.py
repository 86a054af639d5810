"""Runs SeaweedFS, a real S3 server, on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

WEED_PATH = shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[1] / ".venv-s3" / "bin")
ACCESS_KEY = "dummy-key"
SECRET_KEY = "dummy-secret-4711"
BUCKET = "lab"

_STARTUP_TIMEOUT_SECONDS = 120


class S3Server(NamedTuple):
    port: int
    client: Any
    """An `S3FileSystem` for the server."""


@contextmanager
def reserve_closed_port():
    """Yield a loopback port that refuses connections, and that no other process can take."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def build_aws_environment(port):
    """Return the variables with which a client connects only to `port` on loopback, whatever the user's settings."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


def remove_aws_variables(environment):
    """Return a copy of `environment` without the settings of AWS and fsspec."""
    return {name: value for name, value in environment.items() if not name.startswith(("AWS_", "FSSPEC_"))}


@contextmanager
def run_server(data_directory):
    """Yield an `S3Server` that has the empty bucket `BUCKET`, and keeps its files in `data_directory`."""
    ports_by_option = _find_free_ports()
    s3_port = ports_by_option["s3.port"]
    options = {
        **ports_by_option,
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.peers": "none",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 100,
        "s3": "true",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    command = [WEED_PATH, "server", *(f"-{name}={value}" for name, value in options.items())]
    environment = remove_aws_variables(os.environ) | build_aws_environment(s3_port)
    log_path = data_directory / "log"
    with log_path.open("wb") as log_file:
        process = subprocess.Popen(command, cwd=data_directory, env=environment, stdout=log_file, stderr=log_file)
    try:
        _wait_until_listening(process, s3_port, log_path)
        client = _create_client(environment["AWS_ENDPOINT_URL"])
        client.call_s3("create_bucket", Bucket=BUCKET)
        yield S3Server(s3_port, client)
    finally:
        process.kill()
        process.wait()
        # The server creates a Unix socket for each port, and SIGKILL leaves those behind.
        for port in ports_by_option.values():
            for socket_path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket_path.unlink()


def _find_free_ports():
    """Return a distinct free port for each of the server's port options."""
    ports_by_option = {}
    with ExitStack() as stack:
        for service in ("s3", "master", "volume", "filer"):
            for option in (f"{service}.port", f"{service}.port.grpc"):
                ports_by_option[option] = stack.enter_context(reserve_closed_port())
    return ports_by_option


def _wait_until_listening(process, port, log_path):
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while not _is_listening(port):
        assert process.poll() is None, f"the server exited:\n{log_path.read_text()[-2000:]}"
        assert time.monotonic() < deadline, f"the server did not open port {port}:\n{log_path.read_text()[-2000:]}"
        time.sleep(0.1)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _create_client(endpoint_url):
    from s3fs import S3FileSystem

    return S3FileSystem(
        endpoint_url=endpoint_url,
        key=ACCESS_KEY,
        secret=SECRET_KEY,
        client_kwargs={"region_name": "us-east-1"},
        config_kwargs={"proxies": {}},
        use_listings_cache=False,
    )
