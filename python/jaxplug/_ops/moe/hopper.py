"""Calls the fused kernels: pads rows to what they need, and sizes the scratch."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxplug._core.custom_call import custom_call
from jaxplug._core.dims import Dim, Shape, cdiv, exceeds, is_static, round_up
from jaxplug._ops.matmul.hopper import MAX_COUNT, ROW_MULTIPLE
from jaxplug._ops.matmul.scaled import Block
from jaxplug._ops.moe.primitives import (
    GATES,
    LAYER_OPERANDS,
    Layer,
    count_examples,
    count_quantized,
    layer_of,
)
from jaxplug._ops.padding import resized

_MAX_EXPERTS = 2048
_MAX_WIDTH = 2**24
# Each expert's rows are padded to a multiple of this, and a step of a sum is as long.
_PANEL = 64
_TILE_COLUMNS = 256
# The kernel for few tokens reads a matrix once for each `_PANEL` rows, and a scale for each stage
# and column. The tiled kernels read one for each run of `_PANEL` adjacent values.
_FP8_STAGE = 128
_MAX_STREAMED_SLOTS = 8192


def size_obstacle(layer: Layer) -> str | None:
    _, count, n, d = layer.w_out.shape
    if exceeds(count, _MAX_EXPERTS):
        return f"the kernels take at most {_MAX_EXPERTS} experts"
    if exceeds(_slots(layer), MAX_COUNT) or exceeds(n, _MAX_WIDTH) or exceeds(d, _MAX_WIDTH):
        return f"the kernels take at most {MAX_COUNT:,} choices, and widths up to {_MAX_WIDTH:,}"
    return None


def fp8_obstacle(
    layer: Layer,
    transposed: Sequence[bool],
    is_forward: bool,
    *,
    blocks: Sequence[Block | None],
    activation: str,
    **_: Any,
) -> str | None:
    """Why the kernels do not read these matrices as FP8, if they do not."""
    _, count, n, d = layer.w_out.shape
    if not is_static((count, n, d)):
        return "a size of theirs is symbolic"
    if d % 16 or n % 16:
        return "d or n is no multiple of 16"
    has_few_rows = not exceeds(_slots(layer), min(_MAX_STREAMED_SLOTS, 2 * _PANEL * count))
    streams = is_forward and is_static(layer.experts.shape) and has_few_rows
    for index, at, block in _matrices(blocks):
        rows, columns = layer[index].shape[-2:]
        if not block:
            continue
        if _length(block[0], rows) % _FP8_STAGE:
            return f"a block's length on the summed axis is no multiple of {_FP8_STAGE}"
        width = _length(block[1], columns)
        second_half = n if index == 1 and activation in GATES else 0
        if width and (width % _PANEL or second_half % _PANEL) and not (streams or transposed[at]):
            return f"they are stored as (in, out), in blocks that split runs of {_PANEL} columns"
    return None


def forward(*operands: jax.Array, activation: str, keeps: bool, **params: Any) -> list[jax.Array]:
    given = layer_of(operands)
    layer, halves = _padded(given, activation), 1 + (activation in GATES)
    stored, attributes = _as_stored(layer, operands, **params)
    _, _, n, d = layer.w_out.shape
    kept = (*layer.experts.shape[1:], halves * n) if keeps else (0,)
    y, pre_activation = _call(
        "jaxplug_moe_v1",
        stored,
        [(layer.x.shape[1:], layer.x.dtype), (kept, layer.x.dtype)],
        _scratch(layer, 2 * (n + d)),
        attributes | {"activation": activation},
    )
    y = _resize(y, -1, given.x.shape[-1])
    return [y, _resize(pre_activation, -1, given.w_out.shape[-2], halves)] if keeps else [y]


def gradients(
    *operands: jax.Array, activation: str, wanted: Sequence[bool], **params: Any
) -> list[jax.Array]:
    given, (pre_activation, cotangent, *_) = layer_of(operands), operands[LAYER_OPERANDS:]
    layer, halves = _padded(given, activation), 1 + (activation in GATES)
    stored, attributes = _as_stored(layer, operands, **params)
    _, _, n, d = layer.w_out.shape
    dtypes = [layer.x.dtype] * 3 + [np.float32]
    results = _call(
        "jaxplug_moe_grad_v1",
        [*stored, _resize(pre_activation, -1, n, halves), _resize(cotangent, -1, d)],
        [
            (x.shape[1:] if is_wanted else (0, 0), dtype)
            for x, is_wanted, dtype in zip(stored, wanted, dtypes, strict=False)
        ],
        _scratch(layer, 2 * (halves * n + jax.core.max_dim(n, d)) + 8 * cdiv(n, _TILE_COLUMNS)),
        attributes | {"activation": activation},
    )
    transposed = [attributes.get(f"transpose_{name}", False) for name in Layer._fields]
    return [
        _fit(i, _swapped(x, transposed[i]), given.w_out.shape[-2:], halves).astype(given[i].dtype)
        for i, x in enumerate(results)
        if wanted[i]
    ]


def _matrices(blocks: Sequence[Block | None]) -> Iterator[tuple[int, int, Block | None]]:
    """Each matrix's index in the layer, that of its values among the operands, and its block."""
    quantized = itertools.count(-count_quantized(blocks), 2)
    for index, block in enumerate(blocks, 1):
        yield index, next(quantized) if block else index, block


def _as_stored(
    layer: Layer,
    operands: Sequence[jax.Array],
    *,
    blocks: Sequence[Block | None],
    transposed: Sequence[bool],
    **_: Any,
) -> tuple[list[jax.Array], dict[str, Any]]:
    """The operands that both targets begin with, and the attributes of the matrices.

    `transposed` says, for each operand, whether it is stored with its last two axes swapped.
    """
    matrices, scales, attributes = [], [], dict[str, Any]()
    for index, at, block in _matrices(blocks):
        name, values = Layer._fields[index], operands[at] if block else layer[index]
        matrices.append(_swapped(values, transposed[at]))
        scales.append(_swapped(operands[at + 1], transposed[at]) if block else jnp.zeros((1, 0)))
        attributes |= {
            f"transpose_{name}": transposed[at],
            f"{name}_block_k": np.int64(_length(block[0], values.shape[-2]) if block else 0),
            f"{name}_block_n": np.int64((block and block[1]) or 0),
        }
    return [layer.x, *matrices, *layer[3:], *scales], attributes


def _call(
    target: str,
    operands: Sequence[jax.Array],
    examples: Sequence[tuple[Shape, Any]],
    scratch: Dim,
    attributes: dict[str, Any],
) -> list[jax.Array]:
    count = count_examples(operands)
    results = [((count, *shape), dtype) for shape, dtype in (*examples, ((scratch,), np.uint8))]
    return custom_call(target, operands, results, num_batch_dims=1, attributes=attributes)[:-1]


def _slots(layer: Layer) -> Dim:
    return layer.experts.shape[1] * layer.experts.shape[2]


def _length(of_block: int | None, of_axis: int) -> int:
    """A block's length on an axis, or 0 if it spans that."""
    return of_block if of_block and of_block < of_axis else 0


def _scratch(layer: Layer, row_bytes: Dim) -> Dim:
    """Room for the routing, and for rows that take this much besides."""
    slots, count = _slots(layer), layer.w_out.shape[1]
    rows = slots + (_PANEL - 1) * jax.core.min_dim(slots, count)
    alignment = 10 * 256
    return rows * (row_bytes + 4) + 4 * slots + 4 * 129 * count + alignment


def _swapped(x: jax.Array, transposed: bool) -> jax.Array:
    return x.mT if transposed else x


def _padded(layer: Layer, activation: str) -> Layer:
    widths = [round_up(size, ROW_MULTIPLE) for size in layer.w_out.shape[-2:]]
    return Layer(*(_fit(i, x, widths, 1 + (activation in GATES)) for i, x in enumerate(layer)))


def _fit(index: int, x: jax.Array, widths: Sequence[Dim], halves: int) -> jax.Array:
    """Gives the layer's operand `index`, or its gradient, these values of n and d."""
    n, d = widths
    match Layer._fields[index]:
        case "x":
            return _resize(x, -1, d)
        case "w_in":
            return _resize(_resize(x, -2, d), -1, n, halves)
        case "w_out":
            return _resize(_resize(x, -2, n), -1, d)
    return x


def _resize(x: jax.Array, axis: int, length: Dim, parts: int = 1) -> jax.Array:
    """Pads with zeros, or cuts, each of the equal `parts` of an axis."""
    axis %= x.ndim
    before, old, after = x.shape[:axis], x.shape[axis] // parts, x.shape[axis + 1 :]
    if old == length:
        return x
    x = resized(x.reshape(*before, parts, old, *after), axis + 1, length)
    return x.reshape(*before, parts * length, *after)
