"""Orders metrics so that those which a researcher most likely needs come first."""

import re

_PATTERNS_BY_PRIORITY = (
    # The episode return in rsl_rl, rl_games, Stable-Baselines3, CleanRL and skrl.
    r"^(train/mean_reward|rewards/iter|rollout/ep_rew_mean|charts/episodic_return|reward / total reward \(mean\))$",
    r"^(?!.*/time$)(?!episode_reward/|curriculum/).*(reward|return)",
    r"success",
    r"^(?!.*/time$)(train|loss|curriculum)",
    r"^(?!.*/time$)(?!perf/)",
)


def get_metric_priority(name: str) -> tuple[int, str]:
    """Return the sort key of the metric `name`. A lower key is more relevant."""
    lowercase_name = name.lower()
    for rank, pattern in enumerate(_PATTERNS_BY_PRIORITY):
        if re.search(pattern, lowercase_name):
            return rank, name
    return len(_PATTERNS_BY_PRIORITY), name
