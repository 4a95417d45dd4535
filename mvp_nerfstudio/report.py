"""How the package speaks to its user: messages, progress and errors."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from time import perf_counter
from typing import TypeVar

import torch
from rich.console import Console
from rich.progress import Progress

T = TypeVar("T")

# Paths and names are the user's text, never markup.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

SECONDS_BETWEEN_LOG_LINES = 10


class MVPError(Exception):
    """A problem that the user can mend. The message names the cause and the way on."""


def one_line(error: Exception) -> str:
    """Another library's error, short enough to quote in a message."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


@contextmanager
def exit_on_error() -> Iterator[None]:
    """For commands: an MVPError ends the process with its message and status 1, without a traceback."""
    try:
        yield
    except MVPError as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, torch.OutOfMemoryError):
        sys.exit("Error: Memory ran out. Close other programs, or take fewer views, pixels or Gaussians.")


@contextmanager
def quiet() -> Iterator[None]:
    """For work that is repeated too often to be announced."""
    before, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = before


def progress(
    items: Iterable[T], description: str, total: int, reached: Callable[[T], int] | None = None
) -> Iterator[T]:
    """Iterate with a bar on a terminal, and with an occasional line in a log. `reached` tells how far an item is."""
    if console.quiet:
        yield from items
        return
    last, bar = perf_counter(), Progress(console=console, transient=True)
    task = bar.add_task(description, total=total)
    with bar if console.is_terminal else nullcontext():
        if not console.is_terminal:
            console.print(f"{description}: 0/{total}")
        for number, item in enumerate(items, start=1):
            done = number if reached is None else reached(item)
            yield item
            bar.update(task, completed=done)
            if not console.is_terminal and perf_counter() - last > SECONDS_BETWEEN_LOG_LINES:
                console.print(f"{description}: {done}/{total}")
                last = perf_counter()
