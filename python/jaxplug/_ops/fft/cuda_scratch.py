"""The scratch that the CUDA handlers need, in bytes for each example of the batch.

A handler works through its lines in chunks that fit its scratch, and needs room for just one.
Every later release must work within that least size, since artifacts keep what they asked for.
`shards` is the most pieces that the batch may be split into, or None if that is not known.
"""

import math
from collections.abc import Sequence

from jax.core import ShapedArray, max_dim, min_dim

from jaxplug._core.dims import Dim, Shape, cdiv, is_static
from jaxplug._ops.fft.dtypes import is_complex

# Every GPU from sm_80 transforms a line of this size within one block.
_BLOCK_BYTES = 64 << 10

# Larger chunks are no faster.
_CHUNK_BYTES = 128 << 20


def fft_bytes(x: ShapedArray, y: ShapedArray, axis: int, n: Dim, shards: int | None) -> Dim:
    point = _point_bytes(y)
    examples = _examples(y.shape[:axis], shards)
    inner = math.prod(y.shape[axis + 1 :])
    is_real = not (is_complex(x) and is_complex(y))
    packed = is_real and is_static((n,)) and n % 2 == 0
    points = n // 2 if packed else n
    fits_block = is_static((n,)) and points * point <= _BLOCK_BYTES

    if not (is_static((n,)) and _is_smooth(points)):
        if fits_block and 2 * points * point <= _BLOCK_BYTES:
            return 0
        # Bluestein's algorithm, which also keeps its filter.
        line = point * _cyclic_length(2 * points)
        return cdiv(line + _chunk(line, examples * inner), examples)

    # The passes of a long transform work in the result wherever that can hold a complex line.
    works_in_result = not is_real or (packed and (is_complex(y) or _is_contiguous(y, axis)))
    if fits_block or works_in_result:
        return 0
    return cdiv(_chunk(points * point, examples * inner), examples)


def may_alias(x: ShapedArray, axis: int, n: Dim) -> bool:
    """Whether a complex transform can run in place, about as fast and with no more scratch."""
    limit = _BLOCK_BYTES if _is_contiguous(x, axis) else _BLOCK_BYTES // 2
    return is_static((n,)) and n * _point_bytes(x) <= limit


def fits_one_call(x: ShapedArray, y: ShapedArray, axis: int, lengths: Sequence[Dim]) -> bool:
    """Whether each of these axes needs no scratch of its own, and all but the last run in place."""
    spectrum = y if is_complex(y) else x
    last = axis + len(lengths) - 1
    return (
        is_static(x.shape[axis:], tuple(lengths))
        and fft_bytes(x, y, last, lengths[-1], None) == 0
        and all(
            may_alias(spectrum, each, n) and fft_bytes(spectrum, spectrum, each, n, None) == 0
            for each, n in enumerate(lengths[:-1], axis)
        )
    )


def fftn_bytes(x: ShapedArray, y: ShapedArray, axis: int) -> Dim:
    """A real result cannot hold the spectrum between two passes, so it needs the size of `x`.

    Large planes are faster with a little more, which pads their rows to whole cache lines.
    """
    if is_complex(y):
        return 0
    *others, row = x.shape[axis:]
    row *= _point_bytes(x)
    return math.prod(others) * (cdiv(row, 128) * 128 if len(others) == 1 and row > 1024 else row)


def convolve_bytes(
    x: ShapedArray, k: ShapedArray, y: ShapedArray, start: Dim, correlate: bool, shards: int | None
) -> Dim:
    point = _point_bytes(y)
    samples_per_point = 1 if is_complex(y) else 2
    block_points = _BLOCK_BYTES // point
    x_length, k_length, y_length = x.shape[-1], k.shape[-1], y.shape[-1]
    begin = k_length - 1 - start if correlate else start
    wrap_free = max_dim(begin + y_length, x_length + k_length - 1 - begin)
    whole = max_dim(max_dim(x_length, k_length), max_dim(y_length, wrap_free))
    points = cdiv(whole, samples_per_point)
    length = _cyclic_length(points)
    fits_block = is_static((points,)) and points <= block_points

    # The operand with fewer rows serves as the filter, unless the other is short enough to
    # convolve in segments.
    filters = min_dim(math.prod(x.shape[:-1]), math.prod(k.shape[:-1]))
    static = [operand for operand in (x, k) if is_static(operand.shape[-1:])]
    short = min(static, key=lambda operand: operand.shape[-1], default=None)
    if short is not None and 2 * short.shape[-1] <= block_points * samples_per_point:
        segment = min(block_points, max(1024, 8 * short.shape[-1]))
        if not (fits_block and length <= segment):
            filters = math.prod(short.shape[:-1])
        length, fits_block = min_dim(length, segment), True

    examples = _examples(y.shape[:-1], shards)
    spectra = _chunk(point * length, min_dim(filters, examples))
    work = 0 if fits_block else _chunk(point * length, examples)
    return cdiv(spectra + work, examples)


def spectra_bytes(spectrum: int, filters: Dim, batch: Shape, shards: int | None) -> Dim:
    """Room for the filters' spectra, or for as many as make a chunk."""
    examples = _examples(batch, shards)
    return cdiv(_chunk(spectrum, min_dim(filters, examples)), examples)


def _examples(batch: Shape, shards: int | None) -> int:
    """The fewest that one call may be left with."""
    if shards is None or not is_static(batch):
        return 1
    return max(1, math.prod(batch) // shards)


def _chunk(line_bytes: Dim, lines: Dim) -> Dim:
    limit = _CHUNK_BYTES // line_bytes if is_static((line_bytes,)) else 256
    return line_bytes * max_dim(1, min_dim(lines, limit))


def _cyclic_length(least: Dim) -> Dim:
    """A bound on the shortest length, from `least` up, at which the kernels convolve."""
    bound = 4 * least // 3 + 64
    return min(bound, max(64, 1 << (least - 1).bit_length())) if is_static((least,)) else bound


def _is_smooth(n: int) -> bool:
    for prime in (2, 3, 5, 7, 11, 13):
        while n % prime == 0:
            n //= prime
    return n == 1


def _is_contiguous(array: ShapedArray, axis: int) -> bool:
    inner = array.shape[axis + 1 :]
    return is_static(inner) and math.prod(inner) == 1


def _point_bytes(array: ShapedArray) -> int:
    return array.dtype.itemsize * (1 if is_complex(array) else 2)
