"""Whether pictures and their solved poses can be trusted."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import networkx
import numpy as np
import pycolmap
import torch
import torch.nn.functional as F
from jaxtyping import Float
from scipy.sparse import csr_array
from torch import Tensor

# Two pictures are tied by this many points that each have depth and are seen three times.
MIN_SHARED_POINTS = 10
# A point has depth if the rays to it spread by this many radians.
MIN_PARALLAX = np.radians(1.0)
# A pose is believed if it explains this share of its picture's matches, to this share of the long side.
MIN_EXPLAINED, MAX_MISS = 0.7, 0.003
# A real lens: its focal length in the picture's long side, and by what share it moves the corners.
MIN_FOCAL, MAX_BARREL, MAX_PINCUSHION = 0.2, -0.4, 0.12
# The focal lengths that a turn is tried with, in the picture's long side.
FOCALS = torch.logspace(-1.5, 2, 64, base=2)


@dataclass(frozen=True)
class Matches:
    """Those of two pictures that agree on some motion between them."""

    ids: tuple[int, int]
    pixels: Float[np.ndarray, "2 match 2"]


def left_by_a_turn(first: Float[Tensor, "match 2"], second: Float[Tensor, "match 2"]) -> float:
    """How far matched points stay apart when the camera is taken to have only turned. This is what shows depth.

    Points and result are in the picture's long side, from its centre.
    """
    depths = FOCALS[:, None, None].expand(-1, len(first), 1)
    before, after = (
        F.normalize(torch.cat([points.expand(len(FOCALS), -1, -1), depths], dim=2), dim=2) for points in (first, second)
    )
    left, _, right = torch.linalg.svd(before.mT @ after)
    turned = before @ left @ right
    return float((turned[..., :2] / turned[..., 2:] * depths - second).norm(dim=2).quantile(0.8, dim=1).min())


def _is_plausible(camera: pycolmap.Camera) -> bool:
    """A wrong solution often makes up for its error with a lens that nobody builds."""
    focal, _, _, k = camera.params
    stretch = k * (camera.width**2 + camera.height**2) / 4 / focal**2
    return bool(focal > MIN_FOCAL * max(camera.width, camera.height) and MAX_BARREL < stretch < MAX_PINCUSHION)


def explained(model: pycolmap.Reconstruction, pairs: Iterable[Matches]) -> dict[int, float]:
    """For each posed image, the share of its matches that lie on their epipolar lines.

    A mapper that was misled, as by two facades that look alike, drops what contradicts it and reports a small error.
    """
    posed, fitting, counts = set(model.reg_image_ids()), Counter[int](), Counter[int]()
    for pair in (pair for pair in pairs if posed.issuperset(pair.ids)):
        first, second = images = [model.images[id_] for id_ in pair.ids]
        planes = [image.camera.cam_from_img(pixels) for image, pixels in zip(images, pair.pixels, strict=True)]
        essential = pycolmap.essential_matrix_from_pose(second.cam_from_world() * first.cam_from_world().inverse())
        limit = MAX_MISS * max(first.camera.width, first.camera.height) / first.camera.focal_length
        fits = np.array(pycolmap.compute_squared_sampson_error(*planes, essential)) < limit**2
        fitting.update(dict.fromkeys(pair.ids, int(fits.sum())))
        counts.update(dict.fromkeys(pair.ids, len(fits)))
    return {id_: fitting[id_] / count for id_, count in counts.items()}


def rigid_part(model: pycolmap.Reconstruction, pairs: Iterable[Matches] = ()) -> set[int]:
    """The ids of the most images that the model holds together in one scale.

    A mapper also reports images that hang on by a few points, parts that meet in a single image, whose scales are then
    unrelated, and parts that have collapsed into one spot, whose points then have no depth.
    """
    shares = explained(model, pairs)
    posed = (model.images[id_] for id_ in model.reg_image_ids() if shares.get(id_, 1) >= MIN_EXPLAINED)
    centres = {image.image_id: image.projection_center() for image in posed if _is_plausible(image.camera)}
    images, points = [], []
    for number, point in enumerate(model.points3D.values()):
        if len(seen_by := list({element.image_id for element in point.track.elements} & centres.keys())) >= 3:
            rays = point.xyz - np.array([centres[id_] for id_ in seen_by])
            rays /= np.linalg.norm(rays, axis=1, keepdims=True)
            if (rays @ rays.T).min() < np.cos(MIN_PARALLAX):
                images += seen_by
                points += [number] * len(seen_by)
    if not images:
        return set()
    sees = csr_array((np.ones(len(images)), (images, points)))
    ties = networkx.Graph(
        (int(a), int(b)) for a, b in zip(*(sees @ sees.T >= MIN_SHARED_POINTS).nonzero(), strict=True) if a < b
    )
    return max(networkx.biconnected_components(ties), key=len, default=set())
