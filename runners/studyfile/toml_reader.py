"""Reads typed values from a TOML file, and collects every validation error with its line number."""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ledger.errors import BadInput, Diagnostic, describe_lookalike_character, find_close_match, suggest_choice
from ledger.store.point_writer import MAX_NESTING

MAX_FILE_BYTES = 1 << 20
MAX_ERRORS = 50

_TYPE_NAMES = {str: "a string", int: "an integer", bool: "a boolean", list: "a list", dict: "a table"}
_KEY = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_DOTTED_KEY = rf"{_KEY}(?:\s*\.\s*{_KEY})*"
_HEADER_OR_ASSIGNMENT = rf"\s*(?:\[+\s*(?P<header>{_DOTTED_KEY})\s*\]|(?P<key>{_DOTTED_KEY})\s*=)"
_OVERLONG_DOTTED_KEY = rf"(?m)(?:^[ \t\[]*|[{{,][ \t]*)(?:{_KEY}[ \t]*\.[ \t]*){{{MAX_NESTING}}}"


class Document:
    """The study file at `path`, merged over the files that it `extends`. Errors refer to it as `display_path`.

    Raise `BadInput` if one of the files is not valid TOML, or has an invalid `extends`.
    """

    def __init__(self, path: Path, display_path: str) -> None:
        self.directory = path.parent
        self.errors: list[Diagnostic] = []
        self._texts_by_display_path: dict[str, str] = {}
        self.root = Section(self, (), self._load_values(path, display_path))

    def add_error(self, keys: tuple[str, ...], message: str, hint: str = "") -> None:
        """Record an error in the value at the key path `keys`. Raise `BadInput` once there are `MAX_ERRORS`."""
        error = Diagnostic(f"{self._format_location(keys)}: {'.'.join(keys)}: {message}", hint=hint)
        if error not in self.errors:
            self.errors.append(error)
        if len(self.errors) == MAX_ERRORS:
            raise BadInput(*self.errors, Diagnostic(f"those are the first {MAX_ERRORS} errors; there may be more"))

    def raise_if_errors(self) -> None:
        """Raise `BadInput` with all recorded errors, if there are any."""
        if self.errors:
            raise BadInput(*self.errors)

    def _load_values(self, path: Path, display_path: str) -> dict[str, Any]:
        text, values = _parse_file(path, display_path)
        self._texts_by_display_path[display_path] = text
        base_name = values.pop("extends", None)
        if base_name is None:
            return values
        base_display_path = os.path.join(os.path.dirname(display_path), str(base_name))
        if not isinstance(base_name, str) or "/" in base_name or not (self.directory / base_name).is_file():
            hint = suggest_choice(str(base_name), (sibling.name for sibling in self.directory.glob("*.toml")))
            self.add_error(("extends",), "must name a file in this file's directory", hint)
        elif base_display_path in self._texts_by_display_path:
            self.add_error(("extends",), f"a cycle: {base_name} extends itself", "remove one `extends`")
        elif "name" not in values:
            self.add_error(("extends",), "a study that extends another needs a name of its own", 'name = "…"')
        self.raise_if_errors()
        return _merge_tables(self._load_values(self.directory / base_name, base_display_path), values)

    def _format_location(self, keys: tuple[str, ...]) -> str:
        """Return `FILE:LINE` for the best match of `keys`, or `FILE` without one. The extending file wins a tie."""
        matches = {path: _find_key_line(text, keys) for path, text in self._texts_by_display_path.items()}
        display_path = max(matches, key=lambda path: matches[path].key_count)
        line_number = matches[display_path].line_number
        return f"{display_path}:{line_number}" if line_number else display_path


class Section:
    """The table at the key path `keys` of `document`.

    A getter that finds an invalid value records an error and returns a default, so that one pass finds all errors.
    """

    def __init__(self, document: Document, keys: tuple[str, ...], values: dict[str, Any]) -> None:
        self._document = document
        self._keys = keys
        self.values = values
        self.directory = document.directory

    @property
    def has_errors(self) -> bool:
        """Whether the document has an error, in any section."""
        return bool(self._document.errors)

    def add_error(self, key: str, message: str, hint: str = "") -> None:
        """Record an error in the value of `key`."""
        self._document.add_error((*self._keys, key), message, hint)

    def raise_if_errors(self) -> None:
        """Raise `BadInput` with all of the document's errors, if there are any."""
        self._document.raise_if_errors()

    def validate_keys(self, allowed: Collection[str], required: Collection[str] = ()) -> None:
        """Record an error for each key that is not `allowed`, and for each `required` key that is missing."""
        misspelled_keys = set()
        for key in self.values:
            if key not in allowed:
                misspelled_keys.add(find_close_match(key, allowed))
                self.add_error(key, "unknown key", suggest_choice(key, allowed))
        for key in required:
            if key not in self.values and key not in misspelled_keys:
                self.add_error(key, "this key is required", f"add a line: {key} = …")

    def validate_identifier(self, key: str) -> None:
        """Record an error unless `key` itself can be part of a placeholder."""
        if not re.fullmatch(r"[^\W\d][\w-]*", key):
            self.add_error(key, "a name must start with a letter, and contain only letters, digits, _ and -")

    def get[T](self, key: str, value_type: type[T], default: T) -> T:
        """Return the value of `key`, or `default` if it is missing or is not a `value_type`."""
        value = self.values.get(key, default)
        if type(value) is value_type:
            return value
        self.add_error(key, f"must be {_TYPE_NAMES[value_type]}, not {_describe_value(value)}")
        return default

    def get_optional_string(self, key: str) -> str | None:
        """Return the string at `key`, or None if it is missing, empty or invalid."""
        return self.get(key, str, "") or None

    def get_optional_integer(self, key: str) -> int | None:
        """Return the integer at `key`, None if it is missing, or 0 if it is invalid."""
        return self.get(key, int, 0) if key in self.values else None

    def get_list[T](self, key: str, item_type: type[T], *, allow_scalar: bool = False) -> list[T]:
        """Return the distinct, valid items of the list at `key`. With `allow_scalar`, one item counts as a list."""
        value = self.values.get(key)
        items = [value] if allow_scalar and type(value) is item_type else self.get(key, list, [])
        valid_items: dict[T, None] = {}
        for item in items:
            if type(item) is not item_type or item == "":
                self.add_error(key, f"each item must be {_TYPE_NAMES[item_type]}, not {_describe_value(item)}")
            elif "\0" in str(item):
                self.add_error(key, f"{item!r} contains a NUL, which is invalid in a name or path")
            elif item in valid_items:
                self.add_error(key, f"duplicate item: {item!r} is listed twice", "remove one")
            else:
                valid_items[item] = None
        return list(valid_items)

    def get_strings(self, key: str) -> list[str]:
        """Return the string or the list of strings at `key`, as a list."""
        return self.get_list(key, str, allow_scalar=True)

    def get_section(self, key: str) -> Section:
        """Return the table at `key`, which is empty if it is missing or invalid."""
        return self.create_derived_section(key, self.get(key, dict, {}))

    def create_derived_section(self, key: str, values: dict[str, Any]) -> Section:
        """Return a section with `values`, whose errors are reported under `key`."""
        return Section(self._document, (*self._keys, key), values)

    def iter_sections(self) -> Iterator[tuple[str, Section]]:
        """Yield each key with its value, which must be a table."""
        for key in self.values:
            yield key, self.get_section(key)

    def iter_array_sections(self, key: str) -> Iterator[Section]:
        """Yield each table of the array at `key`."""
        for item in self.get(key, list, []):
            if isinstance(item, dict):
                yield self.create_derived_section(key, item)
            else:
                self.add_error(key, f"each item must be a table, not {_describe_value(item)}")


def resolve_study_path(argument: str) -> str:
    """Return the path of the study file that `argument` names: the file itself, or its directory."""
    return os.path.join(argument, "study.toml") if os.path.isdir(argument) else argument


def read_toml(path: Path, display_path: str) -> dict[str, Any]:
    """Return the values of the TOML file at `path`. Raise `BadInput` if it is invalid, too large or too nested."""
    _, values = _parse_file(path, display_path)
    return values


def to_json_compatible(value: Any) -> Any:
    """Return `value` with its dates and times as strings, as they are in the JSON that a command receives."""
    return json.loads(json.dumps(value, default=str))


def _parse_file(path: Path, display_path: str) -> tuple[str, dict[str, Any]]:
    """Return the text and the values of the TOML file at `path`."""
    message = f"cannot read {display_path}"
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInput(Diagnostic(message, f"it is over {MAX_FILE_BYTES >> 20} MiB"))
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(Diagnostic(message, "it is not UTF-8 text", "save it as UTF-8")) from None

    nesting_error = BadInput(Diagnostic(message, f"it nests deeper than {MAX_NESTING} levels"))
    # The parser's time and memory are quadratic in the length of a dotted key.
    if re.search(_OVERLONG_DOTTED_KEY, text):
        raise nesting_error
    try:
        values = tomllib.loads(text)
        # This raises ValueError for an integer over Python's limit on decimal digits, which a hex literal can be.
        repr(values)
    except ValueError as error:
        cause = str(error)
        if line_match := re.search(r"\(at line (\d+)", cause):
            cause += describe_lookalike_character(text, int(line_match[1]))
        raise BadInput(Diagnostic(f"{display_path} is not valid TOML", cause, "fix that line")) from None
    except RecursionError:
        raise nesting_error from None
    if _is_nested_deeper(values, MAX_NESTING):
        raise nesting_error
    return text, values


def _merge_tables(base: dict[str, Any], overrides: dict[str, Any], table_name: str = "") -> dict[str, Any]:
    """Return `base` with `overrides` applied. Tables merge recursively, and `false` removes a table."""
    merged = dict(base)
    for key, value in overrides.items():
        is_base_table = isinstance(base.get(key), dict)
        if is_base_table and value is False:
            del merged[key]
        # An input is replaced and not merged, so that a new path does not inherit the old pin.
        elif is_base_table and isinstance(value, dict) and table_name != "inputs":
            merged[key] = _merge_tables(base[key], value, key)
        else:
            merged[key] = value
    return merged


class _KeyMatch(NamedTuple):
    key_count: int
    line_number: int


@lru_cache
def _find_key_line(text: str, keys: tuple[str, ...]) -> _KeyMatch:
    """Return the first line that defines the longest prefix of `keys`, or zeros. `tomllib` reports no positions."""
    best_match = _KeyMatch(0, 0)
    for line_number, line_keys in _list_key_lines(text):
        key_count = min(len(line_keys), len(keys))
        if key_count > best_match.key_count and line_keys[:key_count] == keys[:key_count]:
            best_match = _KeyMatch(key_count, line_number)
    return best_match


@lru_cache(maxsize=8)
def _list_key_lines(text: str) -> list[tuple[int, tuple[str, ...]]]:
    """Return the line number and key path of each header and assignment. All errors in a file share one scan."""
    table_keys: list[str] = []
    key_lines = []
    for line_number, line in enumerate(text.split("\n"), 1):
        match = re.match(_HEADER_OR_ASSIGNMENT, line)
        if not match:
            continue
        if match["header"]:
            table_keys = _split_dotted_key(match["header"])
            line_keys = table_keys
        else:
            line_keys = table_keys + _split_dotted_key(match["key"])
        key_lines.append((line_number, tuple(line_keys)))
    return key_lines


def _split_dotted_key(dotted_key: str) -> list[str]:
    return [key.strip("\"'") for key in re.findall(_KEY, dotted_key)]


def _describe_value(value: Any) -> str:
    return _TYPE_NAMES[type(value)] if isinstance(value, dict | list) else repr(value)


def _is_nested_deeper(value: Any, max_depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return max_depth == 0 or any(_is_nested_deeper(item, max_depth - 1) for item in items)
