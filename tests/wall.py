"""A patterned wall, and a small network of the paper's kind whose weights are set by hand to draw it."""

import math

import torch

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.harmonics import C0
from mvp_nerfstudio.network import head
from mvp_nerfstudio.network.config import NORM_EPS, NetworkConfig
from mvp_nerfstudio.predictors import MVPNetwork

CONFIG = NetworkConfig(
    widths=(64, 64, 64),
    depths=(0, 0, 0),
    patch_size=2,
    fusion_width=64,
    trained_side=128,
    stretched_to=(128, 72),
)
DEPTH, FOCAL, HEIGHT, WIDTH = 0.6, 140.0, 80, 120


def cameras(frames=15):
    """In a row from -1 to 1, facing along z, so that the canonical frame is about the world's own."""
    poses = torch.eye(4).repeat(frames, 1, 1)
    poses[:, 0, 3] = torch.linspace(-1, 1, frames)
    return Cameras(torch.tensor([FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2]).repeat(frames, 1), poses, HEIGHT, WIDTH)


def photograph(camera):
    """Soft waves and stripes. The views overlap little and show hardly any detail, so a sweep does poorly."""
    points = camera.unproject(torch.full((camera.height, camera.width), DEPTH))[..., :2]
    waves = torch.randn(2, 3 * 12, generator=torch.Generator().manual_seed(0)) * 4
    image = 0.5 + 0.07 * torch.sin(points @ waves + torch.arange(36)).unflatten(2, (3, 12)).sum(3).permute(2, 0, 1)
    return torch.where(points[..., 1] > 0.3, 0.5 + 0.3 * torch.sin(14 * points[..., 0]), image).clamp(0, 1)


def capture(frames=15):
    each = [cameras(frames)[frame] for frame in range(frames)]
    return Capture(each, lambda frame: Photo.of(photograph(each[frame])), torch.device("cpu"))


@torch.no_grad()
def network(depth=DEPTH):
    """It gives each pixel its own colour, on a wall at `depth`.

    Each pixel's ray z and colour pass through all the layers unchanged, as pairs (x, -x), which have no mean for a
    norm to take and lose nothing to a ReLU. The first norms see so little that their epsilon makes them linear. The
    last sees a large constant beside the pairs, which does the same, and serves the head as a bias.
    """
    made = MVPNetwork(CONFIG)
    for parameter in made.parameters():
        parameter.zero_()
    pyramid, decoder, faint, loud, constant = made.predictor.pyramid, made.predictor.head, 1e-4, 1e3, 1e5
    level, out = pyramid.aggregation.level1, pyramid.aggregation.out
    picked = torch.block_diag(*[torch.eye(12)[[5, 9, 10, 11]]] * 4)
    pyramid.embedding.linear.weight[:32] = faint * torch.cat([picked, -picked])
    pyramid.embedding.norm.weight += math.sqrt(NORM_EPS)
    level.norm.weight += loud * math.sqrt(NORM_EPS) / faint
    level.project.weight[:, :, 1, 1] = level.out.weight[:, :, 0, 0] = out.weight[:, :, 1, 1] = torch.eye(64)
    out.bias[32:48], out.bias[48:] = constant, -constant
    decoder.norm.weight += constant / math.sqrt(2)

    # Rows are a pixel's 31 outputs, and columns its ray z, red, green, blue and 1. -log(z) is about 1 - z.
    reading = torch.zeros(31, 5)
    reading[:3, 0], reading[:3, 4] = -1, 1 + math.log(depth / (head.MAX_DISTANCE - depth))
    reading[[3, 7, 11], [1, 2, 3]] = 0.5 / C0
    reading[15:18, 4], reading[18, 4] = math.log(0.3 * depth / FOCAL) - head.LOG_SCALE_OFFSET, 1
    reading[22, 4] = 3 / C0
    signals = torch.block_diag(*[reading[:, :4]] * 4) / loud
    decoder.linear.weight[:, :32] = torch.cat([signals, -signals], dim=1)
    decoder.linear.weight[:, 32] = reading[:, 4].repeat(4) / constant
    return made
