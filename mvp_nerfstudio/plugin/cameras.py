"""Between nerfstudio's cameras and ours."""

from pathlib import Path

import torch
import torch.nn.functional as F
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.cameras.cameras import CameraType

from mvp_nerfstudio.capture.lenses import Lens
from mvp_nerfstudio.capture.reading import not_a_pinhole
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


def lens_of(host: HostCameras, path: Path) -> Lens:
    """Of one camera, which took the photo at `path`."""
    kind = CameraType(int(host.camera_type))
    if kind not in (CameraType.PERSPECTIVE, CameraType.FISHEYE):
        raise not_a_pinhole(path, kind.name)
    values = [0.0] * 6 if host.distortion_params is None else host.distortion_params.tolist()
    return Lens(tuple(values[:4]), tuple(values[4:6]), kind == CameraType.FISHEYE)


def to_host(cameras: list[Cameras], lenses: list[Lens] | None = None) -> HostCameras:
    fx, fy, cx, cy = torch.stack([camera.intrinsics for camera in cameras]).cpu().split(1, dim=1)
    height, width = torch.tensor([[camera.height, camera.width] for camera in cameras]).split(1, dim=1)
    poses = flip_opengl(torch.stack([camera.camera_to_world[:3] for camera in cameras]).cpu())
    optics = {}
    if lenses:
        kinds = [CameraType.FISHEYE if lens.fisheye else CameraType.PERSPECTIVE for lens in lenses]
        optics["camera_type"] = torch.tensor([kind.value for kind in kinds])
        optics["distortion_params"] = torch.tensor([lens.radial + lens.tangential for lens in lenses])
    return HostCameras(camera_to_worlds=poses, fx=fx, fy=fy, cx=cx, cy=cy, width=width, height=height, **optics)
