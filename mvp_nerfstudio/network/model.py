"""The whole network."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network import corrector, embedding, evidence, head, stereo, weights
from mvp_nerfstudio.network.aggregation import Aggregation
from mvp_nerfstudio.network.chunks import in_chunks
from mvp_nerfstudio.network.config import PRESETS, NetworkConfig
from mvp_nerfstudio.network.ops import Ops, Precision, choose
from mvp_nerfstudio.network.prediction import Prediction, background_of
from mvp_nerfstudio.network.pyramid import Stage, merge_tokens
from mvp_nerfstudio.report import console, progress


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _tokenize(patches: Float[Tensor, "view token _value"], layers: Any, ops: Ops) -> Float[Tensor, "view token width"]:
    return layers["2"](ops.linear(patches, layers["1"].weight).float())


class MVPNetwork(nn.Module):
    """The Multi-view Pyramid Transformer. Submodules are named as in the authors' checkpoint."""

    def __init__(self, config: NetworkConfig = PRESETS["paper"]) -> None:
        super().__init__()
        self.config = config
        self.origin: weights.Origin | None = None
        # In training, whether the backward pass computes each block again in place of keeping its activations.
        self.checkpointing = False
        # Whether inference takes our kernels or plain torch. None is the kernels, except for a GPU's first scene.
        self.fast_kernels: bool | None = None
        self._has_predicted = False
        first, second, third = config.widths
        self.image_tokenizer = embedding.tokenizer(embedding.CHANNELS, config.patch_size, first)
        self.register_token_init = nn.Parameter(0.02 * torch.randn(1, 1, config.registers, first))
        self.stage1, self.stage2, self.stage3 = (Stage(config, level) for level in range(3))
        self.merge_block1 = nn.Conv2d(first, second, 2, stride=2, groups=first)
        self.merge_block2 = nn.Conv2d(second, third, 2, stride=2, groups=second)
        self.resize_block1 = nn.Linear(first, second)
        self.resize_block2 = nn.Linear(second, third)
        if config.aggregation:
            self.dpt_head = Aggregation(config)
        width, side = (config.fusion_width, config.patch_size) if config.aggregation else (third, config.stride)
        if config.stereo_hint:
            self.hint_tokenizer = embedding.tokenizer(evidence.CUES, config.patch_size // 2, first)
            self.corrector = corrector.Corrector(width, side)
        else:
            self.gaussian_decoder = head.decoder(width, side)

    @classmethod
    def of(
        cls, config: NetworkConfig, tensors: Mapping[str, object], where: Path | str = "the checkpoint"
    ) -> "MVPNetwork":
        """A network that holds `tensors`. `where` names them in an error."""
        with torch.device("meta"):
            network = cls(config)
        network.load_state_dict(weights.checked(tensors, network.state_dict(), where), assign=True)
        return network

    @classmethod
    def from_pretrained(cls, source: str | Path = "auto", *, device: torch.device | str | None = None) -> "MVPNetwork":
        """Load "auto", "released", "packaged" or a file, onto the GPU if there is one."""
        origin = weights.locate(source)
        network = cls.of(*weights.read(origin.path), origin.path)
        network.origin = origin
        return network.to(device or default_device()).eval()

    def save(self, path: str | Path) -> None:
        """Write a self-describing safetensors file that `from_pretrained` takes."""
        weights.write(Path(path), self.config, self.state_dict())

    @property
    def device(self) -> torch.device:
        return self.register_token_init.device

    def background(self, views: ViewSet) -> Float[Tensor, "3"]:
        """The colour that the network expects behind its Gaussians."""
        return background_of(views if self.config.stereo_hint else None, views.pixels.device)

    def _ops(self, precision: Precision) -> Ops:
        fast = self.fast_kernels
        if fast is None:
            # On a GPU, compiling takes longer than one scene does.
            fast = self.device.type == "cpu" or (self._has_predicted and not self.config.stereo_hint)
        self._has_predicted |= not torch.is_grad_enabled()
        return choose(self.device, precision, fast=fast and not torch.is_grad_enabled())

    def encode(self, views: ViewSet, *, precision: Precision = "auto", canonicalize: bool = True) -> Prediction:
        """Run the three stages. The prediction is in the frame of `views`."""
        ops, given, count = self._ops(precision), views.cameras.to(torch.float32).to(self.device), len(views)
        to_canonical = canonical_frame(views.cameras.camera_to_world) if canonicalize else None
        cameras = given if to_canonical is None else views.cameras.moved(to_canonical).to(torch.float32).to(self.device)
        views, hint = ViewSet(views.pixels, cameras), None
        if self.config.stereo_hint:
            views = views.to(self.device)
            hint = stereo.estimate(views)
        height, width = (math.ceil(side / self.config.stride) * self.config.stride for side in views.pixels.shape[2:])
        padded = cameras.window(0, 0, height, width)

        def early(chunk: slice) -> list[Tensor]:
            images = views[chunk].to(self.device).images
            return self._early_stages(images, None if hint is None else hint[chunk], padded[chunk], ops)

        kept: list[Tensor] = []
        chunks = in_chunks(early, cameras, ops, math.lcm(self.stage1.span(count), self.stage2.span(count)))
        for chunk, parts in progress(chunks, "Attending to frames and groups", count, lambda done: done[0].stop):
            if len(parts[0]) == count:
                kept = parts
                continue
            # Joining the chunks at the end would hold every feature twice.
            kept = kept or [part.new_empty(count, *part.shape[1:]) for part in parts]
            for whole, part in zip(kept, parts, strict=True):
                whole[chunk] = part
        ops.pool.clear()
        console.print(f"Attending to all {count} views")
        with ops.rounding():
            third = self.stage3.patch_map(self.stage3(kept.pop(), padded, ops, self.checkpointing), padded, ops)
        ops.pool.clear()
        return Prediction(
            aggregation=self.dpt_head if self.config.aggregation else None,
            decoder=self.gaussian_decoder if hint is None else self.corrector,
            ops=ops,
            checkpointing=self.checkpointing,
            stages=[*kept, third],
            cameras=given,
            to_world=None if to_canonical is None else to_canonical.inverse(),
            hinted=None if hint is None else (hint, views),
        )

    def _early_stages(
        self, images: Float[Tensor, "view 3 height width"], hint: evidence.Hint | None, padded: Cameras, ops: Ops
    ) -> list[Tensor]:
        """The patch maps of stages 1 and 2, and the tokens that enter stage 3."""
        patches, maps = ops.patches(images, padded, self.config.patch_size), []
        with ops.rounding():
            x = _tokenize(patches, self.image_tokenizer, ops)
            if hint is not None:
                rows, columns = hint.cues.shape[2:]
                cues = F.pad(hint.cues, (0, padded.width // 2 - columns, 0, padded.height // 2 - rows)).to(ops.dtype)
                x = x + _tokenize(embedding.patches(cues, self.config.patch_size // 2), self.hint_tokenizer, ops)
            x = torch.cat([self.register_token_init[0].expand(len(images), -1, -1), x], dim=1)
            for stage, resize, merge in (
                (self.stage1, self.resize_block1, self.merge_block1),
                (self.stage2, self.resize_block2, self.merge_block2),
            ):
                x = stage(x, padded, ops, self.checkpointing)
                maps.append(stage.patch_map(x, padded, ops))
                x = merge_tokens(x[:, : self.config.registers], maps[-1], resize, merge, ops)
        return [*maps, x]

    def forward(self, views: ViewSet, *, precision: Precision = "auto", canonicalize: bool = True) -> Gaussians:
        return self.encode(views, precision=precision, canonicalize=canonicalize).whole()

    @torch.no_grad()
    def predict(
        self,
        images: Tensor,
        intrinsics: Tensor,
        camera_to_world: Tensor,
        *,
        precision: Precision = "auto",
        canonicalize: bool = True,
    ) -> Gaussians:
        """One Gaussian a pixel, in (view, row, column) order and in the frame of the poses.

        Args:
            images: [V, 3, H, W] in 0..1, of any size. Neighbouring views should be consecutive.
            intrinsics: [V, 4], (fx, fy, cx, cy) in pixels.
            camera_to_world: [V, 4, 4] in OpenCV axes.
            precision: "float32" is exact. "auto" takes 16 bits where those are faster.
            canonicalize: False feeds the poses as they are, without moving them to the canonical frame.
        """
        return self(
            ViewSet.checked(images, intrinsics, camera_to_world), precision=precision, canonicalize=canonicalize
        )
