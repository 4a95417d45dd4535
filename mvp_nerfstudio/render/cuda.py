"""The CUDA back end: gsplat."""

from functools import cache

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.report import console, one_line

# Smaller pictures than this get tiles of 8 pixels in place of 16, or they would leave most of the card idle.
LARGE_PIXELS = 1_000_000


@cache
def available() -> bool:
    """Whether gsplat's kernels are there. The first call on a machine builds them, which takes minutes."""
    from mvp_nerfstudio.render.build import load_gsplat

    try:
        if load_gsplat() is not None:
            return True
        reason = "gsplat needs nvcc to build its kernels (./run.sh setup installs it)"
    except (ImportError, RuntimeError, OSError) as error:
        reason = f"gsplat could not be built or loaded ({one_line(error)})"
    console.print(f"Drawing on the CPU, which is slower, because {reason}.")
    return False


def rasterize(splat: Splat, camera: Cameras, near: float, blur: float) -> Float[Tensor, "5 height width"]:
    """The steps of gsplat's `rasterization`, without its matrix inverse, which waits for the card."""
    import gsplat

    if len(splat) == 0:
        return splat.means.new_zeros(5, camera.height, camera.width)
    tile = 16 if camera.height * camera.width > LARGE_PIXELS else 8
    size, tiles = (camera.width, camera.height), (-(-camera.width // tile), -(-camera.height // tile))
    shapes, view = (splat.quats, splat.log_scales.exp()), [matrix[None] for matrix in camera.view_matrices]
    radii, centres, depths, conics, _ = gsplat.fully_fused_projection(
        splat.means, None, *shapes, *view, *size, eps2d=blur, near_plane=near
    )
    coefficients = torch.cat([splat.color_dc[:, None], splat.color_rest], dim=1)
    colors = gsplat.spherical_harmonics(splat.sh_degree, splat.means - camera.centres, coefficients, radii[0] > 0)
    values = torch.cat([(colors + 0.5).clamp_min(0)[None], 1 / depths[..., None].nan_to_num().clamp_min(near)], dim=-1)
    _, keys, listed = gsplat.isect_tiles(centres, radii, depths, tile, *tiles)
    lists = gsplat.isect_offset_encode(keys, 1, *tiles), listed
    image, accumulation = gsplat.rasterize_to_pixels(
        centres, conics, values, splat.opacity_logits.sigmoid()[None], *size, tile, *lists
    )
    return torch.cat([image[0].permute(2, 0, 1), accumulation[..., 0]])
