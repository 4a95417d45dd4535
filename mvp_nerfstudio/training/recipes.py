"""How a network is trained: the paper's three phases, and recipes that suit a CPU."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from mvp_nerfstudio.report import MVPError

RecipeName = Literal["phase1", "phase2", "phase3", "narrow", "packaged", "narrow-tune", "packaged-tune"]

# The anchor loss fades over this share of the steps, to this share of its weight.
ANCHOR_SPAN, ANCHOR_LEFT = 0.4, 0.05


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's first phase."""

    network: Literal["paper", "narrow", "packaged"] = "paper"
    """The preset to build when training starts from scratch."""
    steps: int = 100_000
    """Optimiser steps in all, which the cosine schedule spans."""
    batch_size: int = 256
    """View sets a step, over all devices. Each device accumulates the gradients of its share."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """adamw is the paper's. muon orthogonalises the matrices' steps, and gets much further in a short run."""
    learning_rate: float = 2e-4
    """The highest rate."""
    warmup_steps: int = 3000
    """Steps over which the rate rises."""
    weight_decay: float = 0.05
    """On all but one-dimensional tensors."""
    max_gradient_norm: float = 0
    """Longer gradients are shortened to this. 0 leaves them."""
    ema_decay: float = 0.999
    """Of the moving average of the weights, which is what gets evaluated and saved."""
    freeze_early_stages: bool = False
    """Leave everything up to and including the second merge as it is."""

    input_views: tuple[int, ...] = (32,)
    """The counts of input views, of which each step draws one."""
    target_views: tuple[int, ...] = (12,)
    """The count of target views for each count of inputs, or one for all."""
    image_size: tuple[int, int] = (480, 256)
    """The long and the short side, to which frames are scaled and cropped."""
    window: tuple[int, int] = (64, 128)
    """The fewest and the most consecutive frames that a view set spans. 0 0 is the whole capture."""
    even_inputs: bool = True
    """Space the inputs evenly. Otherwise each is drawn from its share of the window, which varies one capture more."""
    reversal: float = 0.5
    """The chance that the inputs are in reverse order."""
    min_zoom: float = 1.0
    """A view set is cropped to between this share of its sides and all of them."""

    perceptual: Literal["vgg19", "vgg16", "none"] = "vgg19"
    """The network of the feature loss. vgg19 is the paper's."""
    perceptual_weight: float = 0.2
    """The weight of the feature loss, beside 1 for the mean squared error."""
    opacity_weight: float = 0.001
    """The weight of the mean opacity towards random directions."""
    depth_weight: float = 0.002
    """The weight of the inputs' depth error, where a scene has depth. The paper's scenes have none."""
    anchor_weight: float = 0
    """The weight that at first holds each Gaussian to its pixel's colour and size, and to a distance that the other
    inputs agree on. The paper has no such loss. Without it, a short run from scratch settles on fog."""
    log_mse: bool = False
    """Descend the logarithm of each target's squared error, as PSNR does, so that hard scenes do not drown the rest."""

    precision: Literal["auto", "float32"] = "auto"
    """auto is bfloat16 where the hardware has it."""
    checkpointing: bool = True
    """Compute each block again in the backward pass, in place of keeping its activations."""
    targets_at_once: int = 2
    """How many targets are drawn before their loss is back-propagated."""

    def __post_init__(self) -> None:
        faults = {
            "steps and warmup_steps must not be negative": min(self.steps, self.warmup_steps) < 0,
            "batch_size and targets_at_once must be positive": min(self.batch_size, self.targets_at_once) < 1,
            "input_views must each be from 2 to 1,024": not 2
            <= min(self.input_views, default=0)
            <= max(self.input_views, default=0)
            <= 1024,
            "target_views must be positive, and one count or one for each of input_views": (
                len(self.target_views) not in (1, len(self.input_views)) or min(self.target_views, default=0) < 1
            ),
            "image_size must be a long and a short side, of 32 to 4,096": not 32
            <= self.image_size[1]
            <= self.image_size[0]
            <= 4096,
            "window must be 0 0, or two rising counts of at least 2": any(self.window)
            and not 2 <= self.window[0] <= self.window[1],
            "reversal and ema_decay must be from 0 to 1": not (0 <= self.reversal <= 1 and 0 <= self.ema_decay <= 1),
            "min_zoom must be from 0.1 to 1": not 0.1 <= self.min_zoom <= 1,
            "rates, norms and weights must be finite and not negative": not all(
                0 <= value < math.inf for value in vars(self).values() if isinstance(value, float | int)
            ),
        }
        for fault in (fault for fault, found in faults.items() if found):
            raise MVPError(f"In a recipe, {fault}.")

    def at(self, step: int) -> "Recipe":
        """With the anchor's weight as it is by then."""
        return replace(self, anchor_weight=self.anchor_weight * max(ANCHOR_LEFT, 1 - step / (ANCHOR_SPAN * self.steps)))

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps
        return (
            self.learning_rate
            * (1 + math.cos(math.pi * (step - self.warmup_steps) / (self.steps - self.warmup_steps)))
            / 2
        )


_PHASE2 = Recipe(
    steps=50_000,
    batch_size=64,
    learning_rate=2e-5,
    target_views=(6,),
    image_size=(960, 544),
    window=(0, 0),
    min_zoom=0.77,
)
_SMALL = Recipe(
    batch_size=1,
    optimizer="muon",
    warmup_steps=100,
    max_gradient_norm=1.0,
    ema_decay=0.99,
    perceptual="none",
    depth_weight=0.1,
    log_mse=True,
    checkpointing=False,
)

RECIPES: dict[RecipeName, Recipe] = {
    "phase1": Recipe(),
    "phase2": _PHASE2,
    "phase3": replace(
        _PHASE2, steps=30_000, input_views=(16, 32, 64, 128), target_views=(6, 6, 6, 1), freeze_early_stages=True
    ),
    "narrow": replace(
        _SMALL,
        network="narrow",
        steps=1500,
        learning_rate=3.5e-3,
        input_views=(12,),
        target_views=(4,),
        image_size=(160, 90),
        window=(0, 0),
        even_inputs=False,
        reversal=0,
        anchor_weight=0.7,
    ),
    "packaged": replace(
        _SMALL,
        network="packaged",
        steps=4000,
        learning_rate=7e-3,
        input_views=(6, 9, 13),
        target_views=(3, 3, 4),
        image_size=(224, 128),
        window=(12, 48),
        opacity_weight=0,
    ),
}
# The rates that a fresh network needs would wreck a trained one.
RECIPES["narrow-tune"] = replace(RECIPES["narrow"], steps=500, optimizer="adamw", learning_rate=2e-5, anchor_weight=0)
RECIPES["packaged-tune"] = replace(RECIPES["packaged"], steps=500, learning_rate=5e-4)
