"""Which pictures are worth matching: those taken one after another, and those that look alike."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor

Pair = tuple[int, int]

WORDS, SAMPLES, ITERATIONS = 64, 30_000, 6


def likeness(descriptors: Sequence[UInt8[Tensor, "_feature 128"]]) -> Float[Tensor, "picture picture"]:
    """From -1 to 1, by VLAD (Jégou et al.). Its words are found in these pictures, so nothing is downloaded."""

    def sums(features: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        nearest = (features @ words.T).argmax(1)
        return torch.zeros_like(words).index_add_(0, nearest, features), torch.bincount(nearest, minlength=len(words))

    stride = max(1, sum(map(len, descriptors)) // SAMPLES)
    samples = F.normalize(torch.cat([each[::stride] for each in descriptors]).float(), dim=1)
    words = samples[:: max(1, len(samples) // WORDS)][:WORDS]
    for _ in range(ITERATIONS):
        words = F.normalize(sums(samples, words)[0], dim=1)
    rows = []
    for each in descriptors:
        total, counts = sums(F.normalize(each.float(), dim=1), words)
        rows.append(F.normalize(total - counts[:, None] * words, dim=1).flatten())
    vectors = F.normalize(torch.stack(rows) - torch.stack(rows).mean(0), dim=1)
    return vectors @ vectors.T


def _ordered(pairs: Iterable[Pair]) -> set[Pair]:
    return {(int(min(pair)), int(max(pair))) for pair in pairs if pair[0] != pair[1]}


def in_sequence(count: int, steps: Sequence[int]) -> set[Pair]:
    return {(first, first + step) for step in steps for first in range(count - step)}


def most_alike(
    alike: Float[Tensor, "picture picture"], pictures: Iterable[int], each: int, known: set[Pair]
) -> set[Pair]:
    """For those pictures, the most alike that they are not yet paired with."""
    alike = alike.clone().fill_diagonal_(-2)
    first, second = torch.tensor(list(known), dtype=torch.long).reshape(-1, 2).T
    alike[first, second] = alike[second, first] = -2
    best = alike.topk(min(each, len(alike))).indices.tolist()
    return _ordered((picture, other) for picture in pictures for other in best[picture]) - known


def spanning(alike: Float[Tensor, "picture picture"]) -> set[Pair]:
    """The likeliest pairs that join all the pictures, however they cluster."""
    return _ordered(zip(*minimum_spanning_tree((2 - alike).numpy()).nonzero(), strict=True))
