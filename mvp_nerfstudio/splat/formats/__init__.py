"""Splat files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.report import MVPError, console
from mvp_nerfstudio.splat.formats import page, sog, spz
from mvp_nerfstudio.splat.formats.ply import write_ply
from mvp_nerfstudio.splat.formats.rounding import Sight

SUFFIXES = (".ply", ".spz", ".sog", ".html")
# The most that a format's rounding may move the usual Gaussian, in pixels of the nearest camera.
MAX_SHIFT = 0.25
# Past this many times the cameras' spread, nothing shows parallax.
FAR = 400


def check_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise MVPError(f"{path} must end in one of {', '.join(SUFFIXES)}.")


def _drawn_in(splat: Splat, centres: torch.Tensor) -> Splat:
    """With the farthest Gaussians nearer and smaller, in the same order, so that they fit a format's range."""
    middle = centres.mean(0)
    share = (FAR * (centres - middle).abs().max() / (splat.means - middle).norm(dim=1, keepdim=True)).clamp_max(1)
    factor = share * (2 - share)
    return replace(splat, means=torch.lerp(middle, splat.means, factor), log_scales=splat.log_scales + factor.log())


@torch.no_grad()
def write_splat(
    splat: Splat,
    path: Path,
    change: Similarity,
    cameras: Sequence[Cameras],
    near: float,
    *,
    may_blur: bool = False,
    spz_axes: spz.Axes = "spec",
    opening: page.Opening | None = None,
) -> None:
    """In the frame that `change` leads to. `cameras`, in the splat's own frame, tell what rounding would show.

    A frame that the format holds only coarsely is refused unless it `may_blur`.
    With an `opening`, it is a page that holds an .spz file.
    """
    check_format(path)
    kind, centres = (
        ".spz" if opening else path.suffix.lower(),
        torch.stack([camera.centres for camera in cameras]).to(splat.means),
    )
    splat = splat if kind == ".ply" else _drawn_in(splat, centres)
    some = splat.means[:: max(1, len(splat) // 1000)]
    pixel = change.scale * float(torch.cdist(some, centres).amin(1).median() / cameras[0].intrinsics[0])
    moved, exact = splat.moved(change), change.points(some.double())
    step = {".ply": lambda means, _: means.abs() * 2**-23, ".spz": spz.position_steps, ".sog": sog.position_steps}[kind]
    coarse = 0.5 * step(exact, moved).amax(1).median() > MAX_SHIFT * pixel
    if coarse or (kind == ".spz" and not spz.holds_sizes(moved)):
        if not may_blur:
            raise MVPError(f"A {kind} file cannot hold the splat at this origin or in this unit. Export it upright.")
        console.print(f"The scene is large for its detail, so a {kind} file blurs it a little. A .ply file would not.")
    if kind == ".ply":
        write_ply(moved, path)
        return
    moved, sight = moved.to("cpu"), Sight.of(splat, cameras, near, change)
    if opening:
        content = page.encode(spz.encode(moved, sight), opening)
    else:
        content = spz.encode(moved, sight, spz_axes) if kind == ".spz" else sog.encode(moved, sight)
    with replacing(path) as file:
        file.write(content)
