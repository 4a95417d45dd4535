"""The training loop: optimiser steps, a moving average of the weights, and any number of processes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, replace
from random import Random
from typing import Any

import torch
import torch.distributed as dist
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.report import MVPError, console, quiet
from mvp_nerfstudio.training import losses
from mvp_nerfstudio.training.optimiser import Optimiser
from mvp_nerfstudio.training.perceptual import PerceptualLoss
from mvp_nerfstudio.training.recipes import Recipe
from mvp_nerfstudio.training.sampling import Example, Source, examples
from mvp_nerfstudio.training.seeds import generator

# They get no gradient here, and several processes would wait for one.
TRAINED_APART = {"completer", "reviser"}
EARLY_STAGES = {"embedding", "cue_embedding", "registers", "stage1", "merge1", "stage2", "merge2"}
# So many skipped steps in a row are no accident.
MAX_SKIPPED_IN_A_ROW = 50
# A view set that cannot be made is drawn again, from numbers that are this far beyond it and so beyond any run's.
# So many failures in a row mean that most of the data is broken or gone.
REDRAW_STRIDE, MAX_DRAWS = 2**40 + 1, 20

# A view set, unless every draw failed, and why those before it did.
Draw = tuple[Example | None, list[str]]


class DivergedError(MVPError):
    """The weights are past saving."""


@dataclass(frozen=True)
class Evaluation:
    psnr: float
    """The mean over all targets, of the network's raw output."""
    pictures: list[Float[Tensor, "3 _height _width"]]
    """Each view set's middle target: the photo, and beside it the rendering."""


class Training:
    """Trains `network` in place. In a process group, the processes share out each batch."""

    def __init__(self, network: MVPNetwork, recipe: Recipe, seed: int = 0) -> None:
        self.network, self.recipe, self.seed = network.train(), recipe, seed
        self.done = self.skipped = self._skipped_in_a_row = 0
        # Why scenes or their photos were left out.
        self.unusable: set[str] = set()
        # Set in any process, this ends `run` in all of them before the next view set.
        self.stopping = False
        self.rank, self.processes = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        if recipe.batch_size % self.processes:
            raise MVPError(
                f"The recipe's batch_size of {recipe.batch_size} must be a multiple of the {self.processes} devices."
            )
        network.config = replace(
            network.config,
            trained_views=max(network.config.trained_views, *recipe.input_views),
            trained_side=max(network.config.trained_side, recipe.image_size[0]),
        )
        frozen = TRAINED_APART | EARLY_STAGES if recipe.freeze_early_stages else TRAINED_APART
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(frozen.isdisjoint(name.split(".")))
        self._shared = DistributedDataParallel(network) if self.processes > 1 else None
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        network.predictor.pyramid.checkpointing = recipe.checkpointing
        self._optimiser = Optimiser(network, recipe)
        self._perceptual = None
        if recipe.perceptual != "none" and recipe.perceptual_weight:
            self._perceptual = PerceptualLoss(recipe.perceptual).to(network.device)

    def run(self, source: Source, workers: int = 0) -> Iterator[dict[str, float]]:
        """Take the steps that are left, yielding each one's losses."""
        recipe = self.recipe
        if len(set(self._from_each((self.done, self.seed, recipe)))) > 1:
            raise MVPError(
                "The machines differ in their step, seed or recipe. Give each the same options and checkpoint."
            )
        numbers = range(self.done * recipe.batch_size + self.rank, recipe.steps * recipe.batch_size, self.processes)
        with closing(examples(source, recipe, self.seed, numbers, workers)) as stream:
            draws = (self._redrawn(source, *each) for each in zip(numbers, stream, strict=True))
            while self.done < recipe.steps and (terms := self._accumulate(draws)) is not None:
                yield self._update(terms)

    def _from_each(self, value: Any) -> list[Any]:
        values = [value] * self.processes
        if self._shared:
            dist.all_gather_object(values, value)
        return values

    def _redrawn(self, source: Source, number: int, found: Example | MVPError) -> Draw:
        """Which view set stands in for a failure depends on its number alone, so a resumed run takes the same."""
        faults: list[str] = []
        while isinstance(found, MVPError):
            faults.append(str(found))
            if len(faults) == MAX_DRAWS:
                return None, faults
            try:
                found = source.sample(self.recipe, self.seed, number + len(faults) * REDRAW_STRIDE)
            except MVPError as error:
                found = error
        return found, faults

    def _next(self, draws: Iterator[Draw]) -> Example | None:
        """None when it is time to stop. Processes stop and fail together, or the rest would wait for ever."""
        found, own_faults = next(draws)
        stopping, all_faults = zip(*self._from_each((self.stopping, own_faults)), strict=True)
        for faults in all_faults:
            for fault in sorted(set(faults) - self.unusable):
                self.unusable.add(fault)
                if self.rank == 0:
                    console.print(f"Left out: {fault}")
            if len(faults) == MAX_DRAWS:
                raise MVPError(f"{MAX_DRAWS} view sets in a row could not be made. {faults[-1]}")
        assert found is not None
        return None if any(stopping) else found.to(self.network.device)

    def _accumulate(self, draws: Iterator[Draw]) -> Float[Tensor, " term"] | None:
        """Leave the whole batch's mean gradient in the network, and return its losses."""
        network, shared, recipe = self.network, self._shared, self.recipe.at(self.done)
        network.zero_grad()
        count, terms = recipe.batch_size // self.processes, torch.zeros(len(losses.TERMS), device=network.device)
        for place in range(count):
            if (example := self._next(draws)) is None:
                return None
            number = self.done * recipe.batch_size + place * self.processes + self.rank
            random = generator(Random(f"loss {self.seed} {number}"), network.device)
            with quiet(), shared.no_sync() if shared and place < count - 1 else nullcontext():
                gaussians = (shared or network)(example.inputs, precision=recipe.precision, canonicalize=False)
                background = network.predictor.background(example.inputs)
                terms += losses.backward(gaussians, example, background, recipe, self._perceptual, random)
        if count > 1:
            torch._foreach_div_([each.grad for each in network.parameters() if each.grad is not None], count)
        if shared:
            dist.all_reduce(terms)
        return terms / self.recipe.batch_size

    @torch.no_grad()
    def _update(self, terms: Float[Tensor, " term"]) -> dict[str, float]:
        recipe, rate = self.recipe, self.recipe.rate(self.done)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), recipe.max_gradient_norm or torch.inf, foreach=True)
        values = torch.cat([terms, norm[None]])
        # Both are the same in every process, so all skip together.
        finite = bool(values.isfinite().all())
        if finite:
            self._optimiser.step(rate)
            # Early on the average is shorter, or it would still be mostly the initial weights.
            weight = 1 - min(recipe.ema_decay, (1 + self.done) / (10 + self.done))
            torch._foreach_lerp_(list(self.average.parameters()), list(self.network.parameters()), weight)
        self.done += 1
        self.skipped += not finite
        self._skipped_in_a_row = 0 if finite else self._skipped_in_a_row + 1
        if self._skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise DivergedError(
                f"The last {MAX_SKIPPED_IN_A_ROW} steps were not finite. Check the data, or lower the rate."
            )
        report = dict(zip((*losses.TERMS, "gradient_norm"), values.tolist(), strict=True)) if finite else {}
        return report | {"learning_rate": rate, "skipped": self.skipped}

    @torch.no_grad()
    def evaluate(self, held_out: Sequence[Example]) -> Evaluation:
        """Score the averaged weights."""
        scores, pictures = [], []
        for example in held_out:
            example = example.to(self.average.device)
            with quiet():
                gaussians = self.average(example.inputs, precision=self.recipe.precision, canonicalize=False)
            images = losses.draw_targets(
                gaussians, example, slice(None), self.average.predictor.background(example.inputs)
            )
            photos = example.targets.images
            counted = torch.ones_like(photos[:, 0]) if example.counted is None else example.counted
            scores += [psnr(*each) for each in zip(images, photos, counted, strict=True) if each[2].any()]
            pictures.append(torch.cat([photos, images.clamp(0, 1)], dim=3)[len(images) // 2].cpu())
        return Evaluation(sum(scores) / max(len(scores), 1), pictures)

    def stored(self) -> dict[str, Any]:
        """Tensors and plain values, from which `resumed` goes on."""
        return {
            "config": asdict(self.network.config),
            "recipe": asdict(self.recipe),
            "seed": self.seed,
            "done": self.done,
            "skipped": self.skipped,
            "unusable": sorted(self.unusable),
            "weights": self.network.state_dict(),
            "average": self.average.state_dict(),
            "optimiser": self._optimiser.stored(),
        }

    @staticmethod
    def resumed(
        stored: dict[str, Any], device: torch.device, change: Callable[[Recipe], Recipe] = replace
    ) -> "Training":
        """Where a stored run stood, with any `change` to its recipe."""
        network = MVPNetwork.of(NetworkConfig(**stored["config"]), stored["weights"]).to(device)
        training = Training(network, change(Recipe(**stored["recipe"])), stored["seed"])
        training.done, training.skipped = stored["done"], stored["skipped"]
        training.unusable = set(stored.get("unusable", ()))
        training.average.load_state_dict(stored["average"])
        training._optimiser.restore(stored["optimiser"])
        return training
