"""The whole network, and its output as a stream of views."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network import corrector, embedding, evidence, head, stereo, weights
from mvp_nerfstudio.network.aggregation import Aggregation
from mvp_nerfstudio.network.config import PRESETS, NetworkConfig
from mvp_nerfstudio.network.pyramid import Stage, merge_tokens, run
from mvp_nerfstudio.report import MVPError, console, progress

Precision = Literal["auto", "float32"]

# How many pixels the per-view parts of the network take at once.
CHUNK_PIXELS = {"cpu": 600_000, "cuda": 4_500_000}


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def autocast(device: torch.device, precision: Precision) -> Iterator[None]:
    if precision not in ("auto", "float32"):
        raise MVPError(f"precision must be 'auto' or 'float32', not {precision!r}")
    # Emulated bfloat16 is slower than float32.
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    # cuDNN rounds float32 to TF32 by default, and nerfstudio has it tune itself again for each image size.
    with (
        torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=precision == "auto"),
        torch.autocast(device.type, torch.bfloat16, enabled=precision == "auto" and native),
    ):
        yield


def _chunks(views: ViewSet, multiple: int) -> list[slice]:
    pixels = CHUNK_PIXELS.get(views.images.device.type, CHUNK_PIXELS["cpu"])
    size = multiple * max(1, pixels // (multiple * views.cameras.height * views.cameras.width))
    return [slice(start, start + size) for start in range(0, len(views), size)]


@dataclass(frozen=True)
class Prediction:
    """The stages' features. Iterating decodes them to one `Gaussians` a view, as often as asked."""

    network: "MVPNetwork"
    views: ViewSet
    hint: evidence.Hint | None
    stages: list[Tensor]
    to_world: Similarity | None
    precision: Precision

    def __len__(self) -> int:
        return len(self.views)

    def __iter__(self) -> Iterator[Gaussians]:
        pixels = self.views.cameras.height * self.views.cameras.width
        for chunk in _chunks(self.views, 1):
            with torch.no_grad():
                gaussians = self.decode(chunk)
            yield from (gaussians[start : start + pixels] for start in range(0, len(gaussians), pixels))

    def decode(self, chunk: slice) -> Gaussians:
        network, views = self.network, self.views[chunk]
        features = [stage[chunk] for stage in self.stages]
        with autocast(network.device, self.precision):
            fused = features[-1]
            if network.config.aggregation:
                fused = run(network.dpt_head, features, checkpointing=network.checkpointing)
        if self.hint is None:
            # Always in float32: a distance logit rounded to bfloat16 moves its Gaussian by a percent.
            outputs = network.gaussian_decoder(fused.float())[:, : views.cameras.height, : views.cameras.width]
            gaussians = head.to_gaussians(outputs, views.cameras)
        else:
            with autocast(network.device, self.precision):
                corrections = network.corrector(fused, self.hint[chunk])
            gaussians = corrector.correct(corrections, self.hint[chunk], views)
        return gaussians if self.to_world is None else gaussians.moved(self.to_world)


class MVPNetwork(nn.Module):
    """The Multi-view Pyramid Transformer. Submodules are named as in the authors' checkpoint."""

    def __init__(self, config: NetworkConfig = PRESETS["paper"]) -> None:
        super().__init__()
        self.config = config
        self.origin: weights.Origin | None = None
        # In training, whether the backward pass computes each block again in place of keeping its activations.
        self.checkpointing = False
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
        """The colour that the network expects behind its Gaussians.

        A hinted network is only ever used with a backdrop, for which the photos' mean colour stands in.
        """
        return views.images.mean((0, 2, 3)) if self.config.stereo_hint else views.images.new_full([3], head.BACKGROUND)

    def encode(self, views: ViewSet, *, precision: Precision = "auto", canonicalize: bool = True) -> Prediction:
        """Run the three stages. The prediction is in the frame of `views`."""
        to_canonical = canonical_frame(views.cameras.camera_to_world) if canonicalize else None
        cameras = views.cameras if to_canonical is None else views.cameras.moved(to_canonical)
        views = ViewSet(views.images.to(self.device, torch.float32), cameras.to(torch.float32).to(self.device))
        hint = stereo.estimate(views) if self.config.stereo_hint else None
        height, width = (math.ceil(side / self.config.stride) * self.config.stride for side in views.images.shape[2:])
        padded = views.cameras.window(0, 0, height, width)

        chunks = _chunks(views, math.lcm(self.stage1.span(len(views)), self.stage2.span(len(views))))
        early = [
            self._early_stages(views[chunk], None if hint is None else hint[chunk], padded[chunk], precision)
            for chunk in progress(chunks, "Attending to frames and groups", len(chunks))
        ]
        first, second, tokens = (torch.cat(parts) for parts in zip(*early, strict=True))
        console.print(f"Attending to all {len(views)} views")
        with autocast(self.device, precision):
            third = self.stage3.patch_map(self.stage3(tokens, padded, self.checkpointing), padded)
        to_world = None if to_canonical is None else to_canonical.inverse()
        return Prediction(self, views, hint, [first, second, third], to_world, precision)

    def _early_stages(
        self, views: ViewSet, hint: evidence.Hint | None, padded: Cameras, precision: Precision
    ) -> list[Tensor]:
        """The patch maps of stages 1 and 2, and the tokens that enter stage 3."""
        border = (0, padded.width - views.cameras.width, 0, padded.height - views.cameras.height)
        pixels = embedding.pixel_channels(F.pad(views.images, border, mode="replicate"), padded)
        maps = []
        with autocast(self.device, precision):
            x = self.image_tokenizer(pixels)
            if hint is not None:
                rows, columns = hint.cues.shape[2:]
                cues = F.pad(hint.cues, (0, padded.width // 2 - columns, 0, padded.height // 2 - rows))
                x = x + self.hint_tokenizer(cues.permute(0, 2, 3, 1).float())
            x = torch.cat([self.register_token_init[0].expand(len(views), -1, -1), x], dim=1)
            for stage, resize, merge in (
                (self.stage1, self.resize_block1, self.merge_block1),
                (self.stage2, self.resize_block2, self.merge_block2),
            ):
                x = stage(x, padded, self.checkpointing)
                patches = stage.patch_map(x, padded)
                x = merge_tokens(x[:, : self.config.registers], patches, resize, merge)
                maps.append(patches.to(x.dtype))
        return [*maps, x]

    def forward(self, views: ViewSet, *, precision: Precision = "auto", canonicalize: bool = True) -> Gaussians:
        prediction = self.encode(views, precision=precision, canonicalize=canonicalize)
        return Gaussians.cat([prediction.decode(chunk) for chunk in _chunks(prediction.views, 1)])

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
            precision: "float32" is exact. "auto" takes bfloat16 where the hardware has it.
            canonicalize: False feeds the poses as they are, without moving them to the canonical frame.
        """
        return self(
            ViewSet.checked(images, intrinsics, camera_to_world), precision=precision, canonicalize=canonicalize
        )
