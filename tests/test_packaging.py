import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_runs_the_main_job_outside_the_checkout(capture_dir, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "mvp_nerfstudio", source / "mvp_nerfstudio", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", site, source], check=True)
    shutil.rmtree(source)

    train = [
        sys.executable,
        "-m",
        "nerfstudio.scripts.train",
        "mvp",
        "--data",
        capture_dir,
        "--max-num-iterations",
        "5",
    ]
    subprocess.run(train, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": ""}, check=True)
    assert list(tmp_path.glob("outputs/*/mvp/*/nerfstudio_models/step-000000005.ckpt"))
    # The installed copy's kernels are the ones that ran, and they are cached for the next run.
    assert list(site.glob("mvp_nerfstudio/render/kernels/__pycache__/*.nbi"))
