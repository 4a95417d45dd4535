"""Quaternions (w, x, y, z) and changes of frame."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.transfer import like


def quat_to_matrix(quats: Float[Tensor, "*batch 4"]) -> Float[Tensor, "*batch 3 3"]:
    w, x, y, z = F.normalize(quats, dim=-1).unbind(-1)
    entries = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    ]
    return torch.stack(entries, dim=-1).unflatten(-1, (3, 3))


def matrix_to_quat(matrices: Float[Tensor, "*batch 3 3"]) -> Float[Tensor, "*batch 4"]:
    xx, xy, xz, yx, yy, yz, zx, zy, zz = matrices.flatten(-2).unbind(-1)
    entries = [
        *(1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
        *(zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
        *(xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
        *(yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
    ]
    # This is 4 q qᵀ: each row is a multiple of q, and the longest is the accurate one.
    outer = torch.stack(entries, dim=-1).unflatten(-1, (4, 4))
    longest = outer.diagonal(dim1=-2, dim2=-1).argmax(-1)
    return F.normalize(outer.take_along_dim(longest[..., None, None], dim=-2).squeeze(-2), dim=-1)


@dataclass(frozen=True)
class Similarity:
    """The change of frame x -> scale · rotation · x + translation, held in float64."""

    rotation: Float[Tensor, "3 3"]
    translation: Float[Tensor, "3"]
    scale: float

    def inverse(self) -> "Similarity":
        return Similarity(self.rotation.T, -self.rotation.T @ self.translation / self.scale, 1 / self.scale)

    def after(self, first: "Similarity") -> "Similarity":
        return Similarity(self.rotation @ first.rotation, self.points(first.translation), self.scale * first.scale)

    def stored(self) -> list[Any]:
        return [self.rotation.tolist(), self.translation.tolist(), self.scale]

    @staticmethod
    def restored(stored: list[Any]) -> "Similarity":
        rotation, translation = (torch.tensor(values, dtype=torch.float64) for values in stored[:2])
        return Similarity(rotation, translation, stored[2])

    def points(self, points: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
        return points @ like(self.scale * self.rotation.T, points) + like(self.translation, points)

    def quats(self, quats: Float[Tensor, "*batch 4"]) -> Float[Tensor, "*batch 4"]:
        w, x, y, z = matrix_to_quat(self.rotation).tolist()
        return quats @ like([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]], quats)

    def poses(self, camera_to_world: Float[Tensor, "*batch 4 4"]) -> Float[Tensor, "*batch 4 4"]:
        moved = camera_to_world.to(torch.float64, copy=True)
        moved[..., :3, :3] = self.rotation.to(moved) @ moved[..., :3, :3]
        moved[..., :3, 3] = self.points(moved[..., :3, 3])
        return moved.to(camera_to_world.dtype)
