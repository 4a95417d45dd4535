"""Opening a capture that a network trains on, with a data parser."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.plugin.dataset import PinholeDataset, parsing, read_as


@dataclass(frozen=True)
class Opener:
    """Gives a capture's training frames, and its held-out frames if it has any."""

    parser: DataParserConfig
    resolution: int
    with_depth: bool = False

    def __call__(self, path: Path) -> tuple[Capture, Capture | None]:
        with parsing(path):
            parser = replace(self.parser, data=path).setup()
            train, spare = (parser.get_dataparser_outputs(split=split) for split in ("train", "val"))
        cpu = torch.device("cpu")
        training = PinholeDataset(train, self.resolution, cpu, with_depth=self.with_depth).capture
        if not spare.image_filenames or set(spare.image_filenames) & set(train.image_filenames):
            return training, None
        return training, PinholeDataset(read_as(spare, train), self.resolution, cpu).capture
