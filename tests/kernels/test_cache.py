"""Each check is a process of its own, on a copy of the package, with one more kernel in it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mvp_nerfstudio

KERNEL = """
from mvp_nerfstudio.kernels.lanes import kernel
from mvp_nerfstudio.relay import VALUE

@kernel
def value():
    return VALUE
"""
CALL = "from mvp_nerfstudio.probe import value; print(value(), 'cached' if value.stats.cache_hits else 'compiled')"


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "*.safetensors")
    copy = shutil.copytree(Path(mvp_nerfstudio.__file__).parent, tmp_path / "mvp_nerfstudio", ignore=ignored)
    (copy / "probe.py").write_text(KERNEL)
    (copy / "relay.py").write_text("from mvp_nerfstudio.constant import VALUE")
    (copy / "constant.py").write_text("VALUE = 1")
    return copy


def called(package, **environment):
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | environment
    return subprocess.check_output([sys.executable, "-c", CALL], cwd=package.parent, env=environment, text=True)


def test_a_kernel_is_kept_until_a_constant_two_imports_away_changes(package):
    assert [called(package), called(package)] == ["1 compiled\n", "1 cached\n"]
    (package / "constant.py").write_text("VALUE = 22")
    assert called(package) == "22 compiled\n"


def test_kernels_run_where_nothing_can_be_written(package):
    # A file in a folder's place stops even the superuser.
    (blocked := package / "__pycache__").touch()
    output = called(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))
    assert output.endswith("1 compiled\n") and output.count("NUMBA_CACHE_DIR") == 1
