import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from mvp_nerfstudio.capture.finding import find_scenes
from mvp_nerfstudio.capture.layouts import capture_name, has_poses, read_listing
from mvp_nerfstudio.capture.layouts.listing import read_frames
from mvp_nerfstudio.capture.reading import Reader
from mvp_nerfstudio.report import MVPError
from tests.plugin.layouts import as_colmap, as_llff

pycolmap = pytest.importorskip("pycolmap")

MODELS = [name for name in pycolmap.CameraModelId.__members__ if name not in ("INVALID", "EQUIRECTANGULAR")]


def two_ramps(folder):
    """Photos whose red and green are each pixel's column and row."""
    (folder / "images").mkdir(parents=True)
    rows, columns = np.mgrid[:60, :90]
    for name in "12":
        Image.fromarray(np.dstack([columns, rows, rows]).astype(np.uint8)).save(folder / f"images/{name}.png")


def written_by_pycolmap(folder, camera, form="write_binary"):
    two_ramps(folder)
    model = pycolmap.Reconstruction()
    model.add_camera_with_trivial_rig(camera)
    for number in (1, 2):
        image = pycolmap.Image(name=f"{number}.png", camera_id=camera.camera_id, image_id=number)
        model.add_image_with_trivial_frame(
            image, pycolmap.Rigid3d(pycolmap.Rotation3d(), np.array([1.0 - number, 0, 0]))
        )
    (folder / "sparse/0").mkdir(parents=True)
    getattr(model, form)(folder / "sparse/0")


def listed(folder, shared, own=()):
    two_ramps(folder)
    poses = [np.c_[np.diag([1, -1, -1]), [x, 0, 0]].tolist() for x in (0, 1)]
    frames = [{"file_path": f"images/{n + 1}.png", "transform_matrix": pose} for n, pose in enumerate(poses)]
    frames[0].update(own)
    (folder / "transforms.json").write_text(json.dumps(shared | {"frames": frames}))


def rays_and_sources(folder):
    """Each undistorted pixel's ray, and where in the photo it was taken from."""
    capture = Reader().capture(read_frames(read_listing(folder)), 90, torch.device("cpu"))
    camera, photo = capture.frame(0, 90)
    return camera.rays().flatten(0, 1).double().numpy(), photo.pixels[:2].flatten(1).T.numpy() + 0.5


@pytest.mark.parametrize("form", ["write_binary", "write_text"])
@pytest.mark.parametrize("model", MODELS)
def test_every_colmap_lens_is_undistorted_as_colmap_projects(tmp_path, model, form):
    camera = pycolmap.Camera.create_from_model_name(1, model, 70.0, 90, 60)
    values, extra = camera.params.copy(), camera.extra_params_idxs()
    values[camera.principal_point_idxs()] += [2, -1]
    values[camera.focal_length_idxs()[-1]] += 3
    values[extra] += {"FOV": 0.9, "EUCM": 0.4}.get(model, 0.15) * (-0.6) ** np.arange(len(extra))
    camera.params = values
    written_by_pycolmap(tmp_path, camera, form)
    rays, sources = rays_and_sources(tmp_path)
    assert np.abs(camera.img_from_cam(rays) - sources).max() < 0.6


def test_a_colmap_panorama_is_refused_as_one(tmp_path):
    written_by_pycolmap(tmp_path, pycolmap.Camera.create_from_model_name(1, "EQUIRECTANGULAR", 70.0, 90, 60))
    with pytest.raises(MVPError, match="cuts panoramas"):
        rays_and_sources(tmp_path)


def test_an_ftheta_lens_gives_each_pixel_the_angle_of_its_polynomial(tmp_path):
    terms = [0, 0.016, 2e-5, 1e-6, -1e-8]
    listed(tmp_path, {f"ftheta_p{power}": term for power, term in enumerate(terms)} | {"w": 90, "h": 60, "fl_x": 9})
    rays, sources = rays_and_sources(tmp_path)
    angles = np.polynomial.polynomial.polyval(np.linalg.norm(sources - [45, 30], axis=1), terms)
    assert np.abs(angles - np.arctan(np.linalg.norm(rays[:, :2], axis=1))).max() < 0.02


@pytest.mark.parametrize("own", [{"fl_x": 45}, {"camera_angle_x": np.pi / 2}, {"x_fov": 90}, {"fl_y": 45}])
def test_a_frames_own_focal_length_replaces_the_shared_on_both_axes(tmp_path, own):
    listed(tmp_path, {"fl_x": 70, "fl_y": 72}, own)
    focals = [focal for frame in read_frames(read_listing(tmp_path)) for focal in frame.camera.intrinsics[:2].tolist()]
    assert focals == pytest.approx([45, 45, 70, 72])


@pytest.mark.parametrize("given", ["", "dense/0", "dense/0/sparse", "dense/0/sparse/0", "dense/0/sparse/0/images.bin"])
def test_any_level_of_a_colmap_project_opens_it_under_its_name(capture_dir, tmp_path, given):
    as_colmap(shutil.copytree(capture_dir, tmp_path / "office/dense/0"))
    path = tmp_path / "office" / given
    assert len(read_frames(read_listing(path))) == 24 and capture_name(path) == "office"


def test_a_scene_of_dl3dvs_benchmark_counts_once(tmp_path):
    for twin in ("nerfstudio", "gaussian_splat"):
        listed(tmp_path / "ab12" / twin, {"fl_x": 70})
    (scene,) = find_scenes(tmp_path)
    assert scene == tmp_path / "ab12/nerfstudio" and capture_name(scene) == "ab12"


def test_an_archive_is_to_be_unpacked(tmp_path):
    (path := tmp_path / "scene.zip").touch()
    with pytest.raises(MVPError, match="Unpack it"):
        read_listing(path)
    assert not has_poses(path)


def test_llffs_poses_are_not_paired_with_another_number_of_photos(capture_dir, tmp_path):
    as_llff(folder := shutil.copytree(capture_dir, tmp_path / "copy"))
    (folder / "images/frame_00004.png").unlink()
    with pytest.raises(MVPError, match="24 poses for 23 photos"):
        read_listing(folder)
