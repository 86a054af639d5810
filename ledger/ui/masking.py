"""Removes user names, host names and absolute paths from a report's text."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from ledger.sharing.anonymity import IdentityScanner
from ledger.store.layout import Store

_WITHHELD_MARKER = "[withheld]"
_TOKEN = re.compile(r"""[^\s"'`=,;()\[\]{}<>]+""")


class IdentityMask:
    """Masks the identities of this machine, and of the runs that recorded `environments`."""

    def __init__(self, store: Store, environments: Collection[Mapping[str, Any]]) -> None:
        self._scanner = IdentityScanner(store, environments)
        # These prefixes are replaced before the text is split into tokens, since they may contain spaces.
        self._replacements_by_prefix = {f"{store.runs_directory}/": "", f"{store.project_root}/": ""}
        for environment in environments:
            home_directory = environment.get("home") or ""
            if len(home_directory) > 1:
                self._replacements_by_prefix[f"{home_directory}/"] = "~/"
        self._masked_texts: dict[str, str] = {}

    def __call__(self, value: Any) -> Any:
        """Return a masked copy of the JSON-like `value`. Keys are not masked, so they must not be user-supplied."""
        if isinstance(value, str):
            if value not in self._masked_texts:
                self._masked_texts[value] = self._mask_text(value)
            return self._masked_texts[value]
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        return value

    def _has_identity(self, text: str) -> bool:
        return self._scanner.find_in_bytes(text.encode(errors="replace")) is not None

    def _mask_text(self, text: str) -> str:
        if not self._has_identity(text):
            return text
        for prefix, replacement in self._replacements_by_prefix.items():
            if prefix in text:
                text = re.sub(rf"(?<![\w.~-]){re.escape(prefix)}", replacement, text)
        text = _TOKEN.sub(lambda match: self._mask_token(match[0]), text)
        return _WITHHELD_MARKER if self._has_identity(text) else text

    def _mask_token(self, token: str) -> str:
        if not self._has_identity(token):
            return token
        *directory_names, base_name = re.split(r"[/\\]+", token)
        # A file name is informative, so it is kept. A directory's name may be a person's.
        is_file_name = len(directory_names) > 2 and "." in base_name
        return f"…/{base_name}" if is_file_name and not self._has_identity(base_name) else _WITHHELD_MARKER
