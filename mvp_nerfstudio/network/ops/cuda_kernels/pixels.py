"""The network's two ends: pixels to patches, and the head's outputs to Gaussians. A program takes part of a row."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.kernels.cuda import on_its_card
from mvp_nerfstudio.network import embedding, head

PIXELS = 128
LOG_SCALE_OFFSET, MAX_LOG_SCALE = tl.constexpr(head.LOG_SCALE_OFFSET), tl.constexpr(head.MAX_LOG_SCALE)
OPACITY_OFFSET = tl.constexpr(head.OPACITY_OFFSET)


@triton.jit
def _pixels(SIDE: tl.constexpr, PIXELS: tl.constexpr, rows: tl.tensor, columns: tl.tensor) -> Any:
    """The view, row and columns, and the pixels' numbers when they are counted patch by patch."""
    view, row, column = tl.program_id(2), tl.program_id(1), tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[:, None]
    token = (view.to(tl.int64) * rows + row // SIDE) * columns + column // SIDE
    return view, row, column, (token * SIDE + row % SIDE) * SIDE + column % SIDE


@triton.jit
def _direction(intrinsics: tl.tensor, pose: tl.tensor, row: tl.tensor, column: tl.tensor) -> Any:
    u = (column + 0.5 - tl.load(intrinsics + 2)) / tl.load(intrinsics)
    v = (row + 0.5 - tl.load(intrinsics + 3)) / tl.load(intrinsics + 1)
    x = tl.load(pose) * u + tl.load(pose + 1) * v + tl.load(pose + 2)
    y = tl.load(pose + 4) * u + tl.load(pose + 5) * v + tl.load(pose + 6)
    z = tl.load(pose + 8) * u + tl.load(pose + 9) * v + tl.load(pose + 10)
    closeness = tl.rsqrt(x * x + y * y + z * z)
    return x * closeness, y * closeness, z * closeness


@triton.jit
def _one_of(axis: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> Any:
    return tl.where(axis == 0, x, tl.where(axis == 1, y, z))


@triton.jit(do_not_specialize=["height", "width", "rows", "columns"])
def _embed(
    images: tl.tensor,
    intrinsics: tl.tensor,
    poses: tl.tensor,
    result: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    SIDE: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    view, row, column, pixel = _pixels(SIDE, PIXELS, rows, columns)
    pose, channel = poses + view * 16, tl.arange(0, 16)[None, :]
    x, y, z = _direction(intrinsics + view * 4, pose, row, column)
    a, b, c, axis = tl.load(pose + 3), tl.load(pose + 7), tl.load(pose + 11), channel % 3
    moment = _one_of(axis, b * z - c * y, c * x - a * z, a * y - b * x)
    ray = _one_of(channel // 3, _one_of(axis, a, b, c), _one_of(axis, x, y, z), moment)
    at = ((view.to(tl.int64) * 3 + axis) * height + tl.minimum(row, height - 1)) * width + tl.minimum(column, width - 1)
    color = tl.load(images + at, (channel >= 9) & (channel < 12), 0)
    inside = (channel < 12) & (column < columns * SIDE)
    tl.store(result + pixel * 12 + channel, tl.where(channel < 9, ray, 2 * color - 1), inside)


@on_its_card
def embed(
    images: Float[Tensor, "view 3 height width"], cameras: Cameras, side: int
) -> Float[Tensor, "view token value"]:
    """Equals `Ops.patches`."""
    rows, columns = cameras.height // side, cameras.width // side
    result = images.new_empty(len(images), rows * columns, side**2 * embedding.CHANNELS, dtype=torch.bfloat16)
    given = (each.contiguous() for each in (images, cameras.intrinsics, cameras.camera_to_world))
    grid = triton.cdiv(cameras.width, PIXELS), cameras.height, len(images)
    _embed[grid](*given, result, *images.shape[2:], rows, columns, side, PIXELS)
    return result


@triton.jit(do_not_specialize=["width", "rows", "columns"])
def _read_head(
    outputs: tl.tensor,
    intrinsics: tl.tensor,
    poses: tl.tensor,
    means: tl.tensor,
    quats: tl.tensor,
    log_scales: tl.tensor,
    color_sh: tl.tensor,
    opacity_sh: tl.tensor,
    reach: tl.tensor,
    log_unit: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    SIDE: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    view, row, column, pixel = _pixels(SIDE, PIXELS, rows, columns)
    pose, inside, few, many = poses + view * 16, column < width, tl.arange(0, 4)[None, :], tl.arange(0, 16)[None, :]
    given, gaussian = outputs + pixel * 31, (view.to(tl.int64) * tl.num_programs(1) + row) * width + column
    three, nine, twelve = inside & (few < 3), inside & (many < 9), inside & (many < 12)
    logits, color, size = (
        tl.load(given + few, three, 0),
        tl.load(given + 3 + many, twelve),
        tl.load(given + 15 + few, three),
    )
    turn, opacity = tl.load(given + 18 + few, inside), tl.load(given + 22 + many, nine)
    x, y, z = _direction(intrinsics + view * 4, pose, row, column)
    distance = reach * tl.sigmoid(tl.sum(logits, 1, keep_dims=True) / 3)
    tl.store(means + gaussian * 3 + few, tl.load(pose + 4 * few + 3) + distance * _one_of(few, x, y, z), three)
    tl.store(quats + gaussian * 4 + few, turn, inside)
    tl.store(log_scales + gaussian * 3 + few, tl.minimum(size + LOG_SCALE_OFFSET, MAX_LOG_SCALE) + log_unit, three)
    tl.store(color_sh + gaussian * 12 + many, color, twelve)
    tl.store(opacity_sh + gaussian * 9 + many, opacity + tl.where(many == 0, OPACITY_OFFSET, 0), nine)


@on_its_card
def read_head(outputs: head.Outputs, cameras: Cameras, unit: float, side: int, into: Gaussians) -> None:
    """Equals `head.to_gaussians`."""
    given = (each.contiguous() for each in (outputs, cameras.intrinsics, cameras.camera_to_world))
    sizes = float(unit * head.MAX_DISTANCE), math.log(unit), cameras.width, *outputs.shape[1:3], side, PIXELS
    _read_head[triton.cdiv(cameras.width, PIXELS), cameras.height, len(outputs)](
        *given, *into.tensors().values(), *sizes
    )
