"""Reading and writing the network's weights."""

import json
import pickle
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.network.config import RELEASED, NetworkConfig
from mvp_nerfstudio.report import MVPError

FORMAT_VERSION = 1
WAY_ON = "Delete the file and fetch it again, or choose other weights: auto, released, packaged or a path."


def _read_safetensors(path: Path) -> tuple[NetworkConfig, dict[str, Tensor]]:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    if int(metadata.get("mvp_format", FORMAT_VERSION)) > FORMAT_VERSION:
        raise MVPError(f"{path} is in weights format {metadata['mvp_format']}. Upgrade mvp-nerfstudio to read it.")
    fields = json.loads(metadata["mvp_config"]) if "mvp_config" in metadata else asdict(RELEASED)
    config = NetworkConfig(**{name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()})  # type: ignore[arg-type]
    return config, safetensors.torch.load_file(path)


def _is_safetensors(path: Path) -> bool:
    """By content, since a hub's cache and a mirror name files as they like. Its JSON header follows a 64-bit length."""
    with path.open("rb") as file:
        return path.suffix == ".safetensors" or file.read(9)[8:] == b"{"


def read(path: Path) -> tuple[NetworkConfig, Mapping[str, object]]:
    """A safetensors file of ours, or a torch file of the paper's model: the released layout or a bare state dict."""
    try:
        if _is_safetensors(path):
            return _read_safetensors(path)
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise MVPError(f"{path} holds more than tensors and plain values, so it was not loaded. {WAY_ON}") from error
    except (OSError, RuntimeError, ValueError, TypeError, EOFError, safetensors.SafetensorError) as error:
        raise MVPError(f"{path} is truncated or is not a weights file ({error}). {WAY_ON}") from error
    tensors = content.get("ema", content) if isinstance(content, Mapping) else content
    if not isinstance(tensors, Mapping):
        raise MVPError(f"{path} holds no state dict. {WAY_ON}")
    return RELEASED, tensors


def checked(found: Mapping[str, object], expected: Mapping[str, Tensor], path: Path | str) -> dict[str, Tensor]:
    """Exactly the `expected` tensors, in float32. Others, such as a loss network's, are left out."""
    found = {re.sub(r"(^|(?<=\.))((module|_orig_mod)\.)+", "", str(name)): value for name, value in found.items()}
    tensors = {}
    for name, template in expected.items():
        tensor = found.get(name)
        if not isinstance(tensor, Tensor):
            raise MVPError(f"{path} lacks the tensor {name}. {WAY_ON}")
        if tensor.shape != template.shape:
            raise MVPError(f"{name} in {path} has shape {list(tensor.shape)}, not {list(template.shape)}. {WAY_ON}")
        # A copy, since one tensor of a mapped file would keep all of it in memory.
        tensors[name] = tensor.to(torch.float32, copy=True)
        if not tensors[name].sum().isfinite():
            raise MVPError(f"{name} in {path} is not finite. {WAY_ON}")
    return tensors


def write(path: Path, config: NetworkConfig, tensors: Mapping[str, Tensor]) -> None:
    if path.suffix != ".safetensors":
        raise MVPError(f"Weights are saved as safetensors, so {path} must end in .safetensors.")
    metadata = {"mvp_format": str(FORMAT_VERSION), "mvp_config": json.dumps(asdict(config))}
    with replacing(path) as file:
        file.write(safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()}, metadata))
