"""Numba's cache of compiled kernels, keyed on all the source that goes into them.

Numba itself watches only a kernel's own file, though it compiles in the constants and functions of others.
"""

import ast
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import caching

from mvp_nerfstudio.report import console

PACKAGE = Path(__file__).parents[1]


@cache
def _imported(file: Path) -> set[Path]:
    """The package's files that a file imports at its top level."""
    modules: list[str] = []
    for statement in ast.parse(file.read_bytes()).body:
        if isinstance(statement, ast.Import):
            modules += [each.name for each in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            modules += [statement.module, *(f"{statement.module}.{each.name}" for each in statement.names)]
    stems = [PACKAGE.parent.joinpath(*name.split(".")) for name in modules if name.startswith(f"{PACKAGE.name}.")]
    return {path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()}


@cache
def source_stamp(file: Path) -> str:
    """A hash of the file, and of all that it imports from the package, however indirectly."""
    found, waiting = set[Path](), {file}
    while waiting:
        found |= waiting
        waiting = {each for path in waiting for each in _imported(path)} - found
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(found))).hexdigest()


class _Stamped:
    _py_file: str

    def get_source_stamp(self) -> str:
        return source_stamp(Path(self._py_file))


class _InNumbaCacheDir(_Stamped, caching.UserProvidedCacheLocator):
    pass


class _BesideTheSource(_Stamped, caching.InTreeCacheLocator):
    pass


class _InTheHome(_Stamped, caching.UserWideCacheLocator):
    pass


class _Places(caching.CompileResultCacheImpl):
    _locator_classes = (_InNumbaCacheDir, _BesideTheSource, _InTheHome)


class _Cache(caching.FunctionCache):
    _impl_class = _Places


@cache
def _say_that_nothing_is_kept() -> None:
    console.print("No cache folder can be written, so each run compiles its kernels. NUMBA_CACHE_DIR names one.")


def compiled(**options: Any) -> Callable[[Any], Any]:
    """A decorator like `njit(cache=True)`."""

    def decorate(function: Any) -> Any:
        kernel = njit(nogil=True, error_model="numpy", **options)(function)
        try:
            kernel._cache = _Cache(function)
        except RuntimeError:
            _say_that_nothing_is_kept()
        return kernel

    return decorate
