"""The two kinds of Gaussians: the network's, and an ordinary splat."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from mvp_nerfstudio.geometry import harmonics
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.transfer import like


class Rows:
    """A dataclass of tensors that have one row for each Gaussian, or each of whatever else they describe."""

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))

    def map[R: Rows](self: R, function: Callable[[Tensor], Tensor]) -> R:
        return type(self)(**{name: function(tensor) for name, tensor in self.tensors().items()})

    def __len__(self) -> int:
        return len(next(iter(self.tensors().values())))

    def __getitem__[R: Rows](self: R, index: Any) -> R:
        if isinstance(index, Tensor):
            rows = index.nonzero().squeeze(1) if index.dtype == torch.bool else index
            return self.map(lambda tensor: tensor.index_select(0, rows))
        return self.map(lambda tensor: tensor[index])

    def finite(self) -> Bool[Tensor, " gaussian"]:
        totals = [tensor.flatten(1).sum(1) if tensor.ndim > 1 else tensor for tensor in self.tensors().values()]
        return torch.stack(totals).sum(0).isfinite()

    def to[R: Rows](self: R, device: torch.device | str) -> R:
        return self.map(lambda tensor: tensor.to(device))

    def copy_[R: Rows](self: R, other: R) -> R:
        for own, given in zip(self.tensors().values(), other.tensors().values(), strict=True):
            own.copy_(given)
        return self

    @classmethod
    def cat[R: Rows](cls: type[R], parts: Sequence[R]) -> R:
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in parts[0].tensors()})


@dataclass(frozen=True)
class Splat(Rows):
    """Ordinary 3D Gaussians, with one opacity each: what a splat file holds."""

    means: Float[Tensor, "gaussian 3"]
    quats: Float[Tensor, "gaussian 4"]
    log_scales: Float[Tensor, "gaussian 3"]
    opacity_logits: Float[Tensor, " gaussian"]
    color_dc: Float[Tensor, "gaussian 3"]
    color_rest: Float[Tensor, "gaussian coefficient 3"]

    @property
    def sh_degree(self) -> int:
        return harmonics.degree_of(self.color_rest.shape[1] + 1)

    @property
    def color_sh(self) -> Float[Tensor, "gaussian _coefficient 3"]:
        return torch.cat([self.color_dc[:, None], self.color_rest], dim=1)

    @staticmethod
    def empty() -> "Splat":
        return Splat(*(torch.zeros(0, *shape) for shape in ((3,), (4,), (3,), (), (3,), (0, 3))))

    def drawable(self) -> "Splat":
        """Without the Gaussians that no renderer draws: those that are not finite, or fainter than 1/255."""
        return self[self.finite() & (self.opacity_logits > -math.log(254))]

    def with_sh_degree(self, degree: int) -> "Splat":
        """With harmonics cut off, or filled up with zeros."""
        missing = (degree + 1) ** 2 - 1 - self.color_rest.shape[1]
        rest = F.pad(self.color_rest, (0, 0, 0, max(missing, 0)))[:, : (degree + 1) ** 2 - 1]
        return replace(self, color_rest=rest.contiguous())

    def moved(self, similarity: Similarity) -> "Splat":
        rest = _turned(F.pad(self.color_rest, (0, 0, 1, 0)), similarity)[:, 1:].contiguous()
        return Splat(*_moved_shapes(self, similarity), self.opacity_logits, self.color_dc, rest)


@dataclass(frozen=True)
class Gaussians(Rows):
    """The network's output, in (view, row, column) order. Colour and opacity both depend on the viewpoint."""

    means: Float[Tensor, "gaussian 3"]
    quats: Float[Tensor, "gaussian 4"]
    log_scales: Float[Tensor, "gaussian 3"]
    color_sh: Float[Tensor, "gaussian color_coefficient 3"]
    opacity_sh: Float[Tensor, "gaussian opacity_coefficient"]

    def seen_from(self, centre: Float[Tensor, "3"]) -> Splat:
        """The splat that looks like these Gaussians to a camera at `centre`, and to no other."""
        basis = harmonics.basis(F.normalize(self.means - centre, dim=-1), self.opacity_sh.shape[1])
        logits = (basis * self.opacity_sh).sum(-1)
        return Splat(self.means, self.quats, self.log_scales, logits, self.color_sh[:, 0], self.color_sh[:, 1:])

    def moved(self, similarity: Similarity) -> "Gaussians":
        turn = like(harmonics.rotation(similarity.rotation, self.opacity_sh.shape[1]), self.opacity_sh)
        return Gaussians(*_moved_shapes(self, similarity), _turned(self.color_sh, similarity), self.opacity_sh @ turn.T)


def _moved_shapes(rows: Splat | Gaussians, similarity: Similarity) -> tuple[Tensor, Tensor, Tensor]:
    return similarity.points(rows.means), similarity.quats(rows.quats), rows.log_scales + math.log(similarity.scale)


def _turned(
    color_sh: Float[Tensor, "gaussian coefficient 3"], similarity: Similarity
) -> Float[Tensor, "gaussian coefficient 3"]:
    turn = harmonics.rotation(similarity.rotation, color_sh.shape[1]).contiguous()
    # One wide product: a batch of millions of tiny ones is far slower.
    return (color_sh.flatten(1) @ like(torch.kron(turn, torch.eye(3).to(turn)), color_sh).T).unflatten(1, (-1, 3))
