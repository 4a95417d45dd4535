import numpy as np
import pytest
import torch
from PIL import Image

from mvp_nerfstudio.capture.masks import find_masks
from mvp_nerfstudio.capture.photos import photos_in, read_photo
from mvp_nerfstudio.report import MVPError

WHITE = (255, 255, 255)
SHOWN = np.ones((120, 180), bool)
SHOWN[31:77, 50:113] = SHOWN[100] = False


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(pixels)).save(path, **options)
    return path


@pytest.mark.parametrize("size", [(120, 180), (47, 70)])
@pytest.mark.parametrize("hidden_by", ["mask", "larger mask", "dynamic mask", "transparency", "mask of a cut-out"])
def test_no_pixel_depends_on_a_hidden_one(tmp_path, size, hidden_by):
    cut_out, photos = "cut-out" in hidden_by, []
    pixels, mask = np.random.default_rng(0).integers(256, size=(120, 180, 3 + cut_out)), None
    if hidden_by == "dynamic mask":
        save(tmp_path / "dynamic_mask_a.png", ~SHOWN)
    elif hidden_by == "larger mask":
        # Only a quarter of each hidden pixel is covered.
        mask = save(tmp_path / "m.png", 255 * (1 - np.kron(~SHOWN, [[1, 0], [0, 0]])))
    elif hidden_by != "transparency":
        mask = save(tmp_path / "m.png", 255 * SHOWN)
    for level in (0, 255):
        pixels[~SHOWN] = level
        path = save(tmp_path / "a.png", np.dstack([pixels, 255 * SHOWN]) if hidden_by == "transparency" else pixels)
        photos.append(read_photo(path, mask, *size, WHITE, cut_out=cut_out))
    assert all(a is b or torch.equal(a, b) for a, b in zip(*(vars(each).values() for each in photos), strict=True))
    assert photos[0].mask.float().mean() == pytest.approx(SHOWN.mean(), abs=0.015)


def test_hidden_parts_take_the_colour_around_them_with_no_dark_rim(tmp_path):
    path = save(tmp_path / "a.png", np.where(SHOWN[..., None], [40, 200, 90], [255, 0, 255]))
    photo = read_photo(path, save(tmp_path / "m.png", SHOWN), 47, 70, WHITE)
    assert (photo.pixels.permute(1, 2, 0) - torch.tensor([40, 200, 90])).abs().max() <= 2


@pytest.mark.parametrize("poses_upright", [False, True])
@pytest.mark.parametrize("mask_upright", [False, True])
def test_a_mask_follows_its_photos_quarter_turn(tmp_path, poses_upright, mask_upright):
    exif = Image.Exif()
    exif[0x0112] = 6
    path, expected = save(tmp_path / "a.png", 255 * SHOWN, exif=exif), np.rot90(SHOWN, -poses_upright)
    mask = save(tmp_path / "m.png", np.rot90(SHOWN, -mask_upright))
    assert (read_photo(path, mask, *expected.shape, WHITE).mask.numpy() == expected).all()


@pytest.mark.parametrize(
    "name",
    [
        "masks/left/x.png",
        "masks/left/x.jpg.png",
        "masks/left/x.jpg",
        "masks/images/left/x.png",
        "Masks/left/X.PNG",
        "mask/left/x_mask.png",
        "masks_4/left/x.png",
        "masks/mask.png",
        "images/left/x.jpg.mask.png",
        "images/left/x_mask.png",
    ],
)
def test_a_mask_is_found_by_any_usual_name_and_is_no_photo(tmp_path, name):
    photo, mask = save(tmp_path / "images/left/x.jpg", SHOWN), save(tmp_path / name, SHOWN)
    assert find_masks(tmp_path, [photo]) == [mask] and photos_in(photo.parent) == [photo]


def test_masks_of_no_photo_are_refused_and_photos_without_one_are_counted(tmp_path, capsys):
    photos, mask = [tmp_path / "images/1.png", tmp_path / "images/2.png"], save(tmp_path / "masks/001.png", SHOWN)
    with pytest.raises(MVPError, match=r"No mask in .*masks is named after a photo"):
        find_masks(tmp_path, photos)
    assert find_masks(tmp_path, photos, [mask, None]) == [mask, None] and "1 of the 2" in capsys.readouterr().out
