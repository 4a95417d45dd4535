"""Muon: Nesterov momentum, with each matrix's step made orthogonal."""

from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.network.ops import has_bfloat16

MOMENTUM = 0.9
# Five rounds of this odd polynomial take singular values in 0..1 to about 1.
ROUNDS, LINEAR, CUBIC, QUINTIC = 5, 3.4445, -4.775, 2.0315


def _orthogonal(matrix: Float[Tensor, "row column"]) -> Float[Tensor, "row column"]:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    x = matrix.bfloat16() if has_bfloat16(matrix.device) else matrix
    x = x / x.norm().clamp_min(1e-7)
    for _ in range(ROUNDS):
        square = x @ x.T
        x = x.addmm(square.addmm(square, square, beta=CUBIC, alpha=QUINTIC), x, beta=LINEAR)
    return x


class Muon(torch.optim.Optimizer):
    """Equals torch's with "match_rms_adamw". That one insists on bfloat16, which most CPUs emulate very slowly."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is not None:
                if not self.state[matrix]:
                    self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
                mean = self.state[matrix]["momentum_buffer"]
                update = _orthogonal(matrix.grad.lerp(mean.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update, alpha=-group["lr"] * 0.2 * max(matrix.shape) ** 0.5)
