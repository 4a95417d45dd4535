"""Triton kernels."""

from functools import cache

import torch

from mvp_nerfstudio.report import console, one_line


@cache
def available() -> bool:
    """Whether Triton works here. It needs Linux, a C compiler and Python's headers."""
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # A missing package, compiler or driver each raises its own kind.
        console.print(f"Using plain torch on the GPU, which is slower, because Triton failed ({one_line(error)}).")
        return False
    return torch.cuda.get_device_capability() >= (7, 5)
