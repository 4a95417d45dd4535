"""Each layout, and each way of saving photos, gives the frames of the clean capture or a message."""

import json
import shutil
import unicodedata
from functools import partial

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from mvp_nerfstudio.capture.layouts import listing
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.plugin.dataset import PinholeDataset
from mvp_nerfstudio.plugin.parser import CaptureParserConfig
from mvp_nerfstudio.report import MVPError
from tests.plugin.layouts import (
    as_blender,
    as_colmap,
    as_instant_ngp,
    as_llff,
    as_long_lrm,
    as_record3d,
    edit_transforms,
    read_meta,
    with_stale_transforms,
)


def frames_of(parser, split):
    return PinholeDataset(parser.get_dataparser_outputs(split), 960, torch.device("cpu")).capture


def opened(path, split="train"):
    return frames_of(CaptureParserConfig(data=path).setup(), split)


@pytest.fixture(scope="module")
def clean(capture_dir):
    return {split: opened(capture_dir, split) for split in ("train", "val", "test")}


def assert_same_frames(found, clean, least_psnr=60):
    assert len(found) == len(clean)
    torch.testing.assert_close(found.poses, clean.poses, atol=1e-4, rtol=0)
    for index in range(len(clean)):
        camera, photo = found.frame(index, 960)
        expected, original = clean.frame(index, max(camera.height, camera.width))
        torch.testing.assert_close(camera.intrinsics, expected.intrinsics)
        assert psnr(photo.image, original.image) > least_psnr and photo.mask is None


def each_photo(folder, change):
    """`change(image, path)` saves the photo, and may return its new name."""

    def edit(meta):
        for frame in meta["frames"]:
            image = Image.open(path := folder / frame["file_path"]).copy()
            path.unlink()
            frame["file_path"] = change(image, path) or frame["file_path"]

    edit_transforms(folder, edit)


def with_exif(orientation, undo):
    def save(image, path):
        exif = Image.Exif()
        exif[0x0112] = orientation
        (image if undo is None else image.transpose(undo)).save(path, exif=exif)

    return partial(each_photo, change=save)


def from_windows(folder):
    def save(image, path):
        image.save(path.with_name(unicodedata.normalize("NFD", f"Scène {path.stem}.PNG")))
        return f"C:\\Users\\me\\scan\\Images\\scène {path.name}"

    each_photo(folder, save)
    (folder / "transforms.json").write_text(
        json.dumps(read_meta(folder), ensure_ascii=False, indent=1), "utf-8-sig", newline="\r\n"
    )


def unpadded(image, path):
    image.save(path := path.with_stem(str(int(path.stem[-5:]))))
    return f"images/{path.name}"


def with_backslashes(folder):
    each_photo(folder, lambda image, path: image.save(path) or f"images\\{path.name}")


def with_some_smaller_copies(folder):
    (folder / "images_2").mkdir()
    Image.new("RGB", (80, 56)).save(folder / "images_2" / "frame_00001.png")


def surveyed(folder):
    """In millimetres, 5,000 km from the origin, with the scale left in the rotations and no last row."""

    def edit(meta):
        for frame in meta["frames"]:
            frame["transform_matrix"] = (
                1000 * np.array(frame["transform_matrix"]) + np.outer([4e8, 5e9, 2e5, 0], [0, 0, 0, 1])
            )[:3].tolist()

    edit_transforms(folder, edit)


FORMS = {
    "instant-ngp": as_instant_ngp,
    "Blender": as_blender,
    "Long-LRM": as_long_lrm,
    "the larger COLMAP model": partial(as_colmap, place="sparse/1"),
    "COLMAP in text": partial(as_colmap, place="sparse", binary=False),
    "COLMAP under colmap": partial(as_colmap, place="colmap/sparse/0"),
    "COLMAP in text without lines of points": partial(as_colmap, binary=False, points=False),
    "COLMAP beside a stale transforms.json": with_stale_transforms,
    "LLFF": as_llff,
    "Record3D": as_record3d,
    "numbers without leading zeros": partial(each_photo, change=unpadded),
    "from Windows": from_windows,
    "backslashes": with_backslashes,
    "incomplete images_2": with_some_smaller_copies,
    "surveyed": surveyed,
    "opaque RGBA": partial(each_photo, change=lambda image, path: image.convert("RGBA").save(path)),
    "a quarter turn that was followed": with_exif(6, Image.Transpose.ROTATE_90),
    "a quarter turn that was ignored": with_exif(6, None),
    "a half turn that was followed": with_exif(3, Image.Transpose.ROTATE_180),
    "a half turn that was ignored": with_exif(3, None),
}


@pytest.mark.parametrize("form", FORMS)
def test_another_form_gives_the_same_frames(clean, copied, form):
    FORMS[form](copied)
    parser = CaptureParserConfig(data=copied).setup()
    for split in ("train", "val", "test"):
        assert_same_frames(frames_of(parser, split), clean[split])


@pytest.mark.parametrize("folder", ["images", "images_2"])
def test_smaller_photos_get_smaller_cameras(capture_dir, copied, folder):
    each_photo(copied, lambda image, path: image.resize((80, 56), Image.Resampling.BICUBIC).save(path))
    (copied / "images").rename(copied / folder)
    assert opened(copied).long_side == 80
    assert_same_frames(opened(copied), opened(capture_dir), least_psnr=45)


def test_the_frame_and_the_split_are_nerfstudios(copied):
    edit_transforms(copied, lambda meta: meta.update(applied_transform=[[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]))
    ours, theirs = (
        kind(data=copied / "transforms.json", eval_mode="interval").setup().get_dataparser_outputs("test")
        for kind in (CaptureParserConfig, NerfstudioDataParserConfig)
    )
    assert ours.image_filenames == theirs.image_filenames and ours.dataparser_scale == pytest.approx(
        theirs.dataparser_scale
    )
    torch.testing.assert_close(ours.dataparser_transform.float(), theirs.dataparser_transform)
    torch.testing.assert_close(ours.cameras.camera_to_worlds, theirs.cameras.camera_to_worlds)


def test_survey_coordinates_come_back_exactly(copied):
    surveyed(copied)
    outputs = CaptureParserConfig(data=copied).setup().get_dataparser_outputs()
    back = Similarity.restored(outputs.metadata["capture_to_run"]).inverse()
    listed = [row[3] for row in read_meta(copied)["frames"][0]["transform_matrix"]]
    assert back.points(outputs.cameras.camera_to_worlds[0, :, 3].double()).tolist() == pytest.approx(listed, abs=1)


def test_absent_photos_are_named(copied, capsys):
    as_instant_ngp(copied)
    opened(copied)
    assert "1 of the 25 frames, whose photos are absent: ./images/blurred.jpg" in capsys.readouterr().out


def test_cameras_that_look_down_and_turn_about_leave_the_ground_level(copied):
    def edit(meta):
        for index, frame in enumerate(meta["frames"]):
            sign = (-1) ** index
            frame["transform_matrix"] = [
                [sign, 0, 0, index % 5],
                [0, 0, 1, 30],
                [0, -sign, 0, index // 5],
                [0, 0, 0, 1],
            ]

    edit_transforms(copied, edit)
    change = Similarity.restored(
        CaptureParserConfig(data=copied).setup().get_dataparser_outputs().metadata["capture_to_run"]
    )
    assert change.rotation[:, 1].tolist() == pytest.approx([0, 0, 1], abs=1e-5)


@pytest.mark.parametrize(("columns", "cut_out"), [(8, False), (80, True)])
def test_a_little_transparency_is_a_mask_and_much_is_empty_space(copied, columns, cut_out):
    def save(image, path):
        image.putalpha(Image.fromarray(np.uint8(255) * (np.arange(160) >= columns)[None].repeat(112, 0)))
        image.save(path)

    each_photo(copied, save)
    capture = opened(copied)
    photo = capture.frame(3, 960)[1]
    shown = photo.alpha > 0 if cut_out else photo.mask
    assert (capture.background is not None) == cut_out and shown[50].tolist() == [
        column >= columns for column in range(160)
    ]


def test_one_close_up_does_not_make_cut_outs_a_scene(copied):
    def save(image, path):
        image.putalpha(Image.fromarray(np.uint8(255) * (np.arange(160) >= 80)[None].repeat(112, 0)))
        image.convert("RGB" if path.stem.endswith("00001") else "RGBA").save(path)

    each_photo(copied, save)
    assert opened(copied).background is not None


@pytest.mark.parametrize(
    ("dtype", "white"), [(np.float32, 1), (np.float32, 255), (np.uint16, 1023), (np.uint16, 4095), (np.uint16, 65535)]
)
def test_deep_grey_photos_keep_their_brightness(capture_dir, copied, dtype, white):
    def save(image, path):
        Image.fromarray((np.array(image.convert("L")) / 255 * white).astype(dtype)).save(path.with_suffix(".tif"))
        return f"images/{path.stem}.tif"

    each_photo(copied, save)
    grey = np.array(Image.open(capture_dir / "images/frame_00001.png").convert("L"), int)
    assert np.abs(opened(copied).frame(0, 960)[1].pixels.numpy() - grey).max() <= 1


def test_a_listed_split_gives_way_to_a_chosen_mode_and_an_empty_list_to_the_other(copied):
    names = [frame["file_path"] for frame in read_meta(copied)["frames"]]
    split = {"train_filenames": names[:20], "val_filenames": names[20:], "test_filenames": []}
    edit_transforms(copied, lambda meta: meta.update(split))
    assert [len(opened(copied, split)) for split in ("train", "val", "test")] == [20, 4, 4]
    assert len(frames_of(CaptureParserConfig(data=copied, eval_mode="all").setup(), "train")) == 24


def pose_of_frame_3(matrix):
    return partial(edit_transforms, change=lambda meta: meta["frames"][2].update(transform_matrix=matrix))


def at_one_point(meta):
    for frame in meta["frames"]:
        for row in frame["transform_matrix"][:3]:
            row[3] = 1.5


def truncated_colmap(folder):
    as_colmap(folder)
    (folder / "sparse/0/images.bin").write_bytes((folder / "sparse/0/images.bin").read_bytes()[:300])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            partial(edit_transforms, change=lambda meta: meta.update(frames=meta["frames"][:1])),
            "transforms.json has one photo",
        ),
        (partial(edit_transforms, change=at_one_point), "transforms.json cannot be used. All .* at one point"),
        (pose_of_frame_3([[float("nan")] * 4] * 4), "frame_00003.png cannot be used: its pose .* not finite"),
        (pose_of_frame_3([[0, 0, 0, 0]] * 3), "frame_00003.png cannot be used: its pose is not a rotation"),
        (pose_of_frame_3([1, 2, 3]), "the frame images/frame_00003.png cannot be used"),
        (partial(edit_transforms, change=lambda meta: [meta.pop("fl_x"), meta.pop("fl_y")]), "it has no 'fl_x'"),
        (
            partial(edit_transforms, change=lambda meta: meta.update(camera_model="EQUIRECTANGULAR")),
            "frame_00001.png is EQUI",
        ),
        (lambda folder: (folder / "transforms.json").write_text('{"frames": ['), "transforms.json could not be read"),
        (lambda folder: (folder / "transforms.json").write_text("[]"), "transforms.json could not be read"),
        (lambda folder: (folder / "transforms.json").unlink(), "has photos but no poses.*ns-mvp poses"),
        (lambda folder: (folder / "images/frame_00005.png").write_bytes(b""), "frame_00005.png could not be read"),
        (lambda folder: shutil.rmtree(folder / "images"), "lists photos that are not in"),
        (
            truncated_colmap,
            "The COLMAP model in .*sparse/0 could not be read .images.bin: it ends too early.. Copy it again",
        ),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_what_cannot_be_used_is_named(copied, spoil, message):
    spoil(copied)
    with pytest.raises(MVPError, match=message):
        opened(copied)


def test_too_many_frames_are_refused_before_any_is_looked_for(copied):
    edit_transforms(copied, lambda meta: meta.update(frames=[{"file_path": "a"}] * (listing.MAX_FRAMES + 1)))
    with pytest.raises(MVPError, match="lists 20,001 frames"):
        opened(copied)
