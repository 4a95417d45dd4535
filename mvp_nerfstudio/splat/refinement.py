"""Optimising a splat against the training frames, and growing it as that goes on."""

import math
from itertools import cycle, islice
from random import Random

import torch

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.render import BLUR
from mvp_nerfstudio.render.blocks import DC, LOG_SCALES, OPACITY, REST, Table, as_splat
from mvp_nerfstudio.render.view import View
from mvp_nerfstudio.report import progress
from mvp_nerfstudio.splat import schedule
from mvp_nerfstudio.splat.backdrop import without_backdrop
from mvp_nerfstudio.splat.clusters import curve_order
from mvp_nerfstudio.splat.descent import LARGEST, SMALLEST, STRIDE, VALUES, fresh_rows, to_blocks, to_rows
from mvp_nerfstudio.splat.growth import regrown
from mvp_nerfstudio.splat.pixel_lengths import pixel_lengths
from mvp_nerfstudio.splat.seeding import seeds
from mvp_nerfstudio.splat.stepper import Stepper

# A Gaussian stays between this many pixels and this multiple of its first size. Larger ones become floaters.
MIN_PIXELS, MAX_GROWTH = 0.1, 15.0
# What few frames show is easy to overfit. So in each pass, opacity logits fall and only Gaussians that a frame needs
# recover: by the first amount if the frames hardly overlap, and by no less than the second.
OPACITY_DECAYS = 0.28, 0.05
# View-dependent colour decays too, at full strength with FEW_FRAMES or fewer.
HARMONICS_DECAY, FEW_FRAMES = 1.25, 12
# Past this many passes over the frames, more steps are smaller ones: going further would only overfit. Colours are the
# first to get there.
MAX_PASSES, MAX_COLOR_PASSES = 60, 22
# A Gaussian goes if it gives less than this many pixels in a pass.
LEAST_SHOWN = 4.0
# At each growth one frame in so many is searched for what is missing, which gets at most this share of the budget.
SEEDED_ONE_IN, SEED_SHARE = 28, 0.05


class Refinement:
    """`steps` steps of Adam, one frame each. The splat grows to `budget` Gaussians, or stays within its own count."""

    def __init__(
        self,
        splat: Splat,
        capture: Capture,
        steps: int,
        near: float,
        seed: int = 0,
        viewpoints: Viewpoints | None = None,
        *,
        budget: int = 0,
        match_exposure: bool = False,
    ) -> None:
        self.capture, self.steps, self.near, self.done = capture, steps, near, 0
        self._viewpoints, self._random = viewpoints or Viewpoints(capture.poses), Random(seed)
        splat, self._backdrop = without_backdrop(splat)
        worth, budget = self._viewpoints.worth, budget - len(self._backdrop)
        self._frames, self._growths = schedule.frames_in_turn(worth, self._random), schedule.growth_steps(steps, worth)
        self._pass = max(float(worth.sum()), FEW_FRAMES)
        self._pace = min(1.0, MAX_PASSES * self._pass / max(steps, 1))
        overlap = max(1.0, float(worth.sum()) / self._viewpoints.extent)
        self._opacity_decay = max(OPACITY_DECAYS[0] / overlap**1.5, OPACITY_DECAYS[1])
        self._tidy_every = max(16, round(self._pass / 8))
        self._counts = torch.linspace(len(splat), max(budget, len(splat)), len(self._growths) + 1)[1:].long().tolist()
        self._to_seed = cycle(frame for frame, _ in self._viewpoints.spread_out())
        capture.read_ahead(range(len(capture)))
        self._stepper = Stepper(to_blocks(self._rows(splat)), capture, match_exposure=match_exposure)

    def _rows(self, splat: Splat) -> Table:
        """In curve order, which keeps each block's Gaussians together."""
        if len(splat):
            splat = splat[curve_order(splat.means.T, self.capture.poses[:, :3, 3].mean(0).to(splat.means))]
        rows = fresh_rows(splat)
        pixel = pixel_lengths(splat.means, self.capture, self.near)
        rows[:, STRIDE], rows[:, SMALLEST] = pixel, (MIN_PIXELS * pixel).log()
        rows[:, LARGEST] = torch.maximum(splat.log_scales.amax(1), pixel.log()) + math.log(MAX_GROWTH)
        return rows

    @property
    def splat(self) -> Splat:
        """A copy of the splat as it stands."""
        return Splat.cat([self._free().drawable(), self._backdrop])

    def _free(self) -> Splat:
        return as_splat(to_rows(self._stepper.blocks[:, VALUES:]))

    def _tidy(self, harmonics_rate: float) -> None:
        blocks, share = self._stepper.blocks, self._tidy_every / self._pass
        values = blocks[:, VALUES:]
        values[:, LOG_SCALES:OPACITY].clamp_(blocks[:, SMALLEST, None], blocks[:, LARGEST, None])
        values[:, OPACITY] -= self._pace * self._opacity_decay * share * (1 - self.done / self.steps)
        values[:, REST:] *= math.exp(-harmonics_rate * HARMONICS_DECAY * FEW_FRAMES**2 / self._pass * share)
        self._stepper.locate()

    def _seeds(self, most: int) -> Splat:
        splat, count = self._free().map(torch.Tensor.contiguous), math.ceil(self._pass / SEEDED_ONE_IN)
        frames = islice(self._to_seed, count)
        found = Splat.cat([seeds(splat, self.capture, self._viewpoints, frame, self.near) for frame in frames])
        return found[:: 1 + len(found) // max(most, 1)][:most]

    def _grow(self, count: int, stride: int) -> None:
        # A seed takes a frame and four others.
        new = self._seeds(int(SEED_SHARE * count)) if len(self.capture) > 4 else self._backdrop[:0]
        least_shown = LEAST_SHOWN * self._growths.step / self._pass / stride**2
        table = regrown(self._stepper.blocks, count - len(new), least_shown)
        self._stepper.hold(to_blocks(torch.cat([table, self._rows(new)]) if len(new) else table))

    @torch.no_grad()
    def step(self) -> None:
        frame, share, side = next(self._frames), self.done / self.steps, self.capture.long_side
        stride = schedule.stride_at(share, side, self.capture.device)
        top, left = self._random.randrange(stride), self._random.randrange(stride)
        camera = self.capture.cameras[frame].to(torch.device("cpu"))
        camera = camera.every(stride, top, left) if stride > 1 else camera
        view = View.of(camera, self.near, BLUR / stride**2, *schedule.cuts_at(share), with_depth=False)
        photo = self.capture.frame(frame, side)[1].map(lambda planes: planes[..., top::stride, left::stride])
        tally = len(self._growths) > 0 and self.done < self._growths[-1]
        rates = schedule.rates_at(share, side)
        rates[:DC] *= self._pace
        rates[DC:] *= min(1.0, MAX_COLOR_PASSES * self._pass / self.steps)
        self._stepper.step(view, frame, photo, rates, tally=tally)
        self.done += 1
        if self.done % self._tidy_every == 0:
            self._tidy(float(rates[REST]))
        if self.done in self._growths:
            self._grow(self._counts[self._growths.index(self.done)], stride)

    def finish(self) -> Splat:
        """Take the steps that are left."""
        for _ in progress(range(self.done, self.steps), "Refining", self.steps - self.done):
            self.step()
        return self.splat
