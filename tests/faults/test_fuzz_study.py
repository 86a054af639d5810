"""A mutated study file either gives a plan that can be expanded and stored, or is reported as bad input."""

import json
import math
import tomllib
from contextlib import chdir, suppress
from functools import partial

import msgspec
import pytest
from fault_settings import create_rng
from fuzzing import (
    EDGE_CASE_TEXTS,
    insert_repetition,
    iter_trials,
    limit_resources,
    mutate_content,
    mutate_document,
    write_file,
)

from ledger.errors import BadInput
from ledger.runners.studyfile.config_rules import find_ladder_errors
from ledger.runners.studyfile.plan_secrets import PlanSecrets
from ledger.runners.studyfile.resources import read_resources
from ledger.runners.studyfile.scaffold import scaffold_study
from ledger.runners.studyfile.study_file import read_plan
from ledger.runners.studyfile.toml_reader import Document
from ledger.source.scope import compile_path_pattern
from ledger.store.files import to_json
from ledger.store.layout import Store
from ledger.study.changes import iter_config_changes
from ledger.study.grid import Grid, build_grid
from ledger.study.placeholders import fill_placeholders, format_argument, resolve_value_placeholder
from ledger.study.resolved_plan import ResolvedPlan

STUDY = """
name = "reach"
seeds = [0, 1]
config_from = ["base.yaml"]
exclude = [{ condition = "ours", task = "lid", reason = "no room" }]
source = ["src/**", "!*.md"]
forbid = ["vendor"]
required = ["lr"]
deviations = ["a stand-in"]
proxies = ["force"]
diagnostic = ["shaped"]
execution.threads = 2
audit = { source = "base.yaml", match = ["net"], may_differ = ["net.*"] }
ladders.rate.ours = { parent = "plain", factor = "lr", derived = ["net.width"] }
slurm.time = "1:00:00"
config = { episodes = 4, flags = ["--a"], name = "s{seed}", api_key = "hunter22" }
conditions = { plain = {}, ours = { lr = 0.5 }, shaped = { "net.width" = 9 } }
tasks = { door = { config = { length = 1 }, inputs = { motion = "a.npz" } }, lid = { config = { length = 2 } } }
inputs.base = { path = "~/base.pt", hint = "ask" }
inputs.teacher = { study = "teacher", output = "train.policy", seed = 0 }
gates.smoke = { run = "python 'smoke it.py' {config}", timeout = "1h 30m", checks = ["error <= {config.lr}"] }

[stages.train]
needs = ["smoke"]
per = ["condition", "task", "seed"]
run = ["train", "{config}", "{config.lr}", "{config.flags...}", "{inputs.teacher}", 3]
env = { THREADS = "{execution.threads}" }
outputs = { policy = "logs/**/model_{config.episodes-1}.pt" }
resume = { from = "*.pt", add = "{resume.checkpoint} {resume.remaining}", total = "{config.episodes}" }
base = ["inputs.teacher"]
startup = 1.5
gpus = 1

[stages.eval]
needs = ["train"]
run = "evaluate {train.policy}"
report = "out/*.json"
checks = ["loaded == {train.policy}", "task == {task}"]
requires = { "train.policy" = ["level == 1"] }
episodes = { count = "{config.episodes}", id = "n", success = { a = "x > {config.lr}" }, frames = { contact = 9 } }

[tables.main]
stage = "eval"
conditions = { ours = "Ours", plain = "Plain" }
metrics = ["mean(x)", { metric = "y", label = "Y", better = "lower", digits = 1 }]
success = { near = "mean(x) <= 0.5" }
pass = "1/2"
show = "median"

[tables.own]
query = "own.table.sql"
"""
SWEEP_STUDY = """
extends = "below.study.toml"
name = "search"
sweep = { lr = [0.1, 0.2], net.width = [1] }
conditions = false
"""
BASE_STUDY = """\
name = "a"
seeds = [0]
conditions.b.lr = 1
config = { lr = 1, net.width = 1 }
stages.c.run = "c {config}"
"""
STUDY_CHOICES = [STUDY] * 9 + [SWEEP_STUDY]
REFERENCED_FILES = {
    "base.yaml": "lr: 0.1\nseed: 0\nnet: {width: 8}",
    "own.table.sql": "from cells",
    "below.study.toml": BASE_STUDY,
}
# A file name that is too long raises `OSError`, which the command reports with that name.
REPORTED_ERRORS = (BadInput, OSError)


def format_toml(value):
    """Return `value` as an inline TOML value."""
    if isinstance(value, dict):
        return "{" + ", ".join(format_assignments(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def format_assignments(table):
    return [f"{format_toml(key)} = {format_toml(value)}" for key, value in table.items()]


@pytest.fixture
def parse_study(tmp_path):
    """A function that returns the plan of a study file's text."""
    for name, text in REFERENCED_FILES.items():
        (tmp_path / name).write_text(text)

    def parse_text(text):
        document = Document(write_file(tmp_path / "study.toml", text), "study.toml")
        read_resources(document.root)
        return read_plan(document, "study.toml")

    return parse_text


def encode_grid(resolved_plan):
    return to_json(msgspec.to_builtins(build_grid({"": resolved_plan}, [])))


def assert_plan_usable(plan):
    """Do everything with `plan` that a launch does before it reads any other file."""
    secrets = PlanSecrets()
    redacted_plan = secrets.redact_plan(plan)
    if secrets.can_restore_secrets(redacted_plan):
        restored_plan = secrets.restore_secrets(redacted_plan)
        assert list(iter_config_changes(msgspec.to_builtins(restored_plan), msgspec.to_builtins(plan))) == []
    list(find_ladder_errors(redacted_plan))

    resolved_plan = ResolvedPlan(
        plan=redacted_plan,
        snapshot="",
        source_hashes=dict.fromkeys(plan.steps, ""),
        input_hashes={},
        editable_installs={step_name: {} for step_name in plan.steps},
    )
    reloaded_plan = msgspec.convert(json.loads(to_json(msgspec.to_builtins(resolved_plan))), ResolvedPlan)
    grid_json = encode_grid(resolved_plan)
    assert encode_grid(reloaded_plan) == grid_json
    assert msgspec.json.decode(grid_json, type=Grid).cells

    for step in plan.steps.values():
        for pattern in (*(step.source or []), *(step.report or []), *step.outputs.values()):
            compile_path_pattern(fill_placeholders(pattern, str), "").fullmatch("logs/a/model_3.pt")


def test_mutated_value_gives_plan_or_bad_input(parse_study):
    rng = create_rng("study values")
    for text in (STUDY, SWEEP_STUDY):
        assert_plan_usable(parse_study(text))
    valid_plan_count = 0
    for _ in iter_trials(300):
        document = mutate_document(rng, tomllib.loads(rng.choice(STUDY_CHOICES)))
        text = "\n".join(format_assignments(document))
        with limit_resources(text), suppress(*REPORTED_ERRORS):
            assert_plan_usable(parse_study(text))
            valid_plan_count += 1
    assert valid_plan_count > 30


@pytest.mark.parametrize(("mutate", "trial_count"), [(mutate_content, 150), (insert_repetition, 6)])
def test_mutated_text_gives_plan_or_bad_input(parse_study, mutate, trial_count):
    rng = create_rng("study text")
    for _ in iter_trials(trial_count):
        text = mutate(rng, rng.choice(STUDY_CHOICES))
        with limit_resources(text), suppress(*REPORTED_ERRORS):
            assert_plan_usable(parse_study(text))


def test_duration_is_sum_of_its_parts(parse_study):
    rng = create_rng("duration")
    seconds_by_unit = {"d": 86400, "H": 3600, "min": 60, "m": 60, "s": 1, "ms": 0.001}
    for _ in iter_trials(30):
        units = rng.sample(sorted(seconds_by_unit), rng.randrange(1, 4))
        parts = [(rng.choice([1, 90, 1.5]), unit) for unit in units]
        separator = rng.choice(["", " "])
        duration = separator.join(f"{amount}{unit}" for amount, unit in parts)
        plan = parse_study(f'{BASE_STUDY}stages.c.timeout = "{duration}"')
        expected_seconds = sum(amount * seconds_by_unit[unit] for amount, unit in parts)
        assert plan.steps["c"].timeout == pytest.approx(expected_seconds), duration


TEXTS_OVER_LIMIT = {
    "nesting": "a = " + "[" * 100_000,
    "dotted key": "a" + ".a" * 100_000 + " = 1",
    "inline dotted key": "config.b = { a" + ".a" * 100_000 + " = 1 }",
    "sweep": "sweep = { " + ", ".join(f"k{index} = [1, 2]" for index in range(20_000)) + " }",
    "cells": f"tasks = {list(map(str, range(1000)))}\nsweep.k = {list(range(1000))}",
    "distinct errors": "".join(f"key{index} = 1\n" for index in range(20_000)),
    "repeated error": "tasks = [" + "1,\n" * 20_000 + "]",
    "file size": "#" * (1 << 20),
    "integer size": "execution.a = 0x" + "f" * 5000,
    "NUL": 'forbid = ["a\\u0000"]',
}


@pytest.mark.parametrize("text", TEXTS_OVER_LIMIT.values(), ids=TEXTS_OVER_LIMIT)
def test_study_over_limit_is_rejected_within_resource_limits(parse_study, text):
    with limit_resources(text), pytest.raises(BadInput):
        parse_study(f"{text}\n{BASE_STUDY}")


def build_random_command(rng):
    """Return a command with three options in various styles, whose values need quoting or escaping."""
    fragments = [text for text in EDGE_CASE_TEXTS if "\0" not in text and len(text) < 20]
    fragments += ["\x7f", "&&", "1.50", "007", "true"]
    command = ["train"]
    for flag in rng.choices(["--lr", "--lr=", "a.b=", "+a=", "--a.b", "--name", "-n", ""], k=3):
        value = "".join(rng.choices(fragments, k=rng.randrange(1, 3)))
        command += [flag + value] if "=" in flag else [flag, value]
    return command


def resolve_placeholder(plan, name):
    """Return the argument that the placeholder `name` becomes for seed 0."""
    if name.startswith("inputs."):
        return plan.inputs[name.removeprefix("inputs.")].path
    return format_argument(resolve_value_placeholder(plan, name, {"seed": 0}))


def test_scaffolded_study_reproduces_its_command(project):
    rng = create_rng("init")
    study_path = project.root / "study.toml"
    for _ in iter_trials(25):
        command = build_random_command(rng)
        study_path.unlink(missing_ok=True)
        with limit_resources(command), chdir(project.root):
            scaffold_study(Store(project.store, project.root), command, study_path, "a")
            plan = read_plan(Document(study_path, study_path.name), study_path.name)
            templates = plan.steps["train"].run
            arguments = [fill_placeholders(template, partial(resolve_placeholder, plan)) for template in templates]
            assert arguments[: len(command)] == command
