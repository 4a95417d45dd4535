"""Ctrl-C, and the SIGTERM with which schedulers stop a job. Either ends a command cleanly, and neither cuts a save."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mvp_nerfstudio.report import console

INTERRUPTED = 130
NOTHING_SAVED = "Nothing to save yet."
SIGNALS = signal.SIGINT, signal.SIGTERM
# Signals this close together are one request: a key pressed twice, or a launcher that passes one on.
SAME_REQUEST_SECONDS = 1.0


def _handle_with(handlers: list[Any]) -> list[Any]:
    """Returns the handlers from before. Only the main thread gets signals, or may set their handlers."""
    if threading.current_thread() is not threading.main_thread():
        return handlers
    return [signal.signal(kind, handler) for kind, handler in zip(SIGNALS, handlers, strict=True)]


class Interruptions:
    def __init__(self) -> None:
        self._last_request: float | None = None
        self._ask_to_stop: Callable[[], None] | None = None
        self._holds, self._waiting = 0, False

    def _receive(self, kind: int, frame: object) -> None:
        last, now = self._last_request, time.monotonic()
        if last is not None and (kind == signal.SIGTERM or now - last < SAME_REQUEST_SECONDS):
            return
        self._last_request = now
        if last is None and self._ask_to_stop is not None:
            self._ask_to_stop()
        elif self._holds:
            self._waiting = True
        else:
            raise KeyboardInterrupt

    @contextmanager
    def ending_the_command(self, what_is_saved: Callable[[], str] = lambda: NOTHING_SAVED) -> Iterator[None]:
        """Within, both signals raise KeyboardInterrupt. If nothing catches it, the process ends with status 130."""
        self._last_request, handlers = None, _handle_with([self._receive] * 2)
        try:
            yield
        # Compiled code that is interrupted may report it as an error of its own.
        except KeyboardInterrupt, Exception:
            if self._last_request is None:
                raise
            console.print(f"Interrupted. {what_is_saved()}")
            sys.exit(INTERRUPTED)
        finally:
            # A process that is on its way out needs no further telling.
            _handle_with(handlers if self._last_request is None else [signal.SIG_IGN] * 2)

    @contextmanager
    def held(self) -> Iterator[None]:
        """An interruption waits for the end of this."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
        if self._waiting and not self._holds:
            self._waiting = False
            raise KeyboardInterrupt

    @contextmanager
    def asking_first(self, ask_to_stop: Callable[[], None]) -> Iterator[None]:
        """The first interruption only calls `ask_to_stop`. A later Ctrl-C does not wait."""
        self._ask_to_stop = ask_to_stop
        try:
            yield
        finally:
            self._ask_to_stop = None

    @contextmanager
    def ignored(self) -> Iterator[None]:
        """A process that is started within goes on ignoring them."""
        handlers = _handle_with([signal.SIG_IGN] * 2)
        try:
            yield
        finally:
            _handle_with(handlers)


interruptions = Interruptions()
