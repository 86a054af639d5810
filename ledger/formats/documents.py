"""Reads an untrusted YAML or JSON file as plain data. No tag is executed, and the result's size is bounded.

A `ValueError` from this module never quotes the file's content, which may include secrets.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ledger.errors import describe_lookalike_character
from ledger.formats.json_report import NESTING_ERROR, load_json
from ledger.source.inputs import is_lfs_pointer
from ledger.store.point_writer import MAX_NESTING

MAX_DOCUMENT_BYTES = 16 << 20
MAX_VALUES = 1_000_000

_STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"
_PLAIN_COLLECTION_TYPES = ("seq", "map", "python/tuple", "python/list", "python/dict")
_PLAIN_TAGS = (None, "!", *(_STANDARD_TAG_PREFIX + name for name in _PLAIN_COLLECTION_TYPES))
# PyYAML parses 1e-5 as a string. YAML 1.2, JSON and OmegaConf parse it as a number.
_SCIENTIFIC_NOTATION = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+", re.ASCII)
# No config has a longer number, and PyYAML takes quadratic time to parse some.
_MAX_NUMBER_LENGTH = 100


def read_document(path: Path) -> Any:
    """Return the content of the file at `path`: JSON if its suffix is `.json`, and otherwise YAML.

    Raise `ValueError` if it is invalid, too large or a Git LFS pointer.
    """
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise ValueError(f"it is over {MAX_DOCUMENT_BYTES >> 20} MiB")
    if is_lfs_pointer(path):
        raise ValueError("it is a Git LFS pointer")
    content = path.read_bytes()
    return parse_json(content) if path.suffix.lower() == ".json" else parse_yaml(content)


def parse_yaml(content: bytes) -> Any:
    """Return the one YAML document in `content`, or None. Raise `ValueError` if it is invalid or exceeds a limit."""
    try:
        return _YamlParser(content).parse_document()
    except yaml.MarkedYAMLError as error:
        location = _describe_error_line(content, error.problem_mark.line + 1) if error.problem_mark else ""
        raise ValueError(f"it is not YAML: {error.problem}{location}") from None
    except yaml.YAMLError:
        raise ValueError("it is not text in UTF-8 or UTF-16") from None


def parse_json(content: bytes) -> Any:
    """Return the JSON value in `content`. Raise `ValueError` if it is invalid or nests deeper than `MAX_NESTING`."""
    document = load_json(content)
    nodes = [document]
    for _ in range(MAX_NESTING + 1):
        children: list[Any] = []
        for node in nodes:
            if isinstance(node, dict):
                children.extend(node.values())
            elif isinstance(node, list):
                children.extend(node)
        if not children:
            return document
        nodes = children
    raise ValueError(NESTING_ERROR)


def _describe_error_line(content: bytes, line_number: int) -> str:
    lines = content.split(b"\n")
    if line_number <= len(lines) and re.match(rb" *\t", lines[line_number - 1]):
        return f" on line {line_number}; YAML is indented by spaces, not tabs"
    return f" on line {line_number}{describe_lookalike_character(content, line_number)}"


class _Node(NamedTuple):
    """A parsed value, and its size with every alias in it expanded."""

    value: Any
    value_count: int
    character_count: int
    height: int


class _YamlParser:
    """Builds values from PyYAML's events. Its loaders recurse without a limit, and expand merge keys unchecked."""

    def __init__(self, content: bytes) -> None:
        self._loader: Any = yaml.CSafeLoader(content)
        self._nodes_by_anchor: dict[str, _Node] = {}

    def parse_document(self) -> Any:
        """Return the only non-empty document, or None. Raise `ValueError` if there are several."""
        document = None
        while self._loader.check_event():
            if not isinstance(self._loader.get_event(), yaml.DocumentStartEvent):
                continue
            value = self._parse_node(0).value
            if value is None:
                continue
            if document is not None:
                raise ValueError("it contains several YAML documents")
            document = value
        return document

    def _parse_node(self, depth: int) -> _Node:
        event = self._loader.get_event()
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event, depth)
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(self._parse_scalar(event), 1, len(event.value) + len(event.tag or ""), 0)
        else:
            node = self._parse_collection(event, depth)
        if event.anchor:
            self._nodes_by_anchor[event.anchor] = node
        return node

    def _resolve_alias(self, event: Any, depth: int) -> _Node:
        node = self._nodes_by_anchor.get(event.anchor)
        if node is None:
            raise yaml.MarkedYAMLError(problem="an alias without an anchor", problem_mark=event.start_mark)
        if depth + node.height > MAX_NESTING:
            raise ValueError(NESTING_ERROR)
        return node

    def _parse_collection(self, start_event: Any, depth: int) -> _Node:
        if depth >= MAX_NESTING:
            raise ValueError(NESTING_ERROR)
        if anchor := start_event.anchor:
            # JSON has no cycles, so an alias inside the collection that it refers to resolves to this placeholder.
            self._nodes_by_anchor[anchor] = _Node(f"*{anchor}", 1, len(anchor), 0)
        items = []
        value_count = 1
        character_count = len(start_event.tag or "")
        child_height = 0
        while not isinstance(self._loader.peek_event(), yaml.CollectionEndEvent):
            child = self._parse_node(depth + 1)
            items.append(child.value)
            value_count += child.value_count
            character_count += child.character_count
            child_height = max(child_height, child.height)
            if value_count > MAX_VALUES or character_count > MAX_DOCUMENT_BYTES:
                limits = f"{MAX_VALUES:,} values or {MAX_DOCUMENT_BYTES >> 20} MiB"
                raise ValueError(f"with its aliases expanded, it is over {limits}")
        self._loader.get_event()
        value = _build_mapping(items) if isinstance(start_event, yaml.MappingStartEvent) else items
        return _Node(_wrap_tagged_value(start_event.tag, value), value_count, character_count, child_height + 1)

    def _parse_scalar(self, event: Any) -> Any:
        text = event.value
        tag = event.tag
        if tag in (None, "!"):
            is_plain_scalar = event.implicit[0]
            if not is_plain_scalar or len(text) > _MAX_NUMBER_LENGTH:
                return text
            if _SCIENTIFIC_NOTATION.fullmatch(text):
                return float(text)
            tag = self._loader.resolve(yaml.ScalarNode, text, event.implicit)
        type_name = tag.removeprefix(_STANDARD_TAG_PREFIX)
        if type_name in ("null", "bool", "int", "float") and len(text) <= _MAX_NUMBER_LENGTH:
            constructor = self._loader.yaml_constructors[_STANDARD_TAG_PREFIX + type_name]
            try:
                return constructor(self._loader, yaml.ScalarNode(tag, text))
            except (ValueError, LookupError):
                return text
        if type_name.startswith("python/name:"):
            return type_name.removeprefix("python/name:")
        if event.tag is None or type_name == "str":
            return text
        return _wrap_tagged_value(event.tag, text)


def _build_mapping(items: list[Any]) -> dict[str, Any]:
    """Return the mapping of the alternating keys and values in `items`, with merge keys (`<<`) applied."""
    merged_entries: dict[str, Any] = {}
    explicit_entries = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        merge_sources = value if isinstance(value, list) else [value]
        if key == "<<" and all(isinstance(source, dict) for source in merge_sources):
            for source in reversed(merge_sources):
                merged_entries |= source
        elif isinstance(key, str):
            explicit_entries[key] = value
        else:
            # Backslashes are removed, or a key that contains such a key would double in length at each level.
            explicit_entries[json.dumps(key, ensure_ascii=False).replace("\\", "")] = value
    return merged_entries | explicit_entries


def _wrap_tagged_value(tag: str | None, value: Any) -> Any:
    """Return `{tag: value}` for a custom `tag`, and otherwise `value`."""
    if tag in _PLAIN_TAGS:
        return value
    return {str(tag).replace(_STANDARD_TAG_PREFIX, "!!"): value}
