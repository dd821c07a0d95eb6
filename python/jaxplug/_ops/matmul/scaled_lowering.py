"""Chooses between the FP8 kernel and dequantising."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive

from jaxplug._core import paths
from jaxplug._core.custom_call import device_count
from jaxplug._core.dims import is_static
from jaxplug._ops.arguments import HALVES
from jaxplug._ops.matmul import hopper, lowering, scaled, scaled_hopper, scaled_primitives
from jaxplug._ops.matmul.scaled import Block

# By operand: a, its scales, b and its scales.
_FLAGS = ("transpose_a", "transpose_a_scales", "transpose_b", "transpose_b_scales")


def _choose(primitive: Primitive, platform: str, ctx: Any, **params: Any) -> paths.Path:
    operands, result = params.pop("operands"), params.pop("result")
    params["transposed"] = tuple(params.pop(flag) for flag in _FLAGS)
    blocks = params["blocks"]
    arrays = [operands[2 * i] for i, block in enumerate(blocks) if block is None]
    shown = [x for i, x in enumerate(operands) if i not in (1, 3) or blocks[i // 2]]
    is_dense = primitive is scaled_primitives.matmul_p
    obstacle = lowering.gpu_obstacle(platform, ctx) or _obstacle(is_dense, ctx, operands[0], blocks)
    if obstacle is None:
        del params["precision"]
        params["devices"] = device_count(ctx)
        rule = lowering.rule(scaled_hopper.dense if is_dense else scaled_hopper.grouped, params)
        notes = [
            "FP8 on sm_90a" if blocks[0] else "few rows and FP8 weights on sm_90a",
            *_copies(operands, params["transposed"]),
        ]
        return paths.Path("Hopper kernel", "; ".join(notes), rule, shown)
    # Only a GPU gains from half precision.
    wide = scaled_primitives.dequantized_dtype(
        arrays, result.dtype if platform == "cuda" else np.dtype(np.float32)
    )
    rule = lowering.rule(functools.partial(_by_dequantising, primitive, wide), params)
    return paths.Path(f"dequantised to {wide}", obstacle, rule, shown)


def _obstacle(
    is_dense: bool, ctx: Any, a: Any, blocks: tuple[Block | None, Block | None]
) -> str | None:
    a_block, b_block = blocks
    both = "the FP8 kernel needs both operands quantized"
    if b_block is None or (a_block is None and not (is_dense and a.dtype in HALVES)):
        return both
    rows = math.prod(ctx.avals_out[0].shape[:-1])
    if a_block is None and (not is_static((rows,)) or rows > scaled_hopper.MAX_PLAIN_ROWS):
        return f"beyond {scaled_hopper.MAX_PLAIN_ROWS} rows, {both}"
    for block, axis in ((a_block, 1), (b_block, 0)):
        if block and not scaled_hopper.takes_depth(block[axis], a.shape[-1]):
            return (
                f"the FP8 kernel scales {scaled_hopper.STEP} terms of the sum at a time, and "
                f"blocks of {block} span {block[axis]}"
            )
    if (dtype := ctx.avals_out[0].dtype) not in (*HALVES, np.float32):
        return f"the FP8 kernel gives bfloat16, float16 or float32, not {dtype}"
    return lowering.size_obstacle(
        [x for i, x in enumerate(ctx.avals_in) if i != 1], ctx.avals_out[0]
    )


def _copies(operands: Sequence[Any], transposed: Sequence[bool]) -> Iterator[str]:
    if transposed[0]:
        yield "the first operand is transposed, by a copy"
    if not transposed[2]:
        yield "the second operand is transposed, by a copy: store it as (N, K) and pass its .mT"
    k, n = operands[2].shape[-2:]
    if k % scaled_hopper.ROW_MULTIPLE != 0 or n % hopper.ROW_MULTIPLE != 0:
        yield (
            f"K and N are padded to multiples of {scaled_hopper.ROW_MULTIPLE} and "
            f"{hopper.ROW_MULTIPLE}, by a copy"
        )


def _by_dequantising(
    primitive: Primitive,
    wide: np.dtype,
    *operands: jax.Array,
    blocks: tuple[Block | None, Block | None],
    transposed: tuple[bool, ...],
    **params: Any,
) -> jax.Array:
    """Each operand is dequantised as it is stored, since the products read either order."""

    def factor(index: int) -> jax.Array:
        values, scales = operands[2 * index : 2 * index + 2]
        swapped, scales_swapped = transposed[2 * index : 2 * index + 2]
        if block := blocks[index]:
            block = (block[1], block[0]) if swapped else block
            scales = scales if scales_swapped == swapped else scales.mT
            values = values.astype(jnp.float32) * scaled.spread_blocks(scales, block, values.shape)
        return values.astype(wide).mT if swapped else values.astype(wide)

    return scaled_primitives.bind_plain(primitive, factor(0), factor(1), *operands[4:], **params)


for _primitive in (scaled_primitives.matmul_p, scaled_primitives.ragged_dot_p):
    lowering.register(
        _primitive,
        functools.partial(_choose, _primitive),
        **{flag: index for index, flag in enumerate(_FLAGS)},
    )
