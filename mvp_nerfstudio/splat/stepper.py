"""One step of refinement, on either device: draw, compare with the photo, descend."""

import torch
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.kernels.graphs import Replayed
from mvp_nerfstudio.render.blocks import Blocks
from mvp_nerfstudio.render.view import HIDDEN, View
from mvp_nerfstudio.splat.descent import Descent, Rates
from mvp_nerfstudio.splat.objective import Objective


def descent_of(blocks: Blocks) -> Descent:
    if blocks.is_cuda:
        from mvp_nerfstudio.splat.descent_cuda import CudaDescent

        return CudaDescent(blocks)
    from mvp_nerfstudio.splat.descent_cpu import CpuDescent

    return CpuDescent(blocks)


class Stepper:
    def __init__(self, blocks: Blocks, capture: Capture, *, match_exposure: bool) -> None:
        descent, objective = descent_of(blocks), Objective(capture, match_exposure=match_exposure)

        def step(
            numbers: Tensor,
            frame: Tensor,
            rates: Rates,
            pixels: Tensor,
            mask: Tensor | None,
            alpha: Tensor | None,
            tally: bool,
        ) -> None:
            planes, photo = descent.draw(View(numbers, *pixels.shape[1:])), Photo(pixels, mask, alpha=alpha)
            d_planes = objective.gradient(planes, frame, photo, numbers[HIDDEN], with_errors=tally)
            descent.descend(d_planes, rates, tally=tally)

        self._descent, self._step = descent, Replayed(step, blocks.device)

    @property
    def blocks(self) -> Blocks:
        """They may be changed in place."""
        return self._descent.blocks

    def hold(self, blocks: Blocks) -> None:
        self._descent.hold(blocks)
        self._step.forget()

    def locate(self) -> None:
        """To be called now and then, as the Gaussians move."""
        if self._descent.locate():
            self._step.forget()

    def step(self, view: View, frame: int, photo: Photo, rates: Rates, *, tally: bool) -> None:
        self._step(view.numbers, torch.tensor([frame]), rates, photo.pixels, photo.mask, photo.alpha, tally)
