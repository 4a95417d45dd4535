"""Procedural scenes with exact depth, ray traced in torch on any device."""

from mvp_nerfstudio.training.procedural.layouts import Kind
from mvp_nerfstudio.training.procedural.scene import Scene
from mvp_nerfstudio.training.procedural.walks import orbit

__all__ = ["Kind", "Scene", "orbit"]
