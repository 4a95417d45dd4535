"""The packaged predictor: the paper's pyramid reads a stereo hint, and corrects it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.attention import Tokens
from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.network.embedding import patches
from mvp_nerfstudio.network.ops import Ops
from mvp_nerfstudio.network.prediction import Kind
from mvp_nerfstudio.network.pyramid import Features, Pyramid
from mvp_nerfstudio.network.stages import PatchEmbedding
from mvp_nerfstudio.stereo.completer import Completer
from mvp_nerfstudio.stereo.corrector import Corrector, correct
from mvp_nerfstudio.stereo.cues import CUES
from mvp_nerfstudio.stereo.evidence import Hint
from mvp_nerfstudio.stereo.hint import estimate


@dataclass
class StereoDecoder:
    features: Features
    corrector: Corrector
    hint: Hint
    views: ViewSet
    """In the canonical frame."""
    to_world: Similarity | None
    ops: Ops

    def room(self, views: slice) -> None:
        return None

    def decode(self, views: slice, into: Gaussians | None) -> Gaussians:
        with self.ops.rounding():
            fused = self.features.fused(views, self.ops)
            corrections = self.corrector(fused.to(self.ops.layer_dtype), self.hint[views])
        gaussians = correct(corrections, self.hint[views], self.views[views])
        return gaussians if self.to_world is None else gaussians.moved(self.to_world)


class StereoPredictor(nn.Module):
    kind: Kind = "stereo"
    takes_turned_photos = True
    views_at_once: int | None = 128
    bytes_per_pixel = 60

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        if config.patch_size % 2:
            raise ValueError("the stereo hint is at half resolution, so patch_size must be even")
        self.cells = config.patch_size // 2
        self.pyramid = Pyramid(config)
        self.cue_embedding = PatchEmbedding(CUES, self.cells, config.widths[0])
        self.corrector = Corrector(*self.pyramid.output_size)
        # It is taught on its own, before the rest.
        self.completer = Completer().requires_grad_(False) if config.completer else None

    def background(self, views: ViewSet) -> Float[Tensor, "3"]:
        """These Gaussians are only ever used with a backdrop, for which the photos' mean colour stands in."""
        means = [views[view : view + 1].images.mean((0, 2, 3)) for view in range(len(views))]
        return torch.stack(means).mean(0).to(self.pyramid.registers.device)

    def _cue_tokens(self, cues: Float[Tensor, "view cue row column"], padded: Cameras, ops: Ops) -> Tokens:
        cues = F.pad(cues, (0, padded.width // 2 - cues.shape[3], 0, padded.height // 2 - cues.shape[2]))
        with ops.rounding():
            return self.cue_embedding(patches(cues.to(ops.dtype), self.cells), ops)

    def forward(self, views: ViewSet, cameras: Cameras, to_world: Similarity | None, ops: Ops) -> StereoDecoder:
        views, padded = views.to(ops.device), self.pyramid.padded(cameras)
        hint = estimate(views, self.completer, ops)
        features = self.pyramid(views, ops, lambda chunk: self._cue_tokens(hint.cues[chunk], padded, ops))
        return StereoDecoder(features, self.corrector, hint, views, to_world, ops)
