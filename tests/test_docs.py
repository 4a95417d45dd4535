import re
from pathlib import Path

import pytest

from mvp_nerfstudio import cli

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(("page", "written"), [("python.md", "splat.ply"), ("training.md", "network.safetensors")])
def test_a_pages_python_examples_run_in_order(page, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli.scene(tmp_path / "scene", frames=12, width=96, height=64)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)), {})
    assert (tmp_path / written).stat().st_size > 100_000
