"""The test capture, written again as other tools write theirs."""

import json
import math
import struct

import numpy as np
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


def _write_model(model, meta, frames, binary):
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
            images.append(" ".join(map(str, [number, *pose, number, name])) + "\n" + "1 2 -1 " * features + "\n")
    for stem, parts in (("cameras", cameras), ("images", images)):
        (model / f"{stem}.{'bin' if binary else 'txt'}").write_bytes(
            b"".join(parts) if binary else "".join(parts).encode()
        )


def as_colmap(folder, place="sparse/0", binary=True):
    meta = _taken(folder)
    for frame in meta["frames"]:
        name = frame["file_path"].replace("frame_", "vue é ")
        (folder / frame["file_path"]).rename(folder / name)
        frame["file_path"] = name
    _write_model(folder / place, meta, meta["frames"], binary)
    if place == "sparse/1":
        _write_model(folder / "sparse/0", meta, meta["frames"][:2], binary)
