"""Triton kernels."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

from mvp_nerfstudio.report import console, one_line


def on_its_card[T](launcher: Callable[..., T]) -> Callable[..., T]:
    """Triton launches on the current GPU, which need not be the one that the first argument is on."""

    @wraps(launcher)
    def launch(first: torch.Tensor, *rest: Any) -> T:
        with torch.cuda.device_of(first):
            return launcher(first, *rest)

    return launch


@cache
def available() -> bool:
    """Whether Triton works here. It needs Linux, a C compiler and Python's headers."""
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # A missing package, compiler or driver each raises its own kind.
        console.print(f"Drawing on the CPU, which is slower, because Triton failed ({one_line(error)}).")
        return False
    return torch.cuda.get_device_capability() >= (7, 5)
