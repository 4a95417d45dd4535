"""The arithmetic of Winograd's F(4x4, 3x3): 36 products for 16 pixels in place of 144.

The points are 0, ±2/3, ±3/2 and infinity, which amplify rounding far less than the usual 0, ±1, ±2. The two functions
are plain arithmetic along one axis, so that they serve torch, Numba and Triton alike. Triton needs their types quoted.
"""

from typing import Any

import numpy as np

POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
# Takes a filter's three taps to the six points.
FILTER_TRANSFORM = np.array(
    [[p**k / np.prod([p - other for other in POINTS if other != p]) for k in range(3)] for p in POINTS] + [[0, 0, 1]]
)


def to_points(d: "Any") -> Any:
    """Six pixels to the six points."""
    even_a, odd_a = d[4] - 9 / 4 * d[2], 2 / 3 * (d[3] - 9 / 4 * d[1])
    even_b, odd_b = d[4] - 4 / 9 * d[2], 3 / 2 * (d[3] - 4 / 9 * d[1])
    first, last = d[0] - 97 / 36 * d[2] + d[4], d[1] - 97 / 36 * d[3] + d[5]
    return first, even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, last


def to_pixels(m: "Any") -> Any:
    """The products at the six points to four pixels."""
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even_a + even_b,
        2 / 3 * odd_a + 3 / 2 * odd_b,
        4 / 9 * even_a + 9 / 4 * even_b,
        8 / 27 * odd_a + 27 / 8 * odd_b + m[5],
    )
