"""A pytest plugin that skips a test whose Python package or system program is not installed.

A test declares its requirements with `@pytest.mark.requires("torch")`. A module that cannot be imported without
them is listed in `MODULE_REQUIREMENTS`. CI passes `--environment` to run each test in exactly one environment, and
`--strict-requirements` to turn these skips into failures.
"""

import os
import shutil
import socket
import sys
import sysconfig
from collections.abc import Callable
from ctypes.util import find_library
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

TESTS_DIRECTORY = Path(__file__).parent
REPOSITORY = TESTS_DIRECTORY.parent
# A test belongs to the last one that any of its requirements names.
ENVIRONMENTS = ("default", "dev", "oldest", "trainers", "robots", "isaaclab")


class Requirement(NamedTuple):
    is_installed: Callable[[], bool]
    hint: str
    environment: str = "default"


def require_package(module_name, environment):
    """Return the requirement of a Python package that the lock file of `environment` provides."""
    return Requirement(lambda: find_spec(module_name) is not None, f"use ./run --{environment} pytest", environment)


def require_programs(*programs, debian_packages):
    """Return the requirement that all of `programs` are on `PATH` or in `/usr/sbin`."""
    return Requirement(lambda: all(map(has_program, programs)), f"apt-get install {debian_packages}")


def has_program(name, extra_directory="/usr/sbin"):
    return shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}{extra_directory}") is not None


def can_start_slurm():
    if not all(map(has_program, ("munged", "slurmctld", "slurmd", "sbatch"))) or os.geteuid() != 0:
        return False
    # The daemons bind to the address of the short hostname, which must not be reachable from other hosts.
    return socket.gethostbyname(socket.gethostname().partition(".")[0]).startswith("127.")


REQUIREMENTS = {
    "ipykernel": require_package("ipykernel", "dev"),
    "playwright": require_package("playwright", "dev"),
    "s3fs": require_package("s3fs", "dev"),
    "submitit": require_package("submitit", "dev"),
    "vl_convert": require_package("vl_convert", "dev"),
    "python3.12": Requirement(lambda: sys.version_info[:2] == (3, 12), "use ./run --oldest pytest", "oldest"),
    "rsl_rl": require_package("rsl_rl", "trainers"),
    "torch": require_package("torch", "trainers"),
    "mjlab": require_package("mjlab", "robots"),
    "isaaclab": Requirement((REPOSITORY / ".venv-isaaclab/bin/isaaclab").exists, "use .ci/isaaclab", "isaaclab"),
    "cc": require_programs("cc", debian_packages="gcc libc6-dev"),
    "fish": require_programs("fish", debian_packages="fish"),
    "mount": require_programs("mount", "umount", debian_packages="mount"),
    "zsh": require_programs("zsh", debian_packages="zsh"),
    "latex": require_programs(
        "pdflatex", "pdftotext", debian_packages="poppler-utils texlive-latex-base texlive-latex-recommended"
    ),
    "chromium": Requirement(
        lambda: has_program("chromium") or has_program("chromium-browser"), "apt-get install chromium"
    ),
    "egl": Requirement(lambda: find_library("EGL") is not None, "apt-get install libegl1"),
    "osmesa": Requirement(lambda: find_library("OSMesa") is not None, "apt-get install libosmesa6"),
    "python_headers": Requirement(
        Path(sysconfig.get_path("include"), "Python.h").exists, "apt-get install python3-dev"
    ),
    "seaweedfs": Requirement(
        lambda: has_program("weed", REPOSITORY / ".venv-s3/bin"),
        "micromamba create -p .venv-s3 -c conda-forge seaweedfs",
    ),
    "slurm": Requirement(
        can_start_slurm,
        "apt-get install munge slurm-client slurmctld slurmd, and run as root with a loopback hostname",
    ),
}

# Each key is a file or directory under tests/. Its modules are imported only if the requirements are installed.
MODULE_REQUIREMENTS = {
    "humanoid": ["mjlab"],
    "isaaclab": ["mjlab", "isaaclab"],
    "roller": ["mjlab"],
    "test_plot.py": ["vl_convert"],
    "test_report_page.py": ["vl_convert", "playwright", "chromium"],
    "test_s3.py": ["s3fs", "seaweedfs"],
    "test_slurm.py": ["submitit", "slurm"],
}


@cache
def is_installed(name):
    return REQUIREMENTS[name].is_installed()


def get_module_requirements(path):
    """Return the names that `MODULE_REQUIREMENTS` lists for `path` or for a directory above it."""
    for relative_path, names in MODULE_REQUIREMENTS.items():
        if path.is_relative_to(TESTS_DIRECTORY / relative_path):
            return names
    return []


def get_marker_requirements(item):
    """Return the arguments of the `requires` markers of `item`. Raise `pytest.UsageError` if one is unknown."""
    names = []
    for marker in item.iter_markers("requires"):
        names.extend(marker.args)
    for name in names:
        if name not in REQUIREMENTS:
            raise pytest.UsageError(f"{item.nodeid}: unknown requirement {name!r} (known: {', '.join(REQUIREMENTS)})")
    return names


def get_environment(names):
    """Return the environment in which CI runs a test that has the requirements `names`."""
    environments = [REQUIREMENTS[name].environment for name in names]
    return max(environments, key=ENVIRONMENTS.index, default="default")


def check_requirements(config, names):
    """Skip the current test or module if one of `names` is missing, or fail it under `--strict-requirements`."""
    for name in names:
        if is_installed(name):
            continue
        reason = f"requires {name}: {REQUIREMENTS[name].hint}"
        if config.getoption("strict_requirements"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


class GuardedModule(pytest.Module):
    """A test module whose requirements are checked before it is imported."""

    def collect(self):
        check_requirements(self.config, get_module_requirements(self.path))
        return super().collect()


def pytest_addoption(parser):
    parser.addoption("--environment", choices=ENVIRONMENTS, help="select only the tests of this environment")
    parser.addoption("--strict-requirements", action="store_true", help="fail a test whose requirement is missing")


def pytest_configure(config):
    config.addinivalue_line("markers", "requires(*names): packages or programs that tests/requirements.py lists")


def pytest_ignore_collect(collection_path, config):
    selected_environment = config.getoption("environment")
    names = get_module_requirements(collection_path)
    if selected_environment and names and get_environment(names) != selected_environment:
        return True
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path, parent):
    return GuardedModule.from_parent(parent, path=module_path)


def pytest_collection_modifyitems(config, items):
    selected_environment = config.getoption("environment")
    selected_items = []
    deselected_items = []
    for item in items:
        marker_names = get_marker_requirements(item)
        # A listed module is collected in its own environment only, so all of its tests belong there.
        environment = get_environment(get_module_requirements(item.path) or marker_names)
        if selected_environment in (None, environment):
            selected_items.append(item)
        else:
            deselected_items.append(item)
    items[:] = selected_items
    config.hook.pytest_deselected(items=deselected_items)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    check_requirements(item.config, get_marker_requirements(item))
