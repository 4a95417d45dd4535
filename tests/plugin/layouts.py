"""The test capture, written again as other tools write theirs."""

import json
import math
import struct

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

OPENCV = np.array([1, -1, -1, 1])


def read_meta(folder):
    return json.loads((folder / "transforms.json").read_text())


def edit_transforms(folder, change):
    meta = read_meta(folder)
    change(meta)
    (folder / "transforms.json").write_text(json.dumps(meta))


def _taken(folder):
    meta = read_meta(folder)
    (folder / "transforms.json").unlink()
    return meta


def as_instant_ngp(folder):
    """Sizes as floats, a field of view alone, no camera model, and a frame whose photo was deleted."""
    meta = read_meta(folder)
    frames = [frame | {"file_path": "./" + frame["file_path"], "sharpness": 50.0} for frame in meta["frames"]]
    frames.insert(3, frames[0] | {"file_path": "./images/blurred.jpg"})
    angle = 2 * math.atan(meta["w"] / 2 / meta["fl_x"])
    written = {"camera_angle_x": angle, "w": float(meta["w"]), "h": float(meta["h"]), "k1": 0, "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(written))


def as_blender(folder):
    meta = _taken(folder)
    frames = [frame | {"file_path": "./" + frame["file_path"].removesuffix(".png")} for frame in meta["frames"]]
    angle, held_out = 2 * math.atan(meta["w"] / 2 / meta["fl_x"]), [frames[11], frames[22]]
    for split, part in {"train": [each for each in frames if each not in held_out], "test": held_out}.items():
        (folder / f"transforms_{split}.json").write_text(json.dumps({"camera_angle_x": angle, "frames": part}))


def as_long_lrm(folder):
    """The names run against the capture's order."""
    meta, frames = _taken(folder), []
    shared = {"fx": meta["fl_x"], "fy": meta["fl_y"], **{key: meta[key] for key in ("cx", "cy", "w", "h")}}
    for index, frame in enumerate(meta["frames"]):
        name = f"images/frame{1000 - 40 * index}.png"
        (folder / frame["file_path"]).rename(folder / name)
        frames.append(shared | {"file_path": name, "w2c": np.linalg.inv(frame["transform_matrix"] * OPENCV).tolist()})
    (folder / "opencv_cameras.json").write_text(json.dumps({"scene_name": "demo", "frames": frames}))


def _write_model(model, meta, frames, binary, points=True):
    """One camera an image, and the images in no order."""
    model.mkdir(parents=True)
    count, params = struct.pack("<Q", len(frames)), [meta[key] for key in ("fl_x", "fl_y", "cx", "cy")]
    cameras, images = ([count], [count]) if binary else (["# cameras\n"], ["# images\n"])
    for number, frame in enumerate(frames[::-1], start=1):
        to_camera, name = np.linalg.inv(frame["transform_matrix"] * OPENCV), frame["file_path"].removeprefix("images/")
        pose = [*np.roll(Rotation.from_matrix(to_camera[:3, :3]).as_quat(), 1), *to_camera[:3, 3]]
        features = number % 3
        if binary:
            cameras.append(struct.pack("<iiQQ4d", number, 1, meta["w"], meta["h"], *params))
            head = struct.pack("<I7dI", number, *pose, number) + name.encode() + b"\0"
            images.append(head + struct.pack("<Q", features) + struct.pack("<ddq", 1, 2, -1) * features)
        else:
            cameras.append(" ".join(map(str, [number, "PINHOLE", meta["w"], meta["h"], *params])) + "\n")
            images.append(" ".join(map(str, [number, *pose, number, name])) + "\n")
            images.append(("1 2 -1 " * features + "\n") * points)
    for stem, parts in (("cameras", cameras), ("images", images)):
        (model / f"{stem}.{'bin' if binary else 'txt'}").write_bytes(
            b"".join(parts) if binary else "".join(parts).encode()
        )


def as_colmap(folder, place="sparse/0", binary=True, points=True):
    meta = _taken(folder)
    for frame in meta["frames"]:
        name = frame["file_path"].replace("frame_", "vue é ")
        (folder / frame["file_path"]).rename(folder / name)
        frame["file_path"] = name
    _write_model(folder / place, meta, meta["frames"], binary, points)
    if place == "sparse/1":
        _write_model(folder / "sparse/0", meta, meta["frames"][:2], binary)


def as_llff(folder):
    meta, rows = _taken(folder), []
    for frame in meta["frames"]:
        right, up, back, centre = np.array(frame["transform_matrix"])[:3].T
        rows.append([*np.c_[-up, right, back, centre, [meta["h"], meta["w"], meta["fl_x"]]].ravel(), 0.1, 100])
    np.save(folder / "poses_bounds.npy", rows)


def as_record3d(folder):
    meta, poses = _taken(folder), []
    (export := folder / "EXR_RGBD" / "rgb").mkdir(parents=True)
    for number, frame in enumerate(meta["frames"]):
        # Pillow goes by a file's content, so the photos can stay lossless.
        (folder / frame["file_path"]).rename(export / f"{number}.jpg")
        pose = np.array(frame["transform_matrix"])
        poses.append([*Rotation.from_matrix(pose[:3, :3]).as_quat(), *pose[:3, 3]])
    k = [meta["fl_x"], 0, 0, 0, meta["fl_y"], 0, meta["cx"], meta["cy"], 1]
    export.with_name("metadata.json").write_text(json.dumps({"K": k, "w": meta["w"], "h": meta["h"], "poses": poses}))


def with_stale_transforms(folder):
    """as_colmap renames the photos."""
    stale = (folder / "transforms.json").read_text()
    as_colmap(folder)
    (folder / "transforms.json").write_text(stale)


def hide_a_box(folder, color):
    """Paint a box on each photo, and cover it exactly by a mask in masks/."""
    (folder / "masks").mkdir(exist_ok=True)
    for path in (folder / "images").iterdir():
        pixels = np.array(Image.open(path))
        mask = np.full(pixels.shape[:2], 255, np.uint8)
        pixels[71:, :53], mask[71:, :53] = color, 0
        Image.fromarray(pixels).save(path)
        Image.fromarray(mask).save(folder / "masks" / f"{path.name}.png")
