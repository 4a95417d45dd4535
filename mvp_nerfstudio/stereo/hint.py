"""From views to the hint: sweep, complete what the sweep found, and ask the other views about the result."""

import torch

from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.ops import Ops
from mvp_nerfstudio.stereo import evidence, signs
from mvp_nerfstudio.stereo.completer import Completer
from mvp_nerfstudio.stereo.depth import MAX_DEPTH, sweep_views
from mvp_nerfstudio.stereo.signs import Maps, Swept

PIXELS_AT_ONCE = {"cpu": 2**16, "cuda": 2**21}


def completed(swept: Swept, completer: Completer, ops: Ops) -> tuple[Maps, Maps]:
    """Inverse depth and trust."""
    reading, size = signs.read(swept), max(1, PIXELS_AT_ONCE[ops.device.type] // swept.trust[0].numel())
    with ops.rounding():
        parts = list(map(completer, reading.signs.split(size), reading.guesses.split(size), strict=True))
    inverse, logits = (torch.cat(each) for each in zip(*parts, strict=True))
    return (inverse * reading.unit[:, None, None]).clamp_min(1 / MAX_DEPTH), logits.sigmoid()


@torch.no_grad()
def estimate(views: ViewSet, completer: Completer | None, ops: Ops) -> evidence.Hint:
    """Without a completer, the depths that the sweep filled in by rule stand."""
    swept = sweep_views(views)
    if completer is None:
        inverse, trust = swept.filled, swept.trust.masked_fill(swept.sky, 1)
        matched = swept.matched.masked_fill(swept.sky, 1 / MAX_DEPTH)
    else:
        (inverse, trust), matched = completed(swept, completer, ops), swept.matched
    matches = torch.stack([swept.correlation, -matched.log()], dim=1)
    return evidence.gather(swept.colors, swept.cameras, swept.neighbours, -inverse.log(), trust, matches)
