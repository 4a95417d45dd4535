import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.lenses import Lens
from mvp_nerfstudio.capture.photos import read_header, read_photo
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.report import MVPError

GREY = np.tile(np.linspace(0, 255, 60).astype(np.uint8), (40, 1))
WHITE = (255, 255, 255)


@pytest.mark.parametrize(
    "lens",
    [
        Lens((0.2, -0.05, 0.01, 0), (0.01, -0.005)),
        Lens((-0.25, 0.06, 0, 0)),
        Lens((0.03, -0.01, 0.002, 0.001), fisheye=True),
    ],
)
def test_undistortion_is_opencvs_with_no_border_and_no_stretch(lens):
    camera = Cameras(torch.tensor([150.0, 153, 64, 97]), torch.eye(4), 200, 120)
    pinhole, k = lens.pinhole(camera), camera.matrices.double().numpy()
    assert pinhole.intrinsics[0] / pinhole.intrinsics[1] == pytest.approx(150 / 153)
    rays, origin = pinhole.rays().double().view(-1, 1, 3).numpy(), np.zeros(3)
    if lens.fisheye:
        source = cv2.fisheye.projectPoints(rays, origin, origin, k, np.array(lens.radial))[0]
    else:
        source = cv2.projectPoints(
            rays, origin, origin, k, np.array([*lens.radial[:2], *lens.tangential, lens.radial[2]])
        )[0]
    source = torch.from_numpy(source).view(200, 120, 2)
    assert 0 <= torch.cat([source, torch.tensor([120, 200]) - source]).min() < 1.5
    rows, columns = torch.meshgrid(torch.arange(200), torch.arange(120), indexing="ij")
    undistorted = lens.undistort(Photo(torch.stack([columns, rows, rows]).byte()), camera, pinhole)
    assert (undistorted.pixels[:2].permute(1, 2, 0) + 0.5 - source).abs().max() < 0.6


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA", "I;16"])
def test_every_mode_reads_as_the_same_colours(tmp_path, mode):
    image = Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(GREY).convert(mode)
    image.save(tmp_path / "a.png")
    assert (read_photo(tmp_path / "a.png", None, 40, 60, WHITE).pixels.numpy() == GREY).all()


def test_exif_rotation_counts_only_where_the_camera_has_the_turned_shape(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).save(tmp_path / "a.png", exif=exif)
    assert (read_photo(tmp_path / "a.png", None, 40, 60, WHITE).pixels.numpy() == GREY).all()
    assert (read_photo(tmp_path / "a.png", None, 60, 40, WHITE).pixels.numpy() == np.rot90(GREY, -1)).all()
    with pytest.raises(MVPError, match="another shape"):
        read_photo(tmp_path / "a.png", None, 50, 50, WHITE)


def test_a_view_set_loads_only_its_frames_and_keeps_pixels_square():
    sizes, loaded = [(300, 200), (300, 200), (200, 300), (300, 200)], []
    cameras = [Cameras(torch.tensor([250, 250, w / 2, h / 2]), torch.eye(4), h, w) for h, w in sizes]

    def load(index):
        loaded.append(index)
        return Photo(torch.zeros(3, *sizes[index], dtype=torch.uint8))

    views = Capture(cameras, load, torch.device("cpu")).view_set([0, 2, 3], 150)
    assert sorted(loaded) == [0, 2, 3] and views.images.shape == (3, 3, 150, 100)
    expected = torch.tensor([[125, 125, 50, 75], [250 * 100 / 133, 187.5, 50 + 50 / 133, 75], [125, 125, 50, 75]])
    torch.testing.assert_close(views.cameras.intrinsics, expected)


@pytest.mark.parametrize(
    ("dtype", "level"), [(bool, 1), (np.uint8, 1), (np.uint8, 255), (np.uint16, 1), (np.uint16, 65535)]
)
def test_masks_of_any_depth_read_alike(tmp_path, dtype, level):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    Image.fromarray(((GREY > 99) * level).astype(dtype)).save(tmp_path / "mask.png")
    assert (read_photo(tmp_path / "a.png", tmp_path / "mask.png", 40, 60, WHITE).mask.numpy() == (GREY > 99)).all()


def test_heic_is_read():
    pytest.importorskip("pi_heif")
    pixels = read_photo(Path(__file__).with_name("ramp.heic"), None, 40, 60, WHITE).pixels.numpy()
    assert np.abs(pixels.astype(int) - GREY).max() <= 3


def test_a_phones_200_megapixels_are_read_and_far_more_are_refused_at_once(tmp_path):
    Image.new("L", (16320, 12240), 77).save(path := tmp_path / "a.jpg")
    assert (read_photo(path, None, 30, 40, WHITE).pixels == 77).all()
    path.write_bytes(path.read_bytes().replace(struct.pack(">2H", 12240, 16320), struct.pack(">2H", 45000, 60000), 1))
    with pytest.raises(MVPError, match="more than 260 megapixels"):
        read_header(path)
