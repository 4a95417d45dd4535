"""Multi-view Pyramid Transformer: a video or photos in, a Gaussian splat out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mvp_nerfstudio.geometry.aiming import look_at
    from mvp_nerfstudio.plugin.export import load_splat
    from mvp_nerfstudio.predictors import MVPNetwork
    from mvp_nerfstudio.reconstruction import reconstruct
    from mvp_nerfstudio.splat.publishing import Box

__all__ = ["Box", "MVPNetwork", "load_splat", "look_at", "reconstruct"]

_HOMES = {
    "Box": "splat.publishing",
    "MVPNetwork": "predictors",
    "load_splat": "plugin.export",
    "look_at": "geometry.aiming",
    "reconstruct": "reconstruction",
}


def __getattr__(name: str) -> Any:
    # Every nerfstudio command imports this package, whichever method it runs, so nothing is loaded up front.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
