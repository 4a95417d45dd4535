"""Seconds and peak memory, printed as one table."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

import psutil
import torch


def clock() -> float:
    """The time, once the GPU has done what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def row(name: str, seconds: float, peak: float | None = None, note: str = "") -> None:
    memory = "" if peak is None else f"{peak / 2**30:.2f} GiB"
    print(f"{name:<58}{seconds:>9.4g} s{memory:>11}  {note}".rstrip(), flush=True)


@contextmanager
def peak_memory(device: torch.device) -> Iterator[Callable[[], int]]:
    """Gives a function that tells the most bytes so far: those that torch holds on a GPU, or else the process's."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        yield torch.cuda.max_memory_allocated
        return
    process, over = psutil.Process(), Event()
    peak = [process.memory_info().rss]

    def watch() -> None:
        while not over.wait(0.05):
            peak[0] = max(peak[0], process.memory_info().rss)

    Thread(target=watch, daemon=True).start()
    try:
        yield lambda: peak[0]
    finally:
        over.set()


@contextmanager
def once(name: str, device: torch.device) -> Iterator[None]:
    with peak_memory(device) as peak:
        start = clock()
        yield
        row(name, clock() - start, peak())


def repeated(name: str, work: Callable[[], object], device: torch.device, seconds: float = 1.0) -> float:
    """The median over about `seconds`, and at least one call. The caller warms up."""
    times: list[float] = []
    with peak_memory(device) as peak:
        while sum(times) < seconds:
            start = clock()
            work()
            times.append(clock() - start)
        row(name, statistics.median(times), peak())
    return statistics.median(times)


def product_rate(device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s of a large matrix product, at best."""
    side = 8192 if device.type == "cuda" else 4096
    matrix, times = torch.randn(side, side, device=device).to(dtype), []
    result = matrix @ matrix
    for _ in range(5):
        start = clock()
        torch.mm(matrix, matrix, out=result)
        times.append(clock() - start)
    row(f"a {side}³ product in {dtype}", min(times), note=f"{2 * side**3 / min(times) / 1e9:,.0f} GFLOP/s")
    return 2 * side**3 / min(times)


def timed(command: list[object], log: Path) -> tuple[float, float]:
    """A command's seconds, and its peak memory in bytes."""
    start = time.perf_counter()
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(log.read_text())
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
