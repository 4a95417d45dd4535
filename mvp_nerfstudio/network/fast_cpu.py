"""Faster attention and convolution for bfloat16 inference on CPUs with AVX-512 BF16."""

from functools import cache

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

Heads = Float[Tensor, "run head token 64"]
Map = Float[Tensor, "view _channel row column"]

# Winograd's error depends on the weights and the activations. Past this, on a sample, a layer stops using it.
MAX_WINOGRAD_ERROR = 0.02
# Below these sizes the kernels gain less than compiling and packing cost.
MIN_CHANNELS, MIN_TOKENS = 256, 384


@cache
def supported() -> bool:
    # With AMX, torch's own products are the faster ones.
    if not torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported():
        return False
    from numba.core.registry import cpu_target

    return "+avx512bf16" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _applies(x: Tensor) -> bool:
    rounding = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return x.device.type == "cpu" and rounding and not torch.is_grad_enabled() and supported()


def _words(x: Tensor) -> Tensor:
    return x.to(torch.bfloat16).contiguous().view(torch.float32)


def attention(q: Heads, k: Heads, v: Heads) -> Heads:
    """Equals scaled_dot_product_attention."""
    tokens = q.shape[2]
    if tokens < MIN_TOKENS or not _applies(q):
        return F.scaled_dot_product_attention(q, k, v)
    from mvp_nerfstudio.kernels.attention import COLUMNS, KEYS, VALUE_ROWS, attend
    from mvp_nerfstudio.kernels.launch import launch, threads

    padding = -tokens % KEYS
    queries = rearrange(F.pad(_words(q), (0, 0, 0, -tokens % COLUMNS)), "r h (b q) w -> (r h) b w q", q=COLUMNS)
    # Padded keys repeat a real one, so as not to raise the largest logit. Their values and their ones are zero.
    keys = rearrange(F.pad(_words(k), (0, 0, 0, padding), mode="replicate"), "r h (b k) w -> (r h) b k w", k=KEYS)
    values = F.pad(F.pad(v, (0, VALUE_ROWS - v.shape[3]), value=1), (0, 0, 0, padding))
    values = _words(rearrange(values, "r h (b k) c -> (r h) b c k", k=KEYS))
    result = queries.new_empty(*queries.shape[:2], v.shape[3], COLUMNS)
    launch(attend, threads(), queries, keys, values, result)
    return rearrange(result.to(v.dtype), "(r h) b c q -> r h (b q) c", r=len(q))[:, :, :tokens]


class Conv3x3(nn.Conv2d):
    """Equals a zero-padded nn.Conv2d."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=bias)
        self.use_winograd = outputs >= MIN_CHANNELS and outputs % 64 == 0 and inputs % 16 == 0
        self._packed: tuple[tuple[int, int], Tensor] | None = None

    def _filters(self) -> Tensor:
        from mvp_nerfstudio.kernels.winograd import COLUMNS, FILTER_TRANSFORM

        version = self.weight.data_ptr(), self.weight._version
        if self._packed is None or self._packed[0] != version:
            transform = torch.kron(*[torch.from_numpy(FILTER_TRANSFORM)] * 2).float()
            packed = torch.empty(self.out_channels // COLUMNS, 36, self.in_channels * COLUMNS, dtype=torch.bfloat16)
            for block, filters in zip(packed, self.weight.split(COLUMNS), strict=True):
                block.copy_(transform @ rearrange(filters, "f (word two) i j -> (i j) (word f two)", two=2))
            self._packed = version, _words(packed).unflatten(2, (-1, COLUMNS))
        return self._packed[1]

    def _winograd(self, x: Map) -> Map:
        from mvp_nerfstudio.kernels.launch import launch, threads
        from mvp_nerfstudio.kernels.winograd import convolve

        image = x.permute(0, 2, 3, 1).to(torch.bfloat16).contiguous()
        result = image.new_empty(*image.shape[:3], self.out_channels)
        bias = torch.zeros(self.out_channels) if self.bias is None else self.bias
        launch(convolve, threads(), image.view(torch.int16), self._filters(), bias, result.view(torch.int16))
        return result.permute(0, 3, 1, 2)

    def _error(self, x: Map, result: Map) -> Float[Tensor, ""]:
        """Against float32, for some of the filters on a few rows through the first view's middle."""
        top, some = max(x.shape[2] // 2 - 2, 0), slice(None, None, self.out_channels // 16)
        sample, above = result[:1, some, top : top + 4], min(top, 1)
        bias = None if self.bias is None else self.bias[some]
        exact = F.conv2d(x[:1, :, top - above : top + 5].float(), self.weight[some], bias, padding=1)
        exact = exact[:, :, above : above + 4]
        return (sample - exact).norm() / exact.norm().clamp_min(1e-30)

    def forward(self, x: Map) -> Map:
        if self.use_winograd and _applies(x):
            with torch.autocast("cpu", enabled=False):
                result = self._winograd(x)
                if self._error(x, result) <= MAX_WINOGRAD_ERROR:
                    return result
            self.use_winograd, self._packed = False, None
        return super().forward(x)
