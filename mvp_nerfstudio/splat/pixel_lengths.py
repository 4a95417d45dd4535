"""How finely a capture shows each place."""

import torch
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture


def _to_nearest(points: Float[Tensor, "point 3"], centres: Float[Tensor, "frame 3"]) -> Float[Tensor, " point"]:
    if points.is_cuda:
        return torch.cat(
            [torch.cdist(part.double(), centres.to(part).double()).amin(1) for part in points.split(2**14)]
        ).float()
    return torch.from_numpy(KDTree(centres.cpu()).query(points, workers=torch.get_num_threads())[0]).float()


def pixel_lengths(points: Float[Tensor, "point 3"], capture: Capture, near: float) -> Float[Tensor, " point"]:
    """The length of a pixel at each point, for the camera nearest to it."""
    focal = torch.stack([camera.intrinsics[0] for camera in capture.cameras]).median().item()
    return _to_nearest(points, capture.poses[:, :3, 3]).clamp_min(5 * near) / focal
