"""Every stage and interface in one run, on the GPU if there is one: python -m benchmarks --help"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import torch
import tyro

GPU_TESTS = ["pytest", "-q", "-k", "(cuda or triton) and not on_the_host"]


def _on_captures(captures: tuple[Path, ...]) -> list[list[object]]:
    first = captures[0]
    return [
        ["benchmarks.levels", first],
        ["benchmarks.levels", *captures, "--beside-the-cpu", "--long-side", 480],
        ["benchmarks.optimisation", first, "--seconds", 60],
        ["benchmarks.network"],
        *(["benchmarks.first_scene", "--views", 128, "--kernels", kernels] for kernels in (False, True)),
    ]


def main(checks: bool = False, captures: tuple[Path, ...] = ()) -> None:
    """Each part is a process of its own. Only the commands need nerfstudio, and they are left out without it.

    Args:
        checks: First run the tests that need a GPU.
        captures: With a GPU, run these in place of procedural scenes: the levels and ordinary optimisation on the
            first, and the GPU beside the CPU on all.
    """
    on_gpu = torch.cuda.is_available()
    if captures and not on_gpu:
        sys.exit("--captures needs a GPU. On a CPU, run benchmarks.captures.")
    name = torch.cuda.get_device_name() if on_gpu else "CPU"
    print(f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}", flush=True)
    names = "network", "stages", *["full_size"] * on_gpu, "training", *["commands"] * bool(find_spec("nerfstudio"))
    parts = [GPU_TESTS] * checks + (_on_captures(captures) if captures else [[f"benchmarks.{name}"] for name in names])
    sys.exit(any([subprocess.call([sys.executable, "-m", *map(str, part)]) for part in parts]))


if __name__ == "__main__":
    tyro.cli(main)
