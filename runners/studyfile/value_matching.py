"""Compares a value that a program reported with the one that it was passed, in whatever form each is written."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from ledger.study.placeholders import format_argument

_UNSET_SPELLINGS = ("auto", "none", "null", "", "-1")
_BOOLEAN_DIGITS = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}
_FLOAT32_RELATIVE_TOLERANCE = 1e-6
_MIN_MISSPELLING_SIMILARITY = 0.82
_ITEM_PATTERN = r"""[^\s,\[\](){}:"']+"""
_NUMBER_PATTERN = r"[-+]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,2})?"


def is_unresolved_value(value: Any) -> bool:
    """Return whether the program determines `value`: it is unset, has an interpolation, or is redacted."""
    text = format_argument(value)
    return text.lower() in _UNSET_SPELLINGS or _has_unknown_part(text)


def is_equivalent_value(expected: Any, reported: Any) -> bool:
    """Return whether `reported` is a way of writing `expected`.

    `256,128` matches `[256, 128]`, `elu` matches `Activation.ELU`, and a run's name may have gained a date.
    """
    expected_text = format_argument(expected).lower()
    reported_text = format_argument(reported).lower()
    if _has_unknown_part(reported_text):
        return True

    expected_items = re.findall(_ITEM_PATTERN, expected_text)
    reported_items = re.findall(_ITEM_PATTERN, reported_text)
    # Of a flag that takes several values, only the first is known.
    if isinstance(expected, str) and isinstance(reported, list) and len(expected_items) == 1:
        reported_items = reported_items[:1]
    if len(expected_items) == len(reported_items) and all(map(_is_same_item, expected_items, reported_items)):
        return True

    if not isinstance(reported, str) or isinstance(expected, list) or parse_number(expected_text) is not None:
        return False
    fragment = expected_text.rstrip("/")
    if expected_text.startswith(("/", ".", "~")):
        # The program may have resolved the path against any directory, so only its last component is compared.
        fragment = fragment.rpartition("/")[2]
    return bool(re.search(rf"(?<![^\W_]){re.escape(fragment)}(?![^\W_])", reported_text))


def find_misspelled_key(name: str, value: Any, table: Mapping[str, Any], passed_names: Collection[str]) -> str | None:
    """Return the key of the reported `table` that `name`, passed with `value`, is a misspelling of, or None.

    Some trainers silently append an unknown key to their config. So `name` is suspect even if it is in `table`,
    provided that all keys after it are in `passed_names` too.
    """
    keys = list(table)
    if name in table and not all(key in passed_names for key in keys[keys.index(name) :]):
        return None
    for key in keys:
        if key not in passed_names and _is_misspelling(name, key) and not is_equivalent_value(value, table[key]):
            return key
    return None


def parse_number(value: Any) -> float | None:
    """Return `value` as a number if it is a finite number or the text of one, or else None."""
    if isinstance(value, str) and re.fullmatch(_NUMBER_PATTERN, value):
        return int(value) if value.lstrip("-+").isdigit() else float(value)
    return value if isinstance(value, int | float) and abs(value) < 1e300 else None


def _has_unknown_part(text: str) -> bool:
    return "${" in text or "[redacted" in text


def _is_same_item(expected: str, reported: str) -> bool:
    expected_number = parse_number(_BOOLEAN_DIGITS.get(expected, expected))
    reported_number = parse_number(_BOOLEAN_DIGITS.get(reported, reported))
    if expected_number is None or reported_number is None:
        return expected == reported or {expected, reported} == {"none", "null"}
    tolerance = 0 if expected_number == int(expected_number) else _FLOAT32_RELATIVE_TOLERANCE
    return math.isclose(expected_number, reported_number, rel_tol=tolerance)


def _is_misspelling(typed_key: str, known_key: str) -> bool:
    """Return whether the keys differ in one word, and only slightly.

    `vel_x` and `vel_y` are different settings, as are `noise_min` and `noise_max`.
    """
    typed_words = typed_key.split("_")
    known_words = known_key.split("_")
    if len(typed_words) != len(known_words):
        return False
    differing_pairs = [(typed, known) for typed, known in zip(typed_words, known_words, strict=True) if typed != known]
    if len(differing_pairs) != 1:
        return False
    typed_word, known_word = differing_pairs[0]
    if not (typed_word + known_word).isalpha() or abs(len(typed_word) - len(known_word)) > 1:
        return False
    from difflib import SequenceMatcher

    is_transposition = len(typed_word) > 3 and sorted(typed_word) == sorted(known_word)
    return is_transposition or SequenceMatcher(None, typed_word, known_word).ratio() > _MIN_MISSPELLING_SIMILARITY
