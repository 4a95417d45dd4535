"""The tensors' names in files, which are the authors'. A network's state dict has these, and its code has ours."""

import re
from typing import Any

from torch import Tensor, nn

# Each pattern of ours is replaced in turn by the authors'.
STORED_AS = {
    r"^predictor\.(pyramid\.)?": "",
    r"^embedding\.linear": "image_tokenizer.1",
    r"^embedding\.norm": "image_tokenizer.2",
    r"^cue_embedding\.linear": "hint_tokenizer.1",
    r"^cue_embedding\.norm": "hint_tokenizer.2",
    r"^registers": "register_token_init",
    r"attention\.norm": "ln1",
    r"attention\.qkv": "attn.to_qkv",
    r"attention\.query_norm": "attn.q_norm",
    r"attention\.key_norm": "attn.k_norm",
    r"attention\.out": "attn.c_proj",
    r"mlp\.norm": "ln2",
    r"mlp\.widen": "mlp.c_fc",
    r"mlp\.narrow": "mlp.c_proj",
    r"^merge(\d)\.patches": r"merge_block\1",
    r"^merge(\d)\.registers": r"resize_block\1",
    r"^aggregation\.level(\d)\.norm": r"dpt_head.norm\1",
    r"^aggregation\.level(\d)\.project": r"dpt_head.scratch.layer\1_rn",
    r"^aggregation\.level(\d)\.join": r"dpt_head.scratch.refinenet\1.resConfUnit1",
    r"^aggregation\.level(\d)\.refine": r"dpt_head.scratch.refinenet\1.resConfUnit2",
    r"^aggregation\.level(\d)\.out": r"dpt_head.scratch.refinenet\1.out_conv",
    r"^aggregation\.out": "dpt_head.scratch.output_conv1",
    r"^head\.norm": "gaussian_decoder.0",
    r"^head\.linear": "gaussian_decoder.1",
}


def stored_name(name: str) -> str:
    for ours, theirs in STORED_AS.items():
        name = re.sub(ours, theirs, name)
    return name


def rename_for_storing(network: nn.Module, tensors: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A hook that follows `state_dict`."""
    for name in dict(network.named_parameters()):
        tensors[prefix + stored_name(name)] = tensors.pop(prefix + name)


def rename_for_loading(network: nn.Module, tensors: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A hook that comes before `load_state_dict`."""
    for name in dict(network.named_parameters()):
        if (stored := prefix + stored_name(name)) in tensors:
            tensors[prefix + name] = tensors.pop(stored)
