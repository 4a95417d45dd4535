"""One differentiable `render`: Triton kernels on CUDA, Numba kernels on the CPU."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.geometry.harmonics import MAX_DEGREE
from mvp_nerfstudio.geometry.transfer import sent
from mvp_nerfstudio.kernels import cuda as triton_kernels
from mvp_nerfstudio.render.view import View
from mvp_nerfstudio.report import MVPError

NEAR_PLANE = 0.01
# Every renderer of splats adds this to the variances of each ellipse, in square pixels.
BLUR = 0.3


@dataclass(frozen=True)
class Rendering:
    """Red, green, blue and inverse depth, each weighted by alpha, and the accumulated alpha."""

    planes: Float[Tensor, "5 height width"]

    @property
    def accumulation(self) -> Float[Tensor, "height width"]:
        return self.planes[4]

    @property
    def depth(self) -> Float[Tensor, "height width"]:
        """The z-depth of what each pixel shows, and 0 where it shows nothing.

        It is a harmonic mean, so that a trace of distant sky does not move a surface.
        """
        return self.accumulation / self.planes[3].clamp_min(1e-30)

    def over(self, background: Float[Tensor, "3"] | float) -> Float[Tensor, "3 height width"]:
        """The picture on a plain background. Colours may exceed 1."""
        behind = sent(background, self.planes.device)[:, None, None] if isinstance(background, Tensor) else background
        return self.planes[:3] + (1 - self.accumulation) * behind


def near_plane(poses: Float[Tensor, "view 4 4"]) -> float:
    """The paper's near plane, in the units of the input views' poses."""
    return NEAR_PLANE / canonical_frame(poses).scale


def drawing_device(preferred: torch.device) -> torch.device:
    """Where splats are best kept by a user of `preferred`."""
    return preferred if preferred.type == "cuda" and triton_kernels.available() else torch.device("cpu")


def render(
    gaussians: Splat | Gaussians, camera: Cameras, near: float = NEAR_PLANE, *, hidden: float = 0, blur: float = BLUR
) -> Rendering:
    """Draw as gsplat's classic mode does, with the back end of the Gaussians' device. Cameras get no gradient.

    Time is saved by leaving out what shows through by less than `hidden`.
    """
    device = gaussians.means.device
    camera = camera.to(torch.float32).to(device)
    splat = gaussians.seen_from(camera.centres) if isinstance(gaussians, Gaussians) else gaussians
    count = len(splat)
    shapes = [
        (count, 3),
        (count, 4),
        (count, 3),
        (count,),
        (count, 3),
        (count, (min(splat.sh_degree, MAX_DEGREE) + 1) ** 2 - 1, 3),
    ]
    # The kernels check no bounds.
    if (found := [tuple(tensor.shape) for tensor in splat.tensors().values()]) != shapes:
        raise MVPError(f"A splat's tensors must have the shapes {shapes}, not {found}.")
    # Importing Triton or Numba at the top would slow the start of every nerfstudio command.
    if drawing_device(device).type == "cuda":
        from mvp_nerfstudio.render import cuda

        return Rendering(cuda.rasterize(splat, View.of(camera, near, blur, hidden, with_depth=True)))
    from mvp_nerfstudio.render import cpu

    view = View.of(camera.to(torch.device("cpu")), near, blur, hidden, with_depth=True)
    return Rendering(cpu.rasterize(splat.to("cpu"), view).to(device))
