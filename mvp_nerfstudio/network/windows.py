"""Which frames a network is given, in what order, and how many at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.network.feeding import in_whole_groups

# To save memory, windows shrink no further than this. Then the views become fewer.
LEAST_WINDOW = 16


@dataclass(frozen=True)
class Windows:
    """`count` frames that cover a capture, in sets of at most `at_once` neighbours. None takes them all together."""

    capture: Capture
    viewpoints: Viewpoints
    config: NetworkConfig
    count: int
    at_once: int | None
    withheld: Sequence[int] = ()

    def cover(self, count: int) -> list[int]:
        """Among the frames that are not withheld."""
        frames = sorted(set(range(len(self.capture))) - set(self.withheld))
        allowed = Viewpoints(self.capture.poses[frames], self.viewpoints.depths[frames])
        return [frames[place] for place in allowed.cover(count)]

    @cached_property
    def each(self) -> list[list[int]]:
        windows = self.viewpoints.windows(self.cover(self.count), self.at_once or self.count)
        return [self.viewpoints.in_groups(window, self.config.group_size) for window in windows]

    @property
    def frames(self) -> list[int]:
        return [frame for window in self.each for frame in window]

    @cached_property
    def with_those_between(self) -> list[int]:
        """The frames and up to as many others, each of which follows the one that is most like it."""
        inputs = self.frames
        taken, places = set(inputs), self.viewpoints.nearest(inputs).tolist()
        others = [frame for frame in self.cover(2 * len(inputs)) if frame not in taken]
        return sorted(inputs + others[: len(inputs)], key=places.__getitem__)

    @property
    def largest(self) -> int:
        return max(map(len, self.each))

    def halved(self) -> "Windows | None":
        """Half as many views at a time, if that leaves two. Where more windows can make up for it, none is lost."""
        if (at_once := in_whole_groups(self.config, self.largest // 2)) < 2:
            return None
        count = len(self.frames) if self.at_once and at_once >= LEAST_WINDOW else at_once * len(self.each)
        return replace(self, count=count, at_once=self.at_once and at_once)
