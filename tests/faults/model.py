"""A reference model of docs/concepts.md, sharing.md and tables.md for one study. It shares no code with Gatebook.

The study has a gate `smoke` for each condition, a stage `train` that needs it, and a stage `eval` that reads the
output of `train`. Where Gatebook computes a hash, the model uses the tuple of the hashed values.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

CONDITIONS = ("a", "b")
STEPS = ("smoke", "train", "eval")
REQUIRED_SUCCESS_COUNT = 1
TERMINAL_STATUSES = {"completed", "failed"}

EXIT_BAD_INPUT = 2
EXIT_REFUSED = 3


class Worktree(NamedTuple):
    """Everything that a user can edit."""

    train_revision: int = 0
    eval_revision: int = 0
    lr_a: int = 1
    lr_b: int = 2
    scale: int = 1
    """Both stages read it."""
    threshold: int = 5
    seeds: tuple = (0, 1)

    def get_training_inputs(self, condition):
        """Return the values that the `train` cells of `condition` depend on."""
        return self.train_revision, getattr(self, f"lr_{condition}"), self.scale


class CellKey(NamedTuple):
    step: str
    condition: str
    seed: int | None
    inputs: tuple

    @property
    def coordinates(self):
        return self.step, self.condition, self.seed

    @property
    def is_stage(self):
        return self.step != "smoke"


class Freeze(NamedTuple):
    worktree: Worktree
    version: int = 1
    parents: frozenset = frozenset()
    kept_worktrees: tuple = (None, None)
    """For each condition, the earlier worktree that its `train` stage is kept from, if any."""

    def get_kept_worktree(self, condition):
        return self.kept_worktrees[CONDITIONS.index(condition)]

    def get_training_worktree(self, condition):
        return self.get_kept_worktree(condition) or self.worktree

    def build_cells(self):
        """Return a mapping from each cell's key to the keys of all of its upstream cells."""
        cells = {}
        for condition in CONDITIONS:
            training_worktree = self.get_training_worktree(condition)
            training_inputs = training_worktree.get_training_inputs(condition)
            eval_inputs = (*training_inputs, self.worktree.eval_revision, self.worktree.scale)
            smoke_key = CellKey("smoke", condition, None, (*training_inputs, training_worktree.eval_revision))
            cells[smoke_key] = []
            for seed in self.worktree.seeds:
                train_key = CellKey("train", condition, seed, training_inputs)
                cells[train_key] = [smoke_key]
                cells[CellKey("eval", condition, seed, eval_inputs)] = [smoke_key, train_key]
        return cells

    def list_ancestors(self):
        """Return every freeze that this one descends from."""
        ancestors = []
        pending = list(self.parents)
        while pending:
            freeze = pending.pop()
            if freeze not in ancestors:
                ancestors.append(freeze)
                pending += freeze.parents
        return ancestors


class Run(NamedTuple):
    short_id: str
    key: CellKey
    attempt: int
    status: str
    score: int | None
    freeze: Freeze


class ExpectedExit(Exception):
    """The command must exit with `exit_code`, and start no run."""

    def __init__(self, exit_code):
        super().__init__(exit_code)
        self.exit_code = exit_code


@dataclass
class LedgerModel:
    """The state of one store."""

    freezes: set = field(default_factory=set)
    runs: set = field(default_factory=set)
    retried_runs: set = field(default_factory=set)
    local_freezes: set = field(default_factory=set)
    """The freezes that this site created or launched from its own worktree."""

    def merge_from(self, other):
        self.freezes |= other.freezes
        self.runs |= other.runs
        self.retried_runs |= other.retried_runs

    @property
    def stage_runs(self):
        return [run for run in self.runs if run.key.is_stage and run.status != "aborted"]

    @property
    def used_freezes(self):
        """The freezes under which a stage has run."""
        return {run.freeze for run in self.stage_runs}

    @property
    def tips(self):
        """The freezes that no other one replaces. Only a new version replaces a used freeze."""
        used_freezes = self.used_freezes
        tips = set(self.freezes)
        for child in self.freezes:
            tips -= {parent for parent in child.parents if parent not in used_freezes or child.version > parent.version}
        return tips

    @property
    def has_fork(self):
        return len(self.tips) > 1

    @property
    def current_freeze(self):
        return max(self.tips, key=lambda tip: (tip in self.local_freezes, len(tip.list_ancestors())), default=None)

    def is_locked(self):
        current = self.current_freeze
        cells = current.build_cells()
        return any(run.key in cells or run.freeze.version == current.version for run in self.stage_runs)

    def list_attempts(self, key):
        return [run for run in self.runs if run.key == key]

    def list_effective_attempts(self, key):
        """Return the cell's latest attempts and, for a stage, every terminal one, except those that were retried."""
        attempts = self.list_attempts(key)
        latest_attempt = max((run.attempt for run in attempts), default=0)
        effective_attempts = []
        for run in attempts:
            is_terminal_stage_run = key.is_stage and run.status in TERMINAL_STATUSES
            if run not in self.retried_runs and (run.attempt == latest_attempt or is_terminal_stage_run):
                effective_attempts.append(run)
        return effective_attempts

    def get_statuses(self, key, upstream_keys=()):
        """Return the cell's possible statuses. There are several only if two sites left it open in different ways."""
        for upstream_key in upstream_keys:
            if upstream_key.step == "train" and self.get_statuses(upstream_key) == {"failed"}:
                return {"failed"}
        statuses = {run.status for run in self.list_effective_attempts(key)}
        if "failed" in statuses:
            return {"failed"}
        if "completed" in statuses:
            return {"completed"}
        return statuses or {"missing"}

    def has_passed(self, key):
        return self.get_statuses(key) == {"completed"}

    def get_scores(self, key):
        return {run.score for run in self.list_effective_attempts(key) if run.status == "completed"}

    def record_run(self, short_id, key, status, score, freeze):
        """Add the cell's next attempt. Its third abort since the last retry is a failure."""
        attempts = self.list_attempts(key)
        last_retried_attempt = max((run.attempt for run in attempts if run in self.retried_runs), default=0)
        abort_count = sum(run.status == "aborted" and run.attempt > last_retried_attempt for run in attempts)
        if status == "aborted" and abort_count >= 2:
            status = "failed"
        attempt = max((run.attempt for run in attempts), default=0) + 1
        self.runs.add(Run(short_id, key, attempt, status, score, freeze))

    def resolve_freeze(self, worktree, *, dry_run):
        """Return the freeze that a launch of `worktree` runs under. Raise `ExpectedExit` if it must be refused."""
        if self.has_fork:
            raise ExpectedExit(EXIT_REFUSED)
        freeze = self.current_freeze
        if not freeze:
            freeze = Freeze(worktree)
        elif freeze.worktree != worktree:
            if self.is_locked():
                raise ExpectedExit(EXIT_REFUSED)
            freeze = Freeze(worktree, freeze.version, frozenset(self.tips))
        if not dry_run:
            self._add_freeze(freeze)
        return freeze

    def resolve_frozen_launch(self):
        """Return the freeze that `launch --frozen` runs under. Raise `ExpectedExit` if there is a fork."""
        if self.has_fork:
            raise ExpectedExit(EXIT_REFUSED)
        return self.current_freeze

    def list_pending_cells(self, freeze, step, selected_keys):
        """Return those of `selected_keys` that a launch must attempt. `step` is its STEP argument, or None.

        Raise `ExpectedExit` if the launch must be refused.
        """
        cells = freeze.build_cells()
        pending_keys = []
        for key in selected_keys:
            statuses = self.get_statuses(key, cells[key])
            # A gate runs again unless it has passed, and always if the launch names it.
            is_pending_gate = bool(step) or "completed" not in statuses
            is_pending_stage = statuses.isdisjoint(TERMINAL_STATUSES)
            if is_pending_stage if key.is_stage else is_pending_gate:
                pending_keys.append(key)
        is_blocked = not all(self.has_passed(upstream_key) for key in pending_keys for upstream_key in cells[key])
        has_failed = any(self.get_statuses(key, cells[key]) == {"failed"} for key in selected_keys)
        if step and (is_blocked or (has_failed and not pending_keys)):
            raise ExpectedExit(EXIT_REFUSED)
        return pending_keys

    def freeze_study(self, worktree, option, *, dry_run):
        """Apply `runner freeze`. `option` is `--keep`, `--unkeep` or None. Raise `ExpectedExit` if it must fail."""
        current = self.current_freeze
        if option and not current:
            raise ExpectedExit(EXIT_BAD_INPUT)
        needs_new_version = current and (option or self.is_locked() or self.has_fork)
        if not needs_new_version:
            self.resolve_freeze(worktree, dry_run=dry_run)
            return
        if option == "--unkeep" and not any(current.kept_worktrees):
            raise ExpectedExit(EXIT_BAD_INPUT)
        if option == "--keep" and not any(map(self.get_last_trained_worktrees, CONDITIONS)):
            raise ExpectedExit(EXIT_BAD_INPUT)
        kept_worktrees = tuple(self._select_kept_worktree(worktree, condition, option) for condition in CONDITIONS)
        if any(kept and kept.scale != worktree.scale for kept in kept_worktrees):
            raise ExpectedExit(EXIT_REFUSED)
        is_unchanged = (worktree, kept_worktrees) == (current.worktree, current.kept_worktrees) and not self.has_fork
        if not dry_run and not is_unchanged:
            version = max(tip.version for tip in self.tips) + 1
            self._add_freeze(Freeze(worktree, version, frozenset(self.tips), kept_worktrees))

    def get_last_trained_worktrees(self, condition):
        """Return the worktrees of the newest freezes in which `condition` was trained. Only a fork gives several."""
        trained_keys = {run.key for run in self.stage_runs if (run.key.step, run.key.condition) == ("train", condition)}
        history = [self.current_freeze, *self.current_freeze.list_ancestors()]
        trained_freezes = [freeze for freeze in history if trained_keys & freeze.build_cells().keys()]
        newest_version = max((freeze.version for freeze in trained_freezes), default=None)
        newest_freezes = [freeze for freeze in trained_freezes if freeze.version == newest_version]
        ancestors = {ancestor for freeze in newest_freezes for ancestor in freeze.list_ancestors()}
        return {freeze.get_training_worktree(condition) for freeze in newest_freezes if freeze not in ancestors}

    def _select_kept_worktree(self, worktree, condition, option):
        """Return the earlier worktree that a new version of `worktree` keeps the training of `condition` from."""
        current = self.current_freeze
        training_inputs = worktree.get_training_inputs(condition)
        kept_worktree = None
        if option != "--unkeep" and current.worktree.get_training_inputs(condition) == training_inputs:
            kept_worktree = current.get_kept_worktree(condition)
        if option == "--keep":
            kept_worktree = next(iter(self.get_last_trained_worktrees(condition)), kept_worktree)
        if kept_worktree and kept_worktree.get_training_inputs(condition) != training_inputs:
            return kept_worktree
        return None

    def _add_freeze(self, freeze):
        self.freezes.add(freeze)
        self.local_freezes.add(freeze)

    def build_table_row(self, condition):
        """Return the expected columns of the table's row for `condition`."""
        freeze = self.current_freeze
        statuses = []
        success_count = 0
        for key, upstream_keys in freeze.build_cells().items():
            if (key.step, key.condition) != ("eval", condition):
                continue
            status = min(self.get_statuses(key, upstream_keys))
            statuses.append(status)
            if status == "completed" and min(self.get_scores(key)) >= freeze.worktree.threshold:
                success_count += 1
        planned_count = len(freeze.worktree.seeds)
        completed_count = statuses.count("completed")
        if not TERMINAL_STATUSES.issuperset(statuses):
            verdict = "incomplete"
        elif completed_count == planned_count and success_count >= REQUIRED_SUCCESS_COUNT:
            verdict = "pass"
        else:
            verdict = "fail"
        return {
            "version": freeze.version,
            "planned": planned_count,
            "completed": completed_count,
            "succeeded": success_count,
            "verdict": verdict,
        }

    def get_post_hoc_values(self):
        """Return the allowed values of `post_hoc`: whether the success rule has changed since a stage first ran.

        Both are allowed if two sites' first versions disagree.
        """
        current = self.current_freeze
        if current.version == 1:
            return {False}
        first_freezes = {freeze for freeze in self.freezes if freeze.version == 1}
        replaced_freezes = {parent for freeze in first_freezes for parent in freeze.parents} - self.used_freezes
        first_worktrees = [freeze.worktree for freeze in first_freezes - replaced_freezes]
        current_rule = (current.worktree.threshold, current.worktree.seeds)
        return {(worktree.threshold, worktree.seeds) != current_rule for worktree in first_worktrees}

    def get_disclosed_freezes(self):
        """Return the other freezes under which a stage has run. A table must disclose each of them."""
        return self.used_freezes - {self.current_freeze}
