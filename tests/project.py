"""A user's project in a temporary directory, driven through the real commands."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

REPO = Path(__file__).parents[1]
BIN = Path(sys.executable).parent

STUDY = """
name = "reach"
seeds = [0, 1, 2]

[config]
lr = 0.001

[gates.smoke]
run = "python smoke.py {config}"
checks = ["reload_error <= 1e-5"]

[stages.train]
needs = ["smoke"]
run = "python train.py {seed} {config.lr}"
outputs = { policy = "logs/**/model.pt" }

[stages.eval]
needs = ["train"]
run = "python evaluate.py {train.policy}"
checks = ["count(error) == 4"]

[tables.main]
stage = "eval"
metrics = ["mean(error)"]
success = ["mean(error) <= 0.15"]
pass = "2/3"
"""

# Tests control these scripts through environment variables, which are in no evidence key.
SCRIPTS = {
    "smoke.py": """
        import json, os
        json.dump({"reload_error": float(os.environ.get("RELOAD_ERROR", 0))}, open("metrics.json", "w"))
    """,
    "train.py": """
        import json, os, sys, time
        seed, lr = sys.argv[1:]
        open(os.environ["CALLS"], "a").write(f"train {seed} {lr}\\n")
        print("training seed", seed)
        if seed in os.environ.get("ABORT", ""):
            sys.exit(9)
        json.dump({"loss": 0.5}, open("metrics.json", "w"))
        while seed in os.environ.get("HANG", "") and not os.path.exists(os.environ["CALLS"] + ".go"):
            time.sleep(0.02)
        if seed in os.environ.get("CRASH", ""):
            sys.exit(7)
        os.makedirs("logs/run")
        open("logs/run/model.pt", "w").write(f"weights {seed} {lr}")
    """,
    "evaluate.py": """
        import json, sys
        seed = int(open(sys.argv[1]).read().split()[1])
        json.dump({"error": [0.1 + 0.04 * seed] * 4}, open("metrics.json", "w"))
    """,
}


def wait_until(condition, timeout=60):
    """Poll `condition` until it returns a true value, and return that value. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.03)


def flip_byte(path, offset=None):
    """Flip one bit of the file at `path`, in the byte at `offset` or else in the middle."""
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if offset is None else offset] ^= 1
    path.chmod(0o644)
    path.write_bytes(content)


class Project:
    """A new directory at `root`, which is a git repository unless `git` is false."""

    def __init__(self, root, git=True):
        root.mkdir(parents=True)
        self.root = root.resolve()
        self.store = self.root / ".ledger"
        self._calls_path = self.root.with_name(f"{root.name}.calls")
        self._processes = []
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("LEDGER_", "GIT_"))}
        self.env |= {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "CALLS": str(self._calls_path),
            # The refresh after each run would nearly double the suite's time. `background_refresh` enables it.
            "LEDGER_DUCKDB": "off",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        for role in ("AUTHOR", "COMMITTER"):
            self.env[f"GIT_{role}_NAME"] = "Test"
            self.env[f"GIT_{role}_EMAIL"] = "test@example.org"
        if git:
            self.run_git("init", "-q", "-b", "main")

    def add_study(self, study=STUDY):
        """Commit `study` as study.toml, with `SCRIPTS`, and return the project."""
        self.write_files({"study.toml": study, **SCRIPTS})
        self.commit()
        return self

    def write_files(self, files):
        """Write each of `files`, a mapping from a relative path to bytes or to text, which is dedented."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())

    def edit_file(self, name, old="", new="# edited\n"):
        """Replace the first `old` in the file `name` by `new`. Without `old`, append `new`."""
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new, 1) if old else text + new)

    def commit(self):
        self.run_git("add", "-A")
        self.run_git("commit", "-qm", "work", "--allow-empty")

    def run(self, *command, exit_code=0, env=None, cwd=None, stdin=""):
        """Run `command` and return its `CompletedProcess`. Assert its `exit_code`, unless that is None."""
        result = subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.root,
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
        )
        assert exit_code in (None, result.returncode), f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    def start(self, *command, env=None):
        """Start `command` and return its `Popen`. The fixture terminates it after the test."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
        process = subprocess.Popen(
            list(map(str, command)), cwd=self.root, env=self.env | (env or {}), text=True, **pipes
        )
        self._processes.append(process)
        return process

    def terminate_processes(self):
        self.release_hang()
        for process in self._processes:
            process.terminate()
            with suppress(ValueError, subprocess.TimeoutExpired):
                process.communicate(timeout=20)

    def run_git(self, *arguments, **options):
        """Run git and return its stdout."""
        return self.run("git", *arguments, **options).stdout

    def run_runner(self, *arguments, **options):
        return self.run("runner", *arguments, **options)

    def run_ledger(self, *arguments, **options):
        return self.run("ledger", *arguments, **options)

    def run_python(self, source, **options):
        return self.run("python", "-c", textwrap.dedent(source), **options)

    def query_rows(self, query, **options):
        """Return the rows of the SQL `query`, as dicts."""
        return json.loads(self.run_ledger("sql", query, "--format", "json", **options).stdout)

    def query_column(self, query, **options):
        """Return the first column of the SQL `query`."""
        return [next(iter(row.values())) for row in self.query_rows(query, **options)]

    def get_table(self, study="reach", *arguments):
        """Return the rows of `ledger table`, as dicts."""
        return json.loads(self.run_ledger("table", study, *arguments, "--format", "json").stdout)

    def get_run_id(self, where="true"):
        """Return the id of the latest run that matches the SQL condition `where`."""
        return self.query_column(f"select run_id from runs where {where} order by started")[-1]

    def read_calls(self):
        """Return one line for each time that train.py has started."""
        return self._calls_path.read_text().splitlines() if self._calls_path.exists() else []

    def release_hang(self):
        """Let a train.py whose seed is in $HANG continue."""
        Path(f"{self._calls_path}.go").touch()

    def get_blob_path(self, blake3):
        return self.store / "blobs" / blake3[:2] / blake3

    def get_events_path(self, run_id):
        return next(self.store.glob(f"events/*/{run_id}.*.jsonl"))

    def get_checkpoint_path(self, seed=0):
        return next(self.root.glob(f".ledger-runs/*/train-seed-{seed}-*/logs/run/model.pt"))

    def read_stored_bytes(self):
        """Return the concatenated content of the store, without its cache and temporary files."""
        contents = []
        for path in self.store.rglob("*"):
            if path.is_file() and path.relative_to(self.store).parts[0] not in ("cache", "tmp"):
                contents.append(path.read_bytes())
        return b"\n".join(contents)
