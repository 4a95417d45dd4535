"""A network to train from scratch."""

import math
from dataclasses import replace

import torch
from torch import nn

from mvp_nerfstudio.geometry.harmonics import C0
from mvp_nerfstudio.network import head
from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.network.model import MVPNetwork

# Where the Gaussians start, in the canonical frame. Left to itself the head would put them 250 away, too small and too
# faint to draw, where they get next to no gradient.
DISTANCE, SIZE, OPACITY_LOGIT = 1.5, 0.012, -1.0


def fresh_network(config: NetworkConfig, seed: int) -> MVPNetwork:
    """It has been trained on the least views and pixels that it can take. Training raises both."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        network = MVPNetwork(replace(config, trained_views=2, trained_side=config.stride))
        if config.aggregation and not config.stereo_hint:
            _aim_head(network)
    return network


def _aim_head(network: MVPNetwork) -> None:
    """The head has no bias. So the layer before it adds a constant pattern, which the head reads as these outputs."""
    distance, _, log_scales, quats, opacity = (outputs := torch.zeros(sum(head.FIELDS))).split(head.FIELDS)
    distance += math.log(DISTANCE / (head.MAX_DISTANCE - DISTANCE))
    log_scales += math.log(SIZE) - head.LOG_SCALE_OFFSET
    quats[0], opacity[0] = 1, OPACITY_LOGIT / C0 - head.OPACITY_OFFSET
    pattern = network.get_parameter("dpt_head.scratch.output_conv1.bias")
    pattern.copy_(1 - 2 * (torch.arange(len(pattern)) % 2))
    weight = nn.init.normal_(network.get_parameter("gaussian_decoder.1.weight"), std=0.1 / len(pattern) ** 0.5)
    weight += torch.outer(outputs.repeat(network.config.patch_size**2), pattern / len(pattern))
