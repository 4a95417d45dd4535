"""The paper's AdamW, with Muon for the matrices if the recipe asks for it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_nerfstudio.network.names import stored_name
from mvp_nerfstudio.training.muon import Muon
from mvp_nerfstudio.training.recipes import Recipe


class Optimiser:
    """Of a network's parameters that are not frozen. Its state is kept by their names in files."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self._trained = {stored_name(name): each for name, each in network.named_parameters() if each.requires_grad}
        # Muon takes only matrices, so it steps a flat view of each convolution's filters.
        self._matrices = {
            name: each.detach().view(len(each), -1)
            for name, each in self._trained.items()
            if recipe.optimizer == "muon" and each.ndim > 1 and not name.startswith(("register", "merge_block"))
        }
        rest = [each for name, each in self._trained.items() if name not in self._matrices]
        groups = [
            {"params": [each for each in rest if each.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [each for each in rest if each.ndim == 1], "weight_decay": 0},
        ]
        self._parts: dict[str, torch.optim.Optimizer] = {
            "adamw": torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
        }
        if self._matrices:
            self._parts["muon"] = Muon(self._matrices.values(), recipe.weight_decay)

    def step(self, rate: float) -> None:
        for name, matrix in self._matrices.items():
            grad = self._trained[name].grad
            # The head's outputs differ in unit. Left as they are, distance would get every step and opacity none.
            if grad is not None and name.startswith("gaussian_decoder"):
                grad = F.normalize(grad, dim=1)
            matrix.grad = None if grad is None else grad.reshape_as(matrix)
        for part in self._parts.values():
            for group in part.param_groups:
                group["lr"] = rate
            part.step()

    def _slots(self) -> dict[str, tuple[torch.optim.Optimizer, Tensor]]:
        kinds = {name: "muon" if name in self._matrices else "adamw" for name in self._trained}
        stepped = self._trained | self._matrices
        return {f"{kind} {name}": (self._parts[kind], stepped[name]) for name, kind in kinds.items()}

    def stored(self) -> dict[str, dict[str, Any]]:
        return {key: part.state[tensor] for key, (part, tensor) in self._slots().items() if tensor in part.state}

    def restore(self, stored: dict[str, dict[str, Any]]) -> None:
        """A parameter that was frozen then, or had the other optimiser, starts afresh."""
        for key, (part, tensor) in self._slots().items():
            if key in stored:
                part.state[tensor] = {name: value.to(tensor.device, copy=True) for name, value in stored[key].items()}
