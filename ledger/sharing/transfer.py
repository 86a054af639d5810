"""Runs many network requests concurrently, and reports their progress."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Self

from ledger.errors import logger
from ledger.progress import BYTES_UNIT, create_progress_bar
from ledger.sharing.s3 import CONNECTION_COUNT


class Transfer:
    """A context manager for a group of requests that fail together.

    With a `description`, it logs `file_count` and `byte_count`, and displays a progress bar on a terminal.
    """

    def __init__(self, description: str | None = None, file_count: int = 0, byte_count: int = 0) -> None:
        self._is_cancelled = False
        self._progress_lock = threading.Lock()
        self._progress_bar = None
        if description and file_count:
            logger.info(f"{description} {file_count:,} files, {byte_count / 1e6:,.1f} MB")
            self._progress_bar = create_progress_bar(description, byte_count, BYTES_UNIT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()

    def run_concurrently(self, transfer_file: Callable[[str], object], names: Iterable[str]) -> None:
        """Call `transfer_file` on each of `names` in a thread pool, and wait for all calls.

        The first exception, or a `KeyboardInterrupt`, cancels the other calls at their next part, and is raised.
        """
        pool = ThreadPoolExecutor(CONNECTION_COUNT)
        try:
            for future in as_completed([pool.submit(transfer_file, name) for name in names]):
                future.result()
        except BaseException:
            self._is_cancelled = True
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def track_parts(self, parts: Iterable[bytes]) -> Iterator[bytes]:
        """Yield `parts`, and count each once it is consumed. Raise `CancelledError` if another call has failed."""
        for part in parts:
            yield part
            if self._is_cancelled:
                raise CancelledError
            if self._progress_bar is not None:
                with self._progress_lock:
                    self._progress_bar.update(len(part))
