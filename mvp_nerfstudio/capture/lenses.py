"""Undistortion to a pinhole camera whose every pixel was photographed."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.report import MVPError

# The zooms to try, narrowest first. A fisheye's wider picture would leave too few pixels for its middle.
ZOOMS = torch.logspace(2, -0.3, 1200, base=2)
FTHETA = "FTHETA"

Plane = Float[Tensor, "*batch 2"]


@dataclass(frozen=True)
class Lens:
    """OpenCV's radial and tangential distortion, or its fisheye model."""

    radial: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    tangential: tuple[float, ...] = (0.0, 0.0)
    fisheye: bool = False

    def bent(self, plane: Plane) -> Plane:
        """Where the lens shows the rays through those points. Both are in focal lengths from the principal point."""
        if self.fisheye:
            radius = plane.norm(dim=-1, keepdim=True).clamp_min(1e-9)
            plane = plane * radius.atan() / radius
        (x, y), (k1, k2, k3, k4), (p1, p2) = plane.unbind(-1), self.radial, self.tangential
        r2 = x * x + y * y
        radial = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
        bent = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return torch.stack(bent, dim=-1)

    def source(self, camera: Cameras, zoom: Tensor, places: Plane) -> Plane:
        """Where the photo shows the zoomed pinhole camera's `places`. Both run from -1 to 1 across the image."""
        half = torch.tensor([camera.width, camera.height]) / 2
        focal, centre = camera.intrinsics[:2], camera.intrinsics[2:]
        return (self.bent(((places + 1) * half - centre) / (focal * zoom)) * focal + centre) / half - 1

    def pinhole(self, camera: Cameras) -> Cameras:
        """The camera zoomed, the same along both axes, to the widest view that has no empty border."""
        if self == Lens():
            return camera
        grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 9)] * 2)
        rim = grid[grid.abs().amax(1) == 1]
        usable = int((self.source(camera, ZOOMS[:, None, None], rim).abs().amax((1, 2)) <= 1).cumprod(0).sum())
        if usable == 0:
            raise MVPError("Its lens distortion leaves no picture. Check the calibration.")
        return replace(camera, intrinsics=torch.cat([camera.intrinsics[:2] * ZOOMS[usable - 1], camera.intrinsics[2:]]))

    def undistort(self, photo: Photo, camera: Cameras, pinhole: Cameras) -> Photo:
        """What `pinhole` would have taken in place of `camera`."""
        if self == Lens():
            return photo
        zoom = float(pinhole.intrinsics[0] / camera.intrinsics[0])
        source = _sources(self, tuple(camera.intrinsics.tolist()), camera.height, camera.width, zoom)

        def sample(planes: Tensor, mode: str = "bilinear") -> Tensor:
            return F.grid_sample(planes[None].float(), source, mode, padding_mode="border", align_corners=False)[0]

        mask = None if photo.mask is None else sample(photo.mask[None])[0] > 0.99
        depth = None if photo.depth is None else sample(photo.depth[None], "nearest")[0]
        alpha = None if photo.alpha is None else sample(photo.alpha[None])[0].round().byte()
        return Photo(sample(photo.pixels).round().byte(), mask, depth, alpha)


@dataclass(frozen=True)
class OtherLens(Lens):
    """A lens that nerfstudio's cameras cannot describe: one of COLMAP's models, or instant-ngp's f-theta."""

    model: str = FTHETA
    parameters: tuple[float, ...] = ()
    """COLMAP's, without the focal lengths and the principal point. For f-theta, a ray's angle as a polynomial in its
    distance from that point, in focal lengths."""

    def bent(self, plane: Plane) -> Plane:
        if self.model == FTHETA:
            distances, radius = np.linspace(0, 4, 4001), plane.norm(dim=-1, keepdim=True).clamp_min(1e-9)
            angles = np.maximum.accumulate(np.polynomial.polynomial.polyval(distances, self.parameters))
            return plane / radius * torch.from_numpy(np.interp(radius.atan(), angles, distances)).to(plane)
        import pycolmap

        # With a focal length of 1 and no size, its pixels are points of the plane.
        camera = pycolmap.Camera.create_from_model_name(0, self.model, 1.0, 0, 0)
        camera.params = [*camera.params[: len(camera.params) - len(self.parameters)], *self.parameters]
        rays = F.pad(plane.reshape(-1, 2), (0, 1), value=1).double().numpy()
        return torch.from_numpy(camera.img_from_cam(rays)).to(plane).reshape(plane.shape)


@lru_cache(2)
def _sources(
    lens: Lens, intrinsics: tuple[float, ...], height: int, width: int, zoom: float
) -> Float[Tensor, "1 height width 2"]:
    """Most captures have one camera, and working this out takes longer than using it."""
    places = F.affine_grid(torch.eye(2, 3)[None], [1, 1, height, width], align_corners=False)
    return lens.source(Cameras(torch.tensor(intrinsics), torch.eye(4), height, width), torch.tensor(zoom), places)
