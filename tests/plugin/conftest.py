import shutil

import pytest

from tests.plugin.commands import train


@pytest.fixture(scope="session")
def trained(capture_dir, tmp_path_factory):
    """A run with no option but --data."""
    return train(capture_dir, tmp_path_factory.mktemp("run"))


@pytest.fixture
def copied(capture_dir, tmp_path):
    return shutil.copytree(capture_dir, tmp_path / "copy")
