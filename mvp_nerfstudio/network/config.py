"""The network's sizes, its presets and the paper's ablations."""

from dataclasses import dataclass
from typing import Literal

Scope = Literal["frame", "group", "global"]
HEAD_WIDTH = 64
# Of the RMS norms. The layer norms have the same, which is torch's default.
NORM_EPS = 1e-5


@dataclass(frozen=True)
class NetworkConfig:
    """The defaults are the paper's model."""

    widths: tuple[int, int, int] = (256, 512, 1024)
    """Channels of each stage: multiples of 64, each a multiple of the one before."""
    depths: tuple[int, int, int] = (2, 4, 8)
    """Blocks of each stage."""
    scopes: tuple[Scope, Scope, Scope] = ("frame", "group", "global")
    """What each stage's odd blocks attend to. Even blocks attend to their own frame."""
    group_size: int = 4
    """Consecutive views in a group. The last group may be smaller."""
    patch_size: int = 8
    """Pixels per token side in stage 1. Each later stage doubles it."""
    registers: int = 4
    """Learned tokens in front of each view's patches."""
    aggregation: bool = True
    """Fuse all three stages. Otherwise the head reads stage 3 alone."""
    fusion_width: int = 1024
    """Channels of the aggregation."""
    stereo_hint: bool = False
    """Whether `MVPNetwork` builds the packaged kind of predictor around this pyramid, in place of the paper's."""
    trained_views: int = 128
    """The most input views that the weights were trained on."""
    trained_side: int = 960
    """The long side, in pixels, that the weights were trained at."""
    stretched_to: tuple[int, int] | None = None
    """The width and height that every training photo was stretched to. None is photos whose pixels stayed square."""
    completer: bool = False
    """Whether a U-Net completes the stereo hint's depths. Otherwise they are filled in by rule."""
    reviser: bool = False
    """Whether a small network revises the Gaussians once they are merged."""

    def __post_init__(self) -> None:
        first, second, third = self.widths
        if first <= 0 or first % HEAD_WIDTH or second % first or third % second:
            raise ValueError(f"widths {self.widths} must be multiples of {HEAD_WIDTH} and of the one before")
        if min(self.group_size, self.patch_size) < 1 or min(self.registers, *self.depths) < 0 or self.fusion_width % 4:
            raise ValueError("sizes must be positive, and fusion_width a multiple of 4")
        if self.stretched_to is not None and not self.stretched_to[0] >= self.stretched_to[1] >= 1:
            raise ValueError(f"stretched_to {self.stretched_to} must be a long and a short side")

    @property
    def stride(self) -> int:
        """Pixels per token side in stage 3."""
        return 4 * self.patch_size


PRESETS = {
    "paper": NetworkConfig(),
    "narrow": NetworkConfig(widths=(64, 128, 256), depths=(1, 2, 2), fusion_width=256),
    "packaged": NetworkConfig(widths=(64, 128, 256), depths=(1, 2, 2), fusion_width=64, stereo_hint=True),
}
# The authors' file does not describe itself.
RELEASED_SIZE = 960, 544
RELEASED = NetworkConfig(stretched_to=RELEASED_SIZE)
