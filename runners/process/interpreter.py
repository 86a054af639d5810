"""Finds the Python that a command will use, and the code outside the snapshot that it can import."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from ledger.source.environment import Interpreter
from ledger.source.stat_cache import format_stat_signature
from ledger.store.files import list_directory
from ledger.store.layout import find_git_root

# The directory that contains the package `ledger`: a checkout, or site-packages.
_GATEBOOK_ROOT = Path(__file__).parents[2].resolve().parent
_PYTHON_NAME = r"(?:python|pypy)[\d.]*t?"

# It runs in any Python version. The empty first and last fields separate the others from any startup output.
_PROBE_SCRIPT = (
    "import site, sys; sys.stdout.write('\\0'.join(['', sys.executable, sys.version.split()[0], sys.prefix,"
    " getattr(sys, 'base_prefix', sys.prefix), getattr(site, 'USER_SITE', None) or ''] + sys.path + ['']))"
)


class PythonEnvironment(NamedTuple):
    """An interpreter, and the editable code that it can import."""

    interpreter: Interpreter
    editable_roots: dict[str, Path]
    """By name: the editable installs, and the directories of a git worktree that are on the import path."""


class _ProbeResult(NamedTuple):
    executable: str
    version: str
    prefixes: tuple[str, str]
    user_site: str
    sys_path: list[str]


class _CachedProbe(NamedTuple):
    result: _ProbeResult
    environment: dict[str, str]
    signatures: dict[str, str | None]
    """The stat signature of each path that the result depends on, or None if it did not exist."""


# A probe starts a process, so it is cached: by executable, `PYTHONPATH` and working directory.
_probe_cache: dict[tuple[str, str, Path], _CachedProbe] = {}


def build_command_environment(study_directory: Path, root: Path) -> dict[str, str]:
    """Return this process's environment, adapted for a command that starts in a copy of `study_directory`.

    `root` is the root of the source tree that contains `study_directory`.
    """
    environment = dict(os.environ)
    # The runner's directory comes last, so that `python` is found even if no environment was activated.
    environment["PATH"] = os.pathsep.join([environment.get("PATH", os.defpath), os.path.dirname(sys.executable)])
    ancestors = [path for path in (study_directory, *study_directory.parents) if path.is_relative_to(root)]
    project_directories = [path for path in ancestors if (path / "pyproject.toml").is_file()]
    if project_directories:
        environment["UV_PROJECT_ENVIRONMENT"] = _find_uv_environment(project_directories, environment)
        # A sync would point the user's editable install at the copy.
        environment["UV_NO_SYNC"] = "1"
    return environment


def add_startup_hook(environment: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `environment` in which every Python process loads `startup/sitecustomize.py`."""
    import_paths = [str(Path(__file__).with_name("startup"))]
    if environment.get("PYTHONPATH"):
        import_paths.append(environment["PYTHONPATH"])
    # The hook's settings from an enclosing run do not apply to this run.
    inherited = {name: value for name, value in environment.items() if not name.startswith("LEDGER_RUN_")}
    return {**inherited, "PYTHONPATH": os.pathsep.join(import_paths)}


def find_python(
    command: list[str], environment: Mapping[str, str], working_directory: Path
) -> PythonEnvironment | None:
    """Return the Python that `command` will use, or None if none can be found and started.

    That is the program itself, uv's environment, or the program's `#!` line, and otherwise `python` on the `PATH`.
    """
    executable = _find_python_executable(command[0], environment, working_directory)
    if executable is None:
        return None
    probe = _get_probe_result(executable, environment.get("PYTHONPATH", ""), working_directory)
    if probe is None:
        return None
    import_paths = [path for path in probe.sys_path if os.path.isdir(path)]
    interpreter = Interpreter(probe.executable, probe.version, import_paths)
    return PythonEnvironment(interpreter, _find_editable_roots(import_paths, probe.prefixes))


def _find_uv_environment(project_directories: list[Path], environment: Mapping[str, str]) -> str:
    """Return the nearest project environment that exists, or else the active one, or else uv's default path."""
    name = environment.get("UV_PROJECT_ENVIRONMENT", ".venv")
    for directory in project_directories:
        if (directory / name).is_dir():
            return str(directory / name)
    return environment.get("VIRTUAL_ENV", str(project_directories[0] / name))


def _find_python_executable(program: str, environment: Mapping[str, str], working_directory: Path) -> str | None:
    def resolve_program(name: str) -> str | None:
        return shutil.which(str(working_directory / name) if "/" in name else name, path=environment.get("PATH"))

    program_name = os.path.basename(program)
    if re.fullmatch(_PYTHON_NAME, program_name):
        return resolve_program(program)
    if program_name == "uv" and "UV_PROJECT_ENVIRONMENT" in environment:
        preferred_python: str | None = f"{environment['UV_PROJECT_ENVIRONMENT']}/bin/python"
    else:
        preferred_python = _read_shebang_python(resolve_program(program))
    for candidate in (preferred_python, "python", "python3"):
        if candidate and (executable := resolve_program(candidate)):
            return executable
    return None


def _read_shebang_python(script_path: str | None) -> str | None:
    """Return the Python that the `#!` line of `script_path` names, or None."""
    if script_path is None or not os.access(script_path, os.R_OK):
        return None
    with open(script_path, "rb") as script:
        match = re.match(rf"#! *(?:\S*env +)?(\S*{_PYTHON_NAME})\s", os.fsdecode(script.read(512)))
    return match[1] if match else None


def _get_probe_result(executable: str, python_path: str, working_directory: Path) -> _ProbeResult | None:
    """Return the result of probing `executable`. The cache is used only if nothing that it depends on has changed."""
    key = (executable, python_path, working_directory)
    environment = {**os.environ, "PYTHONPATH": python_path}
    cached = _probe_cache.get(key)
    if cached and cached.environment == environment and cached.signatures == _read_signatures(cached.signatures):
        return cached.result
    result = _run_probe(executable, environment, working_directory)
    if result is not None:
        signatures = _read_signatures([executable, *_list_probe_dependencies(result)])
        _probe_cache[key] = _CachedProbe(result, environment, signatures)
    return result


def _run_probe(executable: str, environment: dict[str, str], working_directory: Path) -> _ProbeResult | None:
    try:
        process = subprocess.run(
            [executable, "-B", "-c", _PROBE_SCRIPT],
            env=environment,
            cwd=working_directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )
        fields = os.fsdecode(process.stdout).split("\0")[1:-1]
        real_executable, version, prefix, base_prefix, user_site, *sys_path = fields
    except (OSError, ValueError, subprocess.CalledProcessError):
        return None
    return _ProbeResult(real_executable, version, (prefix, base_prefix), user_site, sys_path)


def _list_probe_dependencies(probe: _ProbeResult) -> list[str]:
    """Return the paths whose creation, modification or removal can change `probe`. An install modifies a directory."""
    paths = [probe.executable, f"{probe.prefixes[0]}/pyvenv.cfg", probe.user_site, *probe.sys_path]
    for directory in filter(os.path.isdir, probe.sys_path):
        for name in list_directory(directory):
            if name.endswith(".pth"):
                pth_path = Path(directory, name)
                paths.append(str(pth_path))
                # A directory that a .pth file names is on `sys.path` only while it exists.
                with suppress(OSError):
                    lines = os.fsdecode(pth_path.read_bytes()).splitlines()
                    paths += (os.path.join(directory, line.rstrip()) for line in lines)
    return paths


def _read_signatures(paths: Iterable[str]) -> dict[str, str | None]:
    signatures: dict[str, str | None] = {}
    for path in paths:
        try:
            signatures[path] = format_stat_signature(os.stat(path))
        except (OSError, ValueError):
            signatures[path] = None
    return signatures


def _find_editable_roots(import_paths: list[str], prefixes: Iterable[str]) -> dict[str, Path]:
    roots: dict[str, Path] = {}
    for import_path in import_paths:
        roots |= _find_editable_installs(import_path)
    library_directories = [Path(prefix, "lib").resolve() for prefix in prefixes]
    for import_path in import_paths:
        directory = Path(import_path).resolve()
        is_covered = any(directory.is_relative_to(root) for root in (*library_directories, *roots.values()))
        if not is_covered and not directory.name.endswith("-packages") and find_git_root(directory):
            roots[f"{directory.parent.name}/{directory.name}"] = directory
    # Gatebook itself is not part of a run's source, so that upgrading it does not make evidence stale.
    return {name: root for name, root in roots.items() if not root.is_relative_to(_GATEBOOK_ROOT)}


def _find_editable_installs(site_directory: str) -> dict[str, Path]:
    """Return the source directory of each editable install in `site_directory`, by distribution name."""
    roots = {}
    for name in list_directory(site_directory):
        metadata_path = f"{site_directory}/{name}/direct_url.json"
        if name.endswith(".dist-info") and os.path.exists(metadata_path):
            direct_url = json.loads(Path(metadata_path).read_bytes())
            root = Path(unquote(urlsplit(direct_url["url"]).path))
            if direct_url.get("dir_info", {}).get("editable") and root.is_dir():
                roots[name.partition("-")[0]] = root.resolve()
    return roots
