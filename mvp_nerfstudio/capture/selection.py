"""Choosing input views that cover a capture, and ordering them so that each group holds neighbours.

The choice depends on the cameras' relative poses alone: not on their frame, their scale or the frames' names.
"""

import torch
from jaxtyping import Float
from torch import Tensor

# Capture order stays unless its groups are this much looser than those found by pose.
ORDER_TOLERANCE = 1.5


def _features(camera_to_world: Float[Tensor, "frame 4 4"]) -> Float[Tensor, "frame 6"]:
    """Points that are close where two cameras stand together and look the same way."""
    poses = camera_to_world.double().cpu()
    centres = poses[:, :3, 3] - poses[:, :3, 3].mean(0)
    return torch.cat([centres / centres.square().sum(-1).mean().sqrt().clamp_min(1e-30), poses[:, :3, 2]], dim=1)


def cover(camera_to_world: Float[Tensor, "frame 4 4"], count: int) -> list[int]:
    """`count` frames, or all if there are fewer, in an order that their poses decide.

    The choice is k-medoids from a farthest-point start.
    """
    features = _features(camera_to_world)
    gaps, chosen = (features - features.mean(0)).norm(dim=1), []
    if count >= len(features):
        return gaps.argsort(stable=True).tolist()
    for _ in range(count):
        chosen.append(int(gaps.argmax()))
        distances = (features - features[chosen[-1]]).norm(dim=1)
        gaps = torch.minimum(gaps, distances) if len(chosen) > 1 else distances
        gaps[chosen] = -1
    for _ in range(3):
        owners = torch.cdist(features, features[chosen]).argmin(1)
        owners[chosen] = torch.arange(count)
        for cluster in range(count):
            members = (owners == cluster).nonzero()[:, 0]
            # Leaning towards the present choice settles a pair, whose members are equally central.
            middle = features[members].mean(0).lerp(features[chosen[cluster]], 0.1)
            chosen[cluster] = int(members[(features[members] - middle).norm(dim=1).argmin()])
    return chosen


def _looseness(distances: Float[Tensor, "view view"], order: list[int], group_size: int) -> float:
    groups = [order[start : start + group_size] for start in range(0, len(order), group_size)]
    return sum(float(distances[group][:, group].sum()) for group in groups)


def _group_by_pose(distances: Float[Tensor, "view view"], group_size: int) -> list[int]:
    """Take the most outlying view left together with its nearest, again and again."""
    left, order = torch.arange(len(distances)), []
    while len(left):
        among = distances[left][:, left]
        nearest = among[among.sum(1).argmax()].argsort(stable=True)
        order += left[nearest[:group_size]].tolist()
        left = left[nearest[group_size:]]
    return order


def choose_views(camera_to_world: Float[Tensor, "frame 4 4"], count: int, group_size: int) -> list[int]:
    """The frames to feed to the network, in the order to feed them."""
    chosen = sorted(cover(camera_to_world, count))
    features = _features(camera_to_world)[chosen]
    distances = torch.cdist(features, features)
    by_pose = _group_by_pose(distances, group_size)
    as_captured = _looseness(distances, list(range(len(chosen))), group_size)
    if as_captured <= ORDER_TOLERANCE * _looseness(distances, by_pose, group_size):
        return chosen
    return [chosen[view] for view in by_pose]
