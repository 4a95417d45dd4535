"""Small values for a GPU. An ordinary copy there first waits for all queued work, and then leaves the card idle."""

from collections.abc import Sequence

import torch
from torch import Tensor


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def sent(tensor: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    # Memory that is not pinned has been read by the time the call returns. A copy to the host must wait.
    return tensor.to(device, dtype, non_blocking=device.type == "cuda" and not tensor.is_pinned())


def like(values: Tensor | Sequence[float] | Sequence[Sequence[float]], model: Tensor) -> Tensor:
    """The values with the model's type and device."""
    return sent(torch.as_tensor(values, dtype=model.dtype), model.device)
