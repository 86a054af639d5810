"""Curriculum changes, read from metrics as rsl_rl logs them for mjlab and Isaac Lab."""

import json
import random
import re
from itertools import pairwise

import numpy as np
from project import REPO

STEPS_PER_ITERATION = 24
# The documented query for the mean reward in each curriculum phase.
REWARD_BY_PHASE_QUERY = re.search(r"```sql\n(.*?)```", (REPO / "docs/plots.md").read_text(), re.DOTALL)[1]


def get_scheduled_value(schedule, step):
    """Return the value at `step` of `schedule`, a list of (first step, value) in ascending order."""
    return [value for first_step, value in schedule if step >= first_step][-1]


def simulate_logged_values(schedule, iteration_count, rng):
    """Return each iteration's float32 mean of `schedule` over the steps on which an environment was reset."""
    means = []
    for iteration in range(iteration_count):
        first_step = iteration * STEPS_PER_ITERATION
        last_step = first_step + STEPS_PER_ITERATION - 1
        inner_steps = range(first_step + 1, last_step)
        reset_steps = [first_step, last_step, *rng.sample(inner_steps, rng.randrange(len(inner_steps)))]
        values = [get_scheduled_value(schedule, step) for step in reset_steps]
        means.append(float(np.mean(np.float32(values))))
    return means


def generate_schedule(rng):
    """Return a random schedule of up to 7 values, which changes in at most every fourth iteration."""
    block_indices = rng.sample(range(1, 24), rng.randrange(7))
    change_steps = [4 * STEPS_PER_ITERATION * index + rng.randrange(STEPS_PER_ITERATION) for index in block_indices]
    first_steps = [0, *sorted(change_steps)]
    scale = 10.0 ** rng.randrange(-6, 3)
    values = [float(f"{value * scale:.4g}") for value in rng.sample(range(-999, 999), len(first_steps))]
    return list(zip(first_steps, values, strict=True))


def record_series(project, series):
    """Record one run that logs `series`, a mapping from a metric's name to its (step, value) pairs."""
    project.write_files({"series.json": json.dumps(series)})
    project.run_python("""
        import json, ledger
        with ledger.start("run") as run:
            for name, points in json.load(open("series.json")).items():
                for step, value in points:
                    run.log({name: value}, step)
    """)


def query_tuples(project, query):
    return [tuple(row.values()) for row in project.query_rows(query)]


def get_curriculum_changes(project):
    return query_tuples(project, "select name, step, before, after from curriculum_changes")


def test_rule_24_metric_is_readable_before_and_after_each_curriculum_change(project):
    rng = random.Random(0)
    friction_schedule = [(0, 0.05), (20 * STEPS_PER_ITERATION + 7, 0.02), (40 * STEPS_PER_ITERATION, 0.0015)]
    friction = simulate_logged_values(friction_schedule, 60, rng)
    # The series must contain rounding noise, and an iteration that mixes two phases.
    assert len(set(friction[:20])) > 1
    assert 0.02 < friction[20] < 0.05
    series = {
        "Curriculum/wheel_friction": friction,
        "curriculum/push": simulate_logged_values([(0, 0), (59 * STEPS_PER_ITERATION, -0.08)], 60, rng),
        "CURRICULUM/constant": simulate_logged_values([(0, 0.7)], 60, rng),
        "Curriculum/terrain_levels": [2.5] * 3 + [2.5 + step / 20 + rng.random() for step in range(57)],
        "Train/mean_reward": [9] * 20 + [1000] + [6] * 19 + [1] * 20,
    }
    record_series(project, {name: list(enumerate(values)) for name, values in series.items()})
    assert get_curriculum_changes(project) == [
        ("Curriculum/wheel_friction", 20, 0.05, 0.02),
        ("Curriculum/wheel_friction", 40, 0.02, 0.0015),
        ("curriculum/push", 59, 0, -0.08),
    ]
    assert query_tuples(project, REWARD_BY_PHASE_QUERY) == [(1, 0.05, 9), (2, 0.02, 6), (3, 0.0015, 1)]


def test_random_schedules_are_recovered_exactly(project):
    rng = random.Random(1)
    series = {}
    expected_changes = []
    for index in range(40):
        name = f"Curriculum/{index:02}"
        schedule = generate_schedule(rng)
        series[name] = list(enumerate(simulate_logged_values(schedule, 100, rng)))
        for (_, before), (step, after) in pairwise(schedule):
            expected_changes.append((name, step // STEPS_PER_ITERATION, before, after))
    record_series(project, series)
    assert expected_changes
    assert get_curriculum_changes(project) == expected_changes


def test_value_logged_only_on_change_applies_until_next_change(project):
    friction = [(0, 0.05), (30, 0.02), (60, 0.0015)]
    reward = [(step, step // 30) for step in range(90)]
    record_series(project, {"Curriculum/wheel_friction": friction, "Train/mean_reward": reward})
    assert [change[1:] for change in get_curriculum_changes(project)] == [(30, 0.05, 0.02), (60, 0.02, 0.0015)]
    assert [row["reward"] for row in project.query_rows(REWARD_BY_PHASE_QUERY)] == [0, 1, 2]


def test_ramp_is_one_change_and_nan_is_ignored(project):
    ramp = [0.0] * 10 + [0.2, 0.4, 0.6, 0.8] + [1.0] * 5 + [float("nan")] + [1.0] * 5
    record_series(project, {"Curriculum/gravity": list(enumerate(ramp))})
    assert get_curriculum_changes(project) == [("Curriculum/gravity", 10, 0, 1)]
    phases = project.query_rows("select first_step, last_step from curriculum_phases")
    assert phases[1] == {"first_step": 14, "last_step": 24}
