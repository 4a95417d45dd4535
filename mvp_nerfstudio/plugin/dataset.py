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

from mvp_nerfstudio.geometry.cameras import stack
from mvp_nerfstudio.geometry.views import camera_fault
from mvp_nerfstudio.plugin.cameras import from_host, to_host
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.scene.capture import Capture, Photo
from mvp_nerfstudio.scene.lenses import Lens
from mvp_nerfstudio.scene.photos import read_depth, read_photo


@contextmanager
def parsing(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (AssertionError, OSError, KeyError, ValueError, RuntimeError, IndexError) as error:
        # These are the ways in which nerfstudio's parsers reject a capture.
        raise MVPError(
            f"{path} could not be read as a capture ({type(error).__name__}: {error}). It needs a "
            "transforms.json as ns-process-data writes it, or another parser named at the end of the command."
        ) from error


class PinholeDataset(InputDataset):
    """`cameras` describe the images as they are returned, from the start. No image is read before it is asked for."""

    def __init__(
        self, outputs: DataparserOutputs, resolution: int, device: torch.device, *, with_depth: bool = False
    ) -> None:
        super().__init__(outputs)
        self._depth_paths = outputs.metadata.get("depth_filenames") if with_depth else None
        self._taken = [camera.within(resolution) for camera in from_host(outputs.cameras)]
        self._lenses = [self._lens(index) for index in range(len(self))]
        known: dict[Any, torch.Tensor] = {}
        pinholes = []
        if fault := camera_fault(stack(self._taken)):
            path, cause = self.image_filenames[fault[0]], fault[1]
            raise MVPError(f"The camera of {path} cannot be used: {cause}. Mend or remove that frame.")
        for camera, lens in zip(self._taken, self._lenses, strict=True):
            key = (lens, camera.height, camera.width, *camera.intrinsics.tolist())
            if key not in known:
                known[key] = lens.pinhole(camera).intrinsics
            pinholes.append(replace(camera, intrinsics=known[key]))
        self.capture = Capture(pinholes, self._load, device)
        self.cameras = to_host(pinholes)

    def _lens(self, index: int) -> Lens:
        cameras = self._dataparser_outputs.cameras
        kind = CameraType(int(cameras.camera_type[index]))
        if kind not in (CameraType.PERSPECTIVE, CameraType.FISHEYE):
            raise MVPError(f"{self.image_filenames[index]} is {kind.name}. MVP takes perspective and fisheye photos.")
        values = [0.0] * 6 if cameras.distortion_params is None else cameras.distortion_params[index].tolist()
        return Lens(tuple(values[:4]), tuple(values[4:6]), kind == CameraType.FISHEYE)

    def _load(self, index: int) -> Photo:
        outputs, camera = self._dataparser_outputs, self._taken[index]
        background = (255,) * 3 if outputs.alpha_color is None else tuple((255 * outputs.alpha_color).int().tolist())
        mask_path = None if outputs.mask_filenames is None else outputs.mask_filenames[index]
        photo = read_photo(self.image_filenames[index], mask_path, camera.height, camera.width, background)
        if self._depth_paths:
            unit = outputs.metadata["depth_unit_scale_factor"] * outputs.dataparser_scale
            photo = replace(photo, depth=unit * read_depth(self._depth_paths[index], camera.height, camera.width))
        return self._lenses[index].undistort(photo, camera, self.capture.cameras[index])

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        photo = self.capture.frame(image_idx, self.capture.long_side)[1]
        image = photo.pixels if image_type == "uint8" else photo.image
        mask = {} if photo.mask is None else {"mask": photo.mask[..., None].cpu()}
        return {"image_idx": image_idx, "image": image.permute(1, 2, 0).cpu(), **mask}
