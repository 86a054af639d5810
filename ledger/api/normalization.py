"""Converts and validates the arguments of public functions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

from ledger.errors import BadInput, Diagnostic

type StrPath = str | os.PathLike[str]

_TYPES_BY_ANNOTATION: dict[str, type | tuple[type, ...]] = {"str": str, "str | None": (str, type(None))}


def check_string_arguments[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` raise `BadInput` if a parameter annotated as `str` or `str | None` gets another type."""
    code = function.__code__
    positional_names = code.co_varnames[: code.co_argcount]
    annotations = function.__annotations__

    @wraps(function)
    def call_checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        for name, value in (*zip(positional_names, arguments, strict=False), *keywords.items()):
            allowed_types = _TYPES_BY_ANNOTATION.get(annotations.get(name, ""), object)
            if not isinstance(value, allowed_types):
                raise BadInput(Diagnostic(f"{name} must be a string, not {type(value).__name__}"))
        return function(*arguments, **keywords)

    return call_checked


def normalize_list(values: object) -> list[Any]:
    """Return one value, or an iterable of them, as a list. A string is one value."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return [values]
    return list(values)


def normalize_path_text(parameter: str, value: StrPath) -> str:
    """Return the path `value` as written, with `~` expanded. Raise `BadInput`, naming `parameter`, for a non-path."""
    if not isinstance(value, str | os.PathLike):
        raise BadInput(Diagnostic(f"{parameter} must be a path, not {value!r}"))
    return os.path.expanduser(value)


def normalize_path(parameter: str, value: StrPath) -> Path:
    """Return `normalize_path_text(parameter, value)` as a `Path`."""
    return Path(normalize_path_text(parameter, value))


def normalize_paths(parameter: str, values: StrPath | Iterable[StrPath]) -> list[Path]:
    """Return one path, or an iterable of them, as a list. Raise `BadInput`, naming `parameter`, for anything else."""
    return [normalize_path(parameter, value) for value in normalize_list(values)]


def normalize_names(parameter: str, values: str | Iterable[str]) -> list[str]:
    """Return one string, or an iterable of them, as a list. Raise `BadInput`, naming `parameter`, for anything else."""
    names = normalize_list(values)
    for name in names:
        if not isinstance(name, str):
            raise BadInput(Diagnostic(f"{parameter} must be a string or a list of strings; got {name!r}"))
    return names


def require_integer(parameter: str, value: int, minimum: int, maximum: int) -> int:
    """Return `value`, which may be a NumPy integer, as an `int`.

    Raise `BadInput`, naming `parameter`, unless it is an integer from `minimum` to `maximum`.
    """
    is_integer = hasattr(value, "__index__") and not isinstance(value, bool)
    if not is_integer or not minimum <= value <= maximum:
        raise BadInput(Diagnostic(f"{parameter} must be an integer from {minimum} to {maximum}, not {value!r}"))
    return int(value)
