"""The loss of one view set, and its gradient."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry import harmonics
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network import ops
from mvp_nerfstudio.render import render
from mvp_nerfstudio.stereo.depth import MAX_DEPTH
from mvp_nerfstudio.training.perceptual import Images, PerceptualLoss
from mvp_nerfstudio.training.recipes import Recipe
from mvp_nerfstudio.training.sampling import Example

Scalar = Float[Tensor, ""]

TERMS = ("total", "mse", "perceptual", "opacity", "depth", "anchor")
# Depth errors count in proportion up to this share, and by their logarithm beyond it.
DEPTH_TOLERANCE = 0.02
# With log_mse, a target gains little from an error under this: 37 dB.
MSE_FLOOR = 2e-4
# The anchor's size in pixels, and the weights of its two terms on distance.
ANCHOR_SIZE, SMOOTHNESS, PARALLAX = 0.7, 3, 8


def draw_targets(gaussians: Gaussians, example: Example, targets: slice, background: Tensor) -> Images:
    """Masked pixels show the photo."""
    views = example.targets[targets]
    images = torch.stack([render(gaussians, views.cameras[view]).over(background) for view in range(len(views))])
    return images if example.counted is None else torch.lerp(views.images, images, example.counted[targets, None])


def _mean_opacity(gaussians: Gaussians, random: torch.Generator) -> Scalar:
    directions = F.normalize(torch.randn(len(gaussians), 3, generator=random, device=random.device), dim=1)
    return (harmonics.basis(directions, gaussians.opacity_sh.shape[1]) * gaussians.opacity_sh).sum(1).sigmoid().mean()


def _depth_error(gaussians: Gaussians, example: Example, truth: Float[Tensor, "view height width"]) -> Scalar:
    cameras, known = example.inputs.cameras, truth.flatten(1) > 0
    depth = (gaussians.means.unflatten(0, (len(truth), -1)) - cameras.centres[:, None]) @ cameras.rotations[..., 2:]
    error = (depth[..., 0].clamp_min(1e-6) / truth.flatten(1).clamp(1e-6, MAX_DEPTH)).log().abs()
    return ((error / DEPTH_TOLERANCE).log1p() * known).sum() / known.sum().clamp_min(1)


def _parallax_error(gaussians: Gaussians, views: ViewSet) -> Scalar:
    """How unlike their own pixels the other inputs look where the Gaussians fall, at two degrees of blur."""
    places = gaussians.means.unflatten(0, views.images[:, 0].shape).permute(0, 3, 1, 2)
    errors = []
    for factor in (2, 8):
        colors = F.avg_pool2d(views.images, factor)
        colors = colors / colors.mean((1, 2, 3), keepdim=True).clamp_min(0.01)
        cameras = views.cameras.window(0, 0, *(side * factor for side in colors.shape[2:])).resized(*colors.shape[2:])
        found, inside, _ = cameras.sample(colors, F.avg_pool2d(places, factor).permute(0, 2, 3, 1))
        weights = inside * (1 - torch.eye(len(views), device=inside.device))[..., None, None]
        error = ((found - colors.transpose(0, 1)).abs().mean(1) / 0.1).log1p()
        errors.append((error * weights).sum() / weights.sum().clamp_min(1))
    return errors[0] + errors[1]


def _anchor_error(gaussians: Gaussians, example: Example) -> Scalar:
    """How far each Gaussian is from its pixel's colour and size, and from a smooth surface that the inputs agree on."""
    images, cameras = example.inputs.images, example.inputs.cameras
    color = F.mse_loss(harmonics.dc_to_color(gaussians.color_sh[:, 0]), images.permute(0, 2, 3, 1).flatten(0, 2))
    distances = (gaussians.means.unflatten(0, (len(images), -1)) - cameras.centres[:, None]).norm(dim=-1).log()
    sizes = distances.detach() + (ANCHOR_SIZE / cameras.intrinsics[:, :1]).log()
    roughness = sum(distances.view_as(images[:, 0]).diff(dim=axis).abs().mean() for axis in (1, 2))
    # A square would let a few Gaussians grow into brushes that paint over all the rest.
    swelling = (2 * (gaussians.log_scales - sizes.view(-1, 1))).clamp(-20, 20).cosh().mean() - 1
    return (
        (color / MSE_FLOOR).log1p()
        + swelling
        + SMOOTHNESS * roughness
        + PARALLAX * _parallax_error(gaussians, example.inputs)
    )


def backward(
    gaussians: Gaussians,
    example: Example,
    background: Float[Tensor, "3"],
    recipe: Recipe,
    perceptual: PerceptualLoss | None,
    random: torch.Generator,
) -> Float[Tensor, " term"]:
    """Back-propagate the loss into whatever made `gaussians`, and return its TERMS.

    Each part's gradient is gathered on a detached copy, so that only a few targets' graphs exist at a time.
    """
    copy = gaussians.map(lambda tensor: tensor.detach().requires_grad_(tensor.requires_grad))
    terms = gaussians.means.new_zeros(len(TERMS))

    def descend(loss: Scalar, **parts: Scalar) -> None:
        # A picture in which nothing shows may have no graph.
        if loss.requires_grad:
            loss.backward()
        for name, value in {"total": loss, **parts}.items():
            terms[TERMS.index(name)] += value.detach()

    for start in range(0, len(example.targets), recipe.targets_at_once):
        targets = slice(start, start + recipe.targets_at_once)
        images, photos = draw_targets(copy, example, targets, background), example.targets.images[targets]
        share, errors = len(photos) / len(example.targets), (images - photos).square().mean((1, 2, 3))
        loss = (errors / MSE_FLOOR).log1p().mean() if recipe.log_mse else errors.mean()
        with ops.choose(images.device, recipe.precision).rounding():
            features = loss.new_zeros(()) if perceptual is None else perceptual(images, photos)
        descend(
            share * (loss + recipe.perceptual_weight * features), mse=share * errors.mean(), perceptual=share * features
        )
    if recipe.opacity_weight:
        opacity = _mean_opacity(copy, random)
        descend(recipe.opacity_weight * opacity, opacity=opacity)
    if recipe.depth_weight and example.depth is not None:
        depth = _depth_error(copy, example, example.depth)
        descend(recipe.depth_weight * depth, depth=depth)
    if recipe.anchor_weight:
        anchor = _anchor_error(copy, example)
        descend(recipe.anchor_weight * anchor, anchor=anchor)

    pairs = [
        pair
        for pair in zip(gaussians.tensors().values(), copy.tensors().values(), strict=True)
        if pair[0].requires_grad
    ]
    grads = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for _, leaf in pairs]
    torch.autograd.backward([made for made, _ in pairs], grads)
    # The renderers skip Gaussians that are not finite, so the loss alone would not tell.
    return torch.where(copy.finite().all(), terms, torch.nan)
