"""Between nerfstudio's cameras and ours."""

import torch
import torch.nn.functional as F
from nerfstudio.cameras.cameras import Cameras as HostCameras

from mvp_nerfstudio.geometry.cameras import Cameras, flip_opengl


def from_host(host: HostCameras) -> list[Cameras]:
    """Each camera, without its lens model."""
    host = host.flatten()
    intrinsics = torch.cat([host.fx, host.fy, host.cx, host.cy], dim=1).float()
    poses = F.pad(flip_opengl(host.camera_to_worlds.float()[:, :3]), (0, 0, 0, 1))
    poses[:, 3, 3] = 1
    sizes = torch.cat([host.height, host.width], dim=1).tolist()
    return [
        Cameras(k, pose, int(height), int(width))
        for k, pose, (height, width) in zip(intrinsics, poses, sizes, strict=True)
    ]


def to_host(
    cameras: list[Cameras], distortion: list[list[float]] | None = None, kinds: list[int] | None = None
) -> HostCameras:
    fx, fy, cx, cy = torch.stack([camera.intrinsics for camera in cameras]).cpu().split(1, dim=1)
    height, width = torch.tensor([[camera.height, camera.width] for camera in cameras]).split(1, dim=1)
    poses = flip_opengl(torch.stack([camera.camera_to_world[:3] for camera in cameras]).cpu())
    lenses = {"distortion_params": torch.tensor(distortion), "camera_type": torch.tensor(kinds)} if distortion else {}
    return HostCameras(camera_to_worlds=poses, fx=fx, fy=fy, cx=cx, cy=cy, width=width, height=height, **lenses)
