"""The packaged preset's head: corrections to the stereo hint, which are all zero before training."""

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.harmonics import C0, color_to_dc
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.head import MAX_LOG_SCALE
from mvp_nerfstudio.stereo.cues import CUES
from mvp_nerfstudio.stereo.evidence import COLOR_PROPOSALS, DEPTH_PROPOSALS, Hint

# The weights of the depth and colour proposals and of the colour's slope; then softness, size and opacity.
# There is no free depth offset: a network uses one to order its layers, which thickens surfaces and harms refinement.
FIELDS = (DEPTH_PROPOSALS, COLOR_PROPOSALS, 1, 1, 1, 1)
CONTEXT, WIDTH, DILATIONS = 8, 32, (1, 2, 4)
# What a pixel is before any correction: its deviation in pixels, and its opacity logit by trust.
HINTED_SIZE = 0.4
UNCONFIRMED_LOGIT, CONFIRMED_LOGIT = -0.5, 4.0
# The hinted depth's head start over the proposals, as a logit.
INCUMBENCY = 4.0

Corrections = Float[Tensor, "view field row column"]


class Corrector(nn.Module):
    """Reads each token's features together with the cues of its pixels, at the hint's resolution."""

    def __init__(self, width: int, patch_size: int) -> None:
        super().__init__()
        self.cells = patch_size // 2
        self.context = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.cells**2 * CONTEXT))
        self.enter = nn.Conv2d(CUES + CONTEXT, WIDTH, 1)
        self.units = nn.ModuleList(
            nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, padding=d, dilation=d), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 1))
            for d in DILATIONS
        )
        self.leave = nn.Conv2d(WIDTH, sum(FIELDS), 1)
        for parameter in self.leave.parameters():
            nn.init.zeros_(parameter)

    def forward(self, fused: Float[Tensor, "view _row _column width"], hint: Hint) -> Corrections:
        context = rearrange(self.context(fused), "v r c (i j k) -> v (r i) (c j) k", i=self.cells, j=self.cells)
        cues = hint.cues.permute(0, 2, 3, 1).to(context.dtype)
        x = self.enter(torch.cat([cues, context[:, : cues.shape[1], : cues.shape[2]]], dim=-1).permute(0, 3, 1, 2))
        for unit in self.units:
            x = x + unit(x)
        return self.leave(x).float().contiguous()


def _proposal_weights(logits: Float[Tensor, "view proposal row column"]) -> Float[Tensor, "view proposal row column"]:
    odds = (logits - INCUMBENCY).clamp_max(30).exp()
    return odds / (1 + odds.sum(1, keepdim=True))


def correct(corrections: Corrections, hint: Hint, views: ViewSet) -> Gaussians:
    """Round Gaussians with one opacity each, since compaction would keep neither shape nor view-dependent opacity."""
    choice, mix, slope, softness, size, opacity = corrections.split(FIELDS, dim=1)
    weights = _proposal_weights(3 * choice) - _proposal_weights(torch.zeros_like(choice[:1, :, :1, :1]))
    log_depth = hint.log_depth + (weights * hint.depth_proposals).sum(1, keepdim=True)
    logit = UNCONFIRMED_LOGIT + (CONFIRMED_LOGIT - UNCONFIRMED_LOGIT) * hint.trust + 4 * opacity
    sloped = slope[:, None] * hint.color_slope
    color = (mix[:, :, None] * hint.color_proposals).sum(1) + sloped[:, 0]

    images, cameras = views.images, views.cameras
    shape = images.shape[2:]
    coarse = torch.cat(
        [log_depth, logit / C0, 2 * (size / 2).tanh(), softness, color, sloped[:, 1:].flatten(1, 2)], dim=1
    )
    fine = F.interpolate(coarse.contiguous(memory_format=torch.channels_last), shape, mode="bilinear").permute(
        0, 2, 3, 1
    )
    smooth, opacity_sh, size, softness, color, rest = fine.split([1, 1, 1, 1, 3, 9], dim=-1)
    # Interpolating across a depth edge would hang Gaussians in the air.
    nearest = F.interpolate(log_depth, shape, mode="nearest-exact")[:, 0]
    log_depth = torch.where((smooth[..., 0] - nearest).abs() < 0.01, smooth[..., 0], nearest)
    log_size = log_depth + size[..., 0] + (HINTED_SIZE / cameras.intrinsics[:, :2].mean(-1)).log()[:, None, None]
    soft = F.interpolate(F.interpolate(images, hint.trust.shape[2:], mode="area"), shape, mode="bilinear")
    color = color + images.permute(0, 2, 3, 1) + softness * (soft - images).permute(0, 2, 3, 1)
    return Gaussians(
        means=cameras.unproject(log_depth.exp()).flatten(0, 2),
        quats=torch.eye(4, device=images.device)[0].repeat(log_size.numel(), 1),
        log_scales=log_size.clamp_max(MAX_LOG_SCALE).reshape(-1, 1).repeat(1, 3),
        color_sh=torch.cat([color_to_dc(color), rest], dim=-1).reshape(-1, 4, 3),
        opacity_sh=opacity_sh.flatten(0, 2).contiguous(),
    )
