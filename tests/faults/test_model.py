"""Runs random command sequences at one or two sites, and compares each result with the reference model."""

import json
from collections import Counter
from contextlib import closing

import pytest
from fault_settings import IS_LONG_RUN, create_rng
from fork_server import ForkServer
from in_process import get_json_rows, invoke_ledger
from model import (
    CONDITIONS,
    EXIT_BAD_INPUT,
    EXIT_REFUSED,
    STEPS,
    TERMINAL_STATUSES,
    ExpectedExit,
    LedgerModel,
    Worktree,
)
from model_study import build_outcome_environment, build_study_files, parse_call
from project import wait_until

SEQUENCE_COUNT = 40 if IS_LONG_RUN else 2
ACTIONS_PER_SEQUENCE = 16 if IS_LONG_RUN else 10

VALUES_BY_WORKTREE_FIELD = {
    "train_revision": (0, 1, 2),
    "eval_revision": (0, 1),
    "lr_a": (1, 3),
    "lr_b": (2, 4),
    "scale": (1, 2),
    "threshold": (5, 7),
    "seeds": ((0, 1), (0, 1, 2), (1,)),
}
PASSING_GATE_SCORE = 5
FAILING_GATE_SCORE = -1
# Any other outcome is a score, with which the run completes.
STATUSES_BY_OUTCOME = {
    "abort": "aborted",
    "interrupt": "interrupted",
    "kill": "lost",
    "crash": "failed",
    FAILING_GATE_SCORE: "failed",
}
# These outcomes signal the runner, so no later run starts.
EXIT_CODES_BY_SIGNAL_OUTCOME = {"interrupt": 143, "kill": -9}


def format_cell_label(key):
    seed_suffix = "" if key.seed is None else f" seed {key.seed}"
    return f"{key.step} {key.condition}{seed_suffix}"


def build_launch_arguments(step, seed, condition, *, frozen, dry_run):
    arguments = ["launch", "."]
    if step:
        arguments.append(step)
    if frozen:
        arguments.append("--frozen")
    if dry_run:
        arguments.append("--dry-run")
    if seed is not None:
        arguments += ["--seed", seed]
    if condition:
        arguments += ["--condition", condition]
    return arguments


def is_selected(key, step, seed, condition):
    """Return whether a launch with these filters selects `key`. None matches any value, and a gate has no seed."""
    matches_seed = key.seed is None or seed in (None, key.seed)
    return matches_seed and step in (None, key.step) and condition in (None, key.condition)


class Site:
    """A real project and the model of its store. Each action is applied to both, and printed for a failure report."""

    def __init__(self, project, fork_server, rng, remote_model):
        self.project = project
        self.worktree = Worktree()
        self.model = LedgerModel()
        self.peer = self
        self._fork_server = fork_server
        self._rng = rng
        self._remote_model = remote_model
        self._remote_path = project.root.with_name("remote")

    def run_runner(self, *arguments, exit_code, env=None):
        self._print_action("runner", *arguments)
        result = self._fork_server.run(self.project, "runner", *arguments, exit_code=exit_code, env=env)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def _print_action(self, *words):
        print(f"{self.project.root.name}:", *words)

    def edit_worktree(self, worktree=None):
        """Write `worktree`, or else change one random field of the present one. Sometimes commit it."""
        field_name = self._rng.choice([*VALUES_BY_WORKTREE_FIELD, "train_revision", "train_revision"])
        if worktree is None:
            old_value = getattr(self.worktree, field_name)
            new_value = self._rng.choice(
                [value for value in VALUES_BY_WORKTREE_FIELD[field_name] if value != old_value]
            )
            worktree = self.worktree._replace(**{field_name: new_value})
        self.worktree = worktree
        self._print_action(worktree)
        self.project.write_files(build_study_files(worktree))
        if self._rng.random() < 0.3:
            self.project.commit()

    def restore_frozen_worktree(self):
        """Write the worktree of the current freeze, which may have come from the peer."""
        freeze = self.model.current_freeze
        self.edit_worktree(freeze.worktree if freeze else self.worktree)

    def is_launch_refused(self):
        try:
            self.model.resolve_freeze(self.worktree, dry_run=True)
        except ExpectedExit:
            return True
        return False

    def launch_study(self, step_choices=(None, None, None, *STEPS), outcome=None):
        """Launch one of `step_choices` with random options. Each run has `outcome`, or else a random one."""
        current_freeze = self.model.current_freeze
        is_worktree_edited = current_freeze and current_freeze.worktree != self.worktree
        step = self._rng.choice(step_choices)
        seed = self._rng.choice([None] * 6 + [0, 1, 2])
        condition = self._rng.choice([None] * 6 + list(CONDITIONS))
        frozen = self._rng.random() < (0.4 if is_worktree_edited else 0.1)
        dry_run = self._rng.random() < 0.15
        arguments = build_launch_arguments(step, seed, condition, frozen=frozen, dry_run=dry_run)

        try:
            freeze = self._resolve_launch_freeze(seed, frozen=frozen, dry_run=dry_run)
            selected_keys = [key for key in freeze.build_cells() if is_selected(key, step, seed, condition)]
            pending_keys = self.model.list_pending_cells(freeze, step, selected_keys)
        except ExpectedExit as expected:
            self._launch_without_runs(arguments, expected.exit_code)
            return
        if dry_run:
            lines = self._launch_without_runs(arguments, exit_code=0).stdout.splitlines()
            assert sorted(lines) == sorted(f"would run {format_cell_label(key)}" for key in pending_keys)
        else:
            outcomes = {key: outcome or self._sample_outcome(key) for key in freeze.build_cells()}
            self._launch_with_runs(arguments, freeze, selected_keys, pending_keys, outcomes)

    def _resolve_launch_freeze(self, seed, *, frozen, dry_run):
        uses_current_freeze = frozen and self.model.current_freeze
        worktree = self.model.current_freeze.worktree if uses_current_freeze else self.worktree
        if seed not in (None, *worktree.seeds):
            raise ExpectedExit(EXIT_BAD_INPUT)
        if uses_current_freeze:
            return self.model.resolve_frozen_launch()
        return self.model.resolve_freeze(worktree, dry_run=dry_run)

    def _launch_without_runs(self, arguments, exit_code):
        earlier_calls = self.project.read_calls()
        result = self.run_runner(*arguments, exit_code=exit_code)
        assert self.project.read_calls() == earlier_calls
        return result

    def _launch_with_runs(self, arguments, freeze, selected_keys, pending_keys, outcomes):
        """Assert that each run was allowed when it started, and that none was omitted. The runner chooses the order."""
        cells = freeze.build_cells()

        def can_start(key):
            return key in pending_keys and all(map(self.model.has_passed, cells[key]))

        earlier_call_count = len(self.project.read_calls())
        result = self.run_runner(*arguments, exit_code=None, env=build_outcome_environment(outcomes))
        short_ids = [line.rpartition(": run ")[2] for line in result.stderr.splitlines() if line.startswith("[")]
        started_keys = map(parse_call, self.project.read_calls()[earlier_call_count:])
        last_outcome = None
        for short_id, key in zip(short_ids, started_keys, strict=True):
            assert can_start(key), (key, result.stderr)
            assert last_outcome not in EXIT_CODES_BY_SIGNAL_OUTCOME, (key, result.stderr)
            pending_keys.remove(key)
            last_outcome = outcomes[key]
            print(f"    {short_id} {key}: {last_outcome}")
            status = STATUSES_BY_OUTCOME.get(last_outcome, "completed")
            self.model.record_run(short_id, key, status, last_outcome, freeze)

        if last_outcome in EXIT_CODES_BY_SIGNAL_OUTCOME:
            assert result.returncode == EXIT_CODES_BY_SIGNAL_OUTCOME[last_outcome], result.stderr
        else:
            is_complete = all(self.model.get_statuses(key, cells[key]) == {"completed"} for key in selected_keys)
            assert result.returncode == (0 if is_complete else 1), result.stderr
            assert not any(map(can_start, pending_keys)), result.stderr
        if last_outcome == "kill":
            wait_until(lambda: not get_json_rows(self.project, "sql", "from runs where status = 'running'"))

    def _sample_outcome(self, key):
        # A cell that has aborted is likely to abort again. Otherwise few cells would reach a third abort.
        has_aborted = any(run.status == "aborted" for run in self.model.list_effective_attempts(key))
        if has_aborted and self._rng.random() < 0.6:
            return "abort"
        if self._rng.random() < 0.27:
            failure = "crash" if key.is_stage else FAILING_GATE_SCORE
            return self._rng.choice(["abort"] * 4 + [failure] * 4 + ["interrupt", "kill"])
        return self._rng.choice([4, 5, 6, 7])

    def freeze_study(self):
        current_freeze = self.model.current_freeze
        options = [None, None, "--keep", "--keep"]
        if current_freeze and any(current_freeze.kept_worktrees):
            options.append("--unkeep")
        option = self._rng.choice(options)
        dry_run = self._rng.random() < 0.15
        if option == "--keep" and self._is_last_training_ambiguous():
            option = None

        arguments = ["freeze", ".", "--reason", "a change"]
        if option:
            arguments += [option, "train"]
        if dry_run:
            arguments.append("--dry-run")
        try:
            self.model.freeze_study(self.worktree, option, dry_run=dry_run)
        except ExpectedExit as expected:
            self.run_runner(*arguments, exit_code=expected.exit_code)
        else:
            self.run_runner(*arguments, exit_code=0)

    def _is_last_training_ambiguous(self):
        """Return whether both branches of a fork trained a condition. No rule says which of them is newer."""
        if not self.model.current_freeze:
            return False
        return any(len(self.model.get_last_trained_worktrees(condition)) > 1 for condition in CONDITIONS)

    def launch_new_version(self):
        self.edit_worktree()
        self.freeze_study()
        self.launch_study()

    def fail_gate_after_training(self):
        self.launch_study(["smoke"], PASSING_GATE_SCORE)
        self.launch_study(["train"])
        self.launch_study(["smoke"], FAILING_GATE_SCORE)
        self.launch_study(["train", "eval"])

    def abort_training_repeatedly(self):
        self.launch_study(["smoke"], PASSING_GATE_SCORE)
        for _ in range(self._rng.randrange(1, 4)):
            self.launch_study(["train"], "abort")
        self.edit_worktree()
        self.assert_status_matches()

    def diverge_from_peer(self):
        """Let both sites work from the same evidence, and then merge their results."""
        self.sync_with_peer()
        for site in (self, self.peer):
            site.restore_frozen_worktree()
            action = self._rng.choice([site.launch_study, site.launch_study, site.launch_new_version])
            action()
        self.sync_with_peer()

    def sync_with_peer(self):
        self.push_store()
        self.peer.pull_store()
        self.peer.push_store()
        self.pull_store()

    def retry_run(self):
        """Retry a random run, which usually is one that may be retried."""
        runs = sorted(self.model.runs, key=lambda run: (repr(run.key), run.attempt, run.status))
        if not runs:
            return
        failed_runs = [run for run in runs if run.status == "failed" and run.key.is_stage]
        retryable_runs = [run for run in failed_runs if run not in self.model.retried_runs]
        run = self._rng.choice(retryable_runs[-4:] if retryable_runs and self._rng.random() < 0.8 else runs)
        is_retryable = run in retryable_runs
        exit_code = 0 if is_retryable else EXIT_REFUSED
        self.run_runner("retry", run.short_id, "--reason", f"again {run.short_id}", exit_code=exit_code)
        if is_retryable:
            self.model.retried_runs.add(run)

    def push_store(self):
        if self.model.freezes:
            self._print_action("push")
            invoke_ledger(self.project, "push", self._remote_path)
            self._remote_model.merge_from(self.model)

    def pull_store(self):
        if self._remote_model.freezes:
            self._print_action("pull")
            invoke_ledger(self.project, "pull", self._remote_path)
            self.model.merge_from(self._remote_model)

    def assert_status_matches(self):
        is_refused = self.is_launch_refused()
        freeze = self.model.current_freeze if is_refused else self.model.resolve_freeze(self.worktree, dry_run=True)
        result = self.run_runner("status", ".", "--format", "json", exit_code=0)
        assert ("a launch would be refused" in result.stderr) == is_refused, result.stderr
        self._assert_rows_match(freeze, json.loads(result.stdout), "step", extra_open_statuses={"stale", "blocked"})

    def assert_cells_view_matches(self):
        self._assert_rows_match(self.model.current_freeze, get_json_rows(self.project, "sql", "from cells"), "stage")

    def _assert_rows_match(self, freeze, rows, step_column, extra_open_statuses=()):
        """Assert that `rows` are the cells of `freeze`. A non-terminal cell may also have `extra_open_statuses`."""
        cells = freeze.build_cells()
        keys_by_coordinates = {key.coordinates: key for key in cells}
        row_coordinates = [(row[step_column], row["condition"], row["seed"]) for row in rows]
        assert Counter(row_coordinates) == Counter(key.coordinates for key in cells)
        for row, coordinates in zip(rows, row_coordinates, strict=True):
            key = keys_by_coordinates[coordinates]
            expected_statuses = self.model.get_statuses(key, cells[key])
            if expected_statuses.isdisjoint(TERMINAL_STATUSES):
                expected_statuses = expected_statuses.union(extra_open_statuses)
            assert row["status"] in expected_statuses, row
            assert row["attempts"] == len(self.model.list_attempts(key)), row
            expected_ids = {run.short_id for run in self.model.list_effective_attempts(key)}
            if expected_ids:
                assert row["run_id"][:8] in expected_ids, row
            else:
                assert row["run_id"] is None, row

    def assert_table_matches(self):
        rows = get_json_rows(self.project, "table", "reach")
        assert [row["condition"] for row in rows] == list(CONDITIONS)
        for row in rows:
            expected_row = self.model.build_table_row(row["condition"])
            assert {column: row[column] for column in expected_row} == expected_row
            self._assert_disclosures_match(row)
            self._assert_scores_match(row)

    def _assert_disclosures_match(self, row):
        freeze = self.model.current_freeze
        text = "\n".join(row["disclosures"])
        assert row["post_hoc"] in self.model.get_post_hoc_values(), text
        assert ("fork" in text) == self.model.has_fork, text
        result_disclosures = [disclosure for disclosure in row["disclosures"] if " had " in disclosure]
        for other_freeze in self.model.get_disclosed_freezes():
            assert any(f"version {other_freeze.version}" in disclosure for disclosure in result_disclosures), text
        if freeze.get_training_worktree(row["condition"]) != freeze.worktree:
            assert "kept" in text, text
        cells = freeze.build_cells()
        for run in self.model.retried_runs:
            if run.key in cells and run.key.condition == row["condition"]:
                assert f"again {run.short_id}" in text, text

    def _assert_scores_match(self, row):
        """Assert each seed's score. If two sites ran a cell, the table must show a score that missed the threshold."""
        freeze = self.model.current_freeze
        cells = freeze.build_cells()
        eval_keys = [key for key in cells if (key.step, key.condition) == ("eval", row["condition"])]
        for key, value in zip(eval_keys, row["score"]["per_seed"], strict=True):
            if self.model.get_statuses(key, cells[key]) != {"completed"}:
                assert value is None, row
                continue
            scores = self.model.get_scores(key)
            failing_scores = {score for score in scores if score < freeze.worktree.threshold}
            assert value in (failing_scores or scores), row


ACTION_WEIGHTS = {
    Site.launch_study: 6,
    Site.edit_worktree: 1,
    Site.restore_frozen_worktree: 2,
    Site.launch_new_version: 4,
    Site.freeze_study: 2,
    Site.retry_run: 3,
    # Single random actions would rarely form these two sequences.
    Site.fail_gate_after_training: 2,
    Site.abort_training_repeatedly: 2,
}
SHARING_ACTION_WEIGHTS = {Site.push_store: 1, Site.pull_store: 1, Site.diverge_from_peer: 4}
ASSERTIONS = [Site.assert_status_matches, Site.assert_cells_view_matches, Site.assert_table_matches]


@pytest.fixture(scope="session")
def fork_server(tmp_path_factory):
    with closing(ForkServer(tmp_path_factory.mktemp("fork_server"))) as server:
        yield server


@pytest.mark.parametrize("sequence_index", range(SEQUENCE_COUNT))
def test_launches_and_tables_match_model(make_project, fork_server, sequence_index):
    rng = create_rng("model", sequence_index)
    has_two_sites = sequence_index % 2 == 1
    site_names = ["first", "second"] if has_two_sites else ["first"]
    weights = ACTION_WEIGHTS | SHARING_ACTION_WEIGHTS if has_two_sites else ACTION_WEIGHTS
    remote_model = LedgerModel()
    sites = [Site(make_project(name), fork_server, rng, remote_model) for name in site_names]
    for site, peer in zip(sites, reversed(sites), strict=True):
        site.peer = peer
        site.edit_worktree(Worktree())
        site.project.commit()

    for action in rng.choices(list(weights), list(weights.values()), k=ACTIONS_PER_SEQUENCE):
        site = rng.choice(sites)
        # Otherwise one early edit or fork would cause most later launches to be refused.
        if site.is_launch_refused() and rng.random() < 0.6:
            unblock_launch = rng.choice([site.freeze_study, site.restore_frozen_worktree])
            unblock_launch()
        action(site)
        if site.model.current_freeze and rng.random() < 0.8:
            assert_matches = rng.choice(ASSERTIONS)
            assert_matches(site)

    frozen_sites = [site for site in sites if site.model.current_freeze]
    assert frozen_sites
    for site in frozen_sites:
        for assert_matches in ASSERTIONS:
            assert_matches(site)
        invoke_ledger(site.project, "verify")
