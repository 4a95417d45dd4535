"""A random scene as a real camera would have taken it: with uneven exposure, blur, noise and imperfect poses."""

from dataclasses import replace
from random import Random

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.rotations import quat_to_matrix
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.training.procedural.layouts import Kind
from mvp_nerfstudio.training.procedural.materials import log_uniform
from mvp_nerfstudio.training.procedural.scene import Scene
from mvp_nerfstudio.training.procedural.walks import Walk, jitter, random_walk
from mvp_nerfstudio.training.seeds import generator

Images = Float[Tensor, "view 3 height width"]

KINDS: dict[Kind, float] = {
    "room": 0.1,
    "table": 0.18,
    "outdoors": 0.04,
    "aerial": 0.07,
    "yard": 0.23,
    "avenue": 0.18,
    "hall": 0.16,
    "corridor": 0.04,
}
# Any other kind is circled in one of the ways that follow.
OWN_WALKS: dict[Kind, Walk] = {
    "aerial": "survey",
    "yard": "around",
    "avenue": "forward",
    "hall": "turning",
    "corridor": "forward",
}
WALKS: tuple[Walk, ...] = ("orbit", "video", "scattered")


def _exposed(images: Images, cameras: Cameras, random: Random) -> Images:
    """Exposure and white balance follow where the camera stands and looks, and also vary by chance."""
    count, spread = len(images), cameras.centres.std(0).norm()
    stance = torch.cat([cameras.centres / spread, 2 * cameras.rotations[..., 2]], dim=1).cpu()
    gains = log_uniform(random, 0.01, 0.22) * (stance - stance.mean(0)) @ jitter(random, 6, 4)
    gains += log_uniform(random, 0.004, 0.09) * jitter(random, count, 4)
    gains = (gains[:, :1] + 0.2 * gains[:, 1:] + 0.08 * jitter(random, 3)).clamp(-0.7, 0.7).exp()
    brightness = random.uniform(0.25, 0.55) / images.mean()
    rows, columns = (torch.linspace(-1, 1, side, device=images.device) ** 2 for side in images.shape[2:])
    vignette = 1 - 0.15 * random.random() ** 2 * (rows[:, None] + columns)
    return images * vignette * (brightness * gains.to(images))[..., None, None]


def _blurred(images: Images, random: Random) -> Images:
    """Each view by a Gaussian of its own, longer along one axis now and then, as from a moving camera."""
    deviations = log_uniform(random, 0.4, 0.75) * (0.25 * jitter(random, 2, len(images), 1).abs() ** 1.5).exp()
    taps = (-0.5 * (torch.arange(-2, 3) / deviations) ** 2).softmax(-1).to(images).repeat_interleave(3, dim=1)
    planes, groups = F.pad(images.flatten(0, 1), (2,) * 4, mode="replicate"), 3 * len(images)
    planes = F.conv2d(F.conv2d(planes, taps[0, :, None, None], groups=groups), taps[1, :, None, :, None], groups=groups)
    return planes.unflatten(0, (-1, 3))


def _misposed(cameras: Cameras, random: Random) -> Cameras:
    """Turned by up to about half a pixel."""
    half_angles = log_uniform(random, 0.02, 0.4) / 2 / float(cameras.intrinsics[0, 0]) * jitter(random, len(cameras), 3)
    poses = cameras.camera_to_world.clone()
    poses[:, :3, :3] = cameras.rotations @ quat_to_matrix(F.pad(half_angles, (1, 0), value=1)).to(poses)
    return replace(cameras, camera_to_world=poses)


def shoot(
    random: Random, frames: int, height: int, width: int, device: torch.device, kind: Kind | None = None
) -> tuple[ViewSet, Float[Tensor, "view height width"]]:
    """The photos in the order in which they were taken, and their exact z-depth."""
    kind = kind or random.choices(list(KINDS), list(KINDS.values()))[0]
    walk = OWN_WALKS.get(kind) or random.choice(WALKS)
    cameras = random_walk(walk, random, frames, height, width).to(device)
    images, depth = Scene(random.getrandbits(63), kind, cameras, shadow_side=max(height, width)).draw(cameras)
    images = _blurred(_exposed(images, cameras, random).clamp_(0, 1), random)
    grain = generator(random, device)
    images += log_uniform(random, 0.001, 0.012) * torch.randn(images.shape, generator=grain, device=device)
    return ViewSet(images.clamp_(0, 1).mul_(255).round_().div_(255), _misposed(cameras, random)), depth
