"""PlayCanvas's SOG, version 2: a zip file of lossless WebP images with a pixel for each Gaussian."""

import io
import json
import math
import zipfile
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int, UInt8
from PIL import Image
from torch import Tensor

from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.splat.formats.rounding import Sight, smallest_three, to_bytes

Vectors = Float[Tensor, "_vector value"]
Weights = Float[Tensor, " _vector"]

# The harmonics' palette, which is laid out 64 entries to a row, is found within cells of a coarser one.
MAX_PALETTE, ENTRIES_PER_ROW, ENTRIES_PER_CELL = 65536, 64, 512
ITERATIONS = 4


def _logged(means: Tensor) -> Tensor:
    return means.sign() * means.double().abs().log1p()


def position_steps(means: Float[Tensor, "some 3"], splat: Splat) -> Float[Tensor, "some 3"]:
    low, high = _logged(splat.means).aminmax(dim=0)
    return (1 + means.abs()) * ((high - low) / 65535).clamp_min(2**-23)


def _nearest(vectors: Vectors, centres: Vectors) -> Int[Tensor, " _vector"]:
    halves = centres.square().sum(1) / 2
    return torch.cat([torch.addmm(halves, part, centres.T, alpha=-1).argmin(1) for part in vectors.split(4096)])


def _k_means(vectors: Vectors, weights: Weights, count: int) -> tuple[Vectors, Int[Tensor, " _vector"]]:
    """From the heaviest vectors."""
    centres = vectors[weights.topk(count).indices]
    for _ in range(ITERATIONS):
        labels = _nearest(vectors, centres)
        totals = torch.bincount(labels, weights, count)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, labels, vectors * weights[:, None])
        centres = torch.where(totals > 0, sums / totals, centres)
    return centres, labels


def _palette(vectors: Vectors, weights: Weights) -> tuple[Vectors, Int[Tensor, " _vector"]]:
    size = min(MAX_PALETTE, len(vectors))
    cell_count = max(1, size // ENTRIES_PER_CELL)
    cells = _k_means(vectors, weights, cell_count)[1]
    # The vectors that would show most if they were wrong get entries of their own.
    merit = weights * vectors.square().sum(1)
    shares = torch.bincount(cells[merit.topk(max(1, size - cell_count)).indices], minlength=cell_count)
    labels, parts, start = torch.empty_like(cells), [], 0
    for members, share in zip(
        cells.argsort().split(torch.bincount(cells, minlength=cell_count).tolist()), shares, strict=True
    ):
        if len(members):
            centres, found = _k_means(vectors[members], weights[members], min(len(members), max(1, int(share))))
            labels[members], start = start + found, start + len(centres)
            parts.append(centres)
    return torch.cat(parts), labels


def _coded(values: Float[Tensor, "*batch"]) -> tuple[UInt8[Tensor, "*batch"], Float[Tensor, "256"]]:
    low, high = values.aminmax()
    return to_bytes(255 * (values - low) / (high - low + 1e-12)), torch.linspace(low, high, 256)


def _webp(pixels: UInt8[Tensor, "pixel channel"], width: int) -> bytes:
    pixels = F.pad(F.pad(pixels, (0, max(0, 3 - pixels.shape[1]))), (0, 0, 0, -len(pixels) % width))
    file = io.BytesIO()
    # `exact` keeps the colours of transparent pixels.
    Image.fromarray(pixels.view(-1, width, pixels.shape[1]).numpy()).save(
        file, "WEBP", lossless=True, exact=True, quality=30, method=1
    )
    return file.getvalue()


def encode(splat: Splat, sight: Sight) -> bytes:
    width, dc, files = 4 * math.ceil(math.sqrt(len(splat)) / 4), splat.color_dc, {}

    def add(name: str, pixels: Tensor, width: int = width) -> str:
        files[f"{name}.webp"] = _webp(pixels.byte(), width)
        return f"{name}.webp"

    meta: dict[str, Any] = {"version": 2, "count": len(splat), "asset": {"generator": "mvp-nerfstudio"}}
    if coefficients := splat.color_rest.shape[1]:
        palette, labels = _palette(splat.color_rest.flatten(1), sight.weights)
        codes, book = _coded(palette.view(-1, coefficients, 3))
        dc = sight.corrected_dc(splat, book[codes.long()][labels])
        names = (
            add("shN_centroids", codes.flatten(0, 1), ENTRIES_PER_ROW * coefficients),
            add("shN_labels", torch.stack([labels & 255, labels >> 8], dim=1)),
        )
        meta["shN"] = {"count": len(palette), "bands": splat.sh_degree, "codebook": book.tolist(), "files": names}
    low, high = (logged := _logged(splat.means)).aminmax(dim=0)
    places = (65535 * (logged - low) / (high - low + 1e-30)).round().long()
    meta["means"] = {
        "mins": low.tolist(),
        "maxs": high.tolist(),
        "files": [add("means_l", places & 255), add("means_u", places >> 8)],
    }
    largest, others = smallest_three(splat.quats)
    meta["quats"] = {
        "files": [add("quats", torch.cat([to_bytes(127.5 * (others + 1)), 252 + largest[:, None]], dim=1))]
    }
    codes, book = _coded(splat.log_scales)
    meta["scales"] = {"codebook": book.tolist(), "files": [add("scales", codes)]}
    (codes, book), opacities = _coded(dc), to_bytes(255 * splat.opacity_logits.sigmoid())
    meta["sh0"] = {"codebook": book.tolist(), "files": [add("sh0", torch.cat([codes, opacities[:, None]], dim=1))]}

    with zipfile.ZipFile(archive := io.BytesIO(), "w") as bundle:
        for name, content in ({"meta.json": json.dumps(meta).encode()} | files).items():
            bundle.writestr(zipfile.ZipInfo(name), content)
    return archive.getvalue()
