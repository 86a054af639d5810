"""Each gate measures and writes metrics.json. The study file holds the bounds."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from envs.articulation.command import Files, command
from envs.articulation.config import Config, parse_config


def report(measure: Callable[[Config, Files], Mapping[str, Any]], about: str | None) -> None:
    with command(about) as (values, files, _):
        Path("metrics.json").write_text(json.dumps(measure(parse_config(values), files), indent=2) + "\n")
