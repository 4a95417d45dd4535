"""What the rest of the package knows of a predictor, and of its output."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.chunks import in_chunks
from mvp_nerfstudio.network.ops import Ops
from mvp_nerfstudio.network.pyramid import Pyramid

Kind = Literal["paper", "stereo"]


@runtime_checkable
class Decoder(Protocol):
    """It holds the features and the layers that decode them, so that the transformer's weights can be let go."""

    def room(self, views: slice) -> Gaussians | None:
        """Memory for those views' Gaussians, if `decode` can write in place."""

    def decode(self, views: slice, into: Gaussians | None) -> Gaussians:
        """One Gaussian for each pixel of those views."""


@dataclass
class Prediction:
    """A stream of Gaussians: iterating decodes one view after another, as often as asked."""

    decoder: Decoder
    cameras: Cameras
    """In the frame that the views were given in, as the Gaussians are."""
    background: Float[Tensor, "3"]
    """The colour that belongs behind the Gaussians."""
    ops: Ops

    def __len__(self) -> int:
        return len(self.cameras)

    @property
    def _pixels(self) -> int:
        return self.cameras.height * self.cameras.width

    @torch.no_grad()
    def _decode(self, views: slice) -> Gaussians:
        gaussians = self.decoder.decode(views, self.decoder.room(views))
        if not self.ops.overflowed():
            return gaussians
        self.ops.avoid_overflow()
        return self._decode(views)

    def __iter__(self) -> Iterator[Gaussians]:
        for _, gaussians in in_chunks(self._decode, self.cameras, self.ops):
            yield from (gaussians[start : start + self._pixels] for start in range(0, len(gaussians), self._pixels))
            del gaussians

    def drained(self) -> Iterator[Gaussians]:
        """Iterate for the last time. The features and the layers are then let go, to make room for what follows."""
        yield from self
        del self.decoder
        self.ops.pool.clear()

    def whole(self) -> Gaussians:
        room = self.decoder.room(slice(None))

        def decode(views: slice) -> Gaussians:
            into = None if room is None else room[views.start * self._pixels : views.stop * self._pixels]
            return self.decoder.decode(views, into)

        parts = [part for _, part in in_chunks(decode, self.cameras, self.ops)]
        if not self.ops.overflowed():
            return Gaussians.cat(parts) if room is None else room
        self.ops.avoid_overflow()
        return self.whole()


class Predictor(Protocol):
    """Turns posed views into Gaussians."""

    kind: Kind
    """Its key in the tables of defaults."""
    pyramid: Pyramid
    takes_turned_photos: bool
    """Whether a photo may be laid on its side to match the others' shape."""
    views_at_once: int | None
    """More views than this are taken in windows of neighbours. None takes any number together."""
    bytes_per_pixel: int
    """The memory that it keeps of each input pixel, beside the pyramid's."""

    def background(self, views: ViewSet) -> Float[Tensor, "3"]:
        """The colour that belongs behind its Gaussians."""

    def __call__(self, views: ViewSet, cameras: Cameras, to_world: Similarity | None, ops: Ops) -> Decoder:
        """`views` are in the canonical frame. `to_world` leads from there to `cameras`, where the Gaussians go."""
