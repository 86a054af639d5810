"""Reads the files of a commit from the project's git repository."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from git import Git, GitCommandError

_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")
_TREE_ENTRY = re.compile(r"\d+ blob (\w+) +(\d+)\t([^\0]*)\0")


class MissingGitObjectError(Exception):
    """The repository does not have a commit or a blob."""


class CommitFile(NamedTuple):
    """A file in a commit."""

    path: str
    object_id: str
    size: int


class GitObjectReader:
    """Reads objects without fetching any from a remote. Call `close` to end its `git cat-file` process."""

    def __init__(self, project_root: Path) -> None:
        self._git = Git(project_root)
        self._git.update_environment(GIT_NO_LAZY_FETCH="1")
        self._cat_file_process: Any = None

    def list_commit_files(self, commit: str) -> list[CommitFile]:
        """Return the files in `commit`. Raise `MissingGitObjectError` if the repository does not have it."""
        # The value comes from a run's record, so it must not reach git as an option or a revision expression.
        if not _OBJECT_ID.fullmatch(commit):
            raise MissingGitObjectError(commit)
        try:
            listing = self._git.ls_tree("-r", "-l", "-z", commit)
        except GitCommandError:
            raise MissingGitObjectError(commit) from None
        return [CommitFile(path, object_id, int(size)) for object_id, size, path in _TREE_ENTRY.findall(listing)]

    def read_file(self, file: CommitFile) -> bytes:
        """Return the content of `file`. Raise `MissingGitObjectError` if the repository does not have it."""
        # GitPython's `get_object_data` is not used: its recent releases pass `-Z`, which requires git 2.42.
        if self._cat_file_process is None:
            self._cat_file_process = self._git.cat_file("--batch", istream=subprocess.PIPE, as_process=True)
        process = self._cat_file_process
        process.stdin.write(f"{file.object_id}\n".encode())
        process.stdin.flush()
        # The response is "<id> blob <size>", the content and a newline, or else "<id> missing".
        if process.stdout.readline().split()[1:2] != [b"blob"]:
            self.close()
            raise MissingGitObjectError(file.object_id)
        content: bytes = process.stdout.read(file.size + 1)
        return content[:-1]

    def close(self) -> None:
        """End the `git cat-file` process, if there is one."""
        if self._cat_file_process is not None:
            self._cat_file_process.communicate()
            self._cat_file_process = None
