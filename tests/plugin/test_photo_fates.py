"""Each photo is used, held out or named, and nothing that a mask hides gets into a run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from nerfstudio.cameras.camera_utils import fisheye624_project
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from PIL import Image

from mvp_nerfstudio.plugin.datamanager import MVPDataManagerConfig
from mvp_nerfstudio.plugin.parser import CaptureParserConfig, adapted
from tests.plugin.commands import checkpoint, summary, train
from tests.plugin.layouts import as_colmap, edit_transforms, hide_a_box


def manager(data, parser=None, test_mode="val", **options):
    return MVPDataManagerConfig(data=data, dataparser=parser or CaptureParserConfig(), **options).setup(
        test_mode=test_mode
    )


def names(*numbers):
    return [f"images/frame_{number:05d}.png" for number in numbers]


def misplace(meta):
    """Frames 3, 7 and the held-out 12 trade poses, and frame 18 flies off."""
    poses = [frame["transform_matrix"] for frame in meta["frames"]]
    for frame, other in ((2, 6), (6, 11), (11, 2)):
        meta["frames"][frame]["transform_matrix"] = poses[other]
    poses[17][0][3] += 1e6


def test_a_spoilt_capture_is_read_as_one_without_its_bad_frames(copied, capsys):
    edit_transforms(copied, misplace)
    found = manager(copied)
    assert found.account()["left_out"] == names(3, 7, 12, 18) and not found.surveyed[1].misfit
    said = capsys.readouterr().out
    assert all(name in said for name in names(3, 7, 12, 18))
    assert found.eval_dataset.image_filenames == [copied / name for name in names(23)]
    # The run's frame is fitted to the others, so they fill it.
    assert found.train_dataset.capture.poses[:, :3, 3].abs().max() == pytest.approx(1, abs=0.2)
    assert manager(copied, leave_out_misfits=False).account()["used"] == 22


def test_photos_without_poses_are_counted_and_named(copied, capsys):
    edit_transforms(copied, lambda meta: meta.update(frames=meta["frames"][:3]))
    account = manager(copied).account()
    assert [account[key] for key in ("found", "posed", "used", "held_out")] == [24, 3, 3, 0]
    assert account["unposed"] == names(*range(4, 25)) and "21 of 24 photos have no pose" in capsys.readouterr().out


@pytest.mark.parametrize("folder", ["masks", "mine"])
def test_nerfstudios_colmap_parser_finds_the_model_and_the_masks(copied, folder):
    as_colmap(copied)
    hide_a_box(copied, (255, 0, 255))
    (copied / "masks").rename(copied / folder)
    parser = adapted(ColmapDataParserConfig(masks_path=Path(folder)))
    mask = manager(copied, parser).train_dataset.capture.frame(0, 960)[1].mask
    assert not mask[71:, :53].any() and mask.sum() == 160 * 112 - 41 * 53


def test_arias_lens_is_undistorted_as_nerfstudio_projects_it_also_from_a_runs_record(copied, tmp_path):
    values = [0.3, -0.1, 0.05, 0.02, -0.01, 0.003, 0.01, -0.02, 0.015, -0.005, -0.01, 0.004]
    edit_transforms(copied, lambda meta: meta.update(camera_model="FISHEYE624", distortion_params=values))
    rows, columns = np.mgrid[:112, :160]
    Image.fromarray(np.dstack([columns, rows, rows]).astype(np.uint8)).save(copied / names(1)[0])
    manager(copied, leave_out_misfits=False).store_frames(tmp_path)
    meta = json.loads((copied / "transforms.json").read_text())
    (copied / "transforms.json").unlink()
    camera, photo = manager(copied, test_mode="test", run_dir=tmp_path).train_dataset.capture.frame(0, 960)
    lens = torch.tensor([[*(meta[key] for key in ("fl_x", "fl_y", "cx", "cy")), *values]])
    source = fisheye624_project((camera.rays() @ camera.rotations).view(1, -1, 3), lens).view(112, 160, 2)
    assert (photo.pixels[:2].permute(1, 2, 0) + 0.5 - source).abs().max() < 0.6


def test_runs_are_the_same_whatever_the_masks_hide_and_account_for_every_photo(copied, tmp_path):
    edit_transforms(copied, misplace)
    shutil.copy(copied / names(1)[0], copied / "images/extra.png")
    options, runs = ["--pipeline.model.max-gaussians", 4000, "--pipeline.datamanager.num-views", 8], []
    for name, color in (("a", (255, 0, 255)), ("b", (0, 255, 0))):
        hide_a_box(copied, color)
        (tmp_path / name).mkdir()
        config, output = train(copied, tmp_path / name, *options, "--max-num-iterations", 20)
        thumbnails = manager(copied, test_mode="test", run_dir=config.parent).train_dataset
        thumbnails.serve_previews()
        splat = torch.load(checkpoint(config), weights_only=True)["pipeline"]["splat"]
        runs.append(([*splat.values(), thumbnails[0]["image"]], (config.parent / "contact_sheet.jpg").read_bytes()))
    assert all(map(torch.equal, runs[0][0], runs[1][0], strict=True)) and runs[0][1] == runs[1][1]
    assert "25 found, 24 posed, 19 used, 1 held out, 4 left out for their poses" in output
    assert summary(config)["photos"]["left_out"] == names(3, 7, 12, 18) and summary(config)["held_out"]["psnr"] > 16
