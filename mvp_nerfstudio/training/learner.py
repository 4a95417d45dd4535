"""A part of the packaged network that is trained on its own."""

from typing import Any

from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.training.optimiser import Optimiser
from mvp_nerfstudio.training.recipes import Recipe


class Learner[Part: nn.Module]:
    """Of the recipe it takes the steps, the optimiser and its rates."""

    def __init__(self, part: Part, recipe: Recipe, seed: int) -> None:
        self.part, self.recipe, self.seed, self.done = part.requires_grad_(), recipe, seed, 0
        self._optimiser = Optimiser(part, recipe)

    def descend(self, loss: Float[Tensor, ""]) -> None:
        """A step whose gradient is not finite changes nothing."""
        self.part.zero_grad()
        loss.backward()
        if nn.utils.clip_grad_norm_(self.part.parameters(), self.recipe.max_gradient_norm, foreach=True).isfinite():
            self._optimiser.step(self.recipe.rate(self.done))
        self.done += 1

    def stored(self) -> dict[str, Any]:
        return {"weights": self.part.state_dict(), "optimiser": self._optimiser.stored(), "done": self.done}

    def restore(self, stored: dict[str, Any]) -> None:
        self.part.load_state_dict(stored["weights"])
        self._optimiser.restore(stored["optimiser"])
        self.done = stored["done"]
