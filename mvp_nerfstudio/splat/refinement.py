"""A short optimisation of a splat against all training frames."""

import math
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.render import Rendering, render
from mvp_nerfstudio.splat.loss import LossWeights, loss_gradient

Planes = Float[Tensor, "5 height width"]

# Adam's rate at the first step and at the last. Means move in pixels of their nearest camera, counting at most
# NOMINAL_SIDE to a photo: the distance to go is no shorter in a sharper one.
NOMINAL_SIDE = 480
RATES = {
    "means": (0.3, 0.009),
    "quats": (0.01, 0.001),
    "log_scales": (0.05, 0.005),
    "opacity_logits": (0.15, 0.03),
    "color_dc": (0.009, 0.0009),
    "color_rest": (0.003, 0.0006),
}
ADAM: dict[str, Any] = {"beta1": 0.85, "beta2": 0.99, "eps": 1e-12, "amsgrad": False, "maximize": False}
# A Gaussian stays between this many pixels and this multiple of its first size. Larger ones become floaters.
MIN_PIXELS, MAX_GROWTH = 0.1, 5.0
# Pixels less opaque than SOLID add to the loss.
SOLID, HOLE_WEIGHT = 0.995, 0.5
# Few frames are easy to overfit. So in each pass over them, opacity logits fall by OPACITY_DECAY and only Gaussians
# that a frame needs recover, and view-dependent colour decays, at full strength with FEW_FRAMES or fewer.
OPACITY_DECAY, HARMONICS_DECAY, FEW_FRAMES = 0.45, 1.25, 12
TIDY_EVERY = 8
# Past this many passes over the frames, more steps are smaller ones: going further would only overfit.
MAX_PASSES = 60
# Photos are halved, but not to under COARSE_SIDE pixels, for a first share of the steps: a longer one if large.
COARSE_SIDE, LARGE_ABOVE, COARSE_SHARES = 320, 600, (0.5, 0.65)
# In a large photo SSIM weighs less: it sharpens fine texture even where the frames do not agree on its place.
LOSS, FINE_LOSS = (0.4, 6.0, 0.2), (0.4, 6.0, 0.04)
# What shows through by less than a grey level is not drawn. It must stay under 1 - SOLID.
HIDDEN = 1 / 255


def _pixel_lengths(means: Float[Tensor, "gaussian 3"], capture: Capture) -> Float[Tensor, "gaussian 1"]:
    """The length of a pixel at each Gaussian's distance from its nearest camera."""
    centres = capture.poses[cover(capture.poses, 256), :3, 3].to(means)
    focal = torch.stack([camera.intrinsics[0] for camera in capture.cameras]).median().item()
    middle = centres.mean(0)
    nearest = [
        torch.cdist(part - middle, centres - middle).amin(1, keepdim=True)
        for part in means.split(2**18 if means.is_cuda else 2**14)
    ]
    return torch.cat(nearest).clamp_min(0.05 * (centres - middle).norm(dim=1).mean()) / focal


def _gradient(planes: Planes, photo: Photo, background: Tensor | None, weights: LossWeights) -> Planes:
    """Of the loss. A scene must be opaque everywhere, and an object on its own as opaque as its photo is."""
    image, accumulation = planes[:3] if background is None else Rendering(planes).over(background), planes[4:]
    by_color = loss_gradient(
        image, photo.image if photo.mask is None else torch.where(photo.mask, photo.image, image), weights
    )
    share = HOLE_WEIGHT / accumulation.numel()
    if background is None:
        by_accumulation = (accumulation < SOLID) * -share
    else:
        excess = accumulation - (1 if photo.alpha is None else photo.alpha / 255)
        by_accumulation = share * excess.sign() * (excess.abs() > 1 - SOLID) * photo.counted
        by_accumulation -= (by_color * background[:, None, None]).sum(0)
    return torch.cat([by_color, torch.zeros_like(accumulation), by_accumulation])


class Refinement:
    """`steps` steps of Adam, one frame each. No Gaussian is added or removed.

    Of more frames than stay in memory, it takes those that cover the capture.
    """

    def __init__(self, splat: Splat, capture: Capture, steps: int, near: float, seed: int = 0) -> None:
        self.capture, self.steps, self.near, self.done = capture, steps, near, 0
        self._random, self._queue = torch.Generator().manual_seed(seed), list[int]()
        self._frames = torch.tensor(cover(capture.poses, capture.capacity))
        capture.read_ahead(self._frames.tolist())
        self._pass = max(len(self._frames), FEW_FRAMES)
        self._pace = min(1.0, MAX_PASSES * self._pass / max(steps, 1))
        self._anchors, self._pixel = splat.means, _pixel_lengths(splat.means, capture)
        self._smallest = (MIN_PIXELS * self._pixel).log()
        self._pixel *= max(1, capture.long_side / NOMINAL_SIDE)
        self._largest = torch.maximum(splat.log_scales.amax(1, keepdim=True), self._pixel.log()) + math.log(MAX_GROWTH)
        self._free = replace(splat, means=torch.zeros_like(splat.means)).map(
            lambda tensor: tensor.detach().clone(memory_format=torch.contiguous_format).requires_grad_()
        )
        self._decays = {"color_rest": HARMONICS_DECAY * (FEW_FRAMES / self._pass) ** 2}
        self._moments = [self._free.map(torch.zeros_like).tensors() for _ in range(2)]
        self._count = splat.means.new_zeros(())

    def _current(self) -> Splat:
        return replace(self._free, means=self._anchors.addcmul(self._pixel, self._free.means))

    @property
    @torch.no_grad()
    def splat(self) -> Splat:
        """The splat as it stands. Later steps write into its tensors."""
        return self._current().map(Tensor.detach)

    @torch.no_grad()
    def step(self) -> None:
        fraction, side = self.done / self.steps, self.capture.long_side
        if not self._queue:
            self._queue = self._frames[torch.randperm(len(self._frames), generator=self._random)].tolist()
        if fraction < COARSE_SHARES[side > LARGE_ABOVE]:
            side = max(side // 2, COARSE_SIDE)
        camera, photo = self.capture.frame(self._queue.pop(), side)
        with torch.enable_grad():
            planes = render(self._current(), camera, self.near, hidden=HIDDEN).planes
        weights = FINE_LOSS if side == self.capture.long_side > LARGE_ABOVE else LOSS
        planes.backward(_gradient(planes, photo, self.capture.background, weights))

        self._count += 1
        for name, tensor in self._free.tensors().items():
            if tensor.grad is not None and tensor.numel():
                first, last = RATES[name]
                state = [tensor], [tensor.grad], *([moment[name]] for moment in self._moments), [], [self._count]
                rate, decay = self._pace * first * (last / first) ** fraction, self._decays.get(name, 0.0)
                # torch.optim.AdamW's own kernel. On a GPU, the class around it takes longer than that does.
                torch._fused_adamw_(*state, lr=rate, weight_decay=decay, **ADAM)
            tensor.grad = None
        self.done += 1
        if self.done % TIDY_EVERY == 0:
            self._free.log_scales.clamp_(self._smallest, self._largest)
            self._free.opacity_logits.sub_(self._pace * OPACITY_DECAY * TIDY_EVERY / self._pass * (1 - fraction))
