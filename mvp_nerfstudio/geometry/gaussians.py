"""The two kinds of Gaussians: the network's, and an ordinary splat."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry import harmonics
from mvp_nerfstudio.geometry.rotations import Similarity

Self = TypeVar("Self", bound="Rows")


class Rows:
    """A dataclass of tensors that have one row for each Gaussian."""

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))

    def map(self: Self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{name: function(tensor) for name, tensor in self.tensors().items()})

    def __len__(self) -> int:
        return len(next(iter(self.tensors().values())))

    def __getitem__(self: Self, index: Any) -> Self:
        if isinstance(index, Tensor):
            rows = index.nonzero().squeeze(1) if index.dtype == torch.bool else index
            return self.map(lambda tensor: tensor.index_select(0, rows))
        return self.map(lambda tensor: tensor[index])

    def to(self: Self, device: torch.device | str) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    @classmethod
    def cat(cls: type[Self], parts: Sequence[Self]) -> Self:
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

    def with_sh_degree(self, degree: int) -> "Splat":
        """With harmonics cut off, or filled up with zeros."""
        missing = (degree + 1) ** 2 - 1 - self.color_rest.shape[1]
        rest = F.pad(self.color_rest, (0, 0, 0, max(missing, 0)))[:, : (degree + 1) ** 2 - 1]
        return replace(self, color_rest=rest.contiguous())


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
        turn_color, turn_opacity = (
            harmonics.rotation(similarity.rotation, sh.shape[1]).to(sh) for sh in (self.color_sh, self.opacity_sh)
        )
        # One wide product: a batch of millions of tiny ones is far slower.
        turn_color = torch.kron(turn_color.contiguous(), torch.eye(3).to(turn_color))
        return Gaussians(
            means=similarity.points(self.means),
            quats=similarity.quats(self.quats),
            log_scales=self.log_scales + math.log(similarity.scale),
            color_sh=(self.color_sh.flatten(1) @ turn_color.T).unflatten(1, (-1, 3)),
            opacity_sh=self.opacity_sh @ turn_opacity.T,
        )
