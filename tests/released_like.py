"""Gaussians that behave as the released model's are reported to, on a scene whose true pictures are known.

Every view holds its own copy of each surface. Gaussians are smaller than a pixel and opaque only towards cameras near
their own, and a third are transparent everywhere and misplaced. The sky is 500 canonical units away, and its clouds
are the white background showing through.
"""

import torch
import torch.nn.functional as F

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry import harmonics
from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.render import render
from mvp_nerfstudio.training.procedural import Scene, orbit

BLUE = torch.tensor([0.45, 0.65, 0.95])
WALL_HEIGHT = 0.5


class ReleasedLike:
    """Frames 0, 2, 4, ... are the capture. Every fourth of the others is held out."""

    def __init__(self, views, height, width):
        self.scene, walk = Scene(seed=1), orbit(2 * views, height, width, degrees=150)
        self.cameras = walk[::2]
        self.unit = 1 / canonical_frame(self.cameras.camera_to_world).scale
        self.truths = [self._truth(self.cameras[view]) for view in range(views)]
        images = torch.stack([image for image, *_ in self.truths])
        self.capture = Capture.of(ViewSet(images, self.cameras), max(height, width), torch.device("cpu"))
        self.held_out = [(walk[i], Photo.of(self._truth(walk[i])[0]).image) for i in range(3, 2 * views - 1, 8)]

    def _truth(self, camera):
        depth, rays = self.scene.depth(camera), F.normalize(camera.rays(), dim=-1)
        points = camera.unproject(depth)
        sky = (points[..., 2] > WALL_HEIGHT) & (points[..., :2].abs().amax(-1) > 4)
        cloud = (6 * torch.sin(9 * rays[..., 0] + 5 * rays[..., 1]) * torch.cos(20 * rays[..., 2])).sigmoid() * sky
        color = torch.where(sky, BLUE[:, None, None], self.scene.photograph(camera))
        depth = torch.where(sky, 500 * self.unit / camera.rays().norm(dim=-1), depth)
        return torch.lerp(color, torch.ones(1), cloud), depth, cloud

    def __iter__(self):
        for view, (image, depth, cloud) in enumerate(self.truths):
            torch.manual_seed(view)
            camera, count = self.cameras[view], depth.numel()
            unused = torch.rand(count) < 1 / 3
            warp = F.interpolate(torch.randn(1, 1, 6, 10), depth.shape, mode="bicubic")[0, 0]
            depth = depth * (1 + 0.001 * warp + torch.randn_like(depth) * (0.001 + 0.2 * unused.view_as(depth))).abs()
            means = camera.unproject(depth).flatten(0, 1)
            footprints = depth.reshape(-1, 1) / camera.intrinsics[0]
            log_scales = (
                (footprints * (0.1 + 0.5 * torch.rand(count, 3))).log().clamp_max(-1.2 + torch.tensor(self.unit).log())
            )
            color_sh = 0.01 * torch.randn(count, 4, 3)
            color_sh[:, 0] = harmonics.color_to_dc(image.flatten(1).T)
            # logit = peak - sharpness * (1 - cosine to the Gaussian's own axis)
            axes = F.normalize(F.normalize(means - camera.centres, dim=1) + 0.08 * torch.randn(count, 3), dim=1)
            peak, sharpness = 2.5 + torch.randn(count) - 12 * unused - 12 * (cloud.flatten() > 0.97), 60
            opacity_sh = 0.3 * torch.randn(count, 9)
            opacity_sh[:, 0] = (peak - sharpness) / harmonics.C0
            opacity_sh[:, 1:4] = sharpness * torch.stack(harmonics.band1(*axes.T), dim=1) / 0.48860251**2
            yield Gaussians(means, torch.randn(count, 4), log_scales, color_sh, opacity_sh)

    def score(self, gaussians, background):
        scores = [psnr(render(gaussians, camera).over(background), image) for camera, image in self.held_out]
        return sum(scores) / len(scores)
