"""Choosing input views that cover a capture, and ordering them so that each group holds neighbours.

The choice depends on the cameras' relative poses alone: not on their frame, their scale or the frames' names.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice, takewhile

import torch
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from torch import Tensor

# Capture order stays unless its groups are this much looser than those found by pose.
ORDER_TOLERANCE = 1.5
# Before any photo is read, a subject is taken to be no more than this many steps away.
STEPS_PER_DEPTH = 24
# Frames farther apart than this many radians show things anew.
OTHER_VIEW = 0.3
# Frames nearer than this many radians show much the same.
SAME_VIEW = 0.05
# And these were taken from one spot.
PAUSE = 0.01
AT_ONCE = 256


Poses = Float[Tensor, "frame 4 4"]
# How far away each frame's subject is.
Depths = Float[Tensor, " frame"]


class Viewpoints:
    """Frames as far apart as their pictures are unlike: a step counts by the angle that it makes at their depth."""

    def __init__(self, poses: Poses, depths: Depths | None = None) -> None:
        poses = poses.double().cpu()
        self.centres, self.directions = poses[:, :3, 3] - poses[:, :3, 3].mean(0), poses[:, :3, 2]
        self.depths = (
            torch.full_like(poses[:, 0, 0], self._guessed_depth()) if depths is None else depths.double().cpu()
        )

    def __len__(self) -> int:
        return len(self.centres)

    def _guessed_depth(self) -> float:
        """The cameras' spread, unless that is a great many steps, as in a walk."""
        spread = float(self.centres.square().sum(-1).mean().sqrt())
        if len(self) > STEPS_PER_DEPTH:
            step = KDTree(self.centres).query(self.centres, 3)[0][:, 2].mean()
            spread = min(spread, max(STEPS_PER_DEPTH * step, spread / len(self)))
        return max(spread, 1e-30)

    def gaps(self, frames: Tensor | list[int]) -> Float[Tensor, "given frame"]:
        """From each of those frames to every frame, in radians."""
        steps = torch.cdist(self.centres[frames], self.centres).square_() / (self.depths[frames, None] * self.depths)
        return steps.add_(2 - 2 * self.directions[frames] @ self.directions.T).clamp_min_(0).sqrt_()

    def features(self, frames: Tensor) -> Float[Tensor, "given 6"]:
        """Points whose distances are about the gaps, among frames of like depth."""
        return torch.cat([self.centres[frames] / self.depths[frames].median(), self.directions[frames]], dim=1)

    def _remoteness(self) -> Float[Tensor, " frame"]:
        features = self.features(torch.arange(len(self)))
        return (features - features.mean(0)).norm(dim=1)

    def spread_out(self) -> Iterator[tuple[int, float]]:
        """Every frame, each the farthest from those before it, with that gap."""
        gaps, frame = torch.full_like(self.depths, torch.inf), int(self._remoteness().argmax())
        for _ in range(len(self)):
            yield frame, float(gaps[frame])
            gaps = torch.minimum(gaps, self.gaps([frame])[0])
            gaps[frame] = -1
            frame = int(gaps.argmax())

    def needed(self, gap: float) -> int:
        """How many frames it takes to come within `gap` of all."""
        return sum(1 for _ in takewhile(lambda each: each[1] > gap, self.spread_out()))

    @cached_property
    def extent(self) -> int:
        """How much there is to see, as a number of frames that hardly overlap."""
        return self.needed(OTHER_VIEW)

    @cached_property
    def distinct(self) -> int:
        """How many frames are left without those of pauses, which show nothing of depth to each other."""
        return max(self.needed(PAUSE), min(len(self), 4))

    def nearest(self, among: list[int]) -> Int[Tensor, " frame"]:
        """For each frame, the place in `among` of the one most like it."""
        found = [self.gaps(part).min(0) for part in torch.tensor(among).split(AT_ONCE)]
        part = torch.stack([each.values for each in found]).argmin(0)
        return AT_ONCE * part + torch.stack([each.indices for each in found]).gather(0, part[None])[0]

    def cover(self, count: int) -> list[int]:
        """`count` frames, or all if there are fewer, in an order that their poses decide. They are k-medoids."""
        if count >= len(self):
            return self._remoteness().argsort(stable=True).tolist()
        chosen = [frame for frame, _ in islice(self.spread_out(), count)]
        for _ in range(3):
            owners = self.nearest(chosen)
            owners[chosen] = torch.arange(count)
            for cluster in (owners.bincount() > 2).nonzero()[:, 0].tolist():
                members = (owners == cluster).nonzero()[:, 0]
                features = self.features(members)
                # Leaning towards the present choice settles members that are equally central.
                middle = features.mean(0).lerp(features[members == chosen[cluster]][0], 0.1)
                chosen[cluster] = int(members[(features - middle).norm(dim=1).argmin()])
        return chosen

    @cached_property
    def worth(self) -> Float[Tensor, " frame"]:
        """What each frame adds: 1 if it stands alone, and a share of that among others that are all but the same."""
        parts = torch.arange(len(self)).split(AT_ONCE)
        return 1 / torch.cat([(1 - self.gaps(part) / SAME_VIEW).clamp_min_(0).sum(1) for part in parts])

    def windows(self, frames: list[int], most: int) -> list[list[int]]:
        """Those frames in sets of neighbours, as few as leave at `most` that many in each."""
        if (count := -(-len(frames) // most)) == 1:
            return [sorted(frames)]
        features = self.features(torch.tensor(frames))
        features = features - features.mean(0)
        along = features @ torch.linalg.eigh(features.T @ features).eigenvectors[:, -1]
        ordered, half = [frames[place] for place in along.argsort().tolist()], len(frames) * (count // 2) // count
        return self.windows(ordered[:half], most) + self.windows(ordered[half:], most)

    def in_groups(self, frames: list[int], group_size: int) -> list[int]:
        """In the order to feed them to the network."""
        frames = sorted(frames)
        gaps = self.gaps(frames)[:, frames]
        by_pose = _group_by_pose(gaps, group_size)
        as_captured = _looseness(gaps, list(range(len(frames))), group_size)
        if as_captured <= ORDER_TOLERANCE * _looseness(gaps, by_pose, group_size):
            return frames
        return [frames[view] for view in by_pose]


def cover(poses: Poses, count: int) -> list[int]:
    """For frames whose depths are not known."""
    return Viewpoints(poses).cover(count)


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
