"""Calling a threaded kernel on tensors."""

from threading import Lock
from typing import Any

import numba
import torch
from torch import Tensor

# Numba's portable thread pool aborts the process when two threads enter it, as a viewer and a trainer could.
_pool = Lock()


def threads() -> int:
    """As many as torch uses, so that one setting governs both."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_arrays, value))
    if not isinstance(value, Tensor):
        return value
    tensor = value.detach().contiguous()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def launch(kernel: Any, *arguments: Any) -> Any:
    """Run `kernel` on tensors as C-contiguous arrays, of int16 for bfloat16. Outputs must be contiguous already."""
    arrays = _as_arrays(arguments)
    with _pool:
        wanted = threads()
        numba.set_num_threads(wanted)
        # Starting Numba's pool resets the OpenMP thread count that torch shares with it.
        if torch.get_num_threads() != wanted:
            torch.set_num_threads(wanted)
        return kernel(*arrays)
