"""Finding, reading and writing the network's weights."""

import hashlib
import json
import pickle
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.network.config import PRESETS, NetworkConfig
from mvp_nerfstudio.report import MVPError, console, one_line

REPOSITORY, FILENAME = "Gynjn/MVP", "mvp.pt"
PACKAGED = Path(__file__).with_name("packaged.safetensors")
FORMAT_VERSION = 1
HUB_TIMEOUT_SECONDS = 4
WAY_ON = "Delete the file and fetch it again, or choose other weights: auto, released, packaged or a path."


@dataclass(frozen=True)
class Origin:
    """Where a network's weights came from: "released", "packaged" or a path."""

    source: str
    path: Path

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()


def from_hub(repository: str, filename: str) -> Path:
    import huggingface_hub as hub

    path = hub.try_to_load_from_cache(repository, filename)
    if not isinstance(path, str):
        try:
            # The download retries a silent host for minutes. One short request finds out first.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, filename), timeout=HUB_TIMEOUT_SECONDS)
            console.print(f"Downloading {filename} of {repository} from Hugging Face.")
            path = hub.hf_hub_download(repository, filename)
        except Exception as error:  # The hub's HTTP client shares no base class with its own errors.
            cause = one_line(error)
            raise MVPError(f"{filename} of {repository} is not cached and could not be downloaded ({cause})") from error
    return Path(path)


def locate(source: str | Path) -> Origin:
    """Only "auto" ever falls back."""
    if source in ("auto", "released"):
        try:
            origin = Origin("released", from_hub(REPOSITORY, FILENAME))
        except MVPError as error:
            if source == "released":
                raise MVPError(f"{error}. Give the path of a copy, or use the packaged weights.") from error
            console.print(f"Using the packaged weights, which are not the paper's model, because {error}.")
            return Origin("packaged", PACKAGED)
        console.print(f"Using the authors' released weights: {origin.path}")
        return origin
    if source == "packaged":
        return Origin("packaged", PACKAGED)
    path = Path(source).expanduser().absolute()
    if not path.is_file():
        raise MVPError(f"There is no weights file at {path}. Weights are auto, released, packaged or a file's path.")
    return Origin(str(path), path)


def _read_safetensors(path: Path) -> tuple[NetworkConfig, dict[str, Tensor]]:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    if int(metadata.get("mvp_format", FORMAT_VERSION)) > FORMAT_VERSION:
        raise MVPError(f"{path} is in weights format {metadata['mvp_format']}. Upgrade mvp-nerfstudio to read it.")
    fields = json.loads(metadata.get("mvp_config", "{}"))
    config = NetworkConfig(**{name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()})  # type: ignore[arg-type]
    return config, safetensors.torch.load_file(path)


def read(path: Path) -> tuple[NetworkConfig, Mapping[str, object]]:
    """A safetensors file of ours, or a torch file of the paper's model: the released layout or a bare state dict."""
    try:
        if path.suffix == ".safetensors":
            return _read_safetensors(path)
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise MVPError(f"{path} holds more than tensors and plain values, so it was not loaded. {WAY_ON}") from error
    except (OSError, RuntimeError, ValueError, TypeError, EOFError, safetensors.SafetensorError) as error:
        raise MVPError(f"{path} is truncated or is not a weights file ({error}). {WAY_ON}") from error
    tensors = content.get("ema", content) if isinstance(content, Mapping) else content
    if not isinstance(tensors, Mapping):
        raise MVPError(f"{path} holds no state dict. {WAY_ON}")
    return PRESETS["paper"], tensors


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
