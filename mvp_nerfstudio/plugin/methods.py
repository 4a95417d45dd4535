"""The method specifications behind the `nerfstudio.method_configs` entry points."""

from nerfstudio.plugins.types import MethodSpecification

from mvp_nerfstudio.plugin.network_trainer import NetworkTrainerConfig
from mvp_nerfstudio.plugin.trainer import MVPTrainerConfig

DESCRIPTION = """Multi-view Pyramid Transformer: predicts a Gaussian splat in one pass, then refines it.

Most runs need only these options:

--data PATH: the capture.

--quality preview|default|best: 300 photos take two CPU cores about 1 minute at preview and 3 at default.
best does about four times the work of default.

--pipeline.model.max-gaussians N: a limit on the splat's size.

--pipeline.model.match-exposure False: leave exposure changes in, as published scores do."""

mvp = MethodSpecification(
    config=MVPTrainerConfig(),
    description=DESCRIPTION,
)
mvp_network = MethodSpecification(
    config=NetworkTrainerConfig(),
    description="Trains or fine-tunes the Multi-view Pyramid Transformer itself, on captures or procedural scenes.",
)
