"""`Descent` on a GPU. It never waits for the card, so that a whole step can be replayed as a graph."""

import torch
import triton
import triton.language as tl

from mvp_nerfstudio.kernels.translation import loaded, translated
from mvp_nerfstudio.render.blocks import PER_BLOCK, Blocks
from mvp_nerfstudio.render.cuda import Blend, Ellipses, programs
from mvp_nerfstudio.render.cuda_kernels.splats import ELLIPSE, NUMBERS, PEAK, RED, REST, ROW, own_rows, read_row
from mvp_nerfstudio.render.kernels import projection
from mvp_nerfstudio.render.view import View, check_entries
from mvp_nerfstudio.splat import adam, descent, noting
from mvp_nerfstudio.splat.descent import Planes, Rates

VALUES, LANES, WEIGHT = tl.constexpr(descent.VALUES), tl.constexpr(PER_BLOCK), tl.constexpr(projection.WEIGHT)
# The tiles' lists get this many times the room that any picture has needed lately, and at first this many times what
# the first one needs.
SPARE, FIRST_SPARE = 1.2, 3

_gradients, _step, _tally, _note = map(translated, (projection.gradients, adam.step, adam.tally, noting.note))


@triton.jit(do_not_specialize=["count", "room", "tally"])
def _descend(
    blocks: tl.tensor,
    numbers: tl.tensor,
    ellipses: tl.tensor,
    moments: tl.tensor,
    rates: tl.tensor,
    ends: tl.tensor,
    count: tl.tensor,
    room: tl.tensor,
    tally: tl.tensor,
    FIELDS: tl.constexpr,
    ONLY_NOTE: tl.constexpr,
) -> None:
    row, exists, start = own_rows(count, FIELDS)
    sign_of_sight = tl.load(moments + row * ROW + (WEIGHT if ONLY_NOTE else PEAK), exists, 0)
    # Nothing is learnt from a picture that lacks what found no room.
    seen = (tl.abs(sign_of_sight) > 0) & (tl.load(ends + count - 1) <= room)
    if tl.max(seen.to(tl.int32), 0) > 0:
        summed, color = read_row(moments, row, 0, ELLIPSE + 1, seen), read_row(ellipses, row, RED, 3, seen)
        if tally != 0:
            _tally((blocks, seen), start, seen, summed)
        camera, own = loaded(numbers, NUMBERS), (blocks, seen)
        COEFFICIENTS: tl.constexpr = (FIELDS - VALUES - REST) // 3
        slopes, direction, d_color = _gradients(own, start + VALUES * LANES, COEFFICIENTS, camera, summed, color)
        if ONLY_NOTE:
            _note(own, start, camera, seen, summed, slopes, d_color)
        else:
            _step(own, start, COEFFICIENTS, seen, slopes, direction, d_color, loaded(rates, REST + 1))


class CudaDescent:
    def __init__(self, blocks: Blocks) -> None:
        self.blocks, self._room, self._first_spare = blocks, 0, FIRST_SPARE
        self._most = blocks.new_zeros(1, dtype=torch.int64)
        # The card writes here when it gets that far, and the host reads whatever is there.
        self._most_known = torch.zeros(1, dtype=torch.int64, pin_memory=blocks.is_cuda)

    def hold(self, blocks: Blocks) -> None:
        self.blocks, self._room = blocks, self._room_for(int(self._most))
        self._most.zero_()

    @staticmethod
    def _room_for(entries: float) -> int:
        return check_entries(int(SPARE * entries))

    def locate(self) -> bool:
        needed = int(self._most_known)
        if outgrown := needed > self._room:
            self._room = self._room_for(needed)
        return outgrown

    def draw(self, view: View) -> Planes:
        ellipses = Ellipses.of(self.blocks, descent.VALUES, view)
        self._ends = ellipses.ends
        self._room = self._room or 1 + self._room_for(self._first_spare * int(self._ends[-1]))
        self._most_known.copy_(self._most.clamp_min_(self._ends[-1:]), non_blocking=True)
        self._drawn = Blend.of(ellipses, view, self._room)
        return self._drawn.image

    def descend(self, d_planes: Planes, rates: Rates, *, tally: bool) -> None:
        self._backward(d_planes, rates, tally=tally, only_note=False)

    def note(self, lacking: Planes) -> None:
        self._backward(lacking, lacking.new_zeros(1), tally=False, only_note=True)
        # No picture may be lost, so the next one waits to hear how much room it needs.
        self._room, self._first_spare = 0, 1

    def _backward(self, d_planes: Planes, rates: Rates, *, tally: bool, only_note: bool) -> None:
        blocks, drawn = self.blocks, self._drawn
        given = blocks, drawn.numbers, drawn.ellipses, drawn.moments(d_planes), rates, self._ends
        with torch.cuda.device_of(blocks):
            _descend[programs(blocks)](
                *given, len(blocks) * PER_BLOCK, self._room, int(tally), blocks.shape[1], only_note
            )
        del self._drawn, self._ends
