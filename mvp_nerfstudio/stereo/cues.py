"""The cues: what the packaged network reads of each pixel, beside the photo and its rays."""

from typing import NamedTuple

from jaxtyping import Float
from torch import Tensor

Map = Float[Tensor, "row column"]


class Cues(NamedTuple):
    """In the order that trained weights expect. Each is shifted and scaled to lie around -1 to 1.

    A witness is another view that may see the pixel's point. Counts and errors are logarithms.
    """

    correlation: Map
    """How well the sweep matched here."""
    trust: Map
    """How far other views confirm the depth."""
    trust_around: Map
    """The same, blurred over twelve pixels."""
    in_view: Map
    """How many witnesses have the point in their frame."""
    agreeing: Map
    """How many put a surface at the point."""
    trusted_agreeing: Map
    """The same, of those that trust their own depth there."""
    seeing_through: Map
    """How many put their surface behind the point."""
    trusted_seeing_through: Map
    """The same, of those that trust their own depth there."""
    trusted_hiding: Map
    """How many put a trusted surface before the point."""
    harm: Map
    """The squared colour error that drawing the point would cause in the witnesses that it is not hidden from."""
    agreeing_mismatch: Map
    """The mean colour difference to the witnesses that agree."""
    seeing_through_mismatch: Map
    """The same, to those that see through."""
    hiding_mismatch: Map
    """The same, to those that it is hidden from."""
    finest_witness: Map
    """How much finer the best agreeing witness sees the point."""
    usual_witness: Map
    """How much finer the agreeing witnesses see it on average."""
    lenders: Map
    """How many trusted points of other views lie along the pixel's ray."""
    to_matched: Map
    """The step in log depth to the first proposal: the sweep's own depth, before any filling."""
    to_lent: Map
    """To the mean depth of the lenders."""
    to_farthest: Map
    """To the farthest depth nearby."""
    to_nearest: Map
    """To the nearest depth nearby."""
    to_smooth: Map
    """To the blurred depth."""
    fit: Map
    """How well the pixel's colour matches the best witnesses at the hinted depth."""
    matched_gain: Map
    """How much better it matches at the sweep's own depth."""
    lent_gain: Map
    """At the lenders' depth."""
    farthest_gain: Map
    """At the farthest depth nearby."""
    nearest_gain: Map
    """At the nearest depth nearby."""
    smooth_gain: Map
    """At the blurred depth."""
    red: Map
    green: Map
    blue: Map
    texture: Map
    """How much detail the photo has here."""
    dissent: Map
    """How far the pixel's colour is from the mean of the views that agree."""
    parallax: Map
    """How many pixels the point shifts by in the nearest witness."""
    relative_depth: Map
    """Its log depth, less the view's median."""


CUES = len(Cues._fields)
