"""How the package speaks to its user: messages, progress and errors."""

import errno
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from time import perf_counter
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress
from rich.text import Text

SECONDS_BETWEEN_LOG_LINES = 10
MEMORY_RAN_OUT = "Memory ran out. Close other programs, or take fewer views, pixels or Gaussians."
# Control characters but tab and newline, overrides of the text's direction, and the bytes of a name that is not UTF-8.
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With whatever a terminal would obey spelt out, as Python does."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


# Paths and names are the user's text, never markup.
console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_watchers: list[Callable[[str, float | None], None]] = []


class MVPError(Exception):
    """A problem that the user can mend. The message names the cause and the way on."""


def one_line(error: Exception) -> str:
    """Another library's error, short enough to quote in a message."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


def message_of(error: BaseException) -> str | None:
    """What to tell the user of an error that they can mend. None for any other."""
    if isinstance(error, MVPError):
        return printable(str(error))
    # On the CPU, torch and OpenCV have no class of error for it.
    ran_out = (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or re.search("DefaultCPUAllocator|std::bad_alloc|Insufficient memory|CUDA error: out of memory", str(error))
    )
    return MEMORY_RAN_OUT if ran_out else None


@contextmanager
def exit_on_error() -> Iterator[None]:
    """For commands: an error that the user can mend ends the process with its message and status 1."""
    try:
        yield
    except Exception as error:
        if (message := message_of(error)) is None:
            raise
        sys.exit(f"Error: {message}")


@contextmanager
def watching(watcher: Callable[[str, float | None], None]) -> Iterator[None]:
    """`watcher` hears of all `progress`: its description and the share that is done, which is None at its end."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def _tell_watchers(description: str, share: float | None) -> None:
    for watcher in _watchers:
        watcher(description, share)


@contextmanager
def quiet() -> Iterator[None]:
    """For work that is repeated too often to be announced."""
    before, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = before


def progress[T](
    items: Iterable[T], description: str, total: int, reached: Callable[[T], int] | None = None
) -> Iterator[T]:
    """Iterate with a bar on a terminal, and with an occasional line in a log. `reached` tells how far an item is."""
    if console.quiet:
        yield from items
        return
    last, bar = perf_counter(), Progress(console=console, transient=True)
    task = bar.add_task(description, total=total)
    _tell_watchers(description, 0)
    with bar if console.is_terminal else nullcontext():
        if not console.is_terminal:
            console.print(f"{description}: 0/{total}")
        for number, item in enumerate(items, start=1):
            done = number if reached is None else reached(item)
            yield item
            bar.update(task, completed=done)
            _tell_watchers(description, done / max(total, done, 1))
            if not console.is_terminal and perf_counter() - last > SECONDS_BETWEEN_LOG_LINES:
                console.print(f"{description}: {done}/{total}")
                last = perf_counter()
    _tell_watchers(description, None)
