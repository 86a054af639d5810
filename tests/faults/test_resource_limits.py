"""The guard that every fuzz test relies on fails on a hang, an excessive allocation and an exception."""

import sys
import time
from contextlib import suppress

import fuzzing
import psutil
import pytest
from fuzzing import MAX_MEMORY_BYTES, limit_resources


def test_infinite_loop_fails_even_if_it_catches_exceptions(monkeypatch):
    monkeypatch.setattr(fuzzing, "MAX_CPU_SECONDS", 0.05)
    deadline = time.monotonic() + 60
    with pytest.raises(pytest.fail.Exception, match=r"CpuTimeout.* on 'the input'"), limit_resources("the input"):
        while time.monotonic() < deadline:
            with suppress(Exception):
                sum(range(100_000))


def test_waiting_does_not_count_toward_cpu_limit(monkeypatch):
    monkeypatch.setattr(fuzzing, "MAX_CPU_SECONDS", 0.5)
    with limit_resources("the input"):
        time.sleep(1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux applies RLIMIT_DATA to mmap")
def test_excessive_allocation_fails():
    size = psutil.Process().memory_info().vms + 2 * MAX_MEMORY_BYTES
    with pytest.raises(pytest.fail.Exception, match="MemoryError"), limit_resources("the input"):
        bytes(size)


def test_exception_fails_with_abbreviated_input():
    with pytest.raises(pytest.fail.Exception, match=r"KeyError\('key'\) on '<a>\*b'"), limit_resources("a" * 99 + "b"):
        raise KeyError("key")
