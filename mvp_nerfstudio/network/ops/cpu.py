"""The operations as Numba kernels, for inference in 16 bits on x86 processors."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.kernels.bfloat16 import NATIVE
from mvp_nerfstudio.kernels.lanes import LANES
from mvp_nerfstudio.kernels.launch import launch, threads
from mvp_nerfstudio.kernels.memory import Pool
from mvp_nerfstudio.kernels.products import COLUMNS, ROWS, SCALE_WORDS
from mvp_nerfstudio.network import head
from mvp_nerfstudio.network.config import HEAD_WIDTH
from mvp_nerfstudio.network.embedding import CHANNELS
from mvp_nerfstudio.network.ops.cpu_kernels import attention, linear, pixels, winograd
from mvp_nerfstudio.network.ops.plain import Map, Tokens, Vectors, Weight, runs
from mvp_nerfstudio.network.ops.winograd import WinogradOps, packed, transforms
from mvp_nerfstudio.network.positions import Encoding

NOTHING = torch.empty(0)
NO_MAP = torch.empty(0, 0, 0, 0, dtype=torch.bfloat16)


def _words(x: Tensor) -> Tensor:
    """Pairs of bfloat16 values."""
    return x.to(torch.bfloat16).contiguous().view(torch.float32)


def _pack_matrix(weight: Weight) -> Float[Tensor, "block word 64"]:
    blocks = Pool().empty((len(weight) // COLUMNS, weight.shape[1] // 2 + SCALE_WORDS, COLUMNS), torch.float32)
    for some, rows in zip(blocks.split(4), weight.flatten(1).split(4 * COLUMNS), strict=True):
        some[:, : weight.shape[1] // 2] = _words(rows).unflatten(0, (-1, COLUMNS)).mT
    if not NATIVE:
        launch(linear.ready_panels, blocks)
    return blocks


def _pack_filters(weight: Float[Tensor, "filter channel 3 3"]) -> Float[Tensor, "block 36 word 64"]:
    blocks = Pool().empty((len(weight) // COLUMNS, 36, weight.shape[1] // 2 + SCALE_WORDS, COLUMNS, 2), torch.bfloat16)
    launch(winograd.pack, weight, transforms(weight.device)[0], blocks)
    return blocks.view(torch.float32)[..., 0]


class NumbaOps(WinogradOps):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device, torch.bfloat16)
        self.layer_dtype = torch.bfloat16 if NATIVE else torch.float32

    def norm(self, x: Vectors, layer: nn.LayerNorm, plus: Map | None = None) -> Vectors:
        if x.shape[-1] % LANES:
            return super().norm(x, layer, plus)
        result, bias = self.empty(*x.shape), NOTHING if layer.bias is None else layer.bias
        added = NOTHING if plus is None else plus.flatten()
        launch(linear.normalise, x.flatten(0, -2), layer.weight, bias, added, result.flatten(0, -2))
        return result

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
        rows = x.flatten(0, -2)
        fits = len(weight) % COLUMNS == x.shape[-1] % (2 * LANES) == 0 and len(rows) >= ROWS
        if not (fits and (NATIVE or self._holds(weight, lambda: self._integer_error(rows, weight)))):
            return super().linear(x, weight, bias, gelu=gelu, onto=onto, precise=precise)
        dtype = torch.float32 if precise else self.dtype
        result = self.empty(*x.shape[:-1], len(weight), dtype=dtype) if onto is None else onto.contiguous()
        options = NOTHING if bias is None else bias, gelu, onto is not None
        launch(linear.multiply, threads(), *self._operands(rows, weight), *options, result.flatten(0, -2))
        return result

    def _operands(self, rows: Float[Tensor, "row input"], weight: Weight) -> tuple[Tensor, Tensor]:
        words = ready = _words(rows)
        if not NATIVE:
            ready = self.empty(len(words), words.shape[1] + SCALE_WORDS, dtype=torch.float32)
            launch(linear.ready_rows, words, ready)
        return ready, packed(weight, _pack_matrix)

    def _integer_error(self, rows: Float[Tensor, "row input"], weight: Weight) -> Float[Tensor, ""]:
        """The worst of a few rows'. Integers lose a row's small values beside a huge one that the weights ignore."""
        some, found = rows[torch.linspace(0, len(rows) - 1, 2 * ROWS).long()], torch.empty(2 * ROWS, len(weight))
        launch(linear.multiply, threads(), *self._operands(some, weight), NOTHING, False, False, found)
        exact = F.linear(some.float(), weight.flatten(1))
        return ((found - exact).norm(dim=1) / (exact.norm(dim=1) + 1e-20)).max()

    def attend(
        self, qkv: Tokens, q_norm: nn.RMSNorm, k_norm: nn.RMSNorm, encoding: Encoding | None, span: int
    ) -> Tokens:
        qkv, result = qkv.to(self.dtype), self.empty(*qkv.shape[:2], qkv.shape[2] // 3)
        lanes = torch.arange(LANES) % 4
        for views, size in runs(len(qkv), span):
            tables = [torch.cat([q_norm.weight, k_norm.weight]), NOTHING, NOTHING, NOTHING]
            if encoding is not None:
                tables[1:3] = encoding.cos.flatten(), encoding.sin.flatten()
                if encoding.matrices is not None:
                    tables[3] = encoding.matrices[views][..., lanes, lanes ^ torch.arange(4)[:, None]].flatten()
            heads = qkv[views].unflatten(2, (3, -1, HEAD_WIDTH))
            launch(attention.attend, threads(), heads, tuple(tables), size, result[views])
        return result

    def _winograd(self, x: Map, layer: nn.Conv2d, plus: Map | None, coarser: Map | None, relu: bool) -> Map:
        result = self.empty(*x.shape[:3], layer.out_channels)
        bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias
        # An odd number of cache lines a row keeps the rows out of each other's cache sets.
        points = self.empty(36, winograd.MAX_TILES + 1, x.shape[3] + 32)
        x, plus, coarser = (NO_MAP if each is None else each.to(self.dtype) for each in (x, plus, coarser))
        launch(
            winograd.convolve,
            threads(),
            x,
            points,
            packed(layer.weight, _pack_filters),
            (bias, plus, coarser, relu),
            result,
        )
        return result

    def patches(self, images: Float[Tensor, "view 3 _height _width"], cameras: Cameras, size: int) -> Tokens:
        if size % 2:
            return super().patches(images, cameras, size)
        result = self.empty(len(images), cameras.height // size, cameras.width // size, size**2 * CHANNELS)
        launch(pixels.embed, images, cameras.ray_planes(), cameras.centres, size, result)
        return result.flatten(1, 2)

    def gaussians(self, outputs: head.Outputs, cameras: Cameras, unit: float, into: Gaussians | None) -> Gaussians:
        assert into is not None
        side, tensors = head.patch_side(outputs), tuple(into.tensors().values())
        patches = outputs.unflatten(3, (side, side, -1))
        launch(pixels.read_head, patches, cameras.ray_planes(), cameras.centres, float(unit), tensors)
        return into
