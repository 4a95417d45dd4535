"""A parsed split as undistorted pinhole frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset

from mvp_nerfstudio.geometry.cameras import Cameras, stack
from mvp_nerfstudio.geometry.views import camera_fault
from mvp_nerfstudio.plugin.cameras import from_host, to_host
from mvp_nerfstudio.report import MVPError, one_line
from mvp_nerfstudio.scene.capture import Capture, Photo
from mvp_nerfstudio.scene.lenses import Lens
from mvp_nerfstudio.scene.photos import is_cut_out, read_depth, read_photo

THUMBNAIL_SIDE = 180


@contextmanager
def parsing(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (AssertionError, OSError, KeyError, TypeError, ValueError, RuntimeError, IndexError) as error:
        # These are the ways in which nerfstudio's parsers reject a capture.
        raise MVPError(f"{path} could not be read as a capture ({one_line(error)}).") from error


def check_cameras(cameras: Cameras, paths: list[Path]) -> None:
    if fault := camera_fault(cameras):
        raise MVPError(f"The camera of {paths[fault[0]]} cannot be used: {fault[1]}. Mend or remove that frame.")


class PinholeDataset(InputDataset):
    """`cameras` describe the images as they are returned, from the start. No image is read before it is asked for."""

    _dataparser_outputs: DataparserOutputs

    def __init__(
        self, outputs: DataparserOutputs, resolution: int, device: torch.device, *, with_depth: bool = False
    ) -> None:
        super().__init__(outputs)
        self._previews = False
        self._depth_paths = outputs.metadata.get("depth_filenames") if with_depth else None
        self._taken = [camera.within(resolution) for camera in from_host(outputs.cameras)]
        self._lenses = [self._lens(index) for index in range(len(self))]
        check_cameras(stack(self._taken), self.image_filenames)
        known: dict[Any, torch.Tensor] = {}
        pinholes = []
        for camera, lens in zip(self._taken, self._lenses, strict=True):
            key = (lens, camera.height, camera.width, *camera.intrinsics.tolist())
            if key not in known:
                known[key] = lens.pinhole(camera).intrinsics
            pinholes.append(replace(camera, intrinsics=known[key]))
        if "cut_out" not in outputs.metadata:
            outputs.metadata = outputs.metadata | {"cut_out": is_cut_out(self.image_filenames[0])}
        color = torch.ones(3) if outputs.alpha_color is None else outputs.alpha_color
        self._background = tuple((255 * color).int().tolist())
        self.capture = Capture(pinholes, self._load, device, color if outputs.metadata["cut_out"] else None)
        self.cameras = to_host(pinholes)

    def serve_previews(self) -> None:
        """For a pipeline's training frames, which only two things outside this package ask for.

        The viewer gets small images, grey if the photo has gone. ns-export tsdf gets pinhole cameras of one size.
        """
        self._previews, first = True, self.capture.cameras[0]
        alike = to_host([camera.resized(first.height, first.width) for camera in self.capture.cameras])
        self._dataparser_outputs = replace(self._dataparser_outputs, cameras=alike)

    def _lens(self, index: int) -> Lens:
        cameras = self._dataparser_outputs.cameras
        kind = CameraType(int(cameras.camera_type[index]))
        if kind not in (CameraType.PERSPECTIVE, CameraType.FISHEYE):
            raise MVPError(
                f"{self.image_filenames[index]} is {kind.name}. MVP takes perspective and fisheye photos. "
                "ns-process-data --camera-type equirectangular cuts panoramas into such."
            )
        values = [0.0] * 6 if cameras.distortion_params is None else cameras.distortion_params[index].tolist()
        return Lens(tuple(values[:4]), tuple(values[4:6]), kind == CameraType.FISHEYE)

    def _read(self, index: int, camera: Cameras, mask_path: Path | None = None) -> Photo:
        options = {key: self._dataparser_outputs.metadata.get(key, False) for key in ("turned", "cut_out")}
        return read_photo(
            self.image_filenames[index], mask_path, camera.height, camera.width, self._background, **options
        )

    def _load(self, index: int) -> Photo:
        outputs, camera = self._dataparser_outputs, self._taken[index]
        photo = self._read(index, camera, outputs.mask_filenames and outputs.mask_filenames[index])
        if self._depth_paths and self._depth_paths[index]:
            unit = outputs.metadata["depth_unit_scale_factor"] * outputs.dataparser_scale
            photo = replace(photo, depth=unit * read_depth(self._depth_paths[index], camera.height, camera.width))
        return self._lenses[index].undistort(photo, camera, self.capture.cameras[index])

    def _thumbnail(self, index: int) -> Photo:
        camera = self._taken[index].within(THUMBNAIL_SIDE)
        try:
            return self._read(index, camera)
        except MVPError:
            return Photo.of(torch.full((3, camera.height, camera.width), 0.5))

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        photo = (
            self._thumbnail(image_idx) if self._previews else self.capture.frame(image_idx, self.capture.long_side)[1]
        )
        image = photo.pixels if image_type == "uint8" else photo.image
        mask = {} if photo.mask is None else {"mask": photo.mask[..., None].cpu()}
        return {"image_idx": image_idx, "image": image.permute(1, 2, 0).cpu(), **mask}
