"""Large tensors on the CPU. Left to torch, their page faults would take a fifth of the time."""

import math
import weakref
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

CACHE_LINE = 64
MAX_RECYCLED_BYTES = 2**26


class Pool:
    """Hands out the memory of tensors that are gone. What it keeps goes when it does."""

    def __init__(self) -> None:
        self._free: dict[int, list[np.ndarray]] = defaultdict(list)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        # NumPy asks the system for huge pages.
        room = self._free[size].pop() if self._free[size] else np.empty(size + CACHE_LINE, np.uint8)
        skip = -room.ctypes.data % CACHE_LINE
        used = room[skip : skip + size]
        if size <= MAX_RECYCLED_BYTES:
            weakref.finalize(used, _give_back, weakref.ref(self), size, room)
        return torch.from_numpy(used).view(dtype).view(shape)

    def at_least(self, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
        """For sizes that change from call to call: the memory is of the next power of two."""
        count = math.prod(shape)
        return self.empty((1 << count.bit_length(),), dtype)[:count].view(shape)

    def clear(self) -> None:
        self._free.clear()


def _give_back(pool: "weakref.ref[Pool]", size: int, room: np.ndarray) -> None:
    if (alive := pool()) is not None:
        alive._free[size].append(room)
