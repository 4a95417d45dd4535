import json
import os
import subprocess
import sys
from pathlib import Path

import torch
from PIL import Image

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.evaluation.protocol import evaluate
from mvp_nerfstudio.geometry.cameras import flip_opengl, stack
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.predictors import MVPNetwork
from tests import wall
from tests.hub import serving


def write_wall(folder):
    """15 training frames, and one between two of them that is held out."""
    folder.mkdir()
    cameras, frames = stack([*wall.capture().cameras, wall.cameras(29)[9]]), []
    for frame in range(16):
        pixels = Photo.of(wall.photograph(cameras[frame])).pixels
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(folder / f"{frame:02}.png")
        pose = flip_opengl(cameras.camera_to_world[frame])
        frames.append({"file_path": f"{frame:02}.png", "transform_matrix": pose.tolist()})
    names = [frame["file_path"] for frame in frames]
    meta = dict(zip(("fl_x", "fl_y", "cx", "cy"), cameras.intrinsics[0].tolist(), strict=True))
    meta |= {"train_filenames": names[:15], "val_filenames": names[15:], "test_filenames": names[15:]}
    (folder / "transforms.json").write_text(json.dumps(meta | {"w": wall.WIDTH, "h": wall.HEIGHT, "frames": frames}))
    return folder


def test_ns_train_downloads_tries_and_refines_the_released_weights_and_says_why(tmp_path):
    wall.network().save(file := tmp_path / "served.safetensors")
    command = [Path(sys.executable).with_name("ns-train"), "mvp", "--data", write_wall(tmp_path / "wall")]
    with serving(file, tmp_path / "cache") as hub:
        environment = os.environ | hub.environment | {"CUDA_VISIBLE_DEVICES": ""}
        command += ["--max-num-iterations", "40"]
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    summary = json.loads(next(tmp_path.glob("outputs/*/mvp/*/summary.json")).read_text())
    assert summary["weights"]["source"] == "released" and "neither saw" in summary["weights_reason"]
    assert summary["input_size"] == [128, 72] and summary["steps"] == 40 and summary["held_out"]["psnr"] > 30
    assert summary["weights_reason"] in run.stdout


def test_the_papers_protocol_feeds_the_network_what_a_run_does(tmp_path, monkeypatch):
    encode, fed = MVPNetwork.encode, []

    def noting(network, views, **options):
        fed.append(views)
        return encode(network, views, **options)

    monkeypatch.setattr(MVPNetwork, "encode", noting)
    monkeypatch.setattr("mvp_nerfstudio.evaluation.protocol.lpips", lambda *_: None)
    wall.network().save(file := tmp_path / "wall.safetensors")
    evaluate(write_wall(tmp_path / "wall"), [14], str(file), None, None, None)
    Job.plan(wall.capture(), MVPNetwork.from_pretrained(file, device="cpu"), num_views=15).predict()
    assert torch.equal(fed[0].pixels[:7].cpu(), fed[-1].pixels[1:8])
    torch.testing.assert_close(fed[0].cameras.intrinsics[:7].cpu(), fed[-1].cameras.intrinsics[1:8])
