"""Reads a study file's gates and stages."""

from __future__ import annotations

import math
import re
import shlex
from graphlib import CycleError, TopologicalSorter

from ledger.config import flatten_config
from ledger.errors import suggest_choice
from ledger.runners.studyfile.table_file import read_episodes
from ledger.runners.studyfile.toml_reader import Section
from ledger.store.kinds import StepKind
from ledger.study.placeholders import format_argument
from ledger.study.plan import AXES, Resume, Step

MAX_STEPS = 100

_STEP_KEYS = (
    *("run", "needs", "per", "source", "env", "outputs", "checks", "report", "timeout", "startup", "episodes"),
    *("check_stated", "may_differ", "requires", "base", "resume", "gpus", "slurm"),
)
_STAGE_ONLY_KEYS = ("base", "resume")

_SHELL_OPERATORS = ("&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "2>&1")
_ESCAPED_OR_QUOTED_TEXT = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\""""

_DURATION_TERM = r"(\d+(?:\.\d+)?) ?(ms|min|[smhd]) ?"
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_MAX_DURATION_SECONDS = 1e9
_DEFAULT_STARTUP_SECONDS = 300.0


def read_steps(root: Section, axes: list[str]) -> dict[str, Step]:
    """Return the gates and stages by name, in topological order. `axes` are those that the study has."""
    reserved_names = {*AXES, "config", "inputs"}
    if "execution" in root.values:
        reserved_names.add("execution")
    study_source = _read_source_patterns(root)
    steps: dict[str, Step] = {}
    sections: dict[str, Section] = {}
    for kind in (StepKind.GATE, StepKind.STAGE):
        group = root.get_section(f"{kind}s")
        for name, section in group.iter_sections():
            group.validate_identifier(name)
            if name in reserved_names or name in steps:
                group.add_error(name, "this name is already used by a gate or a placeholder", "choose another name")
            steps[name] = _read_step(section, kind, axes, study_source)
            sections[name] = section
    if len(steps) > MAX_STEPS:
        root.add_error("stages", f"a study has at most {MAX_STEPS} gates and stages", "use tasks and conditions")
        return steps
    return _sort_steps(steps, sections)


def read_command(section: Section, key: str) -> list[str]:
    """Return the arguments of the command at `key`, which is a list or a string with shell quoting."""
    command = section.values.get(key, ["?"])  # The default avoids a second error for a missing key.
    if isinstance(command, str):
        command_line = command.replace("\\\n", " ")
        try:
            command = shlex.split(command_line)
        except ValueError as error:
            section.add_error(key, f"cannot split the command: {str(error).lower()}", "write it as a list")
            return []
        for word in re.sub(_ESCAPED_OR_QUOTED_TEXT, "_", command_line).split():
            if word in _SHELL_OPERATORS:
                section.add_error(key, f"no shell runs this, so '{word}' would be an argument", "sh -c '…'")
        if key == "run" and command and re.match(r"\w+=", command[0]):
            section.add_error(key, "no shell runs this, so it cannot set a variable", 'env = { NAME = "value" }')
    if not isinstance(command, list) or not all(isinstance(argument, str | int | float) for argument in command):
        section.add_error(key, "must be a string, or a list of strings")
        return []
    if not command or any("\0" in str(argument) for argument in command):
        section.add_error(key, "must be a command")
    return [format_argument(argument) for argument in command]


def _sort_steps(steps: dict[str, Step], sections: dict[str, Section]) -> dict[str, Step]:
    """Return `steps` in topological order. Record an error for an unknown step in `needs`, and for a cycle."""
    for name, step in steps.items():
        for dependency in step.needs:
            if dependency not in steps:
                hint = suggest_choice(dependency, steps)
                sections[name].add_error("needs", f"there is no gate or stage '{dependency}'", hint)
    try:
        order = TopologicalSorter({name: step.needs for name, step in steps.items()}).static_order()
        return {name: steps[name] for name in order if name in steps}
    except CycleError as error:
        cycle = error.args[1][::-1]
        sections[cycle[0]].add_error("needs", f"a cycle: {' needs '.join(cycle)}", "remove one of those needs")
        return steps


def _read_step(section: Section, kind: StepKind, axes: list[str], study_source: list[str] | None) -> Step:
    section.validate_keys(_STEP_KEYS, required=("run",))
    step_axes = _read_step_axes(section, kind, axes)
    if kind == StepKind.GATE:
        for key in _STAGE_ONLY_KEYS:
            if key in section.values:
                section.add_error(key, "only a stage takes this key")
    return Step(
        kind=kind,
        run=read_command(section, "run"),
        needs=section.get_strings("needs"),
        per=step_axes,
        source=_read_source_patterns(section) or study_source,
        env=_read_environment(section.get_section("env")),
        outputs=_read_outputs(section.get_section("outputs")),
        checks=section.get_strings("checks"),
        report=section.get_strings("report") if "report" in section.values else None,
        episodes=read_episodes(section.get_section("episodes")) if "episodes" in section.values else None,
        # A default is stored as None, so that it is not part of any cell key.
        check_reported_config=None if section.get("check_stated", bool, True) else False,
        may_differ=section.get_strings("may_differ") or None,
        requires=_read_requirements(section) or None,
        base=section.get_strings("base") if "base" in section.values else None,
        resume=_read_resume(section.get_section("resume")) if "resume" in section.values else None,
        timeout=_read_duration(section, "timeout", min_seconds=0.001) if "timeout" in section.values else None,
        startup=_read_duration(section, "startup") if "startup" in section.values else _DEFAULT_STARTUP_SECONDS,
    )


def _read_step_axes(section: Section, kind: StepKind, study_axes: list[str]) -> list[str]:
    """Return `per` in canonical order. By default a stage has all of `study_axes`, and a gate only the condition."""
    if "per" not in section.values:
        return list(study_axes) if kind == StepKind.STAGE else ["condition"]
    step_axes = section.get_list("per", str)
    for axis in step_axes:
        if axis not in study_axes:
            section.add_error("per", f"the study has no axis '{axis}'", suggest_choice(axis, study_axes))
    return [axis for axis in AXES if axis in step_axes]


def _read_environment(section: Section) -> dict[str, str]:
    environment = {}
    for name, value in section.values.items():
        if not re.fullmatch(r"[^=\0]+", name) or name.startswith("LEDGER_"):
            section.add_error(name, "a step cannot set a variable of this name")
        if isinstance(value, str | int | float) and "\0" not in str(value):
            environment[name] = format_argument(value)
        else:
            section.add_error(name, "must be a string or a number")
    return environment


def _read_outputs(section: Section) -> dict[str, str]:
    patterns = {}
    for name in section.values:
        section.validate_identifier(name)
        patterns[name] = section.get(name, str, "")
    return patterns


def _read_requirements(step_section: Section) -> dict[str, list[str]]:
    # TOML parses an unquoted `train.policy = […]` as a nested table.
    values = flatten_config(step_section.get_section("requires").values)
    section = step_section.create_derived_section("requires", values)
    return {output: section.get_strings(output) for output in values}


def _read_resume(section: Section) -> Resume:
    section.validate_keys(("from", "add", "total"), required=("from", "add"))
    return Resume(
        checkpoint_pattern=section.get("from", str, "?"),
        extra_arguments=read_command(section, "add"),
        total_iterations=str(section.values["total"]) if "total" in section.values else None,
    )


def _read_source_patterns(section: Section) -> list[str] | None:
    if section.values.get("source") == []:
        section.add_error("source", "must list at least one pattern", "remove the key to select the whole repository")
    return section.get_strings("source") or None


def _read_duration(section: Section, key: str, min_seconds: float = 0) -> float:
    """Return the duration at `key` in seconds, or 0 if it is invalid."""
    value = section.values[key]
    seconds = math.nan
    if type(value) in (int, float):
        seconds = value
    elif isinstance(value, str) and re.fullmatch(f"(?:{_DURATION_TERM})+", value.lower()):
        terms = re.findall(_DURATION_TERM, value.lower())
        seconds = sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in terms)
    if not min_seconds <= seconds < _MAX_DURATION_SECONDS:
        section.add_error(key, f"{value!r} is not a duration", 'write it like "90s", "5m" or "1h30m"')
        return 0.0
    return float(seconds)
