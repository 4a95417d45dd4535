"""A capture as plain tensors: pinhole cameras, and photos that load when first used."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Lock

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras, stack
from mvp_nerfstudio.geometry.views import ViewSet

# Photos are kept within so many bytes, or this share of a GPU's memory if that is more.
CACHE_BYTES, CARD_SHARE = 3 * 2**29, 1 / 8
MAX_READERS = 8
# CUDA keeps a filter's taps in shared memory, which has no room to shrink a photo by much more than this.
MOST_SHRINKING_ON_A_CARD = 32


@dataclass(frozen=True)
class Photo:
    pixels: UInt8[Tensor, "3 height width"]
    mask: Bool[Tensor, "height width"] | None = None
    """True where the photo counts."""
    depth: Float[Tensor, "height width"] | None = None
    """z-depth in the poses' units, and 0 where it is unknown. Only the network's training reads it."""
    alpha: UInt8[Tensor, "height width"] | None = None
    """Of an object on its own. `pixels` show it on the capture's background."""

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

    @property
    def shown(self) -> Float[Tensor, "height width"]:
        """Ones where the photo counts and is not empty space."""
        return self.counted if self.alpha is None else self.counted * (self.alpha > 127)

    @property
    def bytes(self) -> int:
        return sum(planes.nbytes for planes in vars(self).values() if planes is not None)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Photo":
        mask, depth, alpha = (None if each is None else function(each) for each in (self.mask, self.depth, self.alpha))
        return Photo(function(self.pixels), mask, depth, alpha)

    def window(self, top: int, left: int, height: int, width: int) -> "Photo":
        return self.map(lambda planes: planes[..., top : top + height, left : left + width])

    def resized(self, height: int, width: int) -> "Photo":
        if self.pixels.shape[1:] == (height, width):
            return self

        def smoothly(planes: Tensor) -> Tensor:
            if planes.is_cuda and planes.shape[1] > MOST_SHRINKING_ON_A_CARD * height:
                return smoothly(planes.cpu()).to(planes.device)
            # The CPU resizes bytes several times as fast as floats. A GPU cannot.
            values = F.interpolate(
                planes[None].float() if planes.is_cuda else planes[None],
                (height, width),
                mode="bicubic",
                antialias=True,
            )[0]
            return values.round_().clamp_(0, 255).byte() if planes.is_cuda else values.contiguous()

        mask = None if self.mask is None else F.adaptive_avg_pool2d(self.mask[None].float(), (height, width))[0] > 0.99
        depth = self.depth
        if depth is not None:
            depth = F.interpolate(depth[None, None], (height, width), mode="nearest-exact")[0, 0]
        return Photo(smoothly(self.pixels), mask, depth, None if self.alpha is None else smoothly(self.alpha[None])[0])


class Capture:
    """Frames of any sizes. `load(i)` gives the photo that `cameras[i]` took.

    A capture of an object on its own has the `background` that shows where its photos are transparent.
    """

    def __init__(
        self,
        cameras: Sequence[Cameras],
        load: Callable[[int], Photo],
        device: torch.device,
        background: Float[Tensor, "3"] | None = None,
    ) -> None:
        self.cameras, self.device, self._load = list(cameras), device, load
        self.background = None if background is None else background.to(device)
        self.poses = torch.stack([camera.camera_to_world for camera in cameras])
        self.long_side = max(max(camera.height, camera.width) for camera in cameras)
        card_bytes = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
        self._room = max(CACHE_BYTES, int(CARD_SHARE * card_bytes))
        # How many frames stay in the cache, each with a mask.
        self.capacity = max(8, self._room // (4 * max(camera.height * camera.width for camera in cameras)))
        self._photos, self._held, self._lock = OrderedDict[tuple[int, int, int], Photo](), 0, Lock()
        self._on_device: dict[tuple[int, int], Cameras] = {}

    def __len__(self) -> int:
        return len(self.cameras)

    @staticmethod
    def of(views: ViewSet, long_side: int, device: torch.device) -> "Capture":
        cameras = views.cameras.to(torch.float32).within(long_side)

        def load(index: int) -> Photo:
            return Photo.of(views.pixels[index].to(device)).resized(cameras.height, cameras.width)

        return Capture([cameras[index] for index in range(len(views))], load, device)

    def part(self, frames: Sequence[int]) -> "Capture":
        cameras = [self.cameras[frame] for frame in frames]
        return Capture(cameras, lambda index: self._load(frames[index]), self.device, self.background)

    def _photo(self, index: int, height: int, width: int) -> Photo:
        camera, key = self.cameras[index], (index, height, width)
        with self._lock:
            if key in self._photos:
                self._photos.move_to_end(key)
                return self._photos[key]
        if (height, width) == (camera.height, camera.width):
            photo = self._load(index).map(lambda planes: planes.to(self.device).contiguous())
        else:
            photo = self._photo(index, camera.height, camera.width).resized(height, width)
        with self._lock:
            self._held += photo.bytes * (key not in self._photos)
            self._photos[key] = photo
            while self._held > self._room:
                self._held -= self._photos.popitem(last=False)[1].bytes
        return photo

    def read_ahead(self, indices: Sequence[int]) -> None:
        """Load as many of these as the cache holds, several at a time."""
        with ThreadPoolExecutor(min(MAX_READERS, torch.get_num_threads())) as readers:
            list(readers.map(lambda index: self.frame(index, self.long_side), indices[: self.capacity]))

    def forget(self) -> None:
        """Free the photos now. A dropped capture holds them until the next full garbage collection."""
        with self._lock:
            self._photos.clear()
            self._held = 0

    def frame(self, index: int, long_side: int) -> tuple[Cameras, Photo]:
        """A frame, no larger than `long_side`."""
        if (index, long_side) not in self._on_device:
            self._on_device[index, long_side] = self.cameras[index].within(long_side).to(self.device)
        camera = self._on_device[index, long_side]
        return camera, self._photo(index, camera.height, camera.width)

    def fitted(self, index: int, height: int, width: int, zoom: float = 1.0) -> tuple[Cameras, Photo]:
        """The largest window of that shape about a frame's centre, or the share `zoom` of it, at that size."""
        camera = self.cameras[index]
        factor = zoom * min(camera.height / height, camera.width / width)
        rows, columns = round(height * factor), round(width * factor)
        window = (camera.height - rows) // 2, (camera.width - columns) // 2, rows, columns
        photo = self._photo(index, camera.height, camera.width).window(*window).resized(height, width)
        return camera.window(*window).resized(height, width), photo

    def commonest_size(self, indices: Sequence[int], long_side: int) -> tuple[int, int]:
        """The height and width that most of those frames have, within `long_side`."""
        shrunk = (self.cameras[index].within(long_side) for index in indices)
        return Counter((camera.height, camera.width) for camera in shrunk).most_common(1)[0][0]

    def alike(self, indices: Sequence[int], long_side: int, *, may_turn: bool) -> Iterator[tuple[Cameras, Photo]]:
        """The frames at one size, their commonest. Those of another shape are cropped about their centre.

        With `may_turn`, portrait frames among landscape ones, or the other way round, are laid on their side first.
        """
        self.read_ahead(indices)
        height, width = self.commonest_size(indices, long_side)
        for index in indices:
            own = self.cameras[index]
            if may_turn and (own.height - own.width) * (height - width) < 0:
                camera, photo = self.fitted(index, width, height)
                yield camera.quarter_turned(), photo.map(lambda planes: planes.rot90(1, (-2, -1)))
            else:
                yield self.fitted(index, height, width)

    def view_set(self, indices: Sequence[int], long_side: int, *, may_turn: bool = False) -> ViewSet:
        """The frames as `alike` gives them."""
        size = self.commonest_size(indices, long_side)
        cameras, pixels = [], torch.empty(len(indices), 3, *size, dtype=torch.uint8, device=self.device)
        for (camera, photo), planes in zip(self.alike(indices, long_side, may_turn=may_turn), pixels, strict=True):
            cameras.append(camera)
            planes.copy_(photo.pixels)
        return ViewSet(pixels, stack(cameras).to(self.device))
