import os
from importlib.util import find_spec

# No test reaches the real hub. Those of the download point their own processes at a mock.
os.environ["HF_HUB_OFFLINE"] = "1"
# Nor do they find what this machine has downloaded before.
os.environ["HF_HUB_CACHE"] = os.devnull

import pytest
from hypothesis import settings

from mvp_nerfstudio import cli
from mvp_nerfstudio.network.config import PRESETS
from tests.helpers import golden_network

# Everything else runs where only the library's own dependencies are installed.
collect_ignore = [] if find_spec("nerfstudio") else ["plugin", "test_packaging.py"]

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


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
