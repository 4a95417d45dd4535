"""A capture as plain tensors: pinhole cameras, and photos that load when first used."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras, stack
from mvp_nerfstudio.geometry.views import ViewSet

CACHE_BYTES = 2**30


@dataclass(frozen=True)
class Photo:
    pixels: UInt8[Tensor, "3 height width"]
    mask: Bool[Tensor, "height width"] | None = None
    """True where the photo counts."""
    depth: Float[Tensor, "height width"] | None = None
    """z-depth in the poses' units, and 0 where it is unknown. Only the network's training reads it."""

    @staticmethod
    def of(image: Float[Tensor, "3 height width"]) -> "Photo":
        return Photo((image.detach().float().clamp(0, 1) * 255).round().byte())

    @property
    def image(self) -> Float[Tensor, "3 height width"]:
        return self.pixels.float().div_(255)

    @property
    def counted(self) -> Float[Tensor, "height width"]:
        """The mask as ones and zeros."""
        return torch.ones_like(self.pixels[0]).float() if self.mask is None else self.mask.float()

    def map(self, function: Callable[[Tensor], Tensor]) -> "Photo":
        mask, depth = (None if each is None else function(each) for each in (self.mask, self.depth))
        return Photo(function(self.pixels), mask, depth)

    def window(self, top: int, left: int, height: int, width: int) -> "Photo":
        return self.map(lambda planes: planes[..., top : top + height, left : left + width])

    def resized(self, height: int, width: int) -> "Photo":
        if self.pixels.shape[1:] == (height, width):
            return self
        pixels = F.interpolate(self.pixels[None].float(), (height, width), mode="bicubic", antialias=True)[0]
        mask = None if self.mask is None else F.adaptive_avg_pool2d(self.mask[None].float(), (height, width))[0] > 0.99
        depth = self.depth
        if depth is not None:
            depth = F.interpolate(depth[None, None], (height, width), mode="nearest-exact")[0, 0]
        return Photo(pixels.round().clamp(0, 255).byte(), mask, depth)


class Capture:
    """Frames of any sizes. `load(i)` gives the photo that `cameras[i]` took."""

    def __init__(self, cameras: Sequence[Cameras], load: Callable[[int], Photo], device: torch.device) -> None:
        self.cameras, self.device, self._load = list(cameras), device, load
        self.poses = torch.stack([camera.camera_to_world for camera in cameras])
        self.long_side = max(max(camera.height, camera.width) for camera in cameras)
        self._photo = lru_cache(max(8, CACHE_BYTES // (2 * self.long_side**2)))(self._read)

    def __len__(self) -> int:
        return len(self.cameras)

    @staticmethod
    def of(views: ViewSet, long_side: int, device: torch.device) -> "Capture":
        cameras = views.cameras.to(torch.float32).within(long_side)

        def load(index: int) -> Photo:
            return Photo.of(views.pixels[index]).resized(cameras.height, cameras.width)

        return Capture([cameras[index] for index in range(len(views))], load, device)

    def _read(self, index: int, height: int, width: int) -> Photo:
        camera = self.cameras[index]
        if (height, width) != (camera.height, camera.width):
            return self._photo(index, camera.height, camera.width).resized(height, width)
        return self._load(index).map(lambda planes: planes.to(self.device).contiguous())

    def forget(self) -> None:
        """Free the photos now. A dropped capture holds them until the next full garbage collection."""
        self._photo.cache_clear()

    def frame(self, index: int, long_side: int) -> tuple[Cameras, Photo]:
        """A frame, no larger than `long_side`."""
        camera = self.cameras[index].within(long_side)
        return camera.to(self.device), self._photo(index, camera.height, camera.width)

    def view_set(self, indices: Sequence[int], long_side: int) -> ViewSet:
        """The frames at one size, their commonest. Those of another shape are cropped about their centre."""
        shrunk = [self.cameras[index].within(long_side) for index in indices]
        height, width = Counter((camera.height, camera.width) for camera in shrunk).most_common(1)[0][0]
        cameras, images = [], []
        for index, camera in zip(indices, shrunk, strict=True):
            factor = max(height / camera.height, width / camera.width)
            rows, columns = round(camera.height * factor), round(camera.width * factor)
            top, left = (rows - height) // 2, (columns - width) // 2
            cameras.append(camera.resized(rows, columns).window(top, left, height, width))
            images.append(self._photo(index, rows, columns).window(top, left, height, width).pixels)
        return ViewSet(torch.stack(images), stack(cameras).to(self.device))
