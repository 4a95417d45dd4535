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
RATES = {"means": 0.3, "quats": 0.01, "log_scales": 0.02, "opacity_logits": 0.05, "color_dc": 0.02, "color_rest": 0.002}
FINAL_SHARES = {"means": 0.03, "quats": 0.1, "log_scales": 0.1, "opacity_logits": 0.2, "color_dc": 0.1, "color_rest": 0.2}
BETAS = (0.9, 0.99)
EPS = 1e-12
MAX_GROWTH = 3.0
MIN_PIXELS = 0.1
HOLE_WEIGHT = 0.1
COARSE_UNTIL = 0.0
SPLIT_EVERY, SPLIT_UNTIL, SPLIT_SHARE = 100, 0.6, 0.0
DECAY = 0.0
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
            if SPLIT_SHARE and self.done % SPLIT_EVERY == 0 and fraction < SPLIT_UNTIL:
                self._relocate()

    def _relocate(self) -> None:
        """Split the Gaussians that the loss pulls at hardest, in place of those that matter least."""
        free, state = self._free, self._adam.state
        count = int(SPLIT_SHARE * len(free))
        idle = state[free.color_dc]["exp_avg_sq"].sum(1).topk(count, largest=False).indices
        strain = state[free.log_scales]["exp_avg_sq"].sum(1) * (free.log_scales.amax(1) > self._pixel[:, 0].log())
        if SCORE == 1:
            strain = state[free.means]["exp_avg_sq"].sum(1)
        busy = strain.index_fill(0, idle, -1).topk(count).indices
        longest = torch.nn.functional.one_hot(free.log_scales[busy].argmax(1), 3)
        shift = 0.7 * (quat_to_matrix(free.quats[busy]) * (longest * free.log_scales[busy].exp())[:, None]).sum(-1) / self._pixel[busy]
        free.log_scales[busy] += longest * math.log(0.6) + (1 - longest) * math.log(0.9)
        moments = [state[tensor][name] for tensor in free.tensors().values() for name in ("exp_avg", "exp_avg_sq")]
        for tensor in moments:
            tensor[busy] *= 0.3
        for tensor in (*free.tensors().values(), *moments, self._anchors, self._pixel, self._smallest, self._largest):
            tensor[idle] = tensor[busy]
        free.means[busy] += shift
        free.means[idle] -= shift
SCORE = 0
