"""Large discs behind all that was photographed, so that a splat looks right on any background."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.geometry.cameras import Cameras, stack
from mvp_nerfstudio.geometry.filling import fill, fill_inverse_depth
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.harmonics import color_to_dc, dc_to_color
from mvp_nerfstudio.geometry.rotations import matrix_to_quat
from mvp_nerfstudio.render import Rendering, render
from mvp_nerfstudio.report import console
from mvp_nerfstudio.splat.compaction import blended

Frames = list[tuple[Cameras, Photo]]
# The frames of one shape: their cells, the depth that a disc must lie behind in each, and their clearances.
Surfaces = tuple[Cameras, Float[Tensor, "frame row column"], Float[Tensor, " frame"]]

# A frame is cut into one of these numbers of cells along its long side, with a margin for views a little beyond it.
CELLS, MARGIN = (24, 16, 10, 5), 0.2
PIXELS_PER_CELL = 8
CLOSED = 0.995
# How many cells away a disc still shows.
REACH = 2
# A disc takes the first of these multiples of the depth around it at which it hides nothing from any frame.
PUSHES = (1.05, 1.15, 1.3, 1.6, 2.0, 3.0, 5.0, 20.0, 100.0, 1000.0)
# Nor may it stand this near to a camera, as a share of that camera's usual depth: it would fog the views nearby.
CLEARANCE = 0.6


def _cells(camera: Cameras, side: int) -> Cameras:
    factor = side / max(camera.height, camera.width)
    return camera.resized(max(1, round(camera.height * factor)), max(1, round(camera.width * factor)))


def _draw(splat: Splat, cells: Cameras, near: float) -> Rendering:
    return render(splat, cells.resized(cells.height * PIXELS_PER_CELL, cells.width * PIXELS_PER_CELL), near)


def _farthest(splat: Splat, cells: Cameras, near: float) -> Float[Tensor, "row column"]:
    """The farthest solid depth in each cell, or 0."""
    rendering = _draw(splat, cells, near)
    return F.max_pool2d((rendering.depth * (rendering.accumulation > 0.5))[None], PIXELS_PER_CELL)[0]


def _farthest_around(depths: Float[Tensor, "row column"]) -> Float[Tensor, "row column"]:
    """Gaussians are sorted by their centres, so a disc must lie behind all that it overlaps."""
    return F.max_pool2d(depths[None], 2 * REACH + 1, stride=1, padding=REACH)[0]


def _discs(splat: Splat, first_disc: int, inner: Cameras, photo: Photo, surfaces: list[Surfaces], near: float) -> Splat:
    """One disc facing the camera for each cell that no disc covers yet."""
    margin = round(MARGIN * max(inner.height, inner.width))
    cells = inner.widened(margin)
    farthest = _farthest(splat, cells, near)
    # Only discs count as cover: the other Gaussians may part when they are seen larger.
    is_open = F.avg_pool2d(_draw(splat[first_disc:], cells, near).accumulation[None], PIXELS_PER_CELL)[0] < CLOSED
    # With nothing to stand behind, a few times the cameras' spread has to do.
    inverse = 1 / torch.where(farthest > 0, farthest, 300 * near)
    depths = _farthest_around(1 / fill_inverse_depth(inverse[None], (farthest[None] > 0).float())[0])[is_open]
    depths = depths * depths.new_tensor(PUSHES)[:, None]
    places = cells.centres + cells.rays()[is_open] * depths[..., None]
    hidden = torch.zeros_like(depths).flatten()
    for others, surface, clearance in surfaces:
        behind, depth = others.look_up(surface, places.flatten(0, 1))
        beside = (places.flatten(0, 1) - others.centres[:, None]).norm(dim=2) < clearance[:, None]
        hidden += (((behind > 0) & (depth < behind)) | beside).sum(0)
    best = hidden.view_as(depths).argmin(0), torch.arange(depths.shape[1], device=depths.device)
    size = depths[best] / cells.intrinsics[:2].mean()

    def spread(x: Float[Tensor, "3 _height _width"]) -> Float[Tensor, "3 row column"]:
        return F.pad(F.adaptive_avg_pool2d(x, (inner.height, inner.width)), (margin,) * 4)

    color = fill(spread(photo.image), spread(size.new_ones(3, 1, 1)))
    return Splat(
        means=places[best],
        quats=matrix_to_quat(cells.rotations).repeat(len(size), 1),
        log_scales=(size[:, None] * size.new_tensor([0.9, 0.9, 0.3])).log(),
        opacity_logits=torch.full_like(size, 4.0),
        color_dc=color_to_dc(color.permute(1, 2, 0)[is_open]),
        color_rest=splat.color_rest.new_zeros(len(size), *splat.color_rest.shape[1:]),
    )


def _backed(splat: Splat, frames: Frames, side: int, budget: int, near: float) -> Splat:
    """Back each frame in turn with discs `side` to its length, stopping once past the budget."""
    grids = [_cells(camera, side) for camera, _ in frames]
    surfaces = []
    for shape in {(cells.height, cells.width) for cells in grids}:
        alike = [cells for cells in grids if (cells.height, cells.width) == shape]
        depths = torch.stack([_farthest_around(_farthest(splat, cells, near)) for cells in alike])
        surfaces.append((stack(alike), depths, CLEARANCE * depths.flatten(1).median(1).values))
    first_disc = len(splat)
    for cells, (_, photo) in zip(grids, frames, strict=True):
        splat = Splat.cat([splat, _discs(splat, first_disc, cells, photo, surfaces, near)])
        if len(splat) > budget:
            break
    return splat


def add_backdrop(splat: Splat, frames: Frames, budget: int, near: float) -> Splat:
    """The splat with the finest backdrop that leaves it within `budget` Gaussians."""
    for side in CELLS:
        backed = _backed(splat, frames, side, budget, near)
        if len(backed) <= budget:
            break
    else:
        console.print("The budget is too small to back every frame, so the background may show through.")
    discs = backed[len(splat) : budget]
    if len(discs):
        # A disc's first colour is one frame's guess. The pixels that it ends up showing in know better.
        clear = [
            (camera, photo, photo.counted * (1 - render(splat, camera, near).accumulation)) for camera, photo in frames
        ]
        sums = blended(discs, ((camera, photo.image * shown) for camera, photo, shown in clear), near)
        weights = blended(discs, ((camera, shown.expand(3, -1, -1)) for camera, _, shown in clear), near)
        discs.color_dc.copy_(color_to_dc((sums + dc_to_color(discs.color_dc)) / (weights + 1)))
    return backed[:budget]
