"""The network's operations, and the fastest back end for them on a device."""

from functools import cache
from typing import Literal

import torch

from mvp_nerfstudio.kernels import cuda as triton_kernels
from mvp_nerfstudio.network.ops.plain import Ops
from mvp_nerfstudio.network.ops.winograd import WinogradOps
from mvp_nerfstudio.report import MVPError

Precision = Literal["auto", "float32"]


def has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # The second heeds a limit that oneDNN has been given.
    return (
        device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


@cache
def _kernels_suit_this_cpu() -> bool:
    # With AMX, torch's own products are the faster ones.
    if torch.cpu._is_amx_tile_supported() and has_bfloat16(torch.device("cpu")):
        return False
    from mvp_nerfstudio.kernels.lanes import FEATURES

    return "+avx2" in FEATURES


def choose(device: torch.device, precision: Precision, *, fast: bool = False) -> Ops:
    """`fast` ones give no gradients, and may have to compile their kernels."""
    if precision not in ("auto", "float32"):
        raise MVPError(f"precision must be 'auto' or 'float32', not {precision!r}")
    if precision == "float32":
        return Ops(device, torch.float32, exact=True)
    if fast and device.type == "cpu" and _kernels_suit_this_cpu():
        from mvp_nerfstudio.network.ops.cpu import NumbaOps

        return NumbaOps(device)
    if not has_bfloat16(device):
        return (WinogradOps if fast else Ops)(device, torch.float32)
    if fast and device.type == "cuda" and triton_kernels.available():
        from mvp_nerfstudio.network.ops.cuda import TritonOps

        return TritonOps(device)
    return Ops(device, torch.bfloat16)
