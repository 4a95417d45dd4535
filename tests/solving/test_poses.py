import json
import shutil
from dataclasses import replace

import numpy as np
import pycolmap
import pytest
import torch
from PIL import ExifTags, Image

from mvp_nerfstudio import cli, look_at
from mvp_nerfstudio.capture.layouts import read_listing
from mvp_nerfstudio.capture.layouts.listing import read_frames
from mvp_nerfstudio.capture.solving import posed
from mvp_nerfstudio.capture.solving.shots import from_photos
from mvp_nerfstudio.capture.solving.soundness import Matches, rigid_part
from mvp_nerfstudio.report import MVPError
from tests.solving.footage import WALK, degrees_off, photograph, walk, write_video

ORDER = [7, 15, 1, 11, 4, 17, 9, 0, 13, 5, 16, 2, 10]
ZOOMED, SIDEWAYS, MASKED = 3, 5, 6


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Out of order, with one from a longer lens, one stored on its side, one masked and one broken."""
    folder = tmp_path_factory.mktemp("photos")
    (folder / "masks").mkdir()
    for number, view in enumerate(ORDER):
        pixels, exif, camera = walk()[view].copy(), Image.Exif(), WALK[view]
        if number == ZOOMED:
            pixels = photograph(replace(camera, intrinsics=camera.intrinsics * torch.tensor([1.5, 1.5, 1, 1])))
        if number == SIDEWAYS:
            pixels, exif[ExifTags.Base.Orientation] = np.rot90(pixels), 6
        if number == MASKED:
            pixels[:60, :60], mask = (255, 0, 255), np.full((240, 320), 255, np.uint8)
            mask[:60, :60] = 0
            Image.fromarray(mask).save(folder / "masks" / f"my photo {number}.png")
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: 44 if number == ZOOMED else 29}
        exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
        Image.fromarray(pixels).save(folder / f"my photo {number}.png", exif=exif)
    (folder / "my photo 99.jpg").write_bytes(b"\xff\xd8 and no more")
    return folder


@pytest.fixture(scope="module")
def solved(photos, tmp_path_factory):
    before, output = set(photos.rglob("*")), tmp_path_factory.mktemp("solved")
    cli.poses(photos, output)
    assert set(photos.rglob("*")) == before
    return output


def test_unordered_photos_of_mixed_cameras_get_their_true_poses(solved):
    frames = read_frames(read_listing(solved))
    found = torch.stack([frame.camera.camera_to_world for frame in frames])
    assert len(frames) == len(ORDER) and degrees_off(found, WALK.camera_to_world[ORDER]).max() < 1
    focals = [float(frame.camera.intrinsics[0] / WALK.intrinsics[0, 0]) for frame in frames]
    assert focals == pytest.approx([1.5 if number == ZOOMED else 1 for number in range(len(ORDER))], rel=0.04)
    assert json.loads((solved / "transforms.json").read_text())["photos_found"] == len(ORDER) + 1


def test_neither_masked_pixels_nor_locations_reach_the_capture(solved):
    frame = read_frames(read_listing(solved))[MASKED]
    red, green, blue = np.array(Image.open(frame.path)).astype(int).T
    assert (np.minimum(red, blue) - green).max() < 200 and not np.array(Image.open(frame.mask))[:60, :60].any()
    assert not any(Image.open(path).getexif() for path in (solved / "images").iterdir())


def test_solved_poses_are_not_solved_again_unless_the_photos_differ(photos, solved, tmp_path, capsys):
    moved = shutil.copytree(photos, tmp_path / "moved")
    cli.poses(moved, solved)
    assert posed(moved, tmp_path / "copy", [tmp_path / "absent", solved]) == tmp_path / "copy"
    assert len(read_frames(read_listing(tmp_path / "copy"))) == len(ORDER) and "Matching" not in capsys.readouterr().out
    (moved / "my photo 0.png").unlink()
    with pytest.raises(MVPError, match="not empty"):
        cli.poses(moved, solved)
    assert posed(solved, tmp_path / "unused") == solved


def test_the_input_is_never_written_to(photos, solved):
    with pytest.raises(MVPError, match="never written to"):
        cli.poses(photos, photos / "posed")
    with pytest.raises(MVPError, match="has poses already"):
        cli.poses(solved, photos / "posed")


def test_a_photo_of_something_else_is_named_and_left_out(tmp_path, capsys):
    for number, pixels in enumerate(
        [*walk()[:10:2], np.random.default_rng(0).integers(0, 255, (240, 320, 3), np.uint8)]
    ):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    assert len(read_frames(read_listing(posed(tmp_path, tmp_path / "out")))) == 5
    assert "Posed 5 of 6 photos. Left out: 5.png." in capsys.readouterr().out


def pan():
    return [
        photograph(look_at((3.3, 0, 1.7), (0, 0.2 * n, 0.4), up=(0, 0, 1), height=180, width=240)) for n in range(6)
    ]


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (pan, "only turned on one spot. Walk around"),
        (lambda: [walk()[0]] * 9, "the camera stood still"),
        (lambda: np.zeros((9, 64, 64, 3), np.uint8), "blank"),
    ],
)
def test_a_video_without_depth_gets_the_cause_and_leaves_nothing(tmp_path, frames, cause):
    with pytest.raises(MVPError, match=cause):
        cli.poses(write_video(tmp_path / "a.mp4", frames()), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


def test_blank_photos_are_called_that(tmp_path):
    for number in range(3):
        Image.new("RGB", (64, 48), "grey").save(tmp_path / f"{number}.jpg")
    with pytest.raises(MVPError, match="blank, dark or blurred"):
        posed(tmp_path, tmp_path / "out")


@pytest.fixture
def model():
    options = {"num_rigs": 1, "num_frames_per_rig": 9, "num_points3D": 200}
    model = pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions(**options))
    assert rigid_part(model) == set(range(1, 10))
    return model


def test_parts_that_meet_in_one_image_are_not_one_model(model):
    unseen = [
        (element.image_id, element.point2D_idx)
        for id_, point in model.points3D.items()
        for element in point.track.elements
        if element.image_id not in (range(1, 7) if id_ % 2 else range(6, 10))
    ]
    for observation in unseen:
        model.delete_observation(*observation)
    assert rigid_part(model) == set(range(1, 7))


def test_a_collapsed_model_or_an_absurd_lens_is_not_trusted(model):
    collapsed = pycolmap.Reconstruction(model)
    for frame in collapsed.frames.values():
        frame.rig_from_world = pycolmap.Rigid3d(frame.rig_from_world.rotation, 1e-3 * frame.rig_from_world.translation)
    model.cameras[1].params = [*model.cameras[1].params[:3], 1.2]
    assert rigid_part(collapsed) == rigid_part(model) == set()


def test_a_pose_that_contradicts_its_matches_is_not_trusted(model):
    points = np.array([point.xyz for point in model.points3D.values()])
    pixels = {id_: np.array([image.project_point(point) for point in points]) for id_, image in model.images.items()}
    pairs = [Matches((a, b), np.stack([pixels[a], pixels[b]])) for a in pixels for b in pixels if a < b]
    assert len(rigid_part(model, pairs)) == 9
    frame = model.images[4].frame
    frame.rig_from_world = (
        pycolmap.Rigid3d(pycolmap.Rotation3d(np.array([0.05, 0.05, 0.1])), [0, 0, 0]) * frame.rig_from_world
    )
    assert rigid_part(model, pairs) == set(range(1, 10)) - {4}


def test_deep_photos_keep_their_brightness_beside_a_broken_one(tmp_path):
    Image.fromarray(np.tile(np.linspace(0, 4095, 64), (48, 1)).astype(np.uint16)).save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:100])
    (shot,) = from_photos([tmp_path / "a.png", tmp_path / "b.png"], [None, None], tmp_path)
    assert np.array(Image.open(tmp_path / "images" / shot.name)).mean() == pytest.approx(127.5, abs=2)


@pytest.mark.parametrize("given", ["", "clip.mp4"])
def test_masks_beside_a_video_are_not_ignored(tmp_path, given):
    (tmp_path / "in" / "masks").mkdir(parents=True)
    (tmp_path / "in" / "clip.mp4").touch()
    Image.new("L", (8, 8)).save(tmp_path / "in" / "masks" / "mask.png")
    with pytest.raises(MVPError, match="what they hide would show"):
        posed(tmp_path / "in" / given, tmp_path / "out")
