"""Copies a command's output to stderr and to the run's log, with secrets redacted from both."""

from __future__ import annotations

import os
import select
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import override

from ledger.redact import Redactor

_IDLE_TIMEOUT_MS = 300
_READ_BYTES = 1 << 16
_MAX_LINE_BYTES = 1 << 20
_MAX_SECRET_BYTES = 16 << 10

_stderr_lock = threading.Lock()


class OutputRecorder(threading.Thread):
    """Drains `pipe_descriptor` into `log_path` and stderr, where each line starts with `prefix`.

    It redacts complete lines, so that a token that arrives in two reads is still found.
    """

    def __init__(self, pipe_descriptor: int, log_path: Path, redactor: Redactor, prefix: str) -> None:
        super().__init__(daemon=True)
        self.error: OSError | None = None
        """The last error from writing the log."""
        self._pipe_descriptor = pipe_descriptor
        self._log_file = log_path.open("ab", buffering=0)
        self._redactor = redactor
        self._prefix = prefix.encode()
        self._buffer = b""
        self._printed_prompt = b""
        self._is_stopping = False

    @override
    def run(self) -> None:
        poller = select.poll()
        poller.register(self._pipe_descriptor, select.POLLIN)
        with self._log_file:
            while True:
                if not poller.poll(_IDLE_TIMEOUT_MS):
                    if self._is_stopping:
                        break
                    self._print_prompt()
                    continue
                chunk = os.read(self._pipe_descriptor, _READ_BYTES)
                if not chunk:
                    break
                self._buffer += chunk
                self._flush_buffer(self._count_flushable_bytes())
            self._flush_buffer(len(self._buffer), terminator=b"\n")
        os.close(self._pipe_descriptor)

    def finish(self) -> None:
        """Wait until the pipe is drained. This returns even if a leaked process still has the pipe open."""
        self._is_stopping = True
        self.join()

    def _count_flushable_bytes(self) -> int:
        """Return the length of the longest prefix of the buffer that does not end inside a possible secret."""
        buffer = self._buffer
        length = max(buffer.rfind(b"\n"), buffer.rfind(b"\r")) + 1
        # A PEM key spans lines, so it is buffered until its last line arrives.
        key_start = buffer.rfind(b"-----BEGIN ")
        has_incomplete_key = key_start >= 0 and b"-----END " not in buffer[key_start:length]
        if has_incomplete_key and len(buffer) - key_start < _MAX_SECRET_BYTES:
            length = min(length, buffer.rfind(b"\n", 0, key_start) + 1)
        if length == 0 and len(buffer) > _MAX_LINE_BYTES:
            # An overlong line is split at a space, if it has one.
            length = buffer.rfind(b" ", 0, -_MAX_SECRET_BYTES) + 1 or len(buffer)
        return length

    def _flush_buffer(self, length: int, terminator: bytes = b"") -> None:
        """Log and print the first `length` bytes of the buffer. `terminator` is printed after an incomplete line."""
        if length == 0:
            return
        lines = self._redactor.redact_bytes(self._buffer[:length])
        self._buffer = self._buffer[length:]
        try:
            if self._log_file.write(lines) != len(lines):
                self._log_file.write(b"\n")  # After a short write, this raises the cause.
        except OSError as error:
            # The pipe must still be drained, or the command would block.
            self.error = error
        unprinted = lines.removeprefix(self._printed_prompt)
        self._printed_prompt = b""
        self._print_lines(unprinted if lines.endswith(b"\n") else unprinted + terminator)

    def _print_prompt(self) -> None:
        """Print an incomplete line, since a prompt such as a debugger's has no newline."""
        if self._buffer and not self._prefix and not self._printed_prompt:
            self._printed_prompt = self._redactor.redact_bytes(self._buffer)
            self._print_lines(self._printed_prompt)

    def _print_lines(self, lines: bytes) -> None:
        if self._prefix:
            lines = b"".join(self._prefix + line + b"\n" for line in lines.splitlines())
        # A failed or closed stderr must not stop the log from being recorded.
        with _stderr_lock, suppress(OSError, ValueError):
            _write_stderr(lines)


def _write_stderr(content: bytes) -> None:
    stream = sys.stderr
    if hasattr(stream, "buffer"):
        stream.buffer.write(content)
        stream.buffer.flush()
    elif stream is not None:
        # A notebook's stderr accepts only text.
        stream.write(content.decode(errors="replace"))
        stream.flush()
