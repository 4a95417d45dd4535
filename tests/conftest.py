import os
from importlib.util import find_spec

# No test reaches the real hub. Those of the download point their own processes at a mock.
os.environ["HF_HUB_OFFLINE"] = "1"
# Nor do they find what this machine has downloaded before.
os.environ["HF_HUB_CACHE"] = os.devnull
# Workers share the cores.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"

import pytest
from hypothesis import settings
from jaxtyping import install_import_hook

# Tensor shapes are checked at run time in these modules. Numba and Triton cannot compile a function that is checked.
CHECKED = {
    "geometry": "cameras gaussians rotations",
    "network": "aggregation attention embedding head paper positions prediction pyramid stages",
    "network.ops": "cpu cuda plain winograd",
    "stereo": "corrector depth evidence predictor sweep",
}
install_import_hook(
    [f"mvp_nerfstudio.{package}.{name}" for package, names in CHECKED.items() for name in names.split()],
    "beartype.beartype",
)

from mvp_nerfstudio import cli
from mvp_nerfstudio.network.config import PRESETS
from tests.helpers import golden_network

# Everything else runs where only the library's own dependencies are installed.
collect_ignore = [] if find_spec("nerfstudio") else ["plugin", "test_packaging.py"]

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


QUICK = ("geometry/", "capture/", "render/", "stereo/", "evaluation/", "plugin/test_captures")


def pytest_collection_modifyitems(items):
    # The longest test goes first, or one worker would end with it while the other idles.
    items.sort(key=lambda item: "test_packaging" not in item.nodeid)
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(QUICK):
            item.add_marker("quick")


@pytest.fixture(scope="session")
def paper_network():
    return golden_network(PRESETS["paper"])


@pytest.fixture(scope="session")
def narrow_network():
    return golden_network(PRESETS["narrow"])


@pytest.fixture(scope="session")
def capture_dir(tmp_path_factory):
    """24 frames, of which nerfstudio holds out 2."""
    path = tmp_path_factory.mktemp("captures") / "my scène [1]"
    cli.scene(path, frames=24, width=160, height=112)
    return path
