"""How much each Gaussian shows in pictures."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.harmonics import C0
from mvp_nerfstudio.render import BLUR, render


def blended(
    splat: Splat, views: Iterable[tuple[Cameras, Tensor | None]], near: float, blur: float = BLUR
) -> Float[Tensor, "gaussian 3"]:
    """For each Gaussian, the sum of the images' pixels times its blending weight in them. None is an image of ones.

    A picture is linear in the colours, so this is its gradient by them.
    """
    probe = replace(splat.with_sh_degree(0), color_dc=torch.zeros_like(splat.color_dc, requires_grad=True))
    with torch.enable_grad():
        for camera, image in views:
            picture = render(probe, camera, near, blur=blur).planes[:3]
            (picture if image is None else picture * image).sum().backward()
    assert probe.color_dc.grad is not None
    return probe.color_dc.grad / C0
