"""What a network is fed: how many of a capture's frames, and in what shape."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import torch

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.geometry.cameras import stack
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.config import RELEASED, NetworkConfig
from mvp_nerfstudio.network.prediction import Predictor

if TYPE_CHECKING:
    from mvp_nerfstudio.settings import Level

# The views of the released size that a level has time for. On a CPU they take about a quarter of it. They are counted
# and not timed, so that a run gives the same splat on a busy machine.
PAPER_VIEWS = {
    "cpu": {"preview": 12, "default": 32, "best": 96},
    "cuda": {"preview": 64, "default": 128, "best": 128},
}
# With fewer groups than this, a short last group is better than leaving its views out.
LEAST_WHOLE_GROUPS = 3


def views_to_cover(level: "Level", viewpoints: Viewpoints) -> int:
    return max(min(level.least_views, viewpoints.distinct), viewpoints.needed(level.view_gap))


def views_in_time(config: NetworkConfig, device: torch.device, quality: str) -> int:
    """For the paper's kind of network, which takes all its views at once."""
    cheaper = (RELEASED.trained_side / config.trained_side) ** 2
    return max(2, min(int(PAPER_VIEWS[device.type][quality] * cheaper), config.trained_views))


def default_views(
    device: torch.device, predictor: Predictor, quality: str, level: "Level", viewpoints: Viewpoints, aspect: float
) -> tuple[int, int]:
    """Their number and long side."""
    if predictor.kind == "paper":
        # Without a hint to lean on, a network knows only the sizes that it was trained at.
        config = predictor.pyramid.config
        return min(views_in_time(config, device, quality), viewpoints.distinct), config.trained_side
    views, (shortest, longest) = views_to_cover(level, viewpoints), level.input_sides
    side = math.sqrt(aspect * level.input_pixels / views)
    return views, min(max(32 * round(side / 32), shortest), longest)


def in_whole_groups(config: NetworkConfig, views: int) -> int:
    """The authors' training has no short groups."""
    groups = views // config.group_size
    return groups * config.group_size if config.stretched_to and groups >= LEAST_WHOLE_GROUPS else views


def fed_size(capture: Capture, frames: Sequence[int], config: NetworkConfig, long_side: int) -> tuple[int, int]:
    """The height and width of what `fed_views` gives."""
    if config.stretched_to is None:
        return capture.commonest_size(frames, long_side)
    width, height = (side * long_side / config.stretched_to[0] for side in config.stretched_to)
    return max(1, round(height / config.stride)) * config.stride, int(width // config.stride or 1) * config.stride


def fed_views(capture: Capture, frames: Sequence[int], predictor: Predictor, long_side: int) -> ViewSet:
    """The frames as the predictor's training photos were: stretched to one shape, or else in their own."""
    config = predictor.pyramid.config
    if config.stretched_to is None:
        return capture.view_set(frames, long_side, may_turn=predictor.takes_turned_photos)
    return stretched(capture, frames, config, *fed_size(capture, frames, config, long_side))


def stretched(capture: Capture, frames: Sequence[int], config: NetworkConfig, height: int, width: int) -> ViewSet:
    """Resized as the authors do it: bilinear without antialiasing, whatever the photos' shape and size.

    Weights that know only one landscape shape get portrait photos laid on their side. That keeps the token grid, the
    position encodings and the fields of view as in training, and the canonical frame turns with the cameras. Upright,
    they would have rows that training never had, or be squashed to a third. Other weights get them upright.
    """
    capture.read_ahead(frames)
    first = capture.cameras[0]
    if config.stretched_to is None and first.height > first.width:
        height, width = width, height
    cameras, pixels = [], torch.empty(len(frames), 3, height, width, dtype=torch.uint8, device=capture.device)
    for frame, planes in zip(frames, pixels, strict=True):
        camera, photo = capture.frame(frame, capture.long_side)
        image = photo.pixels.cpu()
        if config.stretched_to is not None and camera.height > camera.width:
            camera, image = camera.quarter_turned(), image.rot90(1, (1, 2))
        cameras.append(camera.resized(height, width))
        planes.copy_(torch.from_numpy(cv2.resize(image.permute(1, 2, 0).numpy(), (width, height))).permute(2, 0, 1))
    return ViewSet(pixels, stack(cameras))
