"""What the compressed formats share: rounding a splat so that it shows as little as it can."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.geometry import harmonics
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.transfer import like
from mvp_nerfstudio.render.blended import blended

VIEWS, SIDE = 32, 320


@dataclass(frozen=True)
class Sight:
    """How the cameras see each Gaussian."""

    weights: Float[Tensor, " gaussian"]
    """The pixels that it makes."""
    basis: Float[Tensor, "gaussian coefficient"]
    """The mean over those pixels of the harmonics past the first."""

    @staticmethod
    def of(splat: Splat, cameras: Sequence[Cameras], near: float, change: Similarity) -> "Sight":
        """In the axes that `change` leads to."""
        sums = splat.means.new_zeros(len(splat), splat.color_rest.shape[1] + 1)
        for index in cover(torch.stack([camera.camera_to_world for camera in cameras]), VIEWS):
            camera = cameras[index].within(SIDE).to(sums.device)
            directions = F.normalize(splat.means - camera.centres, dim=1) @ like(change.rotation.T, sums)
            sums.addcmul_(
                blended(splat, [(camera, None)], near)[:, :1] + 1e-6, harmonics.basis(directions, sums.shape[1])
            )
        weights = sums[:, 0].cpu() / harmonics.C0
        return Sight(weights, sums[:, 1:].cpu() / weights[:, None])

    def corrected_dc(self, splat: Splat, rest: Float[Tensor, "gaussian coefficient 3"]) -> Float[Tensor, "gaussian 3"]:
        """With `rest` in place of the splat's own harmonics, this keeps each Gaussian's mean colour as it is seen."""
        return splat.color_dc + (self.basis[..., None] * (splat.color_rest - rest)).sum(1) / harmonics.C0


def to_bytes(values: Float[Tensor, "*batch"]) -> UInt8[Tensor, "*batch"]:
    return values.round().clamp(0, 255).byte()


def smallest_three(quats: Float[Tensor, "gaussian 4"]) -> tuple[Int[Tensor, " gaussian"], Float[Tensor, "gaussian 3"]]:
    """Which component is the largest, and the others in -1..1, signed so that it is positive."""
    quats, largest = F.normalize(quats, dim=1), quats.abs().argmax(1, keepdim=True)
    others = torch.arange(3) + (torch.arange(3) >= largest)
    return largest[:, 0], (2**0.5 * quats.gather(1, others) * quats.gather(1, largest).sign()).clamp(-1, 1)
