"""The transformer's steps around attention: layer norm and the encodings."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from mvp_nerfstudio.kernels.cuda import on_its_card
from mvp_nerfstudio.network import positions
from mvp_nerfstudio.network.config import HEAD_WIDTH, NORM_EPS

EPS, OUTPUT, VALUE = tl.constexpr(NORM_EPS), tl.constexpr(positions.OUTPUT), tl.constexpr(positions.VALUE)
ENCODED_TOKENS = 32


@triton.jit(do_not_specialize=["rows", "plus_rows"])
def _normalise(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    plus: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    plus_rows: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    at, inside = row.to(tl.int64) * WIDTH + column, (row < rows) & (column < WIDTH)
    values = tl.load(x + at, inside, 0).to(tl.float32)
    values = tl.where(inside, values - tl.sum(values, 1, keep_dims=True) / WIDTH, 0)
    values *= tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / WIDTH + EPS)
    values *= tl.load(weight + column, column < WIDTH)
    if bias is not None:
        values += tl.load(bias + column, column < WIDTH)
    if plus is not None:
        values += tl.load(plus + row % plus_rows * WIDTH + column, inside)
    tl.store(result + at, values, inside)


@on_its_card
def normalise(x: Tensor, weight: Tensor, bias: Tensor | None, plus: Tensor | None) -> Tensor:
    """Equals `Ops.norm`, in bfloat16."""
    result, width = x.new_empty(x.shape, dtype=torch.bfloat16), x.shape[-1]
    rows, columns = x.numel() // width, triton.next_power_of_2(width)
    block, plus_rows = max(1, 2048 // columns), 1 if plus is None else plus.numel() // width
    _normalise[(triton.cdiv(rows, block),)](
        x.contiguous(), weight, bias, plus, result, rows, plus_rows, width, block, columns
    )
    return result


@triton.jit
def _swapped(x: tl.tensor, TOKENS: tl.constexpr, DISTANCE: tl.constexpr) -> Any:
    """Channel c takes the value of channel c xor DISTANCE."""
    return tl.reshape(tl.flip(tl.reshape(x, (TOKENS, 32 // DISTANCE, 2, DISTANCE)), 2), (TOKENS, 64))


@triton.jit
def _diagonal(matrix: tl.tensor, channel: tl.tensor, OFFSET: tl.constexpr) -> Any:
    """What channel c takes from channel c xor OFFSET."""
    return tl.load(matrix + channel % 4 * 4 + (channel % 4 ^ OFFSET), channel < 32, 1.0 if OFFSET == 0 else 0.0)


@triton.jit(do_not_specialize=["tokens", "first_part", "heads"])
def _encode(
    x: tl.tensor,
    q_gain: tl.tensor,
    k_gain: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    matrices: tl.tensor,
    tokens: tl.tensor,
    width: tl.tensor,
    heads: tl.tensor,
    first_part: tl.tensor,
    ROTARY: tl.constexpr,
    TOKENS: tl.constexpr,
) -> None:
    token, channel = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)[:, None], tl.arange(0, 64)[None, :]
    view, part, inside = tl.program_id(1), first_part + tl.program_id(2), token < tokens
    at = x + (view.to(tl.int64) * tokens + token) * width + tl.program_id(2) * heads * 64 + channel
    gain = tl.where(part == 0, tl.load(q_gain + channel), tl.load(k_gain + channel))
    if ROTARY > 0:
        place, turns = token * ROTARY + channel - (64 - ROTARY), inside & (channel >= 64 - ROTARY)
        cosines, sines = (
            tl.load(cos + place, turns, 1),
            tl.load(sin + place, turns, 0) * tl.where(part == OUTPUT, -1, 1),
        )
    if matrices is not None:
        matrix = matrices + (view * 4 + part) * 16
        d0, d1 = _diagonal(matrix, channel, 0), _diagonal(matrix, channel, 1)
        d2, d3 = _diagonal(matrix, channel, 2), _diagonal(matrix, channel, 3)
    for head in range(heads):
        values = tl.load(at + head * 64, inside, 0).to(tl.float32)
        if part < VALUE:
            values *= gain * tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / 64 + EPS)
        if matrices is not None:
            beside = _swapped(values, TOKENS, 1)
            values = d0 * values + d1 * beside + d2 * _swapped(values, TOKENS, 2) + d3 * _swapped(beside, TOKENS, 2)
        if ROTARY > 0:
            values = values * cosines + _swapped(values, TOKENS, ROTARY // 4) * sines
        tl.store(at + head * 64, values, inside)


@on_its_card
def encode(x: Tensor, first_part: int, q_gain: Tensor, k_gain: Tensor, encoding: positions.Encoding | None) -> None:
    """In place, on queries, keys and values side by side, or on the output: the RMS norms, then `Encoding.apply`."""
    cos, sin, matrices = (None,) * 3 if encoding is None else (encoding.cos, encoding.sin, encoding.matrices)
    (views, tokens, width), held = x.shape, 1 if first_part == positions.OUTPUT else 3
    grid = triton.cdiv(tokens, ENCODED_TOKENS), views, 2 if matrices is None else held
    sizes = tokens, width, width // held // HEAD_WIDTH, first_part, 0 if cos is None else cos.shape[1], ENCODED_TOKENS
    _encode[grid](x, q_gain, k_gain, cos, sin, matrices, *sizes)
