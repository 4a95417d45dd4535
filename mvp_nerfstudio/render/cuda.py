"""The CUDA back end: gsplat."""

from functools import cache

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.report import console


@cache
def available() -> bool:
    """Whether gsplat's kernels are there. The first call on a machine builds them, which takes minutes."""
    try:
        from gsplat.cuda._backend import _C
    except (ImportError, RuntimeError, OSError) as error:
        reason = f"gsplat did not load: {error}"
    else:
        if _C is not None:
            return True
        reason = "gsplat needs nvcc on PATH to build its kernels"
    console.print(f"Drawing on the CPU, which is slower, because {reason}.")
    return False


def rasterize(splat: Splat, camera: Cameras, near: float) -> Float[Tensor, "5 height width"]:
    from gsplat import rasterization

    if len(splat) == 0:
        return splat.means.new_zeros(5, camera.height, camera.width)
    image, accumulation, _ = rasterization(
        means=splat.means,
        quats=splat.quats,
        scales=splat.log_scales.exp(),
        opacities=splat.opacity_logits.sigmoid(),
        colors=torch.cat([splat.color_dc[:, None], splat.color_rest], dim=1),
        viewmats=camera.world_to_camera[None],
        Ks=camera.matrices[None],
        width=camera.width,
        height=camera.height,
        near_plane=near,
        sh_degree=splat.sh_degree,
        render_mode="RGB+D",
        packed=False,
    )
    return torch.cat([image[0], accumulation[0]], dim=-1).permute(2, 0, 1)
