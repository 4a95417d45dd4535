"""Convolution by Winograd's method, which gives way to the plain formula in a layer that it spoils."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from mvp_nerfstudio.network.ops.plain import Map, Ops
from mvp_nerfstudio.network.ops.winograd_arithmetic import FILTER_TRANSFORM, to_pixels, to_points

# The error depends on the weights and the activations. Past this, on a sample, a layer stops using the method.
MAX_ERROR = 0.02
# In narrower layers the transforms cost what the products save.
MIN_CHANNELS = 256

_derived = WeakIdKeyDictionary()


def derived(weight: Tensor) -> dict[Any, Any]:
    """A place for what is worked out from a weight. It empties when the weight changes, and goes when that does."""
    version = weight.data_ptr(), 0 if weight.is_inference() else weight._version
    if (entry := _derived.get(weight)) is None or entry[0] != version:
        entry = _derived[weight] = version, {}
    return entry[1]


def packed[T](weight: Tensor, pack: Callable[[Tensor], T]) -> T:
    known = derived(weight)
    if pack not in known:
        with torch.autocast(weight.device.type, enabled=False):
            known[pack] = pack(weight)
    return known[pack]


@cache
def transforms(device: torch.device) -> tuple[Float[Tensor, "36 9"], Float[Tensor, "36 36"], Float[Tensor, "16 36"]]:
    """For both axes at once: taps to points, pixels to points, and points to pixels."""
    taps, inward, outward = (
        torch.from_numpy(np.kron(each, each)).to(device, torch.float32)
        for each in (FILTER_TRANSFORM, np.stack(to_points(np.eye(6))), np.stack(to_pixels(np.eye(6))))
    )
    return taps, inward, outward


def filters_at_points(weight: Float[Tensor, "filter channel 3 3"]) -> Float[Tensor, "36 filter channel"]:
    return (transforms(weight.device)[0] @ weight.reshape(-1, 9).T).view(36, *weight.shape[:2])


class WinogradOps(Ops):
    """For inference. This one is torch's own products in float32, so it suits any processor."""

    def _winograd(self, x: Map, layer: nn.Conv2d, plus: Map | None, coarser: Map | None, relu: bool) -> Map:
        (_, inward, outward), (height, width) = transforms(self.device), x.shape[1:3]
        padded = F.pad(x, (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        tiles = rearrange(padded.unfold(1, 6, 4).unfold(2, 6, 4), "view row column c i j -> (i j) view row column c")
        points = (inward @ tiles.flatten(1)).view(36, -1, x.shape[3])
        # Kept, the transformed filters would take four times the weights' memory.
        pixels = torch.cat(
            [
                (outward @ (points @ filters_at_points(part).mT).flatten(1)).view(4, 4, *tiles.shape[1:4], -1)
                for part in layer.weight.split(128)
            ],
            dim=-1,
        )
        x = rearrange(pixels, "i j view row column c -> view (row i) (column j) c")[:, :height, :width]
        return self._finish(x if layer.bias is None else x.add_(layer.bias), plus, coarser, relu)

    def _error(self, x: Map, layer: nn.Conv2d) -> Float[Tensor, ""]:
        """Against float32, for some of the filters on a window in the first view's middle."""
        top, left = (max(side // 2 - 6, 0) for side in x.shape[1:3])
        window, some = x[:1, top : top + 12, left : left + 12].contiguous(), slice(None, None, layer.out_channels // 16)
        bias = None if layer.bias is None else layer.bias[some]
        exact = F.conv2d(window.permute(0, 3, 1, 2).float(), layer.weight[some], bias, padding=1).permute(0, 2, 3, 1)
        return (self._winograd(window, layer, None, None, False)[..., some] - exact).norm() / (exact.norm() + 1e-30)

    def convolve(
        self, x: Map, layer: nn.Conv2d, *, plus: Map | None = None, coarser: Map | None = None, relu: bool = False
    ) -> Map:
        if layer.out_channels >= MIN_CHANNELS and layer.out_channels % 64 == layer.in_channels % 64 == 0:
            with torch.autocast(self.device.type, enabled=False):
                if self._holds(layer.weight, lambda: self._error(x, layer)):
                    return self._winograd(x, layer, plus, coarser, relu)
        return super().convolve(x, layer, plus=plus, coarser=coarser, relu=relu)

    def _holds(self, weight: Tensor, error: Callable[[], Float[Tensor, ""]]) -> bool:
        """Whether the fast path suits this weight, by its `error` on the first activations that it meets."""
        known = derived(weight)
        if type(self) not in known and not error() <= MAX_ERROR:
            self._give_way(weight)
        return known.setdefault(type(self), True)

    def _give_way(self, weight: Tensor) -> None:
        known = derived(weight)
        known.clear()
        known[type(self)] = False
