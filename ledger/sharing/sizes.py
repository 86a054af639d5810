"""Parses sizes such as `500k`, `10M` and `2GiB`."""

from __future__ import annotations

import math
import re

from ledger.errors import BadInput, Diagnostic

_SIZE_PATTERN = r"(?P<number>\d{1,15}(?:\.\d+)?) ?(?:(?P<prefix>[kmgt])(?P<binary>i)?)?b?"
_PREFIX_EXPONENTS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(size: float | str) -> int:
    """Return `size`, which is a number of bytes or a text with an optional unit, as an integer number of bytes.

    Raise `BadInput` if it is negative, not finite or malformed.
    """
    if not isinstance(size, str):
        if math.isfinite(size) and size >= 0:
            return int(size)
    elif match := re.fullmatch(_SIZE_PATTERN, size.lower()):
        base = 1024 if match["binary"] else 1000
        return int(float(match["number"]) * base ** _PREFIX_EXPONENTS[match["prefix"]])
    raise BadInput(Diagnostic(f"'{size}' is not a valid size", hint="write a size like 500k, 10M or 2GiB"))
