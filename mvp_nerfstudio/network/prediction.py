"""The network's output, as a stream of views."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network import corrector, evidence, head
from mvp_nerfstudio.network.aggregation import Aggregation
from mvp_nerfstudio.network.chunks import in_chunks
from mvp_nerfstudio.network.ops import Ops
from mvp_nerfstudio.network.ops.plain import Map
from mvp_nerfstudio.network.pyramid import run


@dataclass
class Prediction:
    """The stages' features. Iterating decodes them to one `Gaussians` a view, as often as asked.

    It holds only the layers that decode, so the transformer's weights can be let go.
    """

    aggregation: Aggregation | None
    decoder: Any
    """The paper's norm and linear layer, or a Corrector if there is a hint."""
    ops: Ops
    checkpointing: bool
    stages: list[Map]
    cameras: Cameras
    """In the frame that the views were given in, as the Gaussians are."""
    to_world: Similarity | None
    hinted: tuple[evidence.Hint, ViewSet] | None
    """With the views in the canonical frame."""

    def __len__(self) -> int:
        return len(self.cameras)

    def __iter__(self) -> Iterator[Gaussians]:
        @torch.no_grad()
        def decode(views: slice) -> Gaussians:
            gaussians = self._decode(views, self._room(views))
            return gaussians if self.ops.sound() else decode(views)

        for _, gaussians in in_chunks(decode, self.cameras, self.ops):
            yield from (gaussians[start : start + self._pixels] for start in range(0, len(gaussians), self._pixels))
            del gaussians

    def drained(self) -> Iterator[Gaussians]:
        """Iterate for the last time. The features and the layers are then let go, to make room for what follows."""
        yield from self
        self.stages, self.aggregation, self.decoder, self.hinted = [], None, None, None
        self.ops.pool.clear()

    def whole(self) -> Gaussians:
        if (room := self._room(slice(None))) is None:
            whole = Gaussians.cat([part for _, part in in_chunks(self._decode, self.cameras, self.ops)])
        else:
            whole, pixels = room, self._pixels
            for _ in in_chunks(
                lambda views: self._decode(views, whole[views.start * pixels : views.stop * pixels]),
                self.cameras,
                self.ops,
            ):
                pass
        return whole if self.ops.sound() else self.whole()

    @property
    def background(self) -> Float[Tensor, "3"]:
        return background_of(None if self.hinted is None else self.hinted[1], self.ops.device)

    @property
    def _pixels(self) -> int:
        return self.cameras.height * self.cameras.width

    @cached_property
    def _positions(self) -> list[Map]:
        return [] if self.aggregation is None else self.aggregation.positions(self.stages)

    @cached_property
    def _head_weight(self) -> head.Weight:
        return head.turned_weight(self.decoder[1].weight, self.to_world)

    def _room(self, views: slice) -> Gaussians | None:
        """Where the paper's head writes, unless it needs gradients."""
        if self.hinted is not None or torch.is_grad_enabled():
            return None
        return self.ops.empty_gaussians(len(self.cameras[views]) * self._pixels)

    def _decode(self, views: slice, into: Gaussians | None = None) -> Gaussians:
        ops, features = self.ops, [stage[views] for stage in self.stages]
        with ops.rounding():
            fused = features[-1]
            if self.aggregation is not None:
                fused = run(self.aggregation, features, self._positions, ops, checkpointing=self.checkpointing)
            if self.hinted is None:
                # A distance logit rounded to bfloat16 would move its Gaussian by a percent.
                outputs = ops.linear(ops.norm(fused, self.decoder[0]), self._head_weight, precise=True)
            else:
                outputs = self.decoder(fused.to(ops.layer_dtype), self.hinted[0][views])
        if self.hinted is None:
            return ops.gaussians(outputs, self.cameras[views], self.to_world.scale if self.to_world else 1.0, into)
        gaussians = corrector.correct(outputs, self.hinted[0][views], self.hinted[1][views])
        return gaussians if self.to_world is None else gaussians.moved(self.to_world)


def background_of(hinted_views: ViewSet | None, device: torch.device) -> Float[Tensor, "3"]:
    """The colour that a network expects behind its Gaussians.

    A hinted network is only ever used with a backdrop, for which the photos' mean colour stands in.
    """
    if hinted_views is None:
        return torch.full([3], head.BACKGROUND, device=device)
    return torch.stack(
        [hinted_views[view : view + 1].images.mean((0, 2, 3)) for view in range(len(hinted_views))]
    ).mean(0)
