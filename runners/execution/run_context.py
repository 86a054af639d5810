"""The values of one run, and the expansion of its step's placeholders."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ledger.runners.execution.workspace import Workspace
from ledger.runners.planning.worktree import Worktree
from ledger.source.scope import compile_path_pattern
from ledger.store.files import join_contained
from ledger.store.record import StreamRecord
from ledger.study.checks import Check, parse_check
from ledger.study.grid import Cell
from ledger.study.history import UpstreamOutput
from ledger.study.placeholders import (
    RESUME_PLACEHOLDERS,
    SPREAD_SUFFIX,
    fill_check_placeholders,
    fill_placeholders,
    find_placeholders,
    format_argument,
    resolve_value_placeholder,
)
from ledger.study.plan import Plan, Resume, Step
from ledger.study.resolved_plan import ResolvedPlan

# A JSON string, which must be skipped, or else the two parts of a number that has an exponent and no decimal point.
_STRING_OR_BARE_EXPONENT = re.compile(r'("(?:\\.|[^"\\])*")|(?<![\d.])(\d+)(e[-+]\d+)')


class ResumePoint(NamedTuple):
    """The checkpoint of an earlier attempt that a run resumes from."""

    run: StreamRecord
    relative_path: str
    """Its path in the directory of `run`."""
    blake3: str
    size: int
    iteration: int | None
    source_path: Path
    """Where its content is now."""
    is_recorded: bool
    """False if it was found in the directory of a lost run, which never hashed it."""


class RunContext(NamedTuple):
    """Everything that determines one run's command, environment, config and checks."""

    worktree: Worktree
    resolved_plan: ResolvedPlan
    plan: Plan
    """`resolved_plan.plan` with the current execution settings. Only the command gets a copy with its secrets."""
    cell: Cell
    workspace: Workspace
    upstream_outputs: Mapping[str, UpstreamOutput]
    """The outputs that the run is passed, by placeholder."""
    gpu_environment: Mapping[str, str]
    """The variables that assign the run its GPUs."""
    resume_point: ResumePoint | None = None

    @property
    def step(self) -> Step:
        """The definition of the cell's step."""
        return self.plan.steps[self.cell.step]

    @property
    def active_resume(self) -> Resume | None:
        """The step's `resume` settings if this run resumes, or else None."""
        return self.step.resume if self.resume_point else None

    @property
    def config_path(self) -> Path:
        """The value of `{config}`."""
        return self.workspace.passed_directory / "config.json"

    @property
    def argument_templates(self) -> list[str]:
        """The command's arguments, before their placeholders are expanded."""
        return [*self.step.run, *self.active_resume.extra_arguments] if self.active_resume else self.step.run

    def build_config(self) -> dict[str, Any]:
        """Return the run's config, with its seed and the execution settings."""
        return self.plan.build_run_config(self.cell.coordinates)

    def format_config(self) -> str:
        """Return the config as JSON that is also valid YAML: PyYAML reads 1e-05 as text, and 1.0e-05 as a number."""
        text = json.dumps(self.build_config(), indent=2)
        return _STRING_OR_BARE_EXPONENT.sub(lambda match: match[1] or f"{match[2]}.0{match[3]}", text)

    def build_arguments(self) -> list[str]:
        """Return the command's expanded arguments. A spread placeholder gives one argument for each item."""
        arguments: list[str] = []
        for template in self.argument_templates:
            name = template[1:-1]
            if template.endswith(f"{SPREAD_SUFFIX}}}") and find_placeholders(template) == [name]:
                arguments += map(format_argument, resolve_value_placeholder(self.plan, name, self.cell.coordinates))
            else:
                arguments.append(self.expand_template(template))
        return arguments

    def build_step_environment(self) -> dict[str, str]:
        """Return the variables that the run adds to the user's environment."""
        step_environment = {name: self.expand_template(template) for name, template in self.step.env.items()}
        return {**self.gpu_environment, **step_environment}

    def build_check(self, template: str) -> Check:
        """Return the check `template` with its placeholders expanded. That of a file expands to the file's hash."""
        input_keys = self.plan.get_input_keys(self.cell.task)
        hashes = {f"inputs.{name}": self.resolved_plan.input_hashes[key] for name, key in input_keys.items()}
        hashes |= {placeholder: output.blake3 for placeholder, output in self.upstream_outputs.items()}
        return parse_check(fill_check_placeholders(self.plan, template, self.cell.coordinates, hashes))

    def expand_template(self, template: str) -> str:
        """Return `template` with each placeholder replaced by its value in this run."""
        return fill_placeholders(template, self._resolve_placeholder)

    def filter_paths(self, pattern: str, paths: Iterable[str]) -> list[str]:
        """Return those of `paths` that match `pattern`, which is a template relative to the study's directory."""
        regex = compile_path_pattern(self.expand_template(pattern), posixpath.dirname(self.plan.path))
        return list(filter(regex.fullmatch, paths))

    def get_input_paths(self) -> dict[str, Path]:
        """Return the original path of each of the cell's file inputs, by name."""
        input_keys = self.plan.get_input_keys(self.cell.task)
        return {name: self.worktree.get_input_path(self.plan, key) for name, key in input_keys.items()}

    def get_upstream_output_path(self, placeholder: str) -> Path:
        """Return the path of the run's copy of an upstream output.

        One step's outputs keep their relative layout, so that a checkpoint still finds its parameter files.
        """
        directory_name = placeholder if placeholder.startswith("inputs.") else placeholder.partition(".")[0]
        return join_contained(self.workspace.passed_directory / directory_name, self.upstream_outputs[placeholder].path)

    def _resolve_placeholder(self, name: str) -> str:
        if name == "config":
            return str(self.config_path)
        if name in RESUME_PLACEHOLDERS and self.resume_point and self.step.resume:
            return self._resolve_resume_placeholder(name, self.resume_point, self.step.resume)
        if name in self.upstream_outputs:
            return str(self.get_upstream_output_path(name))
        if name.startswith("inputs."):
            path = self.get_input_paths()[name.removeprefix("inputs.")]
            return str(self.workspace.get_copy_path(path) if path.is_relative_to(self.worktree.root) else path)
        return format_argument(resolve_value_placeholder(self.plan, name, self.cell.coordinates))

    def _resolve_resume_placeholder(self, name: str, resume_point: ResumePoint, resume: Resume) -> str:
        if name == "resume.checkpoint":
            return str(join_contained(self.workspace.path, resume_point.relative_path))
        iteration = resume_point.iteration or 0
        if name == "resume.iteration":
            return str(iteration)
        return str(int(self.expand_template(resume.total_iterations or "")) - iteration)
