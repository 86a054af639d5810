"""Selects the files of a snapshot that count towards a source hash, and computes that hash."""

from __future__ import annotations

import fnmatch
import posixpath
import re
from collections.abc import Iterable

from ledger.source.manifest import ManifestEntry
from ledger.store.files import hash_bytes

_LATEX_SUFFIXES = (
    *(".tex", ".bib", ".bst", ".cls", ".sty", ".aux", ".bbl", ".blg"),
    *(".toc", ".fls", ".fdb_latexmk", ".synctex.gz"),
)
# These are LaTeX's output only beside a .tex file with the same stem.
_LATEX_OUTPUT_SUFFIXES = (".pdf", ".log", ".out")

_WILDCARD = r"(\*\*/|\*\*|\*|\?|\[\w[\w-]*\])"
_WILDCARD_REGEXES = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

# Private-use code points represent wildcard characters that must match literally.
_PRIVATE_USE_OFFSET = 0xF0000
_MASK_WILDCARDS = {ord(character): _PRIVATE_USE_OFFSET + ord(character) for character in "*?["}
_UNMASK_WILDCARDS = {masked: re.escape(chr(original)) for original, masked in _MASK_WILDCARDS.items()}


def is_study_file(path: str) -> bool:
    """Return whether `path` is named like a study file or a table's query, which no source hash includes."""
    return path == "study.toml" or path.endswith(("/study.toml", ".study.toml", ".table.sql"))


def compile_path_pattern(pattern: str, base_directory: str) -> re.Pattern[str]:
    """Return a regex whose `fullmatch` selects the paths that the glob `pattern` names, relative to `base_directory`.

    `*` and `?` do not match `/`, `[ab]` is a character class, and `**` spans directories. A pattern that matches a
    directory selects every file under it.
    """
    full_pattern = posixpath.normpath(posixpath.join(base_directory.translate(_MASK_WILDCARDS), pattern))
    regex = _translate_glob("**" if full_pattern == "." else full_pattern)
    return re.compile(f"{regex.translate(_UNMASK_WILDCARDS)}(?:/.*)?", re.DOTALL)


def select_source_entries(
    entries: list[ManifestEntry], patterns: list[str] | None = None, study_path: str = ""
) -> list[ManifestEntry]:
    """Return the `entries` that the `source` patterns of the study file at `study_path` select.

    A pattern that starts with `!` excludes files. Without any other pattern, all files are included. Documentation is
    selected only by a pattern that itself names documentation, and study files are never selected.
    """
    study_directory = posixpath.dirname(study_path)
    docs_prefixes = ("docs/", posixpath.join(study_directory, "docs/"))
    latex_stems = [entry.path.removesuffix(".tex") for entry in entries if entry.path.endswith(".tex")]
    latex_outputs = {stem + suffix for stem in latex_stems for suffix in _LATEX_OUTPUT_SUFFIXES}

    def is_documentation(path: str) -> bool:
        if path.startswith(docs_prefixes) or path.endswith(_LATEX_SUFFIXES) or path in latex_outputs:
            return True
        # A .gitignore affects the hash only through the files that it includes or excludes.
        return path.rpartition("/")[2].startswith(("README", ".gitignore"))

    include_patterns = [pattern for pattern in patterns or [] if not pattern.startswith("!")]
    exclude_patterns = [pattern[1:] for pattern in patterns or [] if pattern.startswith("!")]
    candidates = [entry.path for entry in entries if entry.path != study_path and not is_study_file(entry.path)]

    selected_paths = set() if include_patterns else {path for path in candidates if not is_documentation(path)}
    for pattern in include_patterns:
        full_pattern = posixpath.normpath(posixpath.join(study_directory, pattern))
        names_documentation = is_documentation(full_pattern) or f"{full_pattern}/" in docs_prefixes
        matches = filter(compile_path_pattern(pattern, study_directory).fullmatch, candidates)
        selected_paths.update(path for path in matches if names_documentation or not is_documentation(path))
    for pattern in exclude_patterns:
        regex = compile_path_pattern(pattern, study_directory)
        selected_paths = {path for path in selected_paths if not regex.fullmatch(path)}
    return [entry for entry in entries if entry.path in selected_paths]


def compute_source_hash(entries: Iterable[ManifestEntry]) -> str:
    """Return the hash of the paths, modes and content of `entries`. Committing the same files does not change it."""
    lines = "".join([f"{entry.mode} {entry.blake3} {entry.path}\0" for entry in entries])
    return hash_bytes(lines.encode(errors="surrogateescape"))


def _translate_glob(pattern: str) -> str:
    regex_parts = [""]
    for index, token in enumerate(re.split(_WILDCARD, pattern)):
        is_literal = index % 2 == 0
        if is_literal:
            regex_part = re.escape(token)
        elif token in _WILDCARD_REGEXES:
            regex_part = _WILDCARD_REGEXES[token]
        else:
            # `translate` accepts a reversed range such as [z-a]. Its result ends with a two-character anchor.
            regex_part = fnmatch.translate(token)[:-2]
        # A repeated `**` matches nothing more, and would multiply the time of a failed match.
        is_redundant = token.startswith("**") and regex_part == regex_parts[-1]
        if regex_part and not is_redundant:
            regex_parts.append(regex_part)
    return "".join(regex_parts)
