"""Episodes and frames are scored over their planned counts."""

import json

import pytest

EPISODE_STUDY = """
name = "reach"
seeds = [0]
config.episodes = 10
tables.main = { stage = "eval", metrics = ["episodes/success_rate", "episodes/missing"] }
[stages.eval]
run = "python evaluate.py"
episodes = { count = "{config.episodes}", success = ["outcome == 'reached'", "length >= 200"] }
"""
FRAME_STUDY = EPISODE_STUDY.replace("count =", "frames.held = 50, count =")
SUCCESSFUL_EPISODE = {"outcome": "reached", "length": 200}
SHORT_EPISODE = {"outcome": "reached", "length": 31}


def launch_evaluation(project, script, study_text=EPISODE_STUDY, exit_code=0):
    """Launch `study_text` with `script` as evaluate.py, and return the launcher's stderr."""
    project.write_files({"study.toml": study_text, "evaluate.py": script})
    return project.run_runner("launch", ".", exit_code=exit_code).stderr


def get_episode_results(project):
    """Return the value of each `episodes/` result, by its name without that prefix."""
    rows = project.query_rows("select name, value from results where name like 'episodes/%'")
    return {row["name"].removeprefix("episodes/"): row["value"] for row in rows}


def build_report_script(episodes):
    return f"open('metrics.json', 'w').write({json.dumps(episodes)!r})"


def build_logging_script(episodes_with_steps):
    return f"import ledger\nrun = ledger.start()\nfor episode, step in {episodes_with_steps}: run.log(episode, step)"


def test_unreported_episodes_stay_in_denominator(project):
    episodes = [SUCCESSFUL_EPISODE] * 3 + [{"outcome": "reached"}] + [SUCCESSFUL_EPISODE] * 3
    launch_evaluation(project, build_report_script(episodes))
    results = get_episode_results(project)
    assert results == {"planned": 10, "succeeded": 6, "failed": 1, "missing": 3, "repeated": 0, "success_rate": 0.6}
    [row] = project.get_table()
    assert (row["episodes/success_rate"]["mean"], row["episodes/missing"]["mean"]) == (0.6, 3)


def test_repeated_episode_counts_once_and_short_episode_fails(project):
    episodes_with_steps = [
        (SUCCESSFUL_EPISODE, 0),
        (SUCCESSFUL_EPISODE, 0),
        (SHORT_EPISODE, 1),
        (SHORT_EPISODE, 2),
        (SUCCESSFUL_EPISODE, 2),
        (SUCCESSFUL_EPISODE | {"outcome": "dropped"}, 3),
    ]
    launch_evaluation(project, build_logging_script(episodes_with_steps))
    results = get_episode_results(project)
    assert results == {"planned": 10, "succeeded": 1, "failed": 3, "missing": 6, "repeated": 2, "success_rate": 0.1}


def test_id_metric_identifies_episodes_regardless_of_step(project):
    script = build_report_script([SUCCESSFUL_EPISODE | {"clip": clip} for clip in "abab"])
    launch_evaluation(project, script, EPISODE_STUDY.replace("count =", 'id = "clip", count ='))
    results = get_episode_results(project)
    assert (results["succeeded"], results["repeated"]) == (2, 2)


def test_more_episodes_than_planned_fail_run(project):
    script = build_report_script([SHORT_EPISODE] + [SUCCESSFUL_EPISODE] * 10)
    assert "11 episodes, and 10 were planned" in launch_evaluation(project, script, exit_code=1)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [("= 10", "= 0.5", "not a number of episodes"), ("length >=", "max(length) >=", "bare name")],
)
def test_launch_rejects_invalid_episode_declaration(project, old, new, expected_message):
    assert expected_message in launch_evaluation(project, "", EPISODE_STUDY.replace(old, new), exit_code=2)


def test_frame_rate_uses_planned_frames_and_ignores_repeated_episode(project):
    episodes_with_steps = [
        (SUCCESSFUL_EPISODE | {"held": 50}, 0),
        (SHORT_EPISODE | {"held": 31}, 1),
        (SUCCESSFUL_EPISODE | {"held": 50}, 1),
        (SUCCESSFUL_EPISODE, 2),
    ]
    launch_evaluation(project, build_logging_script(episodes_with_steps), FRAME_STUDY)
    frame_results = project.query_column("select value from results where name like 'frames/%' order by name")
    assert frame_results == [81, 500, 0.162]


def test_more_frames_than_planned_fail_run(project):
    script = build_report_script([SUCCESSFUL_EPISODE | {"held": 51}])
    stderr = launch_evaluation(project, script, FRAME_STUDY, exit_code=1)
    assert "held = 51, which is not an integer from 0 to its 50 planned frames" in stderr
