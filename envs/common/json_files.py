"""Reads and writes the JSON files that a study passes to and collects from its commands."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ledger.errors import BadInput, Diagnostic


def read_json(path: Path) -> Any:
    """Return the parsed content of `path`. Raise `BadInput` if it is unreadable or is not JSON."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(Diagnostic(f"cannot read {path} as JSON", str(error))) from error


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    """Write `values` to `path` as indented JSON."""
    path.write_text(json.dumps(values, indent=2) + "\n")


def write_metrics(metrics: Mapping[str, Any]) -> None:
    """Write `metrics` to metrics.json in the working directory, where the runner collects them."""
    write_json(Path("metrics.json"), metrics)
