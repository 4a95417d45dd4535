"""MVPNetwork: either predictor, with its weights."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network import names, weights
from mvp_nerfstudio.network.config import PRESETS, NetworkConfig
from mvp_nerfstudio.network.ops import Ops, Precision, choose
from mvp_nerfstudio.network.paper import PaperPredictor
from mvp_nerfstudio.network.prediction import Prediction, Predictor
from mvp_nerfstudio.report import MVPError, console
from mvp_nerfstudio.splat.reviser import Reviser
from mvp_nerfstudio.stereo.predictor import StereoPredictor
from mvp_nerfstudio.weight_sources import Origin, locate

# On an H100 the kernels take 1.4 s to load, and save 3.4 ms for each view of 960x544.
PIXELS_THAT_REPAY_LOADING = 400 * 960 * 544


class MVPNetwork(nn.Module):
    """The Multi-view Pyramid Transformer. Its state dict has the authors' names."""

    def __init__(self, config: NetworkConfig = PRESETS["paper"]) -> None:
        super().__init__()
        self.origin: Origin | None = None
        # Whether inference takes our kernels or plain torch. None is whichever is faster.
        self.fast_kernels: bool | None = None
        self._has_predicted = False
        self.predictor: Predictor = StereoPredictor(config) if config.stereo_hint else PaperPredictor(config)
        # It is trained on its own, after the rest.
        self.reviser = Reviser().requires_grad_(False) if config.reviser else None
        self.register_state_dict_post_hook(names.rename_for_storing)
        self.register_load_state_dict_pre_hook(names.rename_for_loading)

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
        """Load "released", "packaged" or a file, onto the GPU if there is one.

        With no capture to try them on, "auto" is the released weights if they load, and else the packaged ones.
        """
        if source == "auto":
            try:
                network = cls.from_pretrained("released", device=device)
            except (MVPError, MemoryError, torch.OutOfMemoryError) as error:
                cause = error if isinstance(error, MVPError) else "The released ones do not fit in memory."
                console.print(f"Using the packaged weights, which are not the paper's model. {cause}")
                return cls.from_pretrained("packaged", device=device)
            console.print("Using the authors' released weights.")
            return network
        origin = locate(source)
        network = cls.of(*weights.read(origin.path), origin.path)
        network.origin = origin
        return network.to(device or default_device()).eval()

    def save(self, path: str | Path) -> None:
        """Write a self-describing safetensors file that `from_pretrained` takes."""
        weights.write(Path(path), self.config, self.state_dict())

    @property
    def config(self) -> NetworkConfig:
        """Training replaces it, to record the sizes that the weights have seen."""
        return self.predictor.pyramid.config

    @config.setter
    def config(self, config: NetworkConfig) -> None:
        self.predictor.pyramid.config = config

    @property
    def device(self) -> torch.device:
        return self.predictor.pyramid.registers.device

    def _ops(self, precision: Precision, pixels: int) -> Ops:
        fast = self.fast_kernels
        if fast is None:
            # On a GPU only the paper's sizes ever repay loading them.
            repaid = self._has_predicted or pixels > PIXELS_THAT_REPAY_LOADING
            fast = self.device.type == "cpu" or (repaid and self.predictor.kind == "paper")
        self._has_predicted |= not torch.is_grad_enabled()
        return choose(self.device, precision, fast=fast and not torch.is_grad_enabled())

    def encode(self, views: ViewSet, *, precision: Precision = "auto", canonicalize: bool = True) -> Prediction:
        """Run the three stages. The prediction is in the frame of `views`."""
        ops, given = self._ops(precision, views.pixels[:, 0].numel()), views.cameras.to(torch.float32).to(self.device)
        cameras, to_world = given, None
        if canonicalize:
            to_canonical = canonical_frame(views.cameras.camera_to_world)
            cameras = views.cameras.moved(to_canonical).to(torch.float32).to(self.device)
            to_world = to_canonical.inverse()
        decoder = self.predictor(ViewSet(views.pixels, cameras), given, to_world, ops)
        return Prediction(decoder, given, self.predictor.background(views), ops)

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
