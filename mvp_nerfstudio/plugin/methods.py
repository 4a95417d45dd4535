"""The method specifications behind the `nerfstudio.method_configs` entry points."""

from nerfstudio.plugins.types import MethodSpecification

from mvp_nerfstudio.plugin.network_trainer import NetworkTrainerConfig
from mvp_nerfstudio.plugin.trainer import MVPTrainerConfig

mvp = MethodSpecification(
    config=MVPTrainerConfig(),
    description="Multi-view Pyramid Transformer: predicts a Gaussian splat in one pass, then refines it briefly.",
)
mvp_network = MethodSpecification(
    config=NetworkTrainerConfig(),
    description="Trains or fine-tunes the Multi-view Pyramid Transformer itself, on captures or procedural scenes.",
)
