"""Calls the FP8 kernels, which want both operands stored with the summed axis last."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxplug._core.dims import Dim, cdiv, is_static, round_up
from jaxplug._ops.matmul import hopper, scaled
from jaxplug._ops.matmul.scaled import Block

# How much of the sum the kernel scales at a time, and the fewest columns of `b` that share a scale
# at no cost.
STEP = 128
# TMA needs rows of a multiple of 16 bytes.
ROW_MULTIPLE = 16
# Up to this many 16-bit rows, widening FP8 weights in the kernel is faster than dequantising them.
MAX_PLAIN_ROWS = 256


class Factor(NamedTuple):
    """A `Scaled` operand by lines and depth. Lines are the rows of `a`, or the columns of `b`."""

    values: jax.Array  # (..., lines, depth)
    scales: jax.Array  # in the same order, unless `transposed`
    lines: int | None  # of a block
    depth: int | None
    transposed: bool

    def with_block(self, lines: int | None, depth: int | None) -> "Factor":
        """The same numbers, in blocks that divide these."""
        scales = self.scales
        axes = (-1, -2) if self.transposed else (-2, -1)
        for axis, size, old, new in zip(
            axes, self.values.shape[-2:], (self.lines, self.depth), (lines, depth), strict=True
        ):
            if new is not None and new != old:
                scales = scaled.spread(scales, axis, old and old // new, cdiv(size, new))
        return self._replace(scales=scales, lines=lines, depth=depth)

    def with_order(self, transposed: bool) -> "Factor":
        scales = self.scales if transposed == self.transposed else self.scales.mT
        return self._replace(scales=scales, transposed=transposed)

    def attributes(self, name: str) -> dict[str, Any]:
        return {
            f"{name}_block_lines": np.int64(self.lines or 0),
            f"{name}_block_depth": np.int64(self.depth or 0),
            f"transpose_{name}_scales": self.transposed,
        }


def simplest(each: int | None, size: Dim) -> int | None:
    """A block's length on an axis of this size, or None if it is above 1 and covers the axis."""
    return None if each and is_static((size,)) and each >= size and each > 1 else each


def takes_depth(each: int | None, size: Dim) -> bool:
    return (simplest(each, size) or STEP) % STEP == 0


def dense(
    *operands: jax.Array,
    blocks: tuple[Block | None, Block],
    transposed: Sequence[bool],
    activation: str | None,
    dtype: np.dtype,
    devices: int,
) -> jax.Array:
    a, b, n = _factors(operands, blocks, transposed)
    (m, k), padded_n = a.values.shape[-2:], b.values.shape[-2]
    biases = [hopper.readable_bias(bias, padded_n) for bias in operands[4:]]
    split_rows = hopper.splits_rows(a.values.ndim, devices)
    if split_rows:
        a = (
            a.with_block(1, a.depth).with_order(False)
            if blocks[0]
            else a._replace(scales=a.values[:, :0])
        )
        arrays = [x[:, None] for x in a[:2]] + [x[None] for x in (*b[:2], *biases)]
    else:
        arrays = [*a[:2], *b[:2], *biases]
    example = (1 if split_rows else m, padded_n)
    epilogue = {"has_bias": bool(biases), "activation": activation or "none"}
    result = hopper.call(
        "jaxplug_scaled_matmul_v1",
        arrays,
        arrays[0].ndim - 2,
        example,
        dtype,
        lambda examples: hopper.split_scratch(examples, math.prod(example), k, devices),
        attributes=a.attributes("a") | b.attributes("b") | epilogue,
    )
    return hopper.crop(result[:, 0] if split_rows else result, (n,))


def grouped(
    *operands: jax.Array,
    blocks: tuple[Block | None, Block],
    transposed: Sequence[bool],
    activation: None,
    dtype: np.dtype,
    devices: int,
) -> jax.Array:
    a, b, n = _factors(operands, blocks, transposed)
    result = hopper.call(
        "jaxplug_scaled_ragged_dot_v1",
        [*a[:2], *b[:2], *operands[4:]],
        operands[5].ndim,
        (a.values.shape[-2], b.values.shape[-2]),
        dtype,
        lambda examples: hopper.grouped_scratch(examples, devices),
        attributes=a.attributes("a") | b.attributes("b"),
    )
    return hopper.crop(result, (n,))


def _factors(
    operands: Sequence[jax.Array], blocks: tuple[Block | None, Block], transposed: Sequence[bool]
) -> tuple[Factor, Factor, Dim]:
    """Both operands as the targets take them, and how many columns `b` had before padding."""
    a_block, b_block = blocks[0], (blocks[1][1], blocks[1][0])
    a = _factor(operands[0], operands[1], a_block, transposed[0], transposed[1], 1)
    least_lines = STEP if a_block else 1
    b = _factor(
        operands[2], operands[3], b_block, not transposed[2], not transposed[3], least_lines
    )
    n, k = b.values.shape[-2:]
    padded_n = round_up(n, hopper.ROW_MULTIPLE)
    if a_block and b.lines == 1 and b.depth:
        b = b.with_order(transposed=True)
    if b.lines:
        rest = () if b.transposed else b.scales.shape[-1:]
        b = b._replace(scales=hopper.pad(b.scales, (cdiv(padded_n, b.lines), *rest)))
    return a, b._replace(values=hopper.pad(b.values, (padded_n, k))), n


def _factor(
    values: jax.Array,
    scales: jax.Array,
    block: Block | None,
    swapped: bool,
    scales_swapped: bool,
    least_lines: int,
) -> Factor:
    values = values.mT if swapped else values
    batch = jnp.broadcast_shapes(values.shape[:-2], scales.shape[:-2])
    values, scales = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (values, scales))
    lines, depth = map(simplest, block or (None, None), values.shape[-2:])
    factor = Factor(values, scales, lines, depth, scales_swapped).with_block(
        _power_of_two(lines, least_lines), _power_of_two(depth, STEP)
    )
    return factor._replace(values=hopper.pad(values, (round_up(values.shape[-1], ROW_MULTIPLE),)))


def _power_of_two(each: int | None, least: int) -> int | None:
    """The largest that divides a block's length, or 1 if that is below `least`."""
    if each is None:
        return None
    return min(each & -each, 2**30) if each % least == 0 else 1
