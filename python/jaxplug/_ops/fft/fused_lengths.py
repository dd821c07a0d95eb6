"""The lengths that the fused GPU kernels of the cosine and short-time transforms take.

These are limits of their targets, so a later release may only widen them.
"""

import numpy as np

from jaxplug._core.dims import Dim, is_static

# Of one line, as complex numbers. With its padding it fits a block of every GPU from sm_80.
_MOST_BYTES = 64 << 10


def fits_block(points: Dim, dtype: np.dtype, most_bytes: int = _MOST_BYTES) -> bool:
    """Whether one block transforms so many complex points, whose parts have this dtype."""
    if not is_static((points,)) or not 1 <= points * 2 * dtype.itemsize <= most_bytes:
        return False
    for prime in (2, 3, 5, 7, 11, 13):
        while points % prime == 0:
            points //= prime
    return points == 1


def packed(n: Dim) -> Dim:
    """How many complex points stand for `n` real ones: an even number is transformed in pairs."""
    return n // 2 if n % 2 == 0 else n
