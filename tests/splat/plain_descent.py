"""What `Descent` means, in plain torch and with autograd's gradients."""

import torch

from mvp_nerfstudio.geometry.harmonics import C0
from mvp_nerfstudio.render import BLUR, render
from mvp_nerfstudio.render.blended import blended
from mvp_nerfstudio.render.blocks import OPACITY, PER_BLOCK, QUATS, REST, as_splat
from mvp_nerfstudio.render.view import View
from mvp_nerfstudio.splat import descent
from mvp_nerfstudio.splat.descent import EPS, ERROR, FIRST, FIRST_PACE, SECOND, SECOND_PACE, SHOWN, STRIDE, VALUES
from mvp_nerfstudio.splat.notes import Notes
from mvp_nerfstudio.splat.noting import GLIMPSE
from tests.helpers import random_splat, relative_error, tilted_camera


def plain_step(blocks, camera, d_planes, rates):
    """In place. Returns the picture."""

    def by_block(rows):
        return rows.view(len(blocks), PER_BLOCK, -1).mT

    values = descent.to_rows(blocks[:, VALUES:]).requires_grad_()
    planes = render(as_splat(values), camera).planes
    probes = torch.stack([torch.ones_like(d_planes[3]), d_planes[3], d_planes[3]])
    blocks[:, SHOWN : ERROR + 1] += by_block(blended(as_splat(values.detach()), [(camera, probes)], 0.01))[:, :2]
    without_depth = d_planes * torch.tensor([1, 1, 1, 0, 1])[:, None, None]
    gradient = by_block(torch.autograd.grad(planes, values, without_depth)[0])
    seen, rest = (gradient[:, OPACITY, None].abs() > 0).float(), gradient[:, REST:]
    squares = torch.cat([gradient[:, :REST].square(), rest.square().sum(1, True) / max(rest.shape[1], 1)], dim=1)
    first = blocks[:, FIRST:SECOND].lerp_(gradient[:, :REST], FIRST_PACE * seen)
    second = blocks[:, SECOND:VALUES].lerp_(squares, SECOND_PACE * seen)
    first_of_one = blocks[:, descent.FIRST_OF_ONE, None].lerp_(seen, FIRST_PACE * seen).clamp_min(EPS)
    second_of_one = blocks[:, descent.SECOND_OF_ONE, None].lerp_(seen, SECOND_PACE * seen).clamp_min(EPS)
    steps = seen * rates[:, None] / ((second / second_of_one).sqrt() + EPS)
    steps[:, :QUATS] *= blocks[:, STRIDE, None]
    blocks[:, VALUES : VALUES + REST] -= steps[:, :REST] * (first / first_of_one)
    blocks[:, VALUES + REST :] -= steps[:, REST:] * rest
    return planes.detach()


def check_against_plain_steps(kind, degree, device, height=45, width=50):
    rows = descent.fresh_rows(random_splat(203, degree))
    rows[:, STRIDE] = 0.01 + 0.01 * torch.rand(203)
    start, rates = descent.to_blocks(rows), 1e-3 * (1 + torch.rand(15))
    fast, plain = kind(start.to(device, copy=True)), start.clone()
    for left in (20, 0, -15):
        camera, d_planes = tilted_camera().window(0, left, height, width), torch.randn(5, height, width)
        d_planes[3].abs_()
        drawn = fast.draw(View.of(camera.to(torch.device(device)), 0.01, BLUR, with_depth=False))
        assert relative_error(drawn[:3].cpu(), plain_step(plain, camera, d_planes, rates)[:3]) < 5e-3
        fast.descend(d_planes.to(device), rates.to(device), tally=True)
    moved, expected = fast.blocks.cpu() - start, plain - start
    for fields in (SHOWN, ERROR, slice(VALUES, None)):
        # A first step is as long as any, so a gradient that rounds to the other side of zero counts in full.
        assert relative_error(moved[:, fields], expected[:, fields]) < (0.01 if device == "cpu" else 0.05)
    assert 20 < (moved.abs().amax(1) == 0).sum() < 180


def plain_notes(splat, camera, lacking):
    """What one picture adds, in the order of `Sight` and then of `Notes`."""
    own = splat.map(lambda tensor: tensor.clone().requires_grad_())
    render(own, camera).planes.backward(lacking * torch.tensor([1, 1, 1, 0, 1])[:, None, None])
    pulls, offsets = own.map(lambda tensor: tensor.grad), (splat.means - camera.centres).T
    shown, error, _ = blended(splat, [(camera, torch.stack([lacking[3] ** 0, lacking[3], lacking[3]]))], 0.01).T
    direction, scale = offsets / offsets.norm(dim=0), camera.intrinsics[0] / offsets.norm(dim=0)
    on_mean, on_scales, on_logit, on_color = (
        pulls.means.T / scale,
        pulls.log_scales.T,
        pulls.opacity_logits,
        pulls.color_dc.T / C0,
    )
    squares = torch.stack([each.square().sum(0) for each in (on_mean, on_scales, on_logit[None], on_color)])
    sight = shown, shown * direction, shown * torch.stack([scale.log(), scale.log() ** 2]), shown / (shown + GLIMPSE)
    rest = squares / (shown + GLIMPSE), direction[:, None] * on_color
    return *sight, error, on_mean, pulls.quats.T, on_scales, on_logit, on_color, *rest


def check_against_plain_notes(kind, device, height=45, width=50):
    splat, each = random_splat(203), []
    rows = descent.fresh_rows(splat)
    rows[:, STRIDE] = torch.inf
    fast = kind(descent.to_blocks(rows.to(device)))
    for left in (20, 0):
        camera, lacking = tilted_camera().window(0, left, height, width), torch.randn(5, height, width)
        fast.draw(View.of(camera.to(torch.device(device)), 0.01, BLUR, with_depth=False))
        fast.note(lacking.to(device))
        each.append(plain_notes(splat, camera, lacking))
    notes = Notes.of(fast.blocks.cpu(), len(splat))
    for place, (found, *parts) in enumerate(zip((*notes.sight, *notes[1:]), *each, strict=True)):
        assert relative_error(found, sum(parts)) < (0.005 if device == "cpu" else 0.05), place
    assert torch.equal(fast.blocks[:, VALUES:].cpu(), descent.to_blocks(rows)[:, VALUES:])
