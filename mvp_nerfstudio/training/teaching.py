"""Teaching the completer depth. It needs no renderer, so a step costs little."""

from random import Random

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.transfer import like
from mvp_nerfstudio.network.ops import choose
from mvp_nerfstudio.stereo.completer import Completed, Completer
from mvp_nerfstudio.stereo.signs import FAR, Maps
from mvp_nerfstudio.training.learner import Learner
from mvp_nerfstudio.training.lessons import Lesson, Lessons
from mvp_nerfstudio.training.recipes import Recipe

# The logarithm of the errors over FINE asks for sharpness, and the errors themselves for neither fog nor holes.
FINE = 0.01
SHARPNESS, CLEARNESS, SMOOTHNESS, TRUST = 0.4, 2.0, 0.15, 0.5
# A depth that is off by this much deserves half of the trust.
TRUSTED = 0.04
# Under this inverse depth lies sky. It can be got exactly right, so at full weight it would claim all that is in doubt.
SKY, SKY_WEIGHT = 0.02, 0.25
# So often, all but the sky of a view is washed by up to this much with a pale blue. Real things can look like sky.
WASHED, MOST_WASH, PALE_BLUE = 0.4, 0.7, (0.5, 0.65, 0.85)


def errors(inverse: Maps, truth: Maps) -> Maps:
    """For near things, the share by which the depth is off."""
    return ((inverse + FAR) / (truth + FAR)).log()


def depth_loss(found: Completed, truth: Maps) -> Float[Tensor, ""]:
    signed = errors(found.inverse_depth, truth)
    error, weights = signed.abs(), torch.where(truth < SKY, SKY_WEIGHT, 1)
    roughness = sum((signed.diff(dim=axis).abs() / FINE).log1p().mean() for axis in (1, 2))
    trust = F.binary_cross_entropy_with_logits(found.trust_logits, 1 / (1 + (error.detach() / TRUSTED) ** 2))
    depth = (weights * (SHARPNESS * (error / FINE).log1p() + CLEARNESS * error)).mean()
    return depth + SMOOTHNESS * roughness + TRUST * trust


def _wash(batch: Lesson, random: Random) -> None:
    amounts = like([(random.random() < WASHED) * random.uniform(0, MOST_WASH) for _ in range(len(batch))], batch.signs)
    tints = like([[4 * random.gauss(part, 0.1) - 2 for part in PALE_BLUE] for _ in range(len(batch))], batch.signs)
    # The first three signs are the colour.
    batch.signs[:, :3].lerp_(tints[..., None, None], amounts[:, None, None, None] * (batch.truth[:, None] > SKY))


class Teaching(Learner[Completer]):
    def __init__(self, completer: Completer, recipe: Recipe, pixels: int, seed: int) -> None:
        super().__init__(completer, recipe, seed)
        self._pixels = pixels

    def complete(self, lesson: Lesson) -> Completed:
        with choose(lesson.truth.device, self.recipe.precision).rounding():
            return self.part(lesson.signs, lesson.guesses)

    def step(self, lessons: Lessons) -> None:
        random = Random(f"batch {self.seed} {self.done}")
        _wash(batch := lessons.batch(random, self._pixels), random)
        self.descend(depth_loss(self.complete(batch), batch.truth.float()))

    @torch.no_grad()
    def shares_right(self, held_out: list[Lesson]) -> tuple[float, float]:
        """Of the pixels, those within TRUSTED of the truth: filled in by rule, and completed."""
        found = [((each.guesses[:, 1], self.complete(each).inverse_depth), each.truth.float()) for each in held_out]
        shares = [[(errors(x.float(), truth).abs() < TRUSTED).float().mean() for x in both] for both, truth in found]
        by_rule, completed = torch.tensor(shares).mean(0).tolist()
        return by_rule, completed
