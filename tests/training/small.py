"""A network and a recipe that train in a fraction of a second a step."""

from dataclasses import replace

import torch

from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.training.loop import Training
from mvp_nerfstudio.training.recipes import Recipe
from mvp_nerfstudio.training.sampling import Procedural
from mvp_nerfstudio.training.start import fresh_network

CONFIG = NetworkConfig(widths=(64, 64, 128), depths=(1, 2, 2), fusion_width=32)
RECIPE = Recipe(
    steps=4,
    batch_size=1,
    learning_rate=1e-3,
    warmup_steps=1,
    input_views=(5,),
    target_views=(3,),
    image_size=(56, 40),
    perceptual="none",
    precision="float32",
)
SOURCE = Procedural(torch.device("cpu"))


def training(config=CONFIG, **changes):
    return Training(fresh_network(config, seed=0), replace(RECIPE, **changes))


class Repeating:
    def __init__(self, example):
        self.example = example

    def sample(self, recipe, seed, number):
        return self.example


def gradients(run, source=SOURCE):
    next(run.run(source))
    return {name: parameter.grad for name, parameter in run.network.named_parameters()}
