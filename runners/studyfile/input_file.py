"""Reads a study file's inputs: files, directories, and outputs of other studies."""

from __future__ import annotations

import re
from collections.abc import Mapping

from msgspec.structs import replace

from ledger.runners.studyfile.toml_reader import Section
from ledger.study.plan import Input, StudyInput


def read_inputs(root: Section, tasks: Mapping[str, Section]) -> tuple[dict[str, Input], dict[str, StudyInput]]:
    """Return the inputs that are paths, and those that are other studies' outputs. A task's key is `NAME@TASK`."""
    inputs = {}
    study_inputs = {}
    shared_section = root.get_section("inputs")
    for name, value in shared_section.values.items():
        shared_section.validate_identifier(name)
        if isinstance(value, dict) and "study" in value:
            study_inputs[name] = _read_study_input(shared_section.get_section(name))
            continue
        shared_input = _read_path_input(shared_section, name)
        if "{task}" not in shared_input.path or not tasks:
            inputs[name] = shared_input
            continue
        if shared_input.sha256 or shared_input.blake3:
            shared_section.add_error(
                name, "one pin cannot match every task's file", "pin each under [tasks.NAME.inputs]"
            )
        for task in tasks:
            inputs[f"{name}@{task}"] = replace(shared_input, path=shared_input.path.replace("{task}", task), task=task)

    for task, task_section in tasks.items():
        task_inputs = task_section.get_section("inputs")
        for name in task_inputs.values:
            if name in study_inputs:
                task_inputs.add_error(name, "[inputs] takes this from another study", "choose another name")
            task_inputs.validate_identifier(name)
            inputs[f"{name}@{task}"] = replace(_read_path_input(task_inputs, name), task=task)
    return inputs, study_inputs


def _read_path_input(parent: Section, name: str) -> Input:
    value = parent.values[name]
    if isinstance(value, str):
        return Input(value, sha256=None, blake3=None)
    section = parent.get_section(name)
    section.validate_keys(("path", "sha256", "blake3", "hint"), required=("path",))
    pins = {key: section.get(key, str, "").lower() for key in ("sha256", "blake3") if key in section.values}
    for key, pin in pins.items():
        if not re.fullmatch("[0-9a-f]{64}", pin):
            section.add_error(key, "a pin must have all 64 hex digits")
    hint = section.get_optional_string("hint")
    return Input(section.get("path", str, ""), sha256=pins.get("sha256"), blake3=pins.get("blake3"), hint=hint)


def _read_study_input(section: Section) -> StudyInput:
    section.validate_keys(("study", "output", "condition", "task", "seed", "table"), required=("study", "output"))
    output = section.get("output", str, ".")  # The default avoids a second error for a missing key.
    if "." not in output:
        section.add_error("output", "must name a stage and one of its outputs", 'output = "train.policy"')
    return StudyInput(
        output=output,
        condition=section.get_optional_string("condition"),
        task=section.get_optional_string("task"),
        table=section.get_optional_string("table"),
        seed=section.get_optional_integer("seed"),
        study=section.get("study", str, ""),
    )
