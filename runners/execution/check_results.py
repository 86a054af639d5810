"""Converts a check's result to its event, and to the text of a failure reason."""

from __future__ import annotations

from ledger.store.events import RecordedCheck, encode_number
from ledger.study.checks import CheckResult


def create_recorded_check(expression: str, result: CheckResult) -> RecordedCheck:
    """Return the event for the `result` of the check `expression`."""
    return RecordedCheck(
        expression=expression,
        passed=result.passed,
        value=None if result.value is None else encode_number(result.value),
        bound=None if result.bound is None else encode_number(result.bound),
        error=result.error,
    )


def format_check_failure(expression: str, result: CheckResult) -> str:
    """Return `expression`, followed by the error or the value that made it fail."""
    if result.error:
        return f"{expression}: {result.error}"
    if result.value is None:
        return f"{expression}: false"
    return f"{expression}: false at {result.value!r}"
