"""Scoring each phase on the same windows of a few training frames.

Windows keep the raw prediction's score affordable: only the Gaussians that reach one are held.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.render import render

# Where each frame's window lies, from 0 (top, left) to 1.
PLACES = ((0.5, 0.5), (0.2, 0.8), (0.8, 0.2), (0.2, 0.2), (0.8, 0.8))
GAUSSIANS_PER_WINDOW = 500_000


def _reaching(gaussians: Gaussians, camera: Cameras) -> Splat:
    column, row, depth = camera.project(gaussians.means)
    # Deviations stretch by up to half again off the axis, and the blur adds two pixels.
    reach = 5 * gaussians.log_scales.amax(1).exp() * camera.intrinsics[:2].max() / depth + 2
    outside = torch.maximum(
        (column - camera.width / 2).abs() - camera.width / 2, (row - camera.height / 2).abs() - camera.height / 2
    )
    return gaussians[(depth > 0) & (outside < reach)].seen_from(camera.centres)


class SpotCheck:
    def __init__(self, capture: Capture, inputs: Sequence[int], long_side: int, near: float) -> None:
        # The raw prediction flatters itself on its own inputs, so other frames are preferred.
        frames = sorted(set(range(len(capture))) - set(inputs))
        frames = frames if len(frames) >= len(PLACES) else list(range(len(capture)))
        self._near, self._windows = near, list[tuple[Cameras, Tensor, Tensor]]()
        for chosen, (down, across) in zip(cover(capture.poses[frames], len(PLACES)), PLACES, strict=False):
            camera, photo = capture.frame(frames[chosen], long_side)
            share = min(1.0, math.sqrt(GAUSSIANS_PER_WINDOW / (len(inputs) * camera.height * camera.width)))
            height, width = math.ceil(share * camera.height), math.ceil(share * camera.width)
            top, left = int(down * (camera.height - height)), int(across * (camera.width - width))
            window = ..., slice(top, top + height), slice(left, left + width)
            self._windows.append((camera.window(top, left, height, width), photo.image[window], photo.counted[window]))
        self._background = 0.0 if capture.background is None else capture.background
        self._raw: list[list[Splat]] = [[] for _ in self._windows]

    def watch(self, stream: Iterable[Gaussians]) -> Iterator[Gaussians]:
        """Pass the stream on, keeping what `raw_psnr` needs."""
        for gaussians in stream:
            for kept, (camera, *_) in zip(self._raw, self._windows, strict=True):
                kept.append(_reaching(gaussians, camera))
            yield gaussians

    def raw_psnr(self, background: Tensor | float) -> float:
        """The score of the stream that was watched, which is then let go."""
        behind = self._background if isinstance(self._background, Tensor) else background
        return self._score((Splat.cat(self._raw.pop(0)) for _ in self._windows), behind)

    def psnr(self, gaussians: Splat | Gaussians, background: Tensor | None = None) -> float:
        return self._score([gaussians] * len(self._windows), self._background if background is None else background)

    def _score(self, splats: Iterable[Splat | Gaussians], background: Tensor | float) -> float:
        scores = [
            psnr(render(splat, camera, self._near).over(background), image, counted)
            for splat, (camera, image, counted) in zip(splats, self._windows, strict=True)
            if counted.any()
        ]
        return sum(scores) / max(len(scores), 1)
