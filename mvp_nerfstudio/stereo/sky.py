"""Telling sky from a blank surface. Neither can be matched, but sky must not take the depth of what is before it."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras

Maps = Float[Tensor, "view height width"]

# The cameras' mean up axis is shorter than this when they look straight down and turn about.
CANCELLED = 0.25
# Views are in the open if this share of what they confirm above the horizon is so many times their usual depth away.
OPEN_SHARE, FAR = 0.03, 4.0
# Sky is this much more blue than red, or this much brighter than the rest of its view. It has little contrast.
BLUE, BRIGHT, CONTRAST = 1.12, 1.35, 0.04


def find_sky(
    colors: Float[Tensor, "view 3 height width"], cameras: Cameras, inverse_depth: Maps, trust: Maps
) -> Bool[Tensor, "view height width"]:
    up = -cameras.rotations[..., 1].mean(0)
    above = (cameras.ray_planes() * up[:, None, None]).sum(1) > 0
    some = (slice(None), slice(None, None, 4), slice(None, None, 4))
    usual = torch.where(trust[some] > 0.5, inverse_depth[some], torch.nan).nanmedian()
    far_share = (trust * above * (FAR * inverse_depth < usual)).sum() / (trust * above).sum().clamp_min(1)
    is_open = (up.norm() > CANCELLED) & (far_share > OPEN_SHARE)

    (red, green, blue), grey = colors.unbind(1), colors.mean(1)
    mean = grey.mean((1, 2), keepdim=True)
    clear = (blue > BLUE * red) & (blue > green) & (blue > 0.7 * mean)
    overcast = (grey > (BRIGHT * mean).clamp_max(0.85)) & (blue > 0.97 * red)
    smooth = F.pad(grey.diff(dim=1).abs(), (0, 0, 1, 0)) + F.pad(grey.diff(dim=2).abs(), (1, 0)) < CONTRAST
    like_sky = above & (clear | overcast)
    # A match in the sky is one of the edges near it. Only a patch that is mostly unmatched counts.
    blank = F.avg_pool2d((like_sky & smooth & (trust < 0.5)).float(), 7, 1, 3, count_include_pad=False)
    return is_open & like_sky & (blank > 0.25)
