"""A real one-node Slurm cluster on loopback.

The partition `urgent` pre-empts the default partition `normal`. The partition `closed` is down, so its jobs queue.
"""

import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from project import wait_until

DAEMON_SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"
HOSTNAME = socket.gethostname().partition(".")[0]


def _find_free_ports():
    """Return two distinct loopback ports that are free."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _build_slurm_config(directory):
    """Return the text of a slurm.conf that keeps all state under `directory`."""
    address = socket.gethostbyname(HOSTNAME)
    controller_port, node_port = _find_free_ports()
    return f"""
        ClusterName=test
        SlurmUser=root
        SlurmctldHost={HOSTNAME}({address})
        SlurmctldPort={controller_port}
        SlurmdPort={node_port}
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        AuthInfo=socket={directory}/munge,cred_expire=5
        StateSaveLocation={directory}
        SlurmdSpoolDir={directory}
        SlurmctldPidFile={directory}/controller.pid
        SlurmdPidFile={directory}/node.pid
        SlurmdLogFile={directory}/node.log
        MailProg=/bin/true
        ProctrackType=proctrack/linuxproc
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SlurmdParameters=config_overrides
        SchedulerParameters=sched_interval=1,batch_sched_delay=0
        PreemptType=preempt/partition_prio
        PreemptMode=REQUEUE
        NodeName={HOSTNAME} NodeAddr={address} CPUs=4
        PartitionName=normal Nodes=ALL Default=YES
        PartitionName=urgent Nodes=ALL PriorityTier=9
        PartitionName=closed Nodes=ALL State=DOWN
    """


@contextmanager
def run_cluster():
    """Start the cluster, yield the environment variables that a client needs, and stop the cluster on exit."""
    with tempfile.TemporaryDirectory(prefix="slurm", ignore_cleanup_errors=True) as directory_name:
        directory = Path(directory_name)
        config_path = directory / "slurm.conf"
        config_path.write_text(_build_slurm_config(directory))
        key_path = directory / "key"
        key_path.write_bytes(os.urandom(64))
        key_path.chmod(0o600)
        client_environment = {"SLURM_CONF": str(config_path)}
        env = os.environ | client_environment | {"PATH": DAEMON_SEARCH_PATH}
        daemons = []

        def start_daemon(*command):
            with (directory / f"{command[0]}.out").open("w") as log:
                daemons.append(subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log))

        def run_client(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()

        try:
            file_options = [f"--{kind}-file={directory}/{kind}" for kind in ("key", "pid", "seed")]
            start_daemon("munged", "-F", "-f", "--origin=127.0.0.1", f"--socket={directory}/munge", *file_options)
            wait_until((directory / "munge").exists)
            start_daemon("slurmctld", "-D")
            start_daemon("slurmd", "-D", "-N", HOSTNAME)
            wait_until(lambda: run_client("sinfo", "-h", "-p", "normal", "-o", "%T") == "idle")
            yield client_environment
            run_client("scancel", "--user=root")
            wait_until(lambda: not run_client("squeue", "-h"))
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()
