"""Finding out before the work starts whether a reconstruction fits in memory."""

from pathlib import Path

import torch

from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.settings import Settings
from mvp_nerfstudio.splat.compaction import survivor_count

# Bytes, from measured peaks and on the low side: a job that might fit is let through.
RAW_PER_PIXEL, ONE_VIEW_PER_PIXEL, PER_SURVIVOR = 124, 700, 300
# For each parameter: its float32, and the forms that the fast back ends derive from it.
PER_PARAMETER = 8
CGROUP = Path("/sys/fs/cgroup")


def available(device: torch.device) -> int:
    if device.type == "cuda":
        return (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    import psutil

    free = psutil.virtual_memory().available + psutil.swap_memory().free
    # In a container, the system reports the host's memory.
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        if (CGROUP / name).is_file() and (limit := (CGROUP / name).read_text().strip()).isdigit():
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


def check_room_for_weights(config: NetworkConfig, device: torch.device) -> None:
    """Before they are fetched. A system that runs out while they load kills the process, which nothing can catch."""
    with torch.device("meta"):
        wanted = PER_PARAMETER * sum(parameter.numel() for parameter in MVPNetwork(config).parameters())
    if wanted > (free := min(available(device), available(torch.device("cpu")))):
        raise MVPError(f"They need {wanted / 2**30:.1f} GiB of memory, and {max(free, 0) / 2**30:.1f} GiB is free.")


def needed(network: MVPNetwork, settings: Settings, views: int, pixels: int, *, raw: bool = False) -> int:
    """Beyond the weights, for `views` inputs of `pixels` each."""
    config = network.config
    first, second, third = (width / (config.patch_size * 2**level) ** 2 for level, width in enumerate(config.widths))
    # The photos, the features in bfloat16, and stage 3's tokens, queries, keys, values and output.
    per_pixel = 3 + 2 * (first + second) + 14 * third + network.predictor.bytes_per_pixel + RAW_PER_PIXEL * raw
    survivors = 0 if raw else min(views * pixels, survivor_count(settings.max_gaussians, views * pixels))
    return int(max(views * pixels * per_pixel + ONE_VIEW_PER_PIXEL * pixels, PER_SURVIVOR * survivors))


def check_memory(network: MVPNetwork, settings: Settings, views: int, pixels: int, *, raw: bool = False) -> None:
    device = network.device
    if (wanted := needed(network, settings, views, pixels, raw=raw)) > (free := available(device)):
        raise MVPError(
            f"{views} views of {pixels:,} pixels need at least {wanted / 2**30:.1f} GiB more memory on {device.type}, "
            f"and {max(free, 0) / 2**30:.1f} GiB is free. Lower num_views, input_resolution or max_gaussians."
        )
