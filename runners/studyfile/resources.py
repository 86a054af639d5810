"""Reads the resources that each step requests. They are read at every launch, and are not part of the frozen plan."""

from __future__ import annotations

import re
from typing import NamedTuple

from ledger.runners.studyfile.toml_reader import Section

# The runner sets these options of `sbatch` itself.
_RESERVED_SLURM_OPTIONS = ("array", "dependency", "output", "error", "chdir", "wrap", "wait", "export")


class Resources(NamedTuple):
    """The GPU count and the Slurm options of one step."""

    gpus: int | None
    slurm: dict[str, str | int | bool]
    """Options of `sbatch`, with `_` instead of `-`."""


def read_resources(root: Section) -> dict[str, Resources]:
    """Return the resources of each step, by name. A step's Slurm options override the study's; `false` removes one."""
    study_options = _read_slurm_options(root)
    resources = {}
    for group_key in ("gates", "stages"):
        for step_name, section in root.get_section(group_key).iter_sections():
            gpu_count = section.get_optional_integer("gpus")
            if gpu_count is not None and gpu_count < 0:
                section.add_error("gpus", "must be 0 or more")
            merged_options = study_options | _read_slurm_options(section)
            options = {name: value for name, value in merged_options.items() if value is not False}
            resources[step_name] = Resources(gpu_count, options)
    return resources


def _read_slurm_options(parent: Section) -> dict[str, str | int | bool]:
    section = parent.get_section("slurm")
    options = {}
    for name, value in section.values.items():
        if not re.fullmatch(r"[a-z][a-z_-]*", name) or name in _RESERVED_SLURM_OPTIONS:
            section.add_error(name, "this is not an option of sbatch that a study can set")
        elif not isinstance(value, str | int) or not str(value).isprintable():
            section.add_error(name, "must be one line of text, an integer or a boolean", 'time = "4:00:00"')
        else:
            options[name.replace("-", "_")] = value
    return options
