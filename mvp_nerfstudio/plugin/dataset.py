"""A parsed split as undistorted pinhole frames."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.capture.lenses import OtherLens
from mvp_nerfstudio.capture.reading import Frame, Reader, check_cameras
from mvp_nerfstudio.plugin.cameras import from_host, lens_of, to_host
from mvp_nerfstudio.report import MVPError, one_line

THUMBNAIL_SIDE = 180


@contextmanager
def parsing(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (AssertionError, OSError, KeyError, TypeError, ValueError, RuntimeError, IndexError) as error:
        # These are the ways in which nerfstudio's parsers reject a capture.
        raise MVPError(f"{path} could not be read as a capture ({one_line(error)}).") from error


def some_frames(outputs: DataparserOutputs, frames: Sequence[int]) -> DataparserOutputs:
    def taken(values: list | None) -> list | None:
        return values and [values[frame] for frame in frames]

    return replace(
        outputs,
        image_filenames=taken(outputs.image_filenames),
        mask_filenames=taken(outputs.mask_filenames),
        cameras=outputs.cameras[torch.tensor(frames)],
        metadata=outputs.metadata | {key: taken(outputs.metadata.get(key)) for key in ("depth_filenames", "lenses")},
    )


def read_as(outputs: DataparserOutputs, train: DataparserOutputs) -> DataparserOutputs:
    """Photos are understood as the training photos were found to be, once those have been made a dataset."""
    return replace(outputs, metadata=outputs.metadata | {key: train.metadata.get(key) for key in ("cut_out", "white")})


class PinholeDataset(InputDataset):
    """`cameras` describe the images as they are returned, from the start. No image is read before it is asked for."""

    _dataparser_outputs: DataparserOutputs

    def __init__(
        self, outputs: DataparserOutputs, resolution: int, device: torch.device, *, with_depth: bool = False
    ) -> None:
        super().__init__(outputs)
        self._previews = False
        paths, metadata = self.image_filenames, outputs.metadata
        masks, depths = outputs.mask_filenames or repeat(None), metadata.get("depth_filenames") or repeat(None)
        lenses = [lens_of(outputs.cameras[index], path) for index, path in enumerate(paths)]
        for index, other in enumerate(metadata.get("lenses") or ()):
            if other:
                lenses[index] = OtherLens(model=other["model"], parameters=tuple(other["parameters"]))
        self._frames = list(map(Frame, paths, masks, depths, from_host(outputs.cameras), lenses, strict=False))
        check_cameras(self._frames)
        turned = metadata.get("turned", False)
        if "cut_out" not in metadata:
            found = Reader.of(self._frames, turned=turned)
            outputs.metadata = metadata = metadata | {"cut_out": found.cut_out, "white": found.white}
        unit = metadata.get("depth_unit_scale_factor", 1) * outputs.dataparser_scale if with_depth else None
        self._reader = Reader(turned, metadata["cut_out"], outputs.alpha_color, unit, metadata.get("white"))
        self.capture = self._reader.capture(self._frames, resolution, device)
        self.cameras = to_host(self.capture.cameras)

    def serve_previews(self) -> None:
        """For a pipeline's training frames, which only two things outside this package ask for.

        The viewer gets small images, grey if the photo has gone. ns-export tsdf gets pinhole cameras of one size.
        """
        self._previews, first = True, self.capture.cameras[0]
        alike = to_host([camera.resized(first.height, first.width) for camera in self.capture.cameras])
        self._dataparser_outputs = replace(self._dataparser_outputs, cameras=alike)

    def _thumbnail(self, index: int) -> Photo:
        camera = self.capture.cameras[index].within(THUMBNAIL_SIDE)
        try:
            return self._reader.read(self._frames[index], camera)
        except MVPError:
            return Photo.of(torch.full((3, camera.height, camera.width), 0.5))

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        photo = (
            self._thumbnail(image_idx) if self._previews else self.capture.frame(image_idx, self.capture.long_side)[1]
        )
        image = photo.pixels if image_type == "uint8" else photo.image
        mask = {} if photo.mask is None else {"mask": photo.mask[..., None].cpu()}
        return {"image_idx": image_idx, "image": image.permute(1, 2, 0).cpu(), **mask}
