"""Drawing a merged splat from the cameras of some photos, once each, to revise it and to find what shows most."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.geometry import harmonics
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.transfer import sent
from mvp_nerfstudio.render import BLUR
from mvp_nerfstudio.render.view import View
from mvp_nerfstudio.splat.clusters import curve_order
from mvp_nerfstudio.splat.descent import STRIDE, Planes, fresh_rows, to_blocks
from mvp_nerfstudio.splat.exposure import Exposures
from mvp_nerfstudio.splat.notes import Each, Notes, Sight
from mvp_nerfstudio.splat.pixel_lengths import pixel_lengths
from mvp_nerfstudio.splat.reviser import ROUNDS, Reviser
from mvp_nerfstudio.splat.stepper import descent_of

Background = Float[Tensor, "3"]

# An error in a pixel's opacity counts this much beside one in its red, green or blue.
OPACITY_WEIGHT = 0.25
# And this much outside a cut-out object. The reviser has learnt on whole scenes, where it pays to spread over a hole.
SPILL_WEIGHT = 10.0
# Where exposure is not matched, the splat imitates this much of a photo's, as a logarithm. More would be a blotch.
IMITATED = 0.06
# What shows through by less than this is not drawn.
HIDDEN = 0.004


class Review:
    """Of the capture's `frames`, in which neighbours follow each other. `background` belongs behind the splat."""

    def __init__(
        self,
        capture: Capture,
        frames: Sequence[int],
        long_side: int,
        near: float,
        background: Background,
        *,
        match_exposure: bool,
    ) -> None:
        self._capture, self._frames, self._long_side, self._near = capture, frames, long_side, near
        self._background, self._exposures = background[:, None, None], Exposures(len(frames), background.device)
        self._imitated = 0 if match_exposure else IMITATED

    def _lacking_color(self, planes: Planes, photo: Photo, place: int) -> Float[Tensor, "3 height width"]:
        image, wanted = planes[:3], photo.image - (1 - planes[4]) * self._background
        log_gains = self._exposures.gains(sent(torch.tensor([place]), image.device), image, wanted, photo.shown).log()
        imitated = log_gains.clamp(-self._imitated, self._imitated)
        color = wanted / (log_gains - imitated).exp() - image
        # Where the photo is white, it may have been any brighter.
        return torch.where(photo.pixels == 255, color.clamp_min(0), color)

    def _lacking(self, planes: Planes, photo: Photo, place: int) -> Planes:
        """What the picture lacks of its photo. The size of the error takes the place of depth."""
        accumulation, alpha = planes[4], 1 if photo.alpha is None else photo.alpha / 255
        # What spills into empty space must fade, and not take the background's colour.
        color = alpha * self._lacking_color(planes, photo, place)
        spilt = (1 - alpha) * (accumulation - alpha).clamp_min(0)
        # More opacity also covers more of the background.
        opacity = OPACITY_WEIGHT * (alpha - accumulation) - SPILL_WEIGHT * spilt - (color * self._background).sum(0)
        lacking = torch.cat([color, (color.abs().mean(0) + spilt)[None], opacity[None]])
        return lacking if photo.mask is None else lacking * photo.mask

    @torch.no_grad()
    def _notes(self, splat: Splat, strides: Each, places: range) -> Notes:
        rows = fresh_rows(splat)
        rows[:, STRIDE] = strides
        descent = descent_of(to_blocks(rows))
        self._capture.read_ahead([self._frames[place] for place in places])
        for place in places:
            camera, photo = self._capture.frame(self._frames[place], self._long_side)
            planes = descent.draw(View.of(camera, self._near, BLUR, HIDDEN, with_depth=False))
            descent.note(self._lacking(planes, photo, place))
        return Notes.of(descent.blocks, len(splat))

    def revised(self, splat: Splat, reviser: Reviser | None) -> tuple[Splat, Sight]:
        """In curve order, and how the frames saw it. The rounds take those in turn, so each has some from all over."""
        splat = splat[curve_order(splat.means.T, self._capture.poses[:, :3, 3].mean(0).to(splat.means))]
        # A descent leaves out of a frame what others see far better, by these lengths of a pixel.
        shrunk = max(1, self._capture.long_side / self._long_side)
        strides = shrunk * pixel_lengths(splat.means, self._capture, self._near)
        if reviser is None:
            return splat, self._notes(splat, strides, range(len(self._frames))).sight
        splat, sight, memory = splat.with_sh_degree(1), None, None
        for number in range(ROUNDS):
            notes = self._notes(splat, strides, range(number, len(self._frames), ROUNDS))
            sight = notes.sight if sight is None else sight.plus(notes.sight)
            splat, memory = reviser(splat, notes, sight, memory, number)
        assert sight is not None
        return splat, sight

    @torch.no_grad()
    def best(self, splat: Splat, budget: int, sh_degree: int, reviser: Reviser | None) -> Splat:
        """At most `budget` Gaussians, in curve order, which lets the rasteriser skip unseen ones in runs."""
        if len(splat) == 0:
            return splat
        splat, sight = self.revised(splat, reviser)
        if sh_degree == 0:
            splat = _in_one_color(splat, (sight.direction / sight.shown.clamp_min(1e-20)).T)
        return splat[sight.shown.topk(min(budget, int((sight.shown > 0).sum()))).indices.sort().values]


def _in_one_color(splat: Splat, direction: Float[Tensor, "gaussian 3"]) -> Splat:
    """Each Gaussian's colour from that direction. The first harmonic alone is its mean over all sides, seen or not."""
    basis = harmonics.basis(direction, splat.color_rest.shape[1] + 1)[:, 1:, None]
    return replace(splat, color_dc=splat.color_dc + (basis * splat.color_rest).sum(1) / harmonics.C0).with_sh_degree(0)
