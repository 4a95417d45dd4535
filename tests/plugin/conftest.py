import pytest

from tests.plugin.commands import train


@pytest.fixture(scope="session")
def trained(capture_dir, tmp_path_factory):
    options = "--max-num-iterations", 300, "--pipeline.model.max-gaussians", 20_000
    return train(capture_dir, tmp_path_factory.mktemp("run"), *options)
