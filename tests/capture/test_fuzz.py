"""Damaged files end in usable frames or in one message. FUZZ_ROUNDS=2000 makes it a longer search."""

import json
import os
import shutil
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from PIL import Image

from mvp_nerfstudio.capture.layouts import read_listing
from mvp_nerfstudio.capture.layouts.listing import read_frames
from mvp_nerfstudio.capture.reading import Reader
from mvp_nerfstudio.report import MVPError
from tests.plugin import layouts

pytest.importorskip("pycolmap")
pytest.importorskip("pi_heif")

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 25))
NUMBERS = [0, -1, 1e-300, 1e30, 1e300, 10**400, float("nan"), float("inf")]
VALUES = [*NUMBERS, None, True, "", "x", "..", "/", "a\0b", "x" * 5000, "\ud800", [], [[]], [1, 2], {}, {"a": 1}]
KEYS = "w h cx fl_y x_fov k1 p2 camera_model distortion_params ftheta_p0 mask_path depth_file_path val_filenames w2c"


def mutated_json(value, random):
    if not isinstance(value, dict | list) or not value or random.random() < 0.1:
        return random.choice(VALUES)
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key, chance = "frames" if "frames" in keys and random.random() < 0.5 else random.choice(keys), random.random()
    if chance < 0.1:
        del value[key]
    elif chance < 0.3 and isinstance(value, dict):
        value[random.choice(KEYS.split())] = random.choice(VALUES)
    else:
        value[key] = mutated_json(value[key], random)
    return value


def mutated(content, suffix, random):
    if suffix == ".json" and random.random() < 0.9:
        return json.dumps(mutated_json(json.loads(content), random)).encode()
    if suffix == ".txt" and random.random() < 0.6:
        words = content.split(b" ")
        words[random.randrange(len(words))] = ascii(random.choice(VALUES)).strip("'").encode()
        return b" ".join(words)
    # Headers are at the start.
    at, length = int(len(content) * random.random() ** 2), random.choice([1, 1, 2, 4, 8])
    new = random.choice([random.randbytes(length), b"\xff" * length, b"\0" * length, b""])
    return content[:at] if random.random() < 0.15 else content[:at] + new + content[at + length :]


def first_photo_as(folder, suffix):
    exif, path = Image.Exif(), folder / f"images/first{suffix}"
    exif[0x0112] = 3
    if suffix == ".heic":
        shutil.copy(Path(__file__).with_name("ramp.heic"), path)
    else:
        Image.open(folder / "images/frame_0.png").save(path, exif=exif)
    layouts.edit_transforms(folder, lambda meta: meta["frames"][0].update(file_path=f"images/{path.name}"))


def with_maps(folder):
    Image.fromarray(np.tri(40, 60, dtype=np.uint16)).save(folder / "mask.png")
    np.save(folder / "depth.npy", np.ones((40, 60), np.uint8))
    layouts.edit_transforms(folder, lambda meta: meta.update(mask_path="mask.png", depth_file_path="depth.npy"))


FILES = {
    "transforms.json": with_maps,
    "mask.png": with_maps,
    "depth.npy": with_maps,
    "opencv_cameras.json": layouts.as_long_lrm,
    "poses_bounds.npy": layouts.as_llff,
    "EXR_RGBD/metadata.json": layouts.as_record3d,
    **{f"sparse/0/{stem}.bin": layouts.as_colmap for stem in ("cameras", "images")},
    **{f"sparse/0/{stem}.txt": partial(layouts.as_colmap, binary=False) for stem in ("cameras", "images")},
    **{
        f"images/first.{kind}": partial(first_photo_as, suffix=f".{kind}")
        for kind in ("png", "jpg", "tif", "webp", "heic")
    },
}


def read_all(folder):
    frames = read_frames(read_listing(folder))
    found = Reader.of(frames)
    capture = Reader(True, found.cut_out, depth_unit=1, white=found.white).capture(frames, 60, torch.device("cpu"))
    for index in range(len(capture)):
        camera, photo = capture.frame(index, 60)
        assert photo.pixels.shape == (3, camera.height, camera.width) and camera.intrinsics.isfinite().all()
        assert camera.intrinsics[:2].min() > 0 and frames[index].camera.camera_to_world.isfinite().all()


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_frames_or_one_message(tmp_path, name):
    (tmp_path / "images").mkdir()
    frames, random = [], Random(name)
    for number in range(3):
        Image.radial_gradient("L").resize((60, 40)).convert("RGB").save(tmp_path / f"images/frame_{number}.png")
        pose = np.eye(4) + number * np.eye(4, k=3)
        frames.append({"file_path": f"images/frame_{number}.png", "transform_matrix": pose.tolist()})
    meta = {"w": 60, "h": 40, "fl_x": 50, "fl_y": 50, "cx": 30, "cy": 20, "frames": frames}
    (tmp_path / "transforms.json").write_text(json.dumps(meta))
    FILES[name](tmp_path)
    read_all(tmp_path)
    sound, refused = (path := tmp_path / name).read_bytes(), 0
    for _ in range(ROUNDS):
        path.write_bytes(mutated(sound, path.suffix, random))
        try:
            read_all(tmp_path)
        except MVPError as error:
            assert "/" in str(error), "it names no file"
            refused += 1
    assert refused
