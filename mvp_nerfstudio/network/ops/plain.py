"""The operations that the network is made of, as plain formulas in torch. Each fast back end equals these."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.kernels.memory import Pool
from mvp_nerfstudio.network import embedding, head
from mvp_nerfstudio.network.config import HEAD_WIDTH
from mvp_nerfstudio.network.positions import KEY, OUTPUT, QUERY, VALUE, Encoding

Map = Float[Tensor, "_view _row _column _channel"]
Vectors = Float[Tensor, "*_batch _channel"]
Tokens = Float[Tensor, "view token _width"]
Weight = Float[Tensor, "_output _input *_ones"]


def runs(views: int, span: int) -> Iterator[tuple[slice, int]]:
    """The whole runs of `span` views, and the shorter one that is left, each with its length."""
    whole = views // span * span
    return (
        run for run in ((slice(0, whole), span), (slice(whole, views), views - whole)) if run[0].stop > run[0].start
    )


class Ops:
    """Products take `dtype` and add up in float32."""

    def __init__(self, device: torch.device, dtype: torch.dtype, *, exact: bool = False) -> None:
        self.device, self.dtype, self._exact, self.pool = device, dtype, exact, Pool()
        # What torch's own layers compute in.
        self.layer_dtype = dtype
        # How many pixels the per-view parts of the network take at once, and how many values `rewrite` does.
        self.chunk_pixels, self.piece_values = (4_500_000, 2**24) if device.type == "cuda" else (600_000, 2**21)

    @contextmanager
    def rounding(self) -> Iterator[None]:
        """Within this, torch's own layers compute in `layer_dtype`."""
        # cuDNN rounds float32 to TF32 by default, and nerfstudio has it tune itself again for each image size.
        with (
            torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=not self._exact),
            torch.autocast(self.device.type, torch.bfloat16, enabled=self.layer_dtype == torch.bfloat16),
        ):
            yield

    def empty(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        dtype = dtype or self.dtype
        return (
            self.pool.empty(shape, dtype)
            if self.device.type == "cpu"
            else torch.empty(shape, dtype=dtype, device=self.device)
        )

    def empty_gaussians(self, count: int) -> Gaussians:
        return Gaussians(
            *(self.empty(count, *shape, dtype=torch.float32) for shape in ((3,), (4,), (3,), (4, 3), (9,)))
        )

    def overflowed(self) -> bool:
        """Whether a fast path has spoilt the results so far. They must then be made again, after `avoid_overflow`."""
        return False

    def avoid_overflow(self) -> None:
        """Take the plain formulas from now on, wherever a fast path could overflow."""

    def rewrite(self, x: Tokens, function: Callable[[Tensor, slice], Tensor]) -> Tokens:
        """`function` of each view's tokens. Without gradients, a few views at a time and into `x`, to bound memory."""
        size = max(1, self.piece_values // x[0].numel())
        if torch.is_grad_enabled() or len(x) <= size:
            return function(x, slice(None))
        for start in range(0, len(x), size):
            views = slice(start, start + size)
            x[views] = function(x[views], views)
        return x

    def patches(self, images: Float[Tensor, "view 3 _height _width"], cameras: Cameras, size: int) -> Tokens:
        return embedding.patches(embedding.pixel_channels(images, cameras).to(self.dtype), size)

    def norm(self, x: Vectors, layer: nn.LayerNorm, plus: Map | None = None) -> Vectors:
        """`plus` is the same for each view."""
        return layer(x.float()) if plus is None else layer(x.float()) + plus

    def linear(
        self,
        x: Vectors,
        weight: Weight,
        bias: Float[Tensor, " _output"] | None = None,
        *,
        gelu: bool = False,
        onto: Vectors | None = None,
        precise: bool = False,
    ) -> Vectors:
        """It takes at most one of the four options.

        The result is float32 if `precise`, or if it is added `onto` a float32 tensor, which may be overwritten.
        """
        if precise:
            with torch.autocast(self.device.type, enabled=False):
                return F.linear(x.float(), weight.flatten(1), bias)
        x = F.linear(x.to(self.layer_dtype), weight.flatten(1) if weight.ndim > 2 else weight, bias)
        x = F.gelu(x) if gelu else x
        return x if onto is None else onto + x

    def attend(
        self, qkv: Tokens, q_norm: nn.RMSNorm, k_norm: nn.RMSNorm, encoding: Encoding | None, span: int
    ) -> Tokens:
        """Softmax attention within each run of `span` consecutive views. `qkv` may be overwritten."""

        def encode(qkv: Tensor, views: slice) -> Tensor:
            q, k, v = qkv.unflatten(2, (3, -1, HEAD_WIDTH)).unbind(2)
            parts = {QUERY: q_norm(q.float()), KEY: k_norm(k.float()), VALUE: v}
            if encoding is not None:
                parts = {part: encoding[views].apply(x, part) for part, x in parts.items()}
            return torch.stack([x.to(v.dtype) for x in parts.values()], dim=2).flatten(2)

        attended = self._softmax_attention(self.rewrite(qkv, encode), span)
        if encoding is None or encoding.matrices is None:
            return attended
        return self.rewrite(
            attended, lambda x, views: encoding[views].apply(x.unflatten(2, (-1, HEAD_WIDTH)), OUTPUT).flatten(2)
        )

    def _softmax_attention(self, qkv: Tokens, span: int) -> Tokens:
        parts = []
        for views, size in runs(len(qkv), span):
            heads = rearrange(qkv[views], "(run v) t (qkv h c) -> qkv run h (v t) c", v=size, qkv=3, c=HEAD_WIDTH)
            parts.append(rearrange(F.scaled_dot_product_attention(*heads), "run h (v t) c -> (run v) t (h c)", v=size))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def merge(self, x: Map, layer: nn.Conv2d) -> Map:
        """A 2x2 convolution of stride 2, with a group for each channel."""
        return self._apply(layer, x)

    def convolve(
        self, x: Map, layer: nn.Conv2d, *, plus: Map | None = None, coarser: Map | None = None, relu: bool = False
    ) -> Map:
        """The 3x3 convolution, then `plus` and the map `coarser` at twice its size are added, then the ReLU."""
        return self._finish(self._apply(layer, x), plus, coarser, relu)

    def _apply(self, layer: nn.Conv2d, x: Map) -> Map:
        return layer(x.to(self.layer_dtype).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def _finish(self, x: Map, plus: Map | None, coarser: Map | None, relu: bool) -> Map:
        if plus is not None:
            x = x + plus
        if coarser is not None:
            with torch.autocast(self.device.type, enabled=False):
                doubled = F.interpolate(coarser.permute(0, 3, 1, 2), x.shape[1:3], mode="bilinear", align_corners=True)
            x = x + doubled.permute(0, 2, 3, 1)
        return x.relu() if relu else x

    def gaussians(self, outputs: head.Outputs, cameras: Cameras, unit: float, into: Gaussians | None) -> Gaussians:
        """`head.to_gaussians`, written `into` those if they are given."""
        gaussians = head.to_gaussians(outputs, cameras, unit)
        return gaussians if into is None else into.copy_(gaussians)
