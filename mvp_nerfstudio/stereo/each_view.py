"""Doing the same for each view, which is written for one."""

from collections.abc import Callable, Iterator
from itertools import chain

import torch
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras

# On a GPU. The CPU takes one view at a time, which stays in its cache.
PIXELS_AT_ONCE = 2**20


def for_each_view(work: Callable[[Tensor], tuple[Tensor, ...]], cameras: Cameras) -> tuple[Tensor, ...]:
    """The stacked results. `work` is given a view's number as a tensor of one element, and must suit `torch.vmap`."""
    numbers = torch.arange(len(cameras), device=cameras.centres.device)[:, None]
    parts: Iterator[tuple[Tensor, ...]]
    if numbers.is_cuda:
        parts = map(torch.vmap(work), numbers.split(max(1, PIXELS_AT_ONCE // (cameras.height * cameras.width))))
    else:
        parts = (tuple(each[None] for each in work(number)) for number in numbers)
    first, start = next(parts), 0
    # Joining them at the end would hold them twice.
    results = tuple(each.new_empty(len(numbers), *each.shape[1:]) for each in first)
    for part in chain([first], parts):
        for whole, each in zip(results, part, strict=True):
            whole[start : start + len(each)] = each
        start += len(part[0])
    return results
