"""Multi-view Pyramid Transformer: posed photos in, a Gaussian splat out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mvp_nerfstudio.predictors import MVPNetwork
    from mvp_nerfstudio.reconstruction import reconstruct

__all__ = ["MVPNetwork", "reconstruct"]

_HOMES = {"MVPNetwork": "predictors", "reconstruct": "reconstruction"}


def __getattr__(name: str) -> Any:
    # Every nerfstudio command imports this package, whichever method it runs, so nothing is loaded up front.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
