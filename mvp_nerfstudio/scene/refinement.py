"""A short optimisation of a splat against all training frames."""

import math
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.rotations import quat_to_matrix
from mvp_nerfstudio.render import render
from mvp_nerfstudio.scene.capture import Capture
from mvp_nerfstudio.scene.metrics import loss_gradient

# Adam's first rates, and the share of each that is left at the last step. Means move in pixels.
RATES = {"means": 0.3, "quats": 0.01, "log_scales": 0.05, "opacity_logits": 0.15, "color_dc": 0.015, "color_rest": 0.003}
FINAL_SHARES = {"means": 0.03, "quats": 0.1, "log_scales": 0.1, "opacity_logits": 0.2, "color_dc": 0.1, "color_rest": 0.2}
BETAS = (0.9, 0.99)
EPS = 1e-12
MAX_GROWTH = 5.0
MIN_PIXELS = 0.1
HOLE_WEIGHT = 0.1
COARSE_UNTIL = 0.0
DECAY = 0.08
SHRINK = 0.0
WARM = 0.0
REST_DECAY = 0.0


def _pixel_lengths(means: Float[Tensor, "gaussian 3"], capture: Capture) -> Float[Tensor, "gaussian 1"]:
    """The length of a pixel at each Gaussian's distance from its nearest camera."""
    centres = capture.poses[:: -(-len(capture) // 256), :3, 3].to(means)
    focal = torch.stack([camera.intrinsics[0] for camera in capture.cameras]).median().item()
    middle = centres.mean(0)
    nearest = [torch.cdist(part - middle, centres - middle).amin(1, keepdim=True) for part in means.split(16384)]
    return torch.cat(nearest).clamp_min(0.05 * (centres - middle).norm(dim=1).mean()) / focal


class Refinement:
    """`steps` steps of Adam, one frame each."""

    def __init__(self, splat: Splat, capture: Capture, steps: int, near: float, seed: int = 0) -> None:
        self.capture, self.steps, self.near, self.done = capture, steps, near, 0
        self._random, self._queue = torch.Generator().manual_seed(seed), list[int]()
        self._anchors, self._pixel = splat.means.clone(), _pixel_lengths(splat.means, capture)
        self._smallest = (MIN_PIXELS * self._pixel).log()
        self._largest = torch.maximum(splat.log_scales.amax(1, keepdim=True), self._pixel.log()) + math.log(MAX_GROWTH)
        self._free = replace(splat, means=torch.zeros_like(splat.means)).map(lambda x: x.detach().clone().requires_grad_())
        groups = [{"params": [tensor], "name": name} for name, tensor in self._free.tensors().items()]
        self._adam = torch.optim.AdamW(groups, betas=BETAS, eps=EPS, weight_decay=0, fused=True)
        self._adam.param_groups[5]["weight_decay"] = REST_DECAY

    def _current(self) -> Splat:
        return replace(self._free, means=self._anchors.addcmul(self._pixel, self._free.means))

    @property
    def splat(self) -> Splat:
        """The splat as it stands. Later steps write into its tensors."""
        return self._current().map(Tensor.detach)

    def step(self) -> None:
        fraction = self.done / self.steps
        if not self._queue:
            self._queue = torch.randperm(len(self.capture), generator=self._random).tolist()
        side = self.capture.long_side // 2 if fraction < COARSE_UNTIL else self.capture.long_side
        camera, photo = self.capture.frame(self._queue.pop(), side)
        with torch.enable_grad():
            planes = render(self._current(), camera, self.near).planes
        with torch.no_grad():
            target = photo.image if photo.mask is None else torch.where(photo.mask, photo.image, planes[:3])
            holes = (planes[4:] < 0.995) * (-HOLE_WEIGHT / planes[4].numel())
            planes.backward(torch.cat([loss_gradient(planes[:3], target), torch.zeros_like(holes), holes]))
            for group in self._adam.param_groups:
                group["lr"] = RATES[group["name"]] * FINAL_SHARES[group["name"]] ** fraction
            self._adam.step()
            self._adam.zero_grad()
            self.done += 1
            if self.done % 8 == 0:
                self._free.log_scales.clamp_(self._smallest, self._largest)
                self._free.opacity_logits.sub_(DECAY * (1 - fraction))
                self._free.log_scales.sub_(SHRINK * (1 - fraction))
