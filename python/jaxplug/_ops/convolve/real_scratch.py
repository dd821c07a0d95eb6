"""The scratch that the CUDA handlers of the real targets need, in bytes.

They work through their rows in chunks that fit it. Every later release must work within the least
size, since artifacts keep what they asked for.
"""

import math
from collections.abc import Sequence

from jax.core import ShapedArray, max_dim, min_dim

from jaxplug._core.dims import Dim
from jaxplug._ops.convolve.primitives import batch_of

# One block convolves this many samples, padding included.
BLOCK_SAMPLES = 8192
_POINT_BYTES = 8
# Larger chunks are no faster.
_CHUNK_BYTES = 256 << 20
# Partial sums of a filter's gradient for two waves of blocks.
_SLICE_BYTES = 24 << 20


def least_bytes(taps: int, is_backward: bool) -> int:
    points = max(256, 1 << (taps - 1).bit_length())
    return (6 if is_backward else 3) * points * _POINT_BYTES


def wanted_bytes(
    arrays: Sequence[ShapedArray], taps: int, samples: int, is_strided: bool, shards: int
) -> Dim:
    """For a call's operands and results, of which the backward pass has four or five.

    Args:
        samples: of the shortest cyclic convolution that holds the result.
        shards: into how many pieces the batch may be split.
    """
    is_backward = len(arrays) > 3
    rows = math.prod(batch_of(*arrays))
    row_bytes = _POINT_BYTES * (samples * 5 // 8 + 64)
    slices = min_dim(rows * row_bytes, _SLICE_BYTES * shards) if is_backward else 0
    if min(samples, 2 * taps) > BLOCK_SAMPLES:
        staged = row_bytes * sum(math.prod(array.shape[:-1]) for array in arrays[: len(arrays) - 1])
    elif is_strided:
        # Segments overlap, and a shared filter may have its gradient staged twice.
        staged = sum(array.size * array.dtype.itemsize for array in arrays) * 3 // 2
    else:
        staged = 0
    return max_dim(least_bytes(taps, is_backward), min_dim(staged, _CHUNK_BYTES * shards) + slices)
