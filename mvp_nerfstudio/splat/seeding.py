"""New Gaussians for what a splat lacks altogether. Splitting cannot reach it, so a sweep finds where it is."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.geometry.cameras import stack
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.harmonics import color_to_dc
from mvp_nerfstudio.render import render
from mvp_nerfstudio.splat.exposure import best_gains
from mvp_nerfstudio.stereo.neighbours import best_by_depth
from mvp_nerfstudio.stereo.sweep import sweep

SIDE, PLANES, CANDIDATES = 256, 96, 16
# A pixel is a seed if two sweeps with other neighbours find it within so many planes, and correlate this well.
AGREEING_PLANES, CORRELATION = 1.5, 0.65
# Its picture must also be off by this much, and this many times its frame's usual error.
LEAST_ERROR, UNUSUAL = 0.03, 1.2
# The splat's own surface there must lie this share of the depth away.
ELSEWHERE = 0.03
# One pixel in so many along each axis. A seed starts this many pixels wide, and faint enough to do no harm.
EVERY, WIDTH, LOGIT = 2, 1.0, -0.5


def _around(values: Float[Tensor, "height width"]) -> Float[Tensor, "height width"]:
    return F.avg_pool2d(values[None].float(), 5, 1, 2, count_include_pad=False)[0]


def seeds(splat: Splat, capture: Capture, viewpoints: Viewpoints, frame: int, near: float) -> Splat:
    """For one frame. Any other may serve as its neighbour."""
    others = [other for other in viewpoints.gaps([frame])[0].argsort().tolist() if other != frame][:CANDIDATES]
    usual = 1 / float(viewpoints.depths[frame])
    candidates = stack([capture.cameras[index].resized(8, 8) for index in (frame, *others)])
    best = best_by_depth(candidates, torch.full((len(candidates), 8, 8), usual))[0, :4].tolist()
    views = capture.view_set([frame, *(others[place - 1] for place in best)], SIDE, may_turn=True)
    cameras, camera, photo = views.cameras, views.cameras[0], views[:1].images[0]
    rendering = render(splat, camera, near, hidden=0.02)
    image, drawn = (
        rendering.over(0.0 if capture.background is None else capture.background),
        rendering.planes[3],
    )
    gains = best_gains(image, photo)
    error = _around((image * gains - photo).abs().mean(0))

    planes = torch.linspace(usual / PLANES, 3.5 * usual, PLANES, device=drawn.device).expand(2, -1)
    # The frame is swept twice, as views 0 and 1, with every other neighbour each.
    order = [0, 0, 1, 2, 3, 4]
    pairs = torch.tensor([[2, 4], [3, 5]], device=drawn.device)
    inverse, correlation = sweep(views[order].images.mean(1), cameras[order], pairs, planes).unbind(1)
    agreed = ((inverse[0] - inverse[1]).abs() < AGREEING_PLANES * planes[0].diff()[0]) & (
        correlation.mean(0) > CORRELATION
    )
    inverse = inverse.mean(0).clamp_min(usual / PLANES)
    wanted = agreed & (_around(agreed) > 0.5) & (error > (UNUSUAL * error.mean()).clamp_min(LEAST_ERROR))
    wanted &= (drawn - inverse).abs() > ELSEWHERE * inverse + planes[0].diff()[0]

    chosen = torch.zeros_like(wanted)
    chosen[::EVERY, ::EVERY] = wanted[::EVERY, ::EVERY]
    means, own = camera.unproject(1 / inverse)[chosen], capture.frame(frame, capture.long_side)
    sizes = WIDTH / (inverse[chosen] * camera.intrinsics[0])
    found = Splat(
        means=means,
        quats=torch.eye(4, device=means.device)[0].repeat(len(means), 1),
        log_scales=sizes.log()[:, None].repeat(1, 3),
        opacity_logits=torch.full_like(sizes, LOGIT),
        color_dc=color_to_dc((photo / gains).permute(1, 2, 0)[chosen]),
        color_rest=means.new_zeros(len(means), *splat.color_rest.shape[1:]),
    )
    return found[own[0].look_up(own[1].shown, means)[0] > 0]
