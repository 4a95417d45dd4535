"""Training the reviser, on merged splats of procedural scenes that are made once and then revised many times."""

import math
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean

import torch
import torch.nn.functional as F

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.transfer import like
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.render import near_plane, render
from mvp_nerfstudio.report import quiet
from mvp_nerfstudio.splat import compaction
from mvp_nerfstudio.splat.exposure import best_gains
from mvp_nerfstudio.splat.loss import loss_gradient
from mvp_nerfstudio.splat.review import Background, Review
from mvp_nerfstudio.splat.reviser import Reviser
from mvp_nerfstudio.training.learner import Learner
from mvp_nerfstudio.training.procedural.materials import log_uniform
from mvp_nerfstudio.training.procedural.shoots import shoot

SIZES, FRAMES = ((180, 320), (216, 288), (288, 192)), (15, 25, 35, 50, 60)
TARGETS_ONE_IN = 5
# In this share of the longer scenes only every other photo is an input, as in a large capture.
HALVED, LEAST_INPUTS = 0.6, 14
# The inputs' long side is about this, over the root of their number. The targets keep their size, as photos do.
SIDE = 1100
PIXELS_PER_GAUSSIAN = 15, 70

TARGETS_PER_STEP = 3
# The share of the steps in which exposure is matched.
MATCHED = 0.3
# The loss is half the logarithm of the squared error over this floor, and 1 - SSIM at this weight.
ERROR_FLOOR, STRUCTURAL = 2e-4, 2.0
# The targets' background varies by so much, so that no surface leans on it.
BACKGROUND_NOISE = 0.1


@dataclass(frozen=True)
class Draft:
    """A splat as merging leaves it, the frames that its review may see, and those that it is judged on."""

    splat: Splat
    capture: Capture
    given: list[int]
    side: int
    """That the given frames are seen at."""
    targets: list[tuple[Cameras, Photo]]
    near: float
    background: Background

    def review(self, *, match_exposure: bool = False) -> Review:
        return Review(self.capture, self.given, self.side, self.near, self.background, match_exposure=match_exposure)

    @torch.no_grad()
    def psnr(self, splat: Splat) -> float:
        pictures = ((render(splat, camera, self.near).over(self.background), photo) for camera, photo in self.targets)
        return fmean(psnr(picture, photo.image, photo.counted) for picture, photo in pictures)


@quiet()
@torch.no_grad()
def draft(name: str, network: MVPNetwork) -> Draft:
    """The name decides the scene."""
    random = Random(name)
    (height, width), count = random.choice(SIZES), random.choice(FRAMES)
    views = shoot(random, count, height, width, network.device)[0]
    cameras = views.cameras.moved(canonical_frame(views.cameras.camera_to_world))
    capture = Capture.of(ViewSet(views.pixels, cameras), max(height, width), network.device)
    targets = range(TARGETS_ONE_IN // 2, count, TARGETS_ONE_IN)
    given = [frame for frame in range(count) if frame not in targets]
    inputs = given[:: 2 if len(given) >= 2 * LEAST_INPUTS and random.random() < HALVED else 1]
    side = int(random.uniform(0.8, 1.25) * SIDE / math.sqrt(len(inputs)))
    prediction = network.encode(fed := capture.view_set(inputs, side))
    budget = int(fed.pixels[:, 0].numel() / log_uniform(random, *PIXELS_PER_GAUSSIAN))
    return Draft(
        compaction.merge(compaction.cull(prediction, prediction.cameras, budget), budget),
        capture,
        given,
        side,
        [capture.frame(frame, capture.long_side) for frame in targets],
        near_plane(capture.poses),
        prediction.background,
    )


class Revising(Learner[Reviser]):
    def step(self, drafts: list[Draft]) -> None:
        random = Random(f"revision {self.seed} {self.done}")
        chosen, matched = random.choice(drafts), random.random() < MATCHED
        # Each step's rounds get other frames.
        first, turned = random.randrange(len(chosen.given)), random.choice([1, -1])
        given = [*chosen.given[first:], *chosen.given[:first]][::turned]
        review = replace(chosen, given=given).review(match_exposure=matched)
        splat = review.revised(chosen.splat, self.part)[0]
        loss = splat.means.new_zeros(())
        for camera, photo in random.sample(chosen.targets, TARGETS_PER_STEP):
            behind = chosen.background + like([random.gauss(0, BACKGROUND_NOISE) for _ in range(3)], chosen.background)
            image = render(splat, camera, chosen.near).over(behind)
            image = image * best_gains(image.detach(), photo.image) if matched else image
            image = torch.where(photo.pixels == 255, image.clamp_max(1), image)
            error = float(F.mse_loss(image.detach(), photo.image))
            weights = like([0, 0.5 / (error + ERROR_FLOOR), STRUCTURAL], image)
            loss = loss + (image * loss_gradient(image.detach(), photo.image, weights)).sum()
        self.descend(loss)

    @torch.no_grad()
    def psnr(self, held_out: list[Draft]) -> tuple[float, float]:
        """On their targets: as merged, and revised."""
        revised = (each.psnr(each.review().revised(each.splat, self.part)[0]) for each in held_out)
        return fmean(each.psnr(each.splat) for each in held_out), fmean(revised)
