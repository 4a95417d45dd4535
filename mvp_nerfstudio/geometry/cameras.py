"""Pinhole cameras in OpenCV axes (x right, y down, z forward), with pixel centres on halves."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.transfer import like, sent
from mvp_nerfstudio.report import MVPError


@dataclass(frozen=True)
class Cameras:
    """One camera, or a batch that shares an image size. Intrinsics are (fx, fy, cx, cy) in pixels."""

    intrinsics: Float[Tensor, "*batch 4"]
    camera_to_world: Float[Tensor, "*batch 4 4"]
    height: int
    width: int

    def __len__(self) -> int:
        return len(self.intrinsics)

    def __getitem__(self, index: Any) -> "Cameras":
        return replace(self, intrinsics=self.intrinsics[index], camera_to_world=self.camera_to_world[index])

    @property
    def centres(self) -> Float[Tensor, "*batch 3"]:
        return self.camera_to_world[..., :3, 3]

    @property
    def rotations(self) -> Float[Tensor, "*batch 3 3"]:
        return self.camera_to_world[..., :3, :3]

    @property
    def world_to_camera(self) -> Float[Tensor, "*batch 4 4"]:
        return torch.linalg.inv_ex(self.camera_to_world).inverse

    @property
    def matrices(self) -> Float[Tensor, "*batch 3 3"]:
        """The calibration matrices K."""
        fx, fy, cx, cy = self.intrinsics.unbind(-1)
        zero = torch.zeros_like(fx)
        return torch.stack([fx, zero, cx, zero, fy, cy, zero, zero, zero + 1], dim=-1).unflatten(-1, (3, 3))

    @cached_property
    def view_matrices(self) -> tuple[Tensor, Tensor]:
        """`world_to_camera` and `matrices`, kept. On a GPU, making them is a tenth of a refinement step."""
        return self.world_to_camera, self.matrices

    def to(self, target: torch.device | torch.dtype) -> "Cameras":
        tensors = self.intrinsics, self.camera_to_world
        intrinsics, poses = (
            each.to(target) if isinstance(target, torch.dtype) else sent(each, target) for each in tensors
        )
        unchanged = intrinsics is self.intrinsics and poses is self.camera_to_world
        return self if unchanged else Cameras(intrinsics, poses, self.height, self.width)

    def moved(self, similarity: Similarity) -> "Cameras":
        return replace(self, camera_to_world=similarity.poses(self.camera_to_world))

    def resized(self, height: int, width: int) -> "Cameras":
        """The same field of view on another pixel grid."""
        factors = like([width / self.width, height / self.height] * 2, self.intrinsics)
        return Cameras(self.intrinsics * factors, self.camera_to_world, height, width)

    def window(self, top: int, left: int, height: int, width: int) -> "Cameras":
        """The same pixels, cropped or extended."""
        shift = like([0, 0, left, top], self.intrinsics)
        return Cameras(self.intrinsics - shift, self.camera_to_world, height, width)

    def widened(self, margin: int) -> "Cameras":
        """With `margin` more pixels on every side."""
        return self.window(-margin, -margin, self.height + 2 * margin, self.width + 2 * margin)

    def every(self, stride: int, top: int, left: int) -> "Cameras":
        """The camera of `image[top::stride, left::stride]`."""
        shift = like([0, 0, left + 0.5 - stride / 2, top + 0.5 - stride / 2], self.intrinsics)
        height, width = len(range(top, self.height, stride)), len(range(left, self.width, stride))
        return Cameras((self.intrinsics - shift) / stride, self.camera_to_world, height, width)

    def within(self, long_side: int) -> "Cameras":
        """Shrunk, if need be, until the longer side is at most `long_side`."""
        factor = min(1.0, long_side / max(self.height, self.width))
        return self.resized(max(1, round(self.height * factor)), max(1, round(self.width * factor)))

    def quarter_turned(self) -> "Cameras":
        """The camera of the image turned anticlockwise, as torch.rot90 turns it."""
        (fx, fy, cx, cy), (right, down, *rest) = self.intrinsics.unbind(-1), self.camera_to_world.unbind(-1)
        intrinsics = torch.stack([fy, fx, cy, self.width - cx], dim=-1)
        return Cameras(intrinsics, torch.stack([down, -right, *rest], dim=-1), self.width, self.height)

    def ray_planes(self) -> Float[Tensor, "*batch 3 height width"]:
        """Each pixel's ray in the world's axes, as long as one unit of depth."""
        fx, fy, cx, cy = self.intrinsics[..., None, None, None, :].unbind(-1)
        x = (torch.arange(self.width, device=fx.device) + 0.5 - cx) / fx
        y = (torch.arange(self.height, device=fx.device)[:, None] + 0.5 - cy) / fy
        right, down, forward = self.rotations[..., None, None, :].unbind(-1)
        return right * x + (down * y + forward)

    def rays(self) -> Float[Tensor, "*batch height width 3"]:
        return self.ray_planes().movedim(-3, -1).contiguous()

    def unproject(self, depth: Float[Tensor, "*batch height width"]) -> Float[Tensor, "*batch height width 3"]:
        points = torch.addcmul(self.centres[..., None, None], self.ray_planes(), depth[..., None, :, :])
        return points.movedim(-3, -1).contiguous()

    def _homogeneous(self, points: Float[Tensor, "point 3"]) -> Float[Tensor, "*batch 3 point"]:
        projection = self.view_matrices[1] @ self.view_matrices[0][..., :3, :]
        return projection[..., :3] @ points.T + projection[..., 3:]

    def project(self, points: Float[Tensor, "point 3"]) -> Float[Tensor, "*batch 3 point"]:
        """Each point's column, row and depth."""
        projected = self._homogeneous(points)
        projected[..., :2, :] /= projected[..., 2:, :].clamp_min(1e-12)
        return projected

    def look_up(
        self, maps: Float[Tensor, "*maps height width"], points: Float[Tensor, "point 3"]
    ) -> tuple[Float[Tensor, "*maps point"], Float[Tensor, "*batch point"]]:
        """The value of the pixel that each point falls in (0 out of view), and the point's depth.

        The maps have the cameras' axes, and may have more before those.
        """
        column, row, depth = self.project(points).unbind(-2)
        # A border of zeros catches whatever is out of view.
        index = (row + 1).clamp(0, self.height + 1).int() * (self.width + 2)
        index += (column + 1).clamp(0, self.width + 1).int()
        index = (index * (depth > 0)).long().expand(*maps.shape[:-2], -1)
        return F.pad(maps, (1, 1, 1, 1)).flatten(-2).gather(-1, index), depth

    def sample(
        self, maps: Float[Tensor, "view channel height width"], points: Float[Tensor, "*points 3"]
    ) -> tuple[Float[Tensor, "view channel *points"], Float[Tensor, "view *points"], Float[Tensor, "view *points"]]:
        """The maps interpolated where the points fall, 1 where those are in view, and their depths. Differentiable."""
        x, y, z = self._homogeneous(points.flatten(0, -2)).unbind(1)
        depth = z.clamp_min(1e-6)
        x, y = x / depth * (2 / self.width) - 1, y / depth * (2 / self.height) - 1
        inside = ((torch.maximum(x.abs(), y.abs()) < 1) & (z > 0)).float()
        found = F.grid_sample(maps, torch.stack([x, y], dim=-1)[:, None], padding_mode="border", align_corners=False)
        shape = points.shape[:-1]
        return found[:, :, 0].unflatten(2, shape), inside.unflatten(1, shape), depth.unflatten(1, shape)


def stack(cameras: list[Cameras]) -> Cameras:
    intrinsics = torch.stack([camera.intrinsics for camera in cameras])
    poses = torch.stack([camera.camera_to_world for camera in cameras])
    return Cameras(intrinsics, poses, cameras[0].height, cameras[0].width)


def flip_opengl(camera_to_world: Float[Tensor, "*batch rows 4"]) -> Float[Tensor, "*batch rows 4"]:
    """OpenGL axes (y up, z back) to OpenCV's, or the other way."""
    return camera_to_world * camera_to_world.new_tensor([1, -1, -1, 1])


def canonical_frame(camera_to_world: Float[Tensor, "view 4 4"]) -> Similarity:
    """From the world to the frame that the network works in: the cameras' mean pose, with their centres in ±1."""
    poses = camera_to_world.double().cpu()
    right, down, forward, centres = poses[:, :3].unbind(-1)

    def first_usable(*candidates: Tensor) -> Tensor:
        # The mean axes of a symmetric ring cancel. The first camera's then stand in.
        return F.normalize(next(axis for axis in candidates if axis.norm() > 1e-3), dim=0)

    z = first_usable(forward.mean(0), forward[0])
    y = first_usable(*(axis - (axis @ z) * z for axis in (down.mean(0), down[0], right[0])))
    rotation = torch.stack([torch.linalg.cross(y, z), y, z])
    origin = centres.mean(0)
    extent = float(((centres - origin) @ rotation.T).abs().max())
    if extent <= torch.finfo(camera_to_world.dtype).eps * float(centres.abs().max()):
        raise MVPError("All the input cameras are at one point, which shows no depth. Use photos from several places.")
    return Similarity(rotation, -rotation @ origin / extent, 1 / extent)
