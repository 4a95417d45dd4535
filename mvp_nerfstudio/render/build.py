"""Building gsplat's kernels, once a machine. gsplat does that by itself on import, if it finds nvcc."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
import torch

from mvp_nerfstudio.report import progress

# A compiler has been seen to take 3.3 GiB.
BYTES_PER_JOB = 4 * 2**30


def _find_compiler() -> None:
    """pip's nvcc comes first, since it was chosen to match torch. ninja lies beside this Python."""
    folders = [os.environ.get("PATH", ""), str(Path(sys.executable).parent)]
    major = (torch.version.cuda or "").split(".")[0]
    home = Path(sysconfig.get_path("purelib")) / "nvidia" / f"cu{major}"
    if (home / "bin" / "nvcc").exists():
        folders.insert(0, str(home / "bin"))
        os.environ["CUDA_HOME"] = str(home)
        # The linker looks for this name, which a wheel cannot hold.
        with suppress(OSError):
            (home / "lib" / "libcudart.so").symlink_to(f"libcudart.so.{major}")
    os.environ["PATH"] = os.pathsep.join(folders)


def load_gsplat(*, again: bool = False) -> Any:
    """The compiled extension, or None without nvcc. A build that has failed is not tried `again` unasked."""
    _find_compiler()
    jobs = min(os.cpu_count() or 1, psutil.virtual_memory().available // BYTES_PER_JOB)
    os.environ.setdefault("MAX_JOBS", str(max(jobs, 1)))
    import gsplat
    from torch.utils.cpp_extension import _get_build_directory

    sources = sum(path.suffix in (".cu", ".cpp") for path in Path(gsplat.__file__).parent.glob("cuda/csrc/*"))
    folder = Path(_get_build_directory("gsplat_cuda", verbose=False))
    failed, tools = folder.with_name("gsplat_cuda.failed"), f"{torch.__version__} {shutil.which('nvcc')}"
    if not again and failed.exists() and failed.read_text() == tools:
        raise RuntimeError("its build failed before, and ns-mvp prepare tries again")
    failed.unlink(missing_ok=True)
    with ThreadPoolExecutor(1) as worker:
        loading = worker.submit(import_module, "gsplat.cuda._backend")

        def compiled() -> Iterator[int]:
            while wait([loading], timeout=1).not_done:
                yield len(list(folder.glob("*.o")))

        if wait([loading], timeout=3).not_done and shutil.which("nvcc") and not (folder / "gsplat_cuda.so").exists():
            for _ in progress(compiled(), "Compiling gsplat's kernels, once for this machine", sources, int):
                pass
        if isinstance(loading.exception(), RuntimeError):
            failed.write_text(tools)
        return loading.result()._C
