"""Every stage and interface in one run, on the GPU if there is one: python -m benchmarks --help"""

import subprocess
import sys
from importlib.util import find_spec

import torch
import tyro


def main(checks: bool = False) -> None:
    """Each part is a process of its own. Only the commands need nerfstudio, and they are left out without it.

    Args:
        checks: First run the tests that need a GPU.
    """
    on_gpu = torch.cuda.is_available()
    name = torch.cuda.get_device_name() if on_gpu else "CPU"
    print(
        f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}",
        flush=True,
    )
    parts = [["pytest", "-q", "-k", "(cuda or triton) and not on_the_host"]] * checks
    parts += [[f"benchmarks.{name}"] for name in ("network", "stages", *["full_size"] * on_gpu, "training")]
    parts += [["benchmarks.commands"]] * bool(find_spec("nerfstudio"))
    sys.exit(any([subprocess.call([sys.executable, "-m", *part]) for part in parts]))


if __name__ == "__main__":
    tyro.cli(main)
