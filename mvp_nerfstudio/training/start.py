"""A network to train from scratch."""

import math
from dataclasses import replace

import torch
from torch import nn

from mvp_nerfstudio.geometry.harmonics import C0
from mvp_nerfstudio.network import head
from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.network.paper import PaperPredictor
from mvp_nerfstudio.predictors import MVPNetwork

# Where the Gaussians start, in the canonical frame. Left to itself the head would put them 250 away, too small and too
# faint to draw, where they get next to no gradient.
DISTANCE, SIZE, OPACITY_LOGIT = 1.5, 0.012, -1.0
# A fresh MLP's hidden units average 0.1. Times this, that outweighs the rest of a token as the aggregation's bias does.
PATTERN_GAIN = 100


def fresh_network(config: NetworkConfig, seed: int) -> MVPNetwork:
    """It has been trained on the least views and pixels that it can take. Training raises both."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        network = MVPNetwork(replace(config, trained_views=2, trained_side=config.stride))
        if isinstance(network.predictor, PaperPredictor):
            _aim_head(network.predictor)
    return network


def _aim_head(predictor: PaperPredictor) -> None:
    """The head has no bias. So the layer before it adds a constant pattern, which the head reads as these outputs."""
    distance, _, log_scales, quats, opacity = (outputs := torch.zeros(sum(head.FIELDS))).split(head.FIELDS)
    distance += math.log(DISTANCE / (head.MAX_DISTANCE - DISTANCE))
    log_scales += math.log(SIZE) - head.LOG_SCALE_OFFSET
    quats[0], opacity[0] = 1, OPACITY_LOGIT / C0 - head.OPACITY_OFFSET
    width, side = predictor.pyramid.output_size
    pattern = 1.0 - 2 * (torch.arange(width) % 2)
    if (aggregation := predictor.pyramid.aggregation) is not None:
        aggregation.get_parameter("out.bias").copy_(pattern)
    else:
        # The blocks have no bias either, but the mean of the last MLP's hidden units is nearly constant.
        last = predictor.pyramid.stage3[-1].get_parameter("mlp.narrow.weight")
        last.add_(pattern[:, None] * PATTERN_GAIN / last.shape[1])
    weight = nn.init.normal_(predictor.head.linear.weight, std=0.1 / width**0.5)
    weight += torch.outer(outputs.repeat(side**2), pattern / width)
