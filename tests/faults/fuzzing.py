"""Mutates valid input, and limits the CPU time and memory that a parser may use on it."""

import copy
import re
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from fault_settings import IS_LONG_RUN

# The limit is on user CPU time, so time spent waiting for a busy machine does not count. Contention still slows a
# core severalfold, so a guarded call must need well under a second: do one-time work, such as an import, before it.
MAX_CPU_SECONDS = 5
MAX_MEMORY_BYTES = 1 << 30

EDGE_CASE_TEXTS = [
    *" \t\n\r\0\\\"'`{}[]()<>=!.,;:|/*?+-_~$%#&@^e019",
    *"é٣²ß İ\u2028\ufeff\U000f002a😀",
    *("", "..", "...", "**/", "[z-a]", "[a-]", "-1", "1e999", "nan", "9" * 19, "9" * 5000, "x" * 300, "~nobody9/"),
    *("\\u0000", "\\ud800", "{seed}", "{config}", "{config.", "{{", "}}", "[redacted:0000]"),
]
EDGE_CASE_VALUES = [
    *(True, False, 0, 1, -1, 2**31, 2**63, 10**400, 0.5, 1e308, float("inf"), float("nan")),
    *([], [1], [[]], ["x"], ["x", "x"], [{}], {}, {"": 1}, {"a": {}}, {"a": [1]}),
]

_CURRENT_PROCESS = psutil.Process()


def iter_trials(default_count):
    """Return a range of `default_count` trials, or of 20 times as many with FAULTS=long."""
    return range(default_count * 20 if IS_LONG_RUN else default_count)


def write_file(path, content):
    """Replace the file at `path` by one with `content`, which is text or bytes, and return its `Path`."""
    path = Path(path)
    # Truncating an existing file would wait for the disk.
    path.unlink(missing_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def mutate_content(rng, content):
    """Return `content`, which is text or bytes, with one to four small edits. An edit may also truncate it."""
    empty = content[:0]
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 0, 1, 1, 2, 8, 40])
        copy_start = rng.randrange(len(content) + 1)
        edge_case = rng.choice(EDGE_CASE_TEXTS)
        if isinstance(content, str):
            replacements = [edge_case] * 3
        else:
            replacements = [edge_case.encode(), rng.randbytes(end - start), b"\xff"]
        replacements += [empty, content[copy_start : copy_start + 12], content[start:end] * 2]
        replacement = rng.choice(replacements)
        suffix = content[end:] if rng.random() < 0.95 else empty
        content = content[:start] + replacement + suffix
    return content


def insert_repetition(rng, text, length=100_000):
    """Return `text` with a short fragment repeated to `length`, which exposes a quadratic pattern or loop."""
    start = rng.randrange(len(text))
    substring = text[start : start + rng.choice([1, 1, 2, 3, 6, 20])]
    character = rng.choice([" ", "\n", "1", "a", "."])
    fragment = rng.choice([substring, character])
    terminator = rng.choice(["", "!", "\n"])
    suffix = rng.choice([text[start:], ""])
    return text[:start] + fragment * (length // len(fragment)) + terminator + suffix


def mutate_document(rng, document, values=EDGE_CASE_VALUES):
    """Return a copy of the JSON-like `document` with one entry deleted, renamed or replaced, perhaps from `values`."""
    document = copy.deepcopy(document)
    entries = list(_iter_entries(document))
    container, key = rng.choice(entries)
    other_container, other_key = rng.choice(entries)
    old_value = container[key]
    sample = rng.random()
    if sample < 0.1:
        del container[key]
    elif sample < 0.2 and isinstance(container, dict):
        new_key = rng.choice([mutate_content(rng, key), str(other_key)])
        container[new_key] = container.pop(key)
    elif sample < 0.65 and isinstance(old_value, str):
        container[key] = mutate_content(rng, old_value)
    else:
        new_values = [rng.choice(values), rng.choice(EDGE_CASE_TEXTS), other_container[other_key]]
        container[key] = copy.deepcopy(rng.choice(new_values))
    return document


def _iter_entries(value):
    """Yield the container and the key or index of every value that is nested in `value`, depth first."""
    if not isinstance(value, dict | list):
        return
    keys = value.keys() if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        yield from _iter_entries(value[key])


class CpuTimeout(BaseException):
    """It is not an `Exception`, so that no parser catches it and reports bad input."""


def _raise_cpu_timeout(*_):
    raise CpuTimeout(f"the call exceeded {MAX_CPU_SECONDS} s of CPU time")


@contextmanager
def limit_resources(fuzz_input, *, limit_memory=True):
    """Fail the test, and quote `fuzz_input`, if the block raises or exceeds its CPU time or memory limit."""
    old_memory_limits = resource.getrlimit(resource.RLIMIT_DATA)
    old_handler = signal.signal(signal.SIGVTALRM, _raise_cpu_timeout)
    if limit_memory:
        soft_limit = _CURRENT_PROCESS.memory_info().vms + MAX_MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, old_memory_limits[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CPU_SECONDS)
    try:
        yield
    except (Exception, CpuTimeout) as error:
        abbreviated_input = re.sub(r"(.{1,40}?)\1{40,}+", r"<\1>*", repr(fuzz_input))
        raise pytest.fail.Exception(f"{error!r:.300} on {abbreviated_input:.3000}") from error
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, old_handler)
        resource.setrlimit(resource.RLIMIT_DATA, old_memory_limits)
