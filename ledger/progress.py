"""Progress bars for long operations."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

BYTES_UNIT = "B"


def create_progress_bar(description: str, total: int, unit: str) -> tqdm[NoReturn]:
    """Return a bar that counts to `total`. It is displayed only if stderr is a terminal, and erased when it is closed.

    With `BYTES_UNIT` as the `unit`, the counts are displayed with SI prefixes.
    """
    from tqdm import tqdm

    class ProgressBar(tqdm):  # type: ignore[type-arg]
        # By default, even a disabled bar starts a monitor thread and creates a multiprocessing lock.
        monitor_interval = 0
        _lock = threading.RLock()

    return ProgressBar(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=unit == BYTES_UNIT,
        miniters=1,
        leave=False,
        disable=not sys.stderr.isatty(),
    )
