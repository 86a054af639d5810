"""Parses checks, such as `mean(error) <= 0.15`, and evaluates them on one run's metrics."""

from __future__ import annotations

import math
import operator
import re
import struct
import sys
from collections.abc import Mapping
from typing import NamedTuple

from ledger.errors import suggest_choice
from ledger.store.files import hash_bytes
from ledger.store.summary import MetricSummary

AGGREGATES = ("last", "mean", "min", "max", "count")
EQUALITY_OPERATORS = ("==", "!=")

FINITE_BOUND = sys.float_info.max
"""`finite(x)` is represented as `mean(x) <= FINITE_BOUND`."""

_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_NUMBER = r"[-+]?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_NAME = r"`[^`]+`|[^\s()<>=!\"'`,*+{}-][^\s()<>=!\"'`,*+{}]*"
_TERM = rf"\"[^\"]*\"|'[^']*'|\w+\(\s*(?:{_NAME})\s*\)|{_NUMBER}(?![^\s<>=!])|{_NAME}"
_FLOAT32_DIGITS = 6
_FLOAT32_INTEGER_LIMIT = 2**24


class Term(NamedTuple):
    """One operand of a check: a metric with an optional aggregate, a number, or a string."""

    metric: str | None = None
    aggregate: str | None = None
    number: float | None = None
    float32_value: float | None = None
    """`number` rounded to float32. A metric with exactly this value is treated as equal to `number`."""
    text_hash: str | None = None
    """The hash of a string, or of the digits of an integer that no float represents exactly."""


_FINITE_BOUND_TERM = Term(number=FINITE_BOUND)


class Check(NamedTuple):
    """A comparison of two terms, parsed from `expression`."""

    expression: str
    left: Term
    operator: str
    right: Term


class CheckResult(NamedTuple):
    """The result of a check. `value` is the metric's operand, and `bound` is the other one."""

    passed: bool
    value: float | None
    bound: float | None
    error: str | None
    """Why the operands could not be compared, if they could not."""


class _TermValue(NamedTuple):
    number: float | None = None
    text_hash: str | None = None
    error: str | None = None


def parse_term(text: str) -> Term:
    """Return the term that `text` denotes. Raise `ValueError` if it is invalid."""
    text = text.strip()
    if not re.fullmatch(_TERM, text):
        raise ValueError(f"'{text}' is not a metric; put a name with spaces or symbols in `backticks`")
    if text[0] in "\"'":
        return Term(text_hash=hash_bytes(text[1:-1].encode()))
    if text.lower() in ("true", "false"):
        return Term(number=float(text.lower() == "true"))
    if re.fullmatch(_NUMBER, text) or text.lower() in ("inf", "nan"):
        return _parse_number(text)
    if call := re.fullmatch(r"(\w+)\((.*)\)", text, re.DOTALL):
        aggregate, argument = call.groups()
        if aggregate not in AGGREGATES:
            raise ValueError(f"there is no function '{aggregate}'; {suggest_choice(aggregate, AGGREGATES)}")
        return Term(argument.strip().strip("`"), aggregate)
    return Term(text.strip("`"))


def parse_check(expression: str) -> Check:
    """Return the check that `expression` denotes. Raise `ValueError` if it is invalid or its result is constant."""
    if finite_call := re.fullmatch(rf"\s*finite\(\s*({_NAME})\s*\)\s*", expression):
        # A single NaN or infinity makes the mean non-finite, and every check fails on a non-finite value.
        return Check(expression, Term(finite_call[1].strip("`"), "mean"), "<=", _FINITE_BOUND_TERM)
    comparison = re.fullmatch(rf"\s*({_TERM})\s*([<>=!]+)\s*({_TERM})\s*", expression)
    if not comparison:
        raise ValueError("a check is one comparison, such as 'mean(error) <= 0.15' or 'ok == true', or 'finite(x)'")
    left_text, operator_symbol, right_text = comparison.groups()
    if operator_symbol not in _OPERATORS:
        raise ValueError(f"there is no comparison '{operator_symbol}'; choose from: {' '.join(_OPERATORS)}")
    left = parse_term(left_text)
    right = parse_term(right_text)
    if left.metric is None and right.metric is None:
        raise ValueError("neither side is a metric, so no run could change its result")
    if left.metric == right.metric and left.aggregate == right.aggregate:
        raise ValueError("both sides are the same, so no run could change its result")
    has_string_operand = any(term.text_hash and term.number is None for term in (left, right))
    if has_string_operand and operator_symbol not in EQUALITY_OPERATORS:
        raise ValueError("a string can only be compared with == or !=")
    return Check(expression, left, operator_symbol, right)


def evaluate_check(check: Check, metrics: Mapping[str, MetricSummary]) -> CheckResult:
    """Return the result of `check` on a run's `metrics`. `queries/table_checks.sql` applies the same rules."""
    left = _evaluate_term(check.left, metrics)
    right = _evaluate_term(check.right, metrics)
    if check.left.metric is None:
        value, bound = right.number, left.number
    else:
        value, bound = left.number, right.number
    if check.right == _FINITE_BOUND_TERM:
        bound = None

    if error := left.error or right.error:
        return CheckResult(False, value, bound, error)
    compare = _OPERATORS[check.operator]
    if left.text_hash and right.text_hash and check.operator in EQUALITY_OPERATORS:
        return CheckResult(compare(left.text_hash, right.text_hash), value, bound, None)
    if left.number is None or right.number is None:
        return CheckResult(False, value, bound, "text can only be compared with text, by == or !=")
    left_number = _undo_float32_rounding(left.number, check.right)
    right_number = _undo_float32_rounding(right.number, check.left)
    return CheckResult(compare(left_number, right_number), value, bound, None)


def _parse_number(text: str) -> Term:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"'{text}' is not finite; any check already fails on a value that is not")
    if re.fullmatch(r"[-+]?\d+", text) and int(text) != number:
        return Term(number=number, text_hash=hash_bytes(str(int(text)).encode()))
    fits_float32 = abs(number) < _FLOAT32_INTEGER_LIMIT and float(f"{number:.{_FLOAT32_DIGITS}g}") == number
    if not fits_float32:
        return Term(number=number)
    [float32_value] = struct.unpack("f", struct.pack("f", number))
    # A number that underflows to zero must not be treated as equal to zero.
    return Term(number=number, float32_value=float32_value or None)


def _undo_float32_rounding(value: float, other_term: Term) -> float:
    if other_term.number is not None and value == other_term.float32_value:
        return other_term.number
    return value


def _evaluate_term(term: Term, metrics: Mapping[str, MetricSummary]) -> _TermValue:
    name = term.metric
    if name is None:
        return _TermValue(term.number, term.text_hash)
    summary = metrics.get(name)
    if summary is None:
        hint = suggest_choice(name, metrics) if metrics else "the run reported nothing"
        return _TermValue(error=f"'{name}' was not reported ({hint})")
    if term.aggregate is None and summary.point_count > 1:
        choices = ", ".join(f"{aggregate}({name})" for aggregate in AGGREGATES)
        return _TermValue(error=f"'{name}' was reported {summary.point_count} times; choose from: {choices}")
    aggregate = term.aggregate or "last"
    if aggregate == "last" and summary.text_hash:
        return _TermValue(summary.last if math.isfinite(summary.last) else None, summary.text_hash)
    number = float(summary.point_count if aggregate == "count" else getattr(summary, aggregate))
    if not math.isfinite(number):
        return _TermValue(number, error=f"'{name}' is not finite")
    return _TermValue(number)
