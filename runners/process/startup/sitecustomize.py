"""Runs at the start of every Python process of a run, in any Python version and environment.

In a study, it redirects imports from the live worktree to the run's copy of the source. It also logs the files that the
process opens, for lineage and to tell concurrent runs' files apart; `file_access.py` reads that log.
It may import only the standard library, and must use only syntax that old versions of Python 3 accept.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WORKTREE_ROOT = os.environ.get("LEDGER_RUN_WORKTREE", "")
_COPY_ROOT = os.environ.get("LEDGER_RUN_ROOT", "")
_ACCESS_LOG_PATH = os.environ.get("LEDGER_RUN_TOUCHED", "")
_CHECKPOINT_SUFFIXES = tuple(os.environ.get("LEDGER_RUN_CHECKPOINTS", "").split())
_RANK_VARIABLES = os.environ.get("LEDGER_RUN_RANK_VARIABLES", "").split()
_FORBIDDEN_DIRECTORIES = os.environ.get("LEDGER_RUN_FORBIDDEN", "").split(os.pathsep)
_FORBIDDEN_PREFIXES = tuple(directory + "/" for directory in _FORBIDDEN_DIRECTORIES if directory)

_AUDITED_EVENTS = {"open", "os.mkdir", "os.rename", "ledger.use"}
if _FORBIDDEN_PREFIXES:
    _AUDITED_EVENTS.add("exec")

# The record types of the access log.
_PROCESS = "p"
_DIRECTORY = "d"
_WRITE = "w"
_READ = "r"
_FORBIDDEN_CODE = "f"


def _redirect_path(path: str) -> str:
    """Return the counterpart of a worktree `path` in the run's copy, or `path` itself if there is none."""
    real_path = os.path.realpath(path) + "/"
    is_in_worktree = real_path.startswith(_WORKTREE_ROOT + "/") and not real_path.startswith(_COPY_ROOT + "/")
    if os.path.isabs(path) and is_in_worktree:
        copied_path = (_COPY_ROOT + real_path[len(_WORKTREE_ROOT) :]).rstrip("/")
        if os.path.exists(copied_path) or os.path.exists(copied_path + ".py"):
            return copied_path
    return path


class _RedirectingFinder:
    """Precedes an editable install's finder on `sys.meta_path`, and redirects its modules to the run's copy."""

    def __init__(self, finder: "Any") -> None:
        self._finder = finder

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        """Return the wrapped finder's spec for the module `name`, with its paths redirected."""
        from importlib.util import spec_from_file_location

        spec = self._finder.find_spec(name, path, target)
        if spec is None or not spec.origin:
            return spec
        origin = _redirect_path(spec.origin)
        if origin == spec.origin:
            return spec
        locations = spec.submodule_search_locations
        if locations is not None:
            locations = [_redirect_path(location) for location in locations]
        return spec_from_file_location(name, origin, submodule_search_locations=locations)


def _redirect_imports() -> None:
    sys.path[:] = map(_redirect_path, sys.path)
    for finder in list(sys.meta_path):
        module = sys.modules.get(getattr(finder, "__module__", ""))
        if module and "editable" in module.__name__:
            sys.meta_path.insert(sys.meta_path.index(finder), _RedirectingFinder(finder))
            # setuptools finds namespace packages through these mappings, without its finder.
            _redirect_mapping(getattr(module, "MAPPING", {}))
            _redirect_mapping(getattr(module, "NAMESPACES", {}))


def _redirect_mapping(locations_by_package: "Any") -> None:
    for package, location in locations_by_package.items():
        if isinstance(location, str):
            locations_by_package[package] = _redirect_path(location)
        else:
            locations_by_package[package] = list(map(_redirect_path, location))


def _install_audit_hook() -> None:
    log_descriptor = os.open(_ACCESS_LOG_PATH, os.O_WRONLY | os.O_APPEND)
    log_stat = os.fstat(log_descriptor)
    written_records = set()

    def write_record(header: str, path: str) -> None:
        record = os.fsencode(header + os.path.abspath(path)) + b"\0"
        # A daemon may have closed the descriptor, and opened another file with the same number.
        if record not in written_records and os.path.samestat(log_stat, os.fstat(log_descriptor)):
            written_records.add(record)
            os.write(log_descriptor, record)

    def format_rank() -> str:
        return ",".join(os.environ.get(name, "") for name in _RANK_VARIABLES)

    def handle_audit_event(event: str, arguments: "Any") -> None:
        if event not in _AUDITED_EVENTS:
            return
        try:
            if event == "exec":
                path = getattr(arguments[0], "co_filename", "")
                if os.path.realpath(path).startswith(_FORBIDDEN_PREFIXES):
                    write_record(_FORBIDDEN_CODE, path)
                return
            path = os.fsdecode(arguments[1 if event == "os.rename" else 0])
            if event == "os.mkdir":
                if not os.path.exists(path):
                    write_record(_DIRECTORY, path)
            elif event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
                write_record(_WRITE + format_rank(), path)
            elif path.endswith(_CHECKPOINT_SUFFIXES):
                write_record(_READ, path)
        except (OSError, TypeError, ValueError):
            pass  # An exception from an audit hook would abort the program's own operation.

    write_record(_PROCESS + format_rank(), "/" + str(os.getpid()))
    sys.addaudithook(handle_audit_event)


def _import_shadowed_sitecustomize() -> None:
    """Import the environment's own `sitecustomize`, if it has one, since this module shadows it."""
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
    hook_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, hook_module)


if _WORKTREE_ROOT and _COPY_ROOT:
    _redirect_imports()
if _ACCESS_LOG_PATH and os.path.exists(_ACCESS_LOG_PATH) and hasattr(sys, "addaudithook"):
    _install_audit_hook()
_import_shadowed_sitecustomize()
