"""`reconstruct`: the whole job, on tensors or on files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.layouts import read_listing
from mvp_nerfstudio.capture.layouts.listing import read_frames
from mvp_nerfstudio.capture.reading import Reader
from mvp_nerfstudio.capture.solving import SOLVED_FOLDER, posed
from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.settings import Quality, check_choices, default_resolution
from mvp_nerfstudio.splat.formats import SUFFIXES
from mvp_nerfstudio.splat.formats.ply import write_ply
from mvp_nerfstudio.splat.formats.reading import READABLE
from mvp_nerfstudio.splat.publishing import Exhibit
from mvp_nerfstudio.stereo.orientation import follows_exif
from mvp_nerfstudio.stereo.pose_check import Verdict, screen
from mvp_nerfstudio.weight_choice import choose


@dataclass(frozen=True)
class Reconstruction:
    splat: Splat
    """In the frame of the poses that were given."""
    inputs: list[int]
    """The images that the network saw, in its order."""
    psnr: dict[str, float]
    """After "prediction", "compaction" and "refinement", on windows of a few of the images."""
    poses: Verdict
    """How well they fit the images."""
    seconds: float
    weights: str | None
    """Either "released", "packaged" or a path, and None for a network that no file gave."""
    weights_reason: str | None
    """Why "auto" took those."""
    cameras: list[Cameras]
    """Of all the images, undistorted and at the size that they were used in. They are in the splat's frame."""
    _exhibit: Exhibit = field(repr=False)

    def save(self, path: str | Path, **options: Any) -> None:
        """A page or a splat file, by the extension. The options are those of `Exhibit.save`."""
        check_choices({"max_gaussians": options.get("max_gaussians")})
        self._exhibit.save(Path(path), **options)

    def save_ply(self, path: str | Path) -> None:
        """The splat as it is, in the frame of the poses."""
        if (suffix := Path(path).suffix.lower()) in {*SUFFIXES, *READABLE} and suffix != ".ply":
            raise MVPError(f"save_ply writes a .ply file, not {path}. For one of {', '.join(SUFFIXES)}, call save.")
        write_ply(self.splat, Path(path))


# Working in the canonical frame keeps float32 accurate, whatever the caller's origin and unit.
Canonical = tuple[Capture, Similarity, list[str] | None]


def _from_tensors(photos: ViewSet, long_side: int, device: torch.device) -> Canonical:
    change = canonical_frame(photos.cameras.camera_to_world)
    return Capture.of(ViewSet(photos.pixels, photos.cameras.moved(change)), long_side, device), change, None


def _from_files(path: Path, long_side: int, device: torch.device) -> Canonical:
    frames = read_frames(read_listing(path))
    change = canonical_frame(torch.stack([frame.camera.camera_to_world for frame in frames]))
    reader = Reader.of(frames, turned=follows_exif(frames))
    placed = [replace(frame, camera=frame.camera.moved(change)) for frame in frames]
    return reader.capture(placed, long_side, device), change, [frame.path.name for frame in frames]


def reconstruct(
    images: Float[Tensor, "view 3 height width"] | str | Path,
    intrinsics: Float[Tensor, "view 4"] | None = None,
    camera_to_world: Float[Tensor, "view 4 4"] | None = None,
    *,
    weights: str | Path | MVPNetwork = "auto",
    quality: Quality = "default",
    match_exposure: bool = True,
    num_views: int | None = None,
    input_resolution: int | None = None,
    resolution: int | None = None,
    max_gaussians: int | None = None,
    sh_degree: int | None = None,
    steps: int | None = None,
    device: torch.device | str | None = None,
    seed: int = 0,
    keep_poses_in: str | Path | None = None,
) -> Reconstruction:
    """Make a splat from the path of a capture, a video or a folder of photos, or from undistorted photos that are given
    as to `MVPNetwork.predict` but in any order.

    Poses that have to be solved go into the folder `keep_poses_in`, where a later call finds them.
    Options left at None follow the quality level, the capture, the device and the weights, as in `ns-train mvp`.
    """
    start = perf_counter()
    choices: dict[str, Any] = {
        "num_views": num_views,
        "input_resolution": input_resolution,
        "resolution": resolution,
        "max_gaussians": max_gaussians,
        "sh_degree": sh_degree,
        "steps": steps,
    }
    check_choices(choices)
    with TemporaryDirectory() as scratch:
        given: Path | ViewSet
        if isinstance(images, str | Path) and intrinsics is None and camera_to_world is None:
            given = posed(Path(images), Path(keep_poses_in or Path(scratch, SOLVED_FOLDER)), overwrite=False)
        elif isinstance(images, Tensor) and intrinsics is not None and camera_to_world is not None:
            given = ViewSet.checked(images, intrinsics, camera_to_world)
        else:
            raise MVPError("Give either a path alone, or tensors of images, intrinsics and poses.")
        device = torch.device(device or (weights.device if isinstance(weights, MVPNetwork) else default_device()))
        drawing = drawing_device(device)
        side = resolution or default_resolution(drawing)
        capture, to_canonical, names = (
            _from_files(given, side, drawing) if isinstance(given, Path) else _from_tensors(given, side, drawing)
        )
        screened = screen(capture, names=names)
        choice = choose(
            screened.capture, weights, device, quality, match_exposure=match_exposure, survey=screened.survey, **choices
        )
        job = choice.job
        splat = job.refined(job.feed_forward(), seed).drawable()
    back, inputs = to_canonical.inverse(), [screened.kept[index] for index in job.inputs]
    cameras = [camera.to(torch.float64).moved(back) for camera in capture.cameras]
    behind = torch.zeros(3) if capture.background is None else capture.background.cpu()
    exhibit = Exhibit(splat, screened.capture.cameras, job.near, back, behind, to_box=back)
    seconds, origin = perf_counter() - start, job.origin.source if job.origin else None
    return Reconstruction(
        splat.moved(back), inputs, job.psnr, screened.verdict, seconds, origin, choice.reason, cameras, exhibit
    )
