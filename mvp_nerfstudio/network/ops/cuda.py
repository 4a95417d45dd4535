"""The operations as Triton kernels around cuBLAS and cuDNN, for bfloat16 inference on CUDA."""

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.network import head
from mvp_nerfstudio.network.ops.cuda_kernels import pixels, tokens, winograd
from mvp_nerfstudio.network.ops.plain import Map, Tokens, Vectors, Weight
from mvp_nerfstudio.network.ops.winograd import WinogradOps, derived, filters_at_points, packed
from mvp_nerfstudio.network.positions import OUTPUT, QUERY, Encoding

FASTEST_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


def _pack_matrix(weight: Weight) -> Float[Tensor, "output input"]:
    return weight.flatten(1).bfloat16().contiguous()


def _pack_filters(weight: Float[Tensor, "filter channel 3 3"]) -> Float[Tensor, "36 filter channel"]:
    return filters_at_points(weight).half()


class TritonOps(WinogradOps):
    """Winograd's products are in float16, which rounds an eighth as much as bfloat16 does but can overflow."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device, torch.bfloat16)
        self.chunk_pixels, self.piece_values = 9_000_000, 2**26
        self._overflowed, self._in_float16 = torch.zeros(1, dtype=torch.int32, device=device), set[nn.Conv2d]()

    def overflowed(self) -> bool:
        return bool(self._overflowed.item())

    def avoid_overflow(self) -> None:
        self._overflowed.zero_()
        for layer in self._in_float16:
            self._give_way(layer.weight)

    def patches(self, images: Float[Tensor, "view 3 _height _width"], cameras: Cameras, size: int) -> Tokens:
        return pixels.embed(images, cameras, size)

    def norm(self, x: Vectors, layer: nn.LayerNorm, plus: Map | None = None) -> Vectors:
        return tokens.normalise(x, layer.weight, layer.bias, plus)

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
        rows, matrix = x.to(self.dtype).flatten(0, -2), packed(weight, _pack_matrix).T
        with torch.autocast("cuda", enabled=False):
            if onto is not None:
                result = onto.contiguous().flatten(0, -2)
                torch.addmm(result, rows, matrix, out_dtype=torch.float32, out=result)
            elif precise:
                result = torch.mm(rows, matrix, out_dtype=torch.float32)
            else:
                result = F.linear(rows, matrix.T, None if bias is None else bias.to(self.dtype))
        return (F.gelu(result) if gelu else result).view(*x.shape[:-1], -1)

    def merge(self, x: Map, layer: nn.Conv2d) -> Map:
        fours = rearrange(x, "view (row i) (column j) c -> view row column (c i j)", i=2, j=2)
        # cuDNN takes far longer over the groups than a dense product does over their zeros.
        if "dense" not in (known := derived(layer.weight)):
            owners = torch.eye(layer.groups, device=self.device).repeat_interleave(len(layer.weight) // layer.groups, 0)
            known["dense"] = (owners[..., None] * layer.weight.flatten(2)).flatten(1).to(self.dtype)
        return F.linear(fours, known["dense"], None if layer.bias is None else layer.bias.to(self.dtype))

    def attend(
        self, qkv: Tokens, q_norm: nn.RMSNorm, k_norm: nn.RMSNorm, encoding: Encoding | None, span: int
    ) -> Tokens:
        qkv = qkv.to(self.dtype).contiguous()
        tokens.encode(qkv, QUERY, q_norm.weight, k_norm.weight, encoding)
        with sdpa_kernel(FASTEST_FIRST, set_priority=True):
            attended = self._softmax_attention(qkv, span).contiguous()
        if encoding is not None and encoding.matrices is not None:
            tokens.encode(attended, OUTPUT, q_norm.weight, k_norm.weight, encoding)
        return attended

    def _winograd(self, x: Map, layer: nn.Conv2d, plus: Map | None, coarser: Map | None, relu: bool) -> Map:
        self._in_float16.add(layer)
        products = winograd.spread(x) @ packed(layer.weight, _pack_filters).mT
        result = self.empty(*x.shape[:3], layer.out_channels)
        winograd.gather(products, layer.bias, plus, coarser, relu, result, self._overflowed)
        return result

    def gaussians(self, outputs: head.Outputs, cameras: Cameras, unit: float, into: Gaussians | None) -> Gaussians:
        assert into is not None
        pixels.read_head(outputs, cameras, unit, head.patch_side(outputs), into)
        return into
