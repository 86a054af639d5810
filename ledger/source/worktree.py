"""Lists a worktree's files and reads its git state. No git command here modifies the index, stash or worktree."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple, TypedDict

from ledger.errors import BadInput, Diagnostic
from ledger.redact import Redactor
from ledger.store.layout import find_git_root

MAX_FILES_WITHOUT_GIT = 20_000

_EXTENSION_MODULE_SUFFIX = r"\.(?:so(?:\.\d+)*|pyd|dylib)$"
_SUBMODULE_MODE = "160000"


class FileListing(NamedTuple):
    """The relative paths under a directory, by their status in git."""

    tracked: list[str]
    untracked: list[str]
    ignored: list[str]
    """A directory ends in a slash, and its files are not listed."""


class GitState(TypedDict):
    """The `git` blob of a run or freeze. It is informational: no hash depends on it."""

    commit: str | None
    branch: str | None
    dirty: bool
    remotes: dict[str, str]
    note: str | None


def list_files(root: Path) -> FileListing:
    """Return the paths under `root`, including those in submodules and nested repositories.

    Raise `BadInput` if git fails, or if there are over `MAX_FILES_WITHOUT_GIT` files that no repository covers.
    """
    if find_git_root(root) is None:
        return _list_files_without_git(root)
    files_output, ignored_output = _run_git_commands(
        root,
        ["ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard"],
        ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"],
        check=True,
    )
    is_root_ignored = ignored_output.startswith("./\0") or (not files_output and not (root / ".git").exists())
    if is_root_ignored:
        return _list_files_without_git(root)

    listing = FileListing([], [], [])
    nested_repositories = []
    # A record is "? PATH" if it is untracked, and otherwise "TAG MODE OBJECT STAGE\tPATH".
    for record in files_output.split("\0")[:-1]:
        if record[0] == "?":
            if record.endswith("/"):
                nested_repositories.append(record[2:])
            else:
                listing.untracked.append(record[2:])
        elif record.startswith(_SUBMODULE_MODE, 2):
            nested_repositories.append(record.partition("\t")[2] + "/")
        else:
            listing.tracked.append(record.partition("\t")[2])
    for path in ignored_output.split("\0")[:-1]:
        # Git ignores an extension module that was built in place, but the command imports it.
        if re.search(_EXTENSION_MODULE_SUFFIX, path):
            listing.untracked.append(path)
        else:
            listing.ignored.append(path)
    for directory in dict.fromkeys(nested_repositories):
        if (root / directory / ".git").exists():
            for paths, nested_paths in zip(listing, list_files(root / directory), strict=True):
                paths.extend(directory + path for path in nested_paths)
    return listing


def read_git_state(root: Path, redactor: Redactor) -> GitState:
    """Return the commit, branch and remotes of the worktree at `root`. Credentials are removed from the URLs."""
    if find_git_root(root) is None:
        return GitState(commit=None, branch=None, dirty=True, remotes={}, note="not a git repository")
    status_output, remotes_output = _run_git_commands(
        root, ["status", "--porcelain=v2", "--branch"], ["config", "--get-regexp", r"^remote\..*\.url$"]
    )
    headers = dict(re.findall(r"(?m)^# branch\.(oid|head) (.*)$", status_output))
    commit = None if headers.get("oid") == "(initial)" else headers.get("oid")
    has_changes = re.search(r"(?m)^[^#\n]", status_output) is not None
    remotes = {}
    for name, url in re.findall(r"(?m)^remote\.(.*)\.url (.*)$", remotes_output):
        url_without_user = re.sub(r"^(\w+://)[^/]*@", r"\1", url)
        remotes[name] = redactor.redact_text(url_without_user)
    return GitState(
        commit=commit,
        branch=headers.get("head"),
        dirty=commit is None or has_changes,
        remotes=remotes,
        note=None if commit else "the repository has no commit",
    )


def is_python_environment(directory: str | Path) -> bool:
    """Return whether `directory` is a virtual environment or a conda environment."""
    return os.path.exists(f"{directory}/pyvenv.cfg") or os.path.exists(f"{directory}/conda-meta")


def _run_git_commands(root: Path, *commands: list[str], check: bool = False) -> list[str]:
    """Run `commands` concurrently, and return the stdout of each. With `check`, raise `BadInput` if one fails."""
    processes = [_start_git(root, command) for command in commands]
    outputs = []
    for process in processes:
        stdout, stderr = process.communicate()
        if check and process.returncode:
            cause = os.fsdecode(stderr).strip()
            raise BadInput(Diagnostic(f"git cannot read {root}", cause, "make `git status` work there"))
        outputs.append(os.fsdecode(stdout))
    return outputs


def _start_git(root: Path, arguments: list[str]) -> subprocess.Popen[bytes]:
    # GitPython is not used here, since importing it would take over a third of the time of `ledger.start`.
    try:
        return subprocess.Popen(
            ["git", "--no-optional-locks", *arguments],
            cwd=root,
            env={**os.environ, "LANGUAGE": "C", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except FileNotFoundError as error:
        cause = f"{error.strerror}: {error.filename}"
        raise BadInput(Diagnostic(f"cannot run git in {root}", cause, "install git, and add it to PATH")) from None


def _list_files_without_git(root: Path) -> FileListing:
    """List all files as untracked. Hidden directories and Python environments count as ignored."""
    listing = FileListing([], [], [])
    for directory, subdirectory_names, file_names in os.walk(root):
        prefix = "" if directory == str(root) else os.path.relpath(directory, root) + "/"
        for name in list(subdirectory_names):
            if os.path.islink(f"{directory}/{name}"):
                file_names.append(name)
            elif name.startswith(".") or is_python_environment(f"{directory}/{name}"):
                subdirectory_names.remove(name)
                listing.ignored.append(f"{prefix}{name}/")
        listing.untracked.extend(prefix + name for name in file_names)
        if len(listing.untracked) > MAX_FILES_WITHOUT_GIT:
            raise BadInput(
                Diagnostic(
                    f"cannot snapshot {root}",
                    f"it has over {MAX_FILES_WITHOUT_GIT:,} files, and no git repository that defines which are source",
                    "change to the project's directory, or run `git init` and write a .gitignore",
                )
            )
    return listing
