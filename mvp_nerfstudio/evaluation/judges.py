"""A few whole frames that a prediction is judged by: against another prediction, or against a flat colour."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.render import render

MOST_JUDGES, SIDE = 5, 480


class Judges:
    """The errors of all the frames are pooled, so that a blank frame's huge PSNR cannot outweigh the others."""

    def __init__(self, capture: Capture, frames: Sequence[int]) -> None:
        self._cameras, self._photos = zip(*(capture.frame(index, SIDE) for index in frames), strict=True)
        self._pixels = max(1.0, sum(float(photo.counted.sum()) for photo in self._photos))
        self._background = capture.background

    def psnr(self, splat: Splat, near: float, background: Tensor | float = 0.0) -> float:
        """An object on its own is drawn on its capture's background."""
        behind = background if self._background is None else self._background
        return self._score(render(splat, camera, near).over(behind).clamp(0, 1) for camera in self._cameras)

    def flat_psnr(self) -> float:
        """Of the best single colour, which is the frames' mean."""
        sums = torch.stack([(photo.image * photo.counted).sum((1, 2)) for photo in self._photos])
        return self._score([sums.sum(0)[:, None, None] / self._pixels] * len(self._photos))

    def _score(self, images: Iterable[Tensor]) -> float:
        error = sum(
            float(((image - photo.image).square().mean(0) * photo.counted).sum())
            for image, photo in zip(images, self._photos, strict=True)
        )
        return -10 * math.log10(max(error / self._pixels, 1e-10))
