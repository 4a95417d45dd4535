"""Replaying a function's kernels as a CUDA graph. Launched one by one, small kernels leave the card idle."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mvp_nerfstudio.geometry.transfer import sent

# Recording takes as long as several calls do, so a kind of call is first made this often in the usual way.
CALLS_BEFORE_RECORDING = 2


class Replayed:
    """Calls a function that returns nothing and never waits for the card, with its tensors brought to `device`.

    There is one graph for each set of the tensors' shapes and the other arguments' values. Whatever else the function
    touches must stay in the same memory until `forget` is called. On the CPU it is simply called.
    """

    def __init__(self, function: Callable[..., None], device: torch.device) -> None:
        self._function, self._device = function, device
        self._calls = Counter[tuple[Any, ...]]()
        self._graphs: dict[tuple[Any, ...], tuple[torch.cuda.CUDAGraph, list[Any]]] = {}
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def forget(self) -> None:
        self._graphs.clear()
        self._calls.clear()

    def _record(self, arguments: list[Any]) -> torch.cuda.CUDAGraph:
        graph, pool = torch.cuda.CUDAGraph(), next((other.pool() for other, _ in self._graphs.values()), None)
        if pool is None:
            # Only so does the memory of forgotten graphs become free for others.
            torch.cuda.empty_cache()
        with torch.cuda.stream(self._stream):
            # Graphs run one at a time, so they share their memory. Other threads, such as the viewer's, may go on.
            graph.capture_begin(pool, "thread_local")
            try:
                self._function(*arguments)
            finally:
                graph.capture_end()
        return graph

    def __call__(self, *arguments: Any) -> None:
        kind = tuple(each.shape if isinstance(each, Tensor) else each for each in arguments)
        self._calls[kind] += 1
        if self._stream is None or self._calls[kind] <= CALLS_BEFORE_RECORDING:
            self._function(*(sent(each, self._device) if isinstance(each, Tensor) else each for each in arguments))
            return
        if kind not in self._graphs:
            held = [
                each.new_empty(each.shape, device=self._device) if isinstance(each, Tensor) else each
                for each in arguments
            ]
            self._graphs[kind] = self._record(held), held
        graph, held = self._graphs[kind]
        for place, argument in zip(held, arguments, strict=True):
            if isinstance(argument, Tensor):
                place.copy_(argument, non_blocking=True)
        graph.replay()
