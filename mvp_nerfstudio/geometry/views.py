"""A view set: the posed images that the network takes."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.report import MVPError


def camera_fault(cameras: Cameras) -> tuple[int, str] | None:
    """An unusable camera of a batch, and what makes it so, if there is one."""
    cameras = cameras.to(torch.device("cpu")).to(torch.float64)
    intrinsics, poses, rotations = cameras.intrinsics, cameras.camera_to_world, cameras.rotations
    faults = {
        "its pose or intrinsics are not finite": ~(poses.sum((1, 2)) + intrinsics.sum(1)).isfinite(),
        "its pose is not a rotation and a translation": (
            ((rotations.mT @ rotations - torch.eye(3)).abs().amax((1, 2)) > 1e-2) | (torch.linalg.det(rotations) < 0)
        ),
        "its pose's last row is not (0, 0, 0, 1)": (poses[:, 3] != torch.eye(4)[3]).any(1),
        "its focal lengths are not positive": intrinsics[:, :2].amin(1) <= 0,
    }
    return next(((int(found.nonzero()[0]), fault) for fault, found in faults.items() if found.any()), None)


@dataclass(frozen=True)
class ViewSet:
    pixels: Float[Tensor, "view 3 height width"] | UInt8[Tensor, "view 3 height width"]
    """Floats in 0..1, or bytes, which take a quarter of the memory."""
    cameras: Cameras

    @property
    def images(self) -> Float[Tensor, "view 3 height width"]:
        return self.pixels.float() if self.pixels.is_floating_point() else self.pixels / 255

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, views: slice | list[int]) -> "ViewSet":
        return ViewSet(self.pixels[views], self.cameras[views])

    def to(self, device: torch.device) -> "ViewSet":
        return ViewSet(self.pixels.to(device), self.cameras.to(device))

    @staticmethod
    def checked(images: Tensor, intrinsics: Tensor, camera_to_world: Tensor) -> "ViewSet":
        """From a caller's tensors, refusing those that would give a wrong result in silence."""
        count, shapes = len(images), [list(each.shape) for each in (images, intrinsics, camera_to_world)]
        if images.ndim != 4 or images.shape[1] != 3 or shapes[1:] != [[count, 4], [count, 4, 4]] or not images.numel():
            raise MVPError(f"Expected images [V, 3, H, W], intrinsics [V, 4] and poses [V, 4, 4], but got {shapes}.")
        if not (images.is_floating_point() and ((torch.stack(images.aminmax()) - 0.5).abs() < 1).all()):
            raise MVPError("Images must be finite floats in 0..1. Divide 8-bit images by 255.")
        poses = camera_to_world.to("cpu", torch.float64, copy=True)
        # Inverting a matrix leaves rounding errors in its last row.
        poses[:, 3] = poses[:, 3].round(decimals=3)
        cameras = Cameras(intrinsics.to("cpu", torch.float64), poses, images.shape[2], images.shape[3])
        if fault := camera_fault(cameras):
            raise MVPError("View {} cannot be used: {}.".format(*fault))
        return ViewSet(images, cameras)
