"""A view set: the posed images that the network takes."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.report import MVPError


def camera_fault(camera: Cameras) -> str | None:
    """What makes one camera unusable, if anything does."""
    rotation = camera.rotations.double().cpu()
    if not (camera.camera_to_world.isfinite().all() and camera.intrinsics.isfinite().all()):
        return "its pose or intrinsics are not finite"
    if (rotation.T @ rotation - torch.eye(3)).abs().max() > 1e-2 or torch.linalg.det(rotation) < 0:
        return "its pose is not a rotation and a translation"
    if camera.camera_to_world[3].tolist() != [0, 0, 0, 1]:
        return "its pose's last row is not (0, 0, 0, 1)"
    if camera.intrinsics[:2].min() <= 0:
        return "its focal lengths are not positive"
    return None


@dataclass(frozen=True)
class ViewSet:
    images: Float[Tensor, "view 3 height width"]
    cameras: Cameras

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, views: slice | list[int]) -> "ViewSet":
        return ViewSet(self.images[views], self.cameras[views])

    def to(self, device: torch.device) -> "ViewSet":
        return ViewSet(self.images.to(device), self.cameras.to(device))

    @staticmethod
    def checked(images: Tensor, intrinsics: Tensor, camera_to_world: Tensor) -> "ViewSet":
        """From a caller's tensors, refusing those that would give a wrong result in silence."""
        count, shapes = len(images), [list(each.shape) for each in (images, intrinsics, camera_to_world)]
        if images.ndim != 4 or images.shape[1] != 3 or shapes[1:] != [[count, 4], [count, 4, 4]] or not images.numel():
            raise MVPError(f"Expected images [V, 3, H, W], intrinsics [V, 4] and poses [V, 4, 4], but got {shapes}.")
        if not (images.is_floating_point() and images.min() > -0.5 and images.max() < 1.5):
            raise MVPError("Images must be finite floats in 0..1. Divide 8-bit images by 255.")
        poses = camera_to_world.to("cpu", torch.float64, copy=True)
        # Inverting a matrix leaves rounding errors in its last row.
        poses[:, 3] = poses[:, 3].round(decimals=3)
        cameras = Cameras(intrinsics.to("cpu", torch.float64), poses, images.shape[2], images.shape[3])
        for view in range(count):
            if fault := camera_fault(cameras[view]):
                raise MVPError(f"View {view} cannot be used: {fault}.")
        return ViewSet(images, cameras)
