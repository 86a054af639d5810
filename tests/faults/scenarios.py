"""The commands that the crash tests interrupt, and the invariants that must hold after any interruption."""

from ledger.audit.verify import audit_store
from ledger.query.database import Database
from ledger.store.files import list_directory
from ledger.store.layout import Store
from ledger.store.stream import seal_lost_streams

# It acknowledges each step once `log` has returned, in a file where no fault is injected.
WRITER_SCRIPT = """
import ledger, os, sys
acknowledgements = os.open(os.environ["CALLS"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
with ledger.start("writer", config={"seed": 0}) as run:
    for step in range(int(os.environ["STEPS"])):
        run.log({"a": step, "b": -step}, step)
        os.write(acknowledgements, f"{run.id} {step}\\n".encode())
    open("model.pt", "w").write("weights")
    run.save("model.pt")
    if "--exit-unsealed" in sys.argv:
        os._exit(0)
"""
TENSORBOARD_SCRIPT = """
import os
from tensorboard.summary import Writer
for name in "xy":
    writer = Writer(f"old/{name}")
    for step in range(int(os.environ["STEPS"])):
        writer.add_scalar("loss", 0.5, step)
    writer.close()
    open(f"old/{name}/model_1.pt", "w").write(name)
"""
STUDY = """
name = "reach"
seeds = [0]
source = ["writer.py"]
gates.smoke = { run = "cp report.json metrics.json", checks = ["ok == true"] }
stages.train = { run = "python writer.py", needs = ["smoke"], outputs = { policy = "model.pt" } }
stages.eval = { run = "cp {train.policy} copy", needs = ["train"] }
"""


def get_store(project):
    return Store(project.store, project.root)


def query_tuples(project, query):
    """Return the rows of the SQL `query`, which runs in this process."""
    with Database(get_store(project)) as database:
        return database.query_rows(query).rows


def assert_store_valid(project):
    """Assert that the store verifies and has each acknowledged point once, before and after lost runs are sealed."""
    store = get_store(project)
    if not store.id:
        assert project.read_calls() == []
        return
    has_unsealed_streams = bool(list_directory(store.path / "live"))
    _assert_verifies_with_acknowledged_points(project)
    seal_lost_streams(store)
    if has_unsealed_streams:
        _assert_verifies_with_acknowledged_points(project)


def _assert_verifies_with_acknowledged_points(project):
    assert audit_store(get_store(project)).errors == []
    stored_points = query_tuples(project, "select run_id || ' ' || step, name from metrics where abs(value) = step")
    acknowledged_points = {(line, name) for line in project.read_calls() for name in "ab"}
    assert len(stored_points) == len(set(stored_points))
    assert acknowledged_points <= set(stored_points)


class LoggingScenario:
    """The first run in a dirty repository, which creates the store, takes a snapshot, logs and seals."""

    command = ("python", "writer.py")

    def prepare(self, project):
        """Put `project` in the state in which `command` starts."""
        project.write_files(
            {"writer.py": WRITER_SCRIPT, "study.toml": STUDY, "report.json": '{"ok": true}', ".gitignore": "*.pt"}
        )
        project.commit()
        project.write_files({f"src/{index}.py": f"x = {index}" for index in range(3)})

    def recover(self, project, run_command):
        """Do what a user would do to finish the work after a fault."""
        run_command(*self.command)

    def is_complete(self, project):
        """Return whether the work of `command` is in the store."""
        return bool(query_tuples(project, "from runs where status = 'completed'"))


class SealingScenario(LoggingScenario):
    """A command that seals the run of a process that exited without sealing it."""

    command = ("runner", "exec", "true")

    def prepare(self, project):
        super().prepare(project)
        project.run("python", "writer.py", "--exit-unsealed")

    def is_complete(self, project):
        query = "select status from runs where name = 'writer' and ended is not null"
        return query_tuples(project, query) == [("lost",)]


class LaunchScenario(LoggingScenario):
    command = ("runner", "launch", ".")

    def recover(self, project, run_command):
        query = "select run_id from cells where kind = 'stage' and status = 'failed' and run_id is not null"
        for (run_id,) in query_tuples(project, query):
            run_command("runner", "retry", run_id, "--reason", "a fault was injected")
        run_command(*self.command)

    def is_complete(self, project):
        query = "select stage, count(*) from runs where status = 'completed' and kind = 'stage' group by 1 order by 1"
        return query_tuples(project, query) == [("eval", 1), ("train", 1)]


class PullScenario(LoggingScenario):
    command = ("ledger", "pull", "evidence/all.zip")

    def prepare(self, project):
        super().prepare(project)
        remote_environment = {"LEDGER_DIR": str(project.root.parent / "remote"), "CALLS": "/dev/null"}
        project.run_runner("launch", ".", env=remote_environment)
        project.run_ledger("export", "evidence/all.zip", "--max-size", "100", env=remote_environment)
        [self._point_count] = project.query_column("select count(*) from metrics", env=remote_environment)

    def is_complete(self, project):
        query = "select (select count(*) from metrics), count(*) from cells where status = 'completed'"
        if query_tuples(project, query) != [(self._point_count, 3)]:
            return False
        return not any("have no head" in notice for notice in audit_store(get_store(project)).notices)


class ImportScenario(LoggingScenario):
    command = ("ledger", "import", "old")

    def prepare(self, project):
        project.run_python(TENSORBOARD_SCRIPT)

    def is_complete(self, project):
        step_count = int(project.env["STEPS"])
        return query_tuples(project, "select count(*) from metrics group by run_id") == [(step_count,), (step_count,)]


class PurgeScenario(LoggingScenario):
    command = ("ledger", "gc", "--containing", "weights", "--purge", "--reason", "a leak")

    def prepare(self, project):
        super().prepare(project)
        project.run("python", "writer.py")

    def is_complete(self, project):
        return b"weights" not in project.read_stored_bytes()


SCENARIOS = {
    "logging": LoggingScenario,
    "sealing": SealingScenario,
    "launch": LaunchScenario,
    "pull": PullScenario,
    "import": ImportScenario,
    "purge": PurgeScenario,
}
