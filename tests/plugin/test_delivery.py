"""What a run gives besides nerfstudio's .ply."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import trimesh
from PIL import Image

from mvp_nerfstudio import cli, load_splat
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.cameras import Cameras, flip_opengl
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training.procedural import Scene
from tests.helpers import read_ply, read_splat
from tests.plugin.commands import checkpoint, evaluate, picture, run, train
from tests.plugin.layouts import as_blender, as_long_lrm, read_meta


def cameras_of(capture_dir):
    meta = read_meta(capture_dir)
    poses = flip_opengl(torch.tensor([frame["transform_matrix"] for frame in meta["frames"]]))
    intrinsics = torch.tensor([meta[key] for key in ("fl_x", "fl_y", "cx", "cy")]).expand(len(poses), 4)
    return Cameras(intrinsics, poses, meta["h"], meta["w"])


def held_out_psnr(splat, capture_dir):
    photos = {index: picture(capture_dir / "images" / f"frame_{index + 1:05d}.png") for index in (11, 22)}
    return np.mean(
        [psnr(render(splat, cameras_of(capture_dir)[index]).over(0.0), photo) for index, photo in photos.items()]
    )


@pytest.fixture(scope="module")
def in_the_run(trained):
    return evaluate(trained[0])["psnr"]


@pytest.mark.parametrize(("suffix", "tolerance"), [("ply", 0.05), ("spz", 0.3), ("SOG", 0.3)])
def test_each_format_scores_as_the_run_does(trained, capture_dir, tmp_path, in_the_run, suffix, tolerance):
    path = tmp_path / f"splat.{suffix}"
    cli.export(load_config=trained[0], output=path, coordinates="capture")
    assert held_out_psnr(read_splat(path), capture_dir) == pytest.approx(in_the_run, abs=tolerance)


def test_a_budget_is_kept(trained, capture_dir, tmp_path, in_the_run):
    cli.export(load_config=trained[0].parent, output=tmp_path / "a.ply", max_gaussians=10_000, coordinates="capture")
    splat = read_ply(tmp_path / "a.ply")
    assert 9000 < len(splat) <= 10_000 and held_out_psnr(splat, capture_dir) > in_the_run - 3


def test_the_default_export_is_level_and_centred_and_needs_no_nerfstudio(trained, tmp_path):
    script = "import sys; sys.modules['nerfstudio'] = None; from mvp_nerfstudio.cli import main; main()"
    words = "export", "--load-config", trained[0], "--output", tmp_path / "a.ply"
    subprocess.run([sys.executable, "-c", script, *words], check=True)
    in_capture, in_file = load_splat(trained[0]).means, read_ply(tmp_path / "a.ply").means
    near = in_capture.norm(dim=1) < 5
    # The capture's z is up, and its cameras look at (0, 0, 0.35).
    change = torch.linalg.lstsq(F.pad(in_capture[near], (0, 1), value=1), in_file[near]).solution
    assert F.normalize(change[2], dim=0)[1] < -np.cos(np.radians(1))
    assert (torch.tensor([0, 0, 0.35, 1]) @ change).norm() < 0.2 * change[2].norm()


def test_a_run_whose_poses_do_not_fit_is_exported_only_by_force(trained, tmp_path, capsys):
    config = shutil.copytree(trained[0].parent, tmp_path / "run") / "config.yml"
    content = torch.load(checkpoint(config))
    content["pipeline"]["record"]["poses"] |= {"misfit": True, "doubt": "The poses do not fit the photos."}
    torch.save(content, checkpoint(config))
    with pytest.raises(MVPError, match=r"do not fit the photos.*--force"):
        cli.export(load_config=config, output=tmp_path / "a.ply")
    assert not (tmp_path / "a.ply").exists()
    cli.export(load_config=config, output=tmp_path / "a.ply", force=True)
    assert (tmp_path / "a.ply").exists() and "do not fit" in capsys.readouterr().out


def test_an_unknown_format_or_a_file_that_is_no_config_is_refused(trained):
    given = trained[0].with_name("summary.json")
    assert "could not be opened" in run("ns-mvp", "export", "--load-config", given, "--output", "a.ply", status=1)
    assert ".ply, .spz, .sog" in run("ns-mvp", "export", "--load-config", trained[0], "--output", "a.obj", status=1)


def test_tsdf_gives_a_textured_mesh_of_the_scene(trained, capture_dir, tmp_path):
    options = "--resolution", 64, "--downscale-factor", 1, "--unwrap-method", "custom", "--target-num-faces", 2000
    run("ns-export", "tsdf", "--load-config", trained[0], "--output-dir", tmp_path, *options)
    to_run = json.loads((trained[0].parent / "frames.json").read_text())["metadata"]["capture_to_run"]
    vertices = torch.tensor(trimesh.load(tmp_path / "tsdf_mesh.ply").vertices).float()
    camera = cameras_of(capture_dir)[5]
    seen = Similarity.restored(to_run).points(camera.unproject(Scene().depth(camera))[::4, ::4].flatten(0, 1))
    assert torch.cdist(seen[seen.abs().amax(1) < 0.9], vertices).amin(1).median() < 2 / 64
    assert picture(tmp_path / "material_0.png").std() > 0.05


def test_the_contact_sheet_has_photo_render_and_depth_of_held_out_frames(trained, capture_dir):
    photos, renders, depths = picture(trained[0].parent / "contact_sheet.jpg").chunk(3, dim=2)
    held_out = torch.cat([picture(capture_dir / "images" / f"frame_{number:05d}.png") for number in (12, 23)], dim=1)
    assert psnr(photos, held_out) > 28 and psnr(renders, photos) > 25 > psnr(depths, photos)


def test_lpips_is_left_out_with_a_line_when_its_weights_cannot_be_had(trained, tmp_path):
    output = run("ns-eval", "--load-config", trained[0], cwd=tmp_path)
    assert (
        output.count("LPIPS is left out") == 1
        and "lpips" not in json.loads((tmp_path / "output.json").read_text())["results"]
    )


def test_an_object_on_its_own_gets_no_background(copied, tmp_path):
    cameras, alphas = cameras_of(copied), []
    for index, path in enumerate(sorted((copied / "images").iterdir())):
        # A ball painted by position. Nothing stands before it, so every photo's outline is of the same solid.
        rays, eye = F.normalize(cameras[index].rays(), dim=-1), cameras[index].centres - torch.tensor([0, 0, 0.35])
        along = -rays @ eye
        half_chord_squared = 0.9**2 - (eye @ eye - along**2)
        points = eye + rays * (along - half_chord_squared.clamp_min(0).sqrt())[..., None]
        alphas.append(half_chord_squared > 0)
        paint = 0.5 + 0.25 * (11 * points).sin() + 0.2 * (17 * points.roll(1, -1)).cos()
        image = Image.fromarray((255 * torch.cat([paint, alphas[-1][..., None]], dim=-1)).byte().numpy())
        image.save(path)
    as_blender(copied)
    config, _ = train(copied, tmp_path, "--max-num-iterations", 200, "--pipeline.model.max-gaussians", 10_000)
    run("ns-mvp", "export", "--load-config", config, "--output", tmp_path / "a.ply", "--coordinates", "capture")
    assert (render(read_ply(tmp_path / "a.ply"), cameras[11]).accumulation - alphas[11].float()).abs().mean() < 0.02
    assert evaluate(config)["psnr"] > 24


def test_the_papers_protocol_prints_its_table(copied, tmp_path):
    as_long_lrm(copied)
    shutil.copytree(copied, tmp_path / "scenes" / "a")
    (tmp_path / "inputs.json").write_text(json.dumps([{"scene_name": "demo", "fold_8_kmeans_4_input": [2, 1, 3, 4]}]))
    common = "ns-mvp", "evaluate", "scenes", "--weights", "packaged", "--size", 128, 96
    output = run(*common, "--views", 4, 16, 32, "--output", "spread.json", cwd=tmp_path)
    run(*common, "--views", 4, "--inputs", "inputs.json", "--output", "bunched.json", cwd=tmp_path)
    spread, bunched = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("spread", "bunched"))
    scores = [each["scenes/a"]["psnr"] for each in (bunched["4"], spread["16"])]
    assert scores[0] + 2 < scores[1] and "left out at 32 views" in output
    assert output.splitlines()[-2].split()[:3] == ["16", "1", f"{scores[1]:.2f}"]


def test_prepare_says_where_the_work_will_run():
    assert f"The network runs on {default_device()}" in run("ns-mvp", "prepare")
