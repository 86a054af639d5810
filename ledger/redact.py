"""Finds secrets in text, configs, command lines and files, and redacts them before they are stored."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

REDACTION_MARKER = "[redacted]"

_SECRET_NAME_SUFFIX = (
    r"(?:(?:api|access|secret|private|auth|wandb|license)[_-]?key(?:[_-]?id)?|secret|password|passwd"
    r"|passphrase|credentials?|authorization|webhook(?:[_-]?url)?"
    # A tokenizer's special symbols are settings, not credentials.
    r"|(?<!bos_)(?<!eos_)(?<!pad_)(?<!unk_)(?<!cls_)(?<!sep_)(?<!mask_)token)"
)
_SECRET_VARIABLE_SUFFIX = r"_(?:KEY|PAT|PASS|PWD|AUTH)|_(?:SECRET|TOKEN|PASSWORD)_\w+"

# In every pattern below, group 1 is the secret. A token format is tried only on lines that contain one of its keywords.
_TOKEN_FORMATS = (
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"\b(gh[pousr]_[A-Za-z0-9]{20,})"),
    (("github_pat_", "glpat-", "wandb_v1_"), r"\b((?:github_pat_|glpat-|wandb_v1_)[\w-]{20,})"),
    (("hf_",), r"\b(hf_[A-Za-z0-9]{30,})"),
    (("sk-",), r"(?<![\w-])(sk-[\w-]{20,})"),
    (("xox",), r"\b(xox[abeprs]-[\w-]{10,})"),
    (("akia", "asia"), r"\b(A[KS]IA[A-Z0-9]{16})\b"),
    (("aiza",), r"\b(AIza[\w-]{35})"),
    (("eyj",), r"(?<![\w-])(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})"),
    (("hooks.slack.com",), r"hooks\.slack\.com/services/([\w/]{20,})"),
    (("bearer ",), r"(?i)\bbearer ([\w.~+/=-]{16,})"),
    (("authorization",), r"(?i)authorization[\"']?: *[\"']?(?:basic|bearer|token) ([\w.~+/=-]{4,})"),
    (("://",), r"://(?!git@)((?![{$\[])[^\s/@\"':]{0,256}:(?![{$\[])[^\s/\"']{1,512}|[\w-]{16,512})@"),
)
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY-----((?:[\w+/=\s:,\\]|-(?!--)){16,})"
_SECRET_NAME_KEYWORDS = (
    *("key", "secret", "passw", "passphrase", "credential"),
    *("webhook", "token", "authorization", "login"),
)
_ASSIGNMENT = rf"(?i){_SECRET_NAME_SUFFIX}[\"']?[ \t]{{0,8}}[=:][ \t]{{0,8}}"
_NOT_TEMPLATE_OR_SCALAR = r"(?![{$\[=]|(?:[-+.\deE]{1,12}|true|false|none|null)(?![^\s\"',;)}]))"
# A probable token shortly after a secret's name: `os.environ["X_TOKEN"] = "…"`, `ENV X_TOKEN …`, `wandb login …`.
_PROBABLE_TOKEN = r"((?=(?:[a-z_+=-]{0,256}\d){2})(?=[\w+=-]{0,256}[a-z])[\w+=-]{12,256})(?![\w+/.(-])"
_NAME_AND_GAP = rf"(?i)(?:{_SECRET_NAME_SUFFIX}|wandb.login)(?![a-z0-9_])[^\n]{{0,40}}?"
_TOKEN_NEAR_NAME_PATTERNS = (
    rf"{_NAME_AND_GAP}[\"']{_PROBABLE_TOKEN}\\?[\"']",
    # A W&B key has 40 hex digits, and its parameter is named only `key`.
    r"(?i)\bkey[\"']? ?[=:] ?\\?[\"']?([0-9a-f]{40})\b",
)
_UNQUOTED_TOKEN_AFTER_NAME = (
    rf"(?i)(?:{_SECRET_NAME_SUFFIX}|wandb login(?: --\w+)?)(?:[ \t]{{1,8}}|:-){_PROBABLE_TOKEN}"
)
_YAML_NAME_VALUE_PAIR = (
    rf"(?i)name: *[\"']?\w{{0,64}}{_SECRET_NAME_SUFFIX}[\"']?\s+value: *[\"']?(?![{{$\[])([^\s\"']+)"
)
_TEXT_PATTERNS = (
    *_TOKEN_NEAR_NAME_PATTERNS,
    _UNQUOTED_TOKEN_AFTER_NAME,
    rf"{_ASSIGNMENT}\"{_NOT_TEMPLATE_OR_SCALAR}([^\"\n]+)\"",
    rf"{_ASSIGNMENT}'{_NOT_TEMPLATE_OR_SCALAR}([^'\n]+)'",
    rf"{_ASSIGNMENT}{_NOT_TEMPLATE_OR_SCALAR}([^\s\"',;&)}}]+)",
    rf"(?i)--[\w.-]{{0,64}}?{_SECRET_NAME_SUFFIX}[\"', ]{{1,8}}+(?!-){_NOT_TEMPLATE_OR_SCALAR}([^\s\"']+)",
)
# Source code often assigns to such names, so in a file the value must also contain both digits and letters.
_ALPHANUMERIC_VALUE = r"((?=[\w+/=.-]{0,256}\d)(?=[\w+/=.-]{0,256}[a-z])[\w+/=.-]{8,256})"
_QUOTED_FILE_ASSIGNMENT = rf"{_ASSIGNMENT}[\"']{_ALPHANUMERIC_VALUE}[\"']"
_UNQUOTED_FILE_ASSIGNMENT = rf"{_ASSIGNMENT}{_ALPHANUMERIC_VALUE}(?=\s|$)"
_PYTHON_FILE_PATTERNS = (_QUOTED_FILE_ASSIGNMENT, *_TOKEN_NEAR_NAME_PATTERNS, _UNQUOTED_TOKEN_AFTER_NAME)
_OTHER_FILE_PATTERNS = (*_PYTHON_FILE_PATTERNS, _UNQUOTED_FILE_ASSIGNMENT)

_CREDENTIAL_FILE = (
    r"(?:^|/)(?:\.env(?:\.(?!example$|sample$|template$)[^/]*)?|[^/]*\.env|\.envrc|[._]netrc|\.pypirc|\.npmrc"
    r"|\.git-credentials|\.pgpass|\.s3cfg|id_(?:rsa|dsa|ecdsa|ed25519)|[^/]*\.(?:pem|key|p12|pfx)"
    r"|\.?(?:credentials|secrets?|token)(?:\.(?:json|ya?ml|toml|txt|ini))?"
    r"|[\w.-]*(?:(?:api|wandb|hf|access|secret)[_-]?(?:key|token)|[_-](?:token|password))(?:\.txt)?"
    r"|service[-_]account[^/]*\.json|\.(?:ssh|aws|gnupg|kube|docker)/.*)$"
)


def is_credential_file(path: str) -> bool:
    """Return whether `path` has the name of a file that usually contains credentials."""
    return re.search(_CREDENTIAL_FILE, path, re.IGNORECASE) is not None


class Redactor:
    """Replaces secrets by a marker. It registers each named secret, so that it also finds the value without a name."""

    def __init__(self) -> None:
        # Immutable, since other threads iterate over it.
        self._known_secrets: frozenset[str] = frozenset()

    def get_marker(self, secret: str) -> str:
        """Return the text that replaces `secret`."""
        return REDACTION_MARKER

    def register_secrets(self, secrets: Iterable[str]) -> None:
        """Redact `secrets` wherever they occur from now on, except for short values, plain words and paths."""
        self._known_secrets |= frozenset(filter(_is_distinctive, secrets))

    def register_environment(self, variables: Iterable[tuple[str, str]]) -> None:
        """Register the value of each `(name, value)` in `variables` whose name denotes a secret."""
        self.register_secrets(value for name, value in variables if _is_secret_name(name))

    def register_dotenv(self, directory: Path) -> None:
        """Register the secrets in the `.env` file of `directory`, which a command may load and then print."""
        path = directory / ".env"
        if os.access(path, os.R_OK) and path.is_file():
            text = path.read_text("utf-8-sig", errors="replace")
            self.register_environment(re.findall(r"(?m)^(?:export )?(\w+) *= *[\"']?([^\s\"']+)", text))

    def redact_text(self, text: str) -> str:
        """Return `text` with its secrets redacted."""
        return self._redact(text, _TEXT_PATTERNS)

    def redact_bytes(self, content: bytes) -> bytes:
        """Return `content` redacted as by `redact_text`. Invalid UTF-8 is preserved."""
        return self.redact_text(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def redact_file(self, path: str, content: bytes) -> bytes:
        """Return the redacted `content` of the file at `path`: the same object if it is binary or has no secret."""
        if b"\0" in content[:8192]:
            return content
        text = content.decode(errors="surrogateescape")
        redacted_text = self._redact(text, _PYTHON_FILE_PATTERNS if path.endswith(".py") else _OTHER_FILE_PATTERNS)
        return content if redacted_text == text else redacted_text.encode(errors="surrogateescape")

    def redact_command(self, arguments: Iterable[str]) -> list[str]:
        """Return `arguments` with their secrets redacted, including the value that follows a flag such as `--token`."""
        redacted_arguments = []
        previous_flag = ""
        is_wandb_login = False
        for argument in arguments:
            name, equals_sign, value = argument.partition("=")
            if previous_flag and not argument.startswith("-"):
                redacted_arguments.append(self.redact_data(argument, previous_flag))
            elif equals_sign and _is_secret_name(name):
                redacted_arguments.append(f"{name}={self.redact_data(value, name)}")
            else:
                redacted_arguments.append(self.redact_text(argument))

            if argument == "login" and os.path.basename(redacted_arguments[0]) == "wandb":
                is_wandb_login = True
            if is_wandb_login:
                previous_flag = "wandb_key"  # Any later positional argument may be the key.
            else:
                previous_flag = argument if argument.startswith("-") and not equals_sign else ""
        return redacted_arguments

    def redact_data(self, value: Any, name: str = "") -> Any:
        """Return a copy of the JSON-like `value`, whose key is `name`, with its secret strings redacted."""
        if isinstance(value, Mapping):
            if _is_secret_name(name):
                return {key: self.redact_data(item, name) for key, item in value.items()}
            # Nested keys are joined, so that `wandb: {key: …}` is found like `wandb_key`.
            return {key: self.redact_data(item, f"{name[-16:]}_{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact_data(item, name) for item in value]
        if not isinstance(value, str):
            return value
        if value and _is_secret_name(name) and not _is_placeholder_or_marker(value):
            self.register_secrets([value])
            return self.get_marker(value)
        return self.redact_text(value)

    def _redact(self, text: str, name_patterns: Sequence[str]) -> str:
        """Redact known secrets, known token formats, and the matches of `name_patterns`."""
        # Longer secrets come first, since one may contain another.
        for secret in sorted(self._known_secrets, key=lambda secret: (-len(secret), secret)):
            if secret in text:
                text = text.replace(secret, self.get_marker(secret))
        # These two patterns span lines.
        if "PRIVATE KEY-----" in text:
            text = re.sub(_PRIVATE_KEY, self._redact_match, text)
        if "value:" in text:
            text = re.sub(_YAML_NAME_VALUE_PAIR, self._redact_match, text)

        parts: list[str] = []
        offset = 0
        for (start, end), patterns in sorted(_select_line_patterns(text, name_patterns).items()):
            line = text[start:end]
            for pattern in patterns:
                line = re.sub(pattern, self._redact_match, line)
            parts += text[offset:start], line
            offset = end
        return "".join(parts) + text[offset:]

    def _redact_match(self, match: re.Match[str]) -> str:
        secret_start = match.start(1) - match.start()
        secret_end = match.end(1) - match.start()
        return match[0][:secret_start] + self.get_marker(match[1]) + match[0][secret_end:]


def _select_line_patterns(text: str, name_patterns: Sequence[str]) -> dict[tuple[int, int], list[str]]:
    """Return the patterns to try on each line that contains a keyword, by the line's span in `text`.

    Substring searches are many times faster than running every pattern on the whole text.
    """
    # Unlike `str.lower`, this preserves every character's index.
    lowercase_text = text.encode("ascii", "replace").lower().decode()
    patterns_by_span: dict[tuple[int, int], list[str]] = defaultdict(list)
    for keywords, pattern in _TOKEN_FORMATS:
        for span in _find_keyword_lines(keywords, lowercase_text):
            patterns_by_span[span].append(pattern)
    for span in _find_keyword_lines(_SECRET_NAME_KEYWORDS, lowercase_text):
        patterns_by_span[span] += name_patterns
    return patterns_by_span


def _find_keyword_lines(keywords: Iterable[str], text: str) -> set[tuple[int, int]]:
    """Return the span of each line of `text` that contains one of `keywords`."""
    spans = set()
    for keyword in keywords:
        if keyword not in text:
            continue
        line_end = 0
        while (index := text.find(keyword, line_end)) >= 0:
            line_start = text.rfind("\n", 0, index) + 1
            line_end = text.find("\n", index) + 1 or len(text)
            spans.add((line_start, line_end))
    return spans


def _is_secret_name(name: str) -> bool:
    return re.search(rf"(?i:{_SECRET_NAME_SUFFIX})$|(?:{_SECRET_VARIABLE_SUFFIX})$", name) is not None


def _is_placeholder_or_marker(value: str) -> bool:
    return re.fullmatch(r"\{[\w.-]+\}|\[redacted.*\]", value) is not None


def _is_distinctive(secret: str) -> bool:
    """Return False for a short value, a plain word or a path, since redacting all its occurrences would be wrong."""
    is_plain_word = secret.isalpha() and secret.islower() and len(secret) < 12
    if len(secret) < 6 or is_plain_word:
        return False
    return not (secret.startswith("/") and os.path.exists(secret))
