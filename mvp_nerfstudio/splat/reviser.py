"""The reviser: a small network that reads what the photos say of each merged Gaussian, and corrects it.

Merging is by rule, and no view knows what the others will put before its pixels. This is the one part of the network
that sees the outcome.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.harmonics import C0
from mvp_nerfstudio.network.ops import choose
from mvp_nerfstudio.splat.notes import Notes, Sight
from mvp_nerfstudio.splat.remarks import SIGNS, Remarks, remarks

ROUNDS = 3
WIDTH, REMEMBERED = 64, 20
# Gaussians come in curve order, so a run of them lies together. Runs of these lengths share what they know.
NEIGHBOURS, DISTRICT = 8, 128
AT_ONCE = {"cpu": 128 * DISTRICT, "cuda": 4096 * DISTRICT}
# How far to move along the line of sight and across it, and to turn; the changes of the log scales and of the logit;
# the weights of the own colour error and of the neighbours', of the slope and of the old slope; a change of colour.
FIELDS = (1, 1, 1, 3, 1, 1, 1, 1, 1, 3)

Memory = Float[Tensor, "remembered gaussian"]


def _runs(rows: Float[Tensor, "row field"], length: int) -> Float[Tensor, "run length field"]:
    """The last run is filled up with zeros."""
    return F.pad(rows, (0, 0, 0, -len(rows) % length)).unflatten(0, (-1, length))


def _unit(hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(WIDTH, hidden), nn.SiLU(), nn.Linear(hidden, WIDTH))


def _changed(splat: Splat, proposed: Remarks, outputs: Float[Tensor, "field gaussian"]) -> Splat:
    along, across, turn, scales, opacity, own, shared, slope, old_slope, color = outputs.split(FIELDS)
    around = _runs(proposed.color.T, NEIGHBOURS).mean(1).repeat_interleave(NEIGHBOURS, 0)[: len(splat)].T
    rest = slope * proposed.slope + old_slope * splat.color_rest.detach().permute(1, 2, 0)
    # The slope leaves the colour in the mean direction as it is.
    color = own * proposed.color + shared * around + 0.05 * color - (proposed.basis[:, None] * rest).sum(0)
    return Splat(
        means=splat.means + (along.tanh() * proposed.along + across * proposed.across).T,
        quats=splat.quats + (turn * proposed.turn).T,
        log_scales=splat.log_scales + scales.tanh().T,
        opacity_logits=splat.opacity_logits + 3 * opacity[0],
        color_dc=splat.color_dc + color.T / C0,
        color_rest=splat.color_rest + rest.permute(2, 0, 1),
    )


class Reviser(nn.Module):
    """It changes nothing before it is trained."""

    def __init__(self) -> None:
        super().__init__()
        self.enter, self.rounds = nn.Linear(SIGNS + REMEMBERED, WIDTH), nn.Parameter(torch.zeros(ROUNDS * WIDTH))
        self.before, self.after = _unit(WIDTH), _unit(2 * WIDTH)
        self.neighbours, self.district = _unit(3 * WIDTH), _unit(3 * WIDTH)
        self.remember, self.leave = nn.Linear(WIDTH, REMEMBERED), nn.Linear(WIDTH, sum(FIELDS))
        for parameter in self.leave.parameters():
            nn.init.zeros_(parameter)

    def _think(self, known: Float[Tensor, "known gaussian"], number: int) -> tuple[Tensor, Tensor]:
        x = self.enter(_runs(known.T, DISTRICT).unflatten(1, (-1, NEIGHBOURS)))
        x = x + self.rounds.view(ROUNDS, WIDTH)[number].to(x.dtype)
        x = x + self.before(x)
        around = self.neighbours(x.mean(2, keepdim=True))
        x = x + (around + self.district(around.mean(1, keepdim=True)))
        x = (x + self.after(x)).flatten(0, 2)[: known.shape[1]]
        return self.leave(x).T.float().contiguous(), self.remember(x).T

    def forward(
        self, splat: Splat, notes: Notes, so_far: Sight, memory: Memory | None, number: int
    ) -> tuple[Splat, Memory]:
        """The round of that `number`, from 0. The splat has harmonics of degree 1 and is in curve order."""
        device, splats, memories = splat.means.device, [], []
        memory = splat.means.new_zeros(REMEMBERED, len(splat)) if memory is None else memory
        for start in range(0, len(splat), AT_ONCE[device.type]):
            part = slice(start, start + AT_ONCE[device.type])
            proposed = remarks(splat[part], notes.part(part), so_far.part(part))
            known = torch.cat([proposed.signs, memory[:, part]])
            with choose(device, "auto").rounding():
                outputs, remembered = self._think(known, number)
            splats.append(_changed(splat[part], proposed, outputs))
            memories.append(remembered)
        return Splat.cat(splats), torch.cat(memories, dim=1)
