"""Identifies the process of a distributed job that wrote a journal."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

RANK_VARIABLES = ("RANK", "WORLD_SIZE", "TORCHELASTIC_RESTART_COUNT")


class Rank(NamedTuple):
    """One process of a distributed job."""

    number: int
    restart: int
    """How many times the launcher had restarted the job's ranks."""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Rank | None:
        """Return the rank that launchers such as `torchrun` set in `environment`, or None."""
        number, world_size, restart = (environment.get(name) or "" for name in RANK_VARIABLES)
        if not number.isdecimal() or not world_size.isdecimal() or int(number) >= int(world_size):
            return None
        return cls(int(number), int(restart) if restart.isdecimal() else 0)

    @classmethod
    def from_journal_name(cls, name: str) -> Rank | None:
        """Return the rank whose `journal_suffix` is in the file name `name`, or None."""
        match = re.search(r"\.rank(\d+)-(\d+)\.points$", name)
        return cls(int(match[1]), int(match[2])) if match else None

    @property
    def journal_suffix(self) -> str:
        """The part of a point journal's file name that identifies this rank."""
        return f".rank{self.number}-{self.restart}"

    @property
    def precedence(self) -> tuple[int, int]:
        """A sort key that puts the last restart first and, within a restart, the lowest rank."""
        return -self.restart, self.number
