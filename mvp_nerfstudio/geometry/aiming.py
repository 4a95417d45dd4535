"""Making a camera from where it stands and what it looks at."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.report import MVPError

Vector = Float[Tensor, "3"] | Sequence[float]


def look_at(
    position: Vector, target: Vector, *, up: Vector, degrees: float = 60, height: int = 480, width: int = 640
) -> Cameras:
    """A camera with `target` in the middle of its picture. `degrees` is the field of view along the longer side."""
    position, target, up = (torch.as_tensor(each, dtype=torch.float64).cpu() for each in (position, target, up))
    forward = F.normalize(target - position, dim=0)
    right = torch.linalg.cross(forward, F.normalize(up, dim=0))
    if not right.norm() > 1e-6:
        raise MVPError("A camera's target must lie apart from its position, and not straight along `up` from it.")
    if not (0 < degrees < 180 and min(height, width) >= 1):
        raise MVPError("A camera needs a field of view between 0 and 180 degrees, and at least one pixel.")
    right, pose = F.normalize(right, dim=0), torch.eye(4)
    pose[:3] = torch.stack([right, torch.linalg.cross(forward, right), forward, position], dim=1)
    focal = max(height, width) / 2 / math.tan(math.radians(degrees) / 2)
    return Cameras(torch.tensor([focal, focal, width / 2, height / 2]), pose, height, width)
