"""Chooses between the FP8 kernel and dequantising."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive

from jaxplug._core import paths
from jaxplug._ops.matmul import lowering, scaled, scaled_primitives
from jaxplug._ops.matmul.scaled import Block

# By operand: a, its scales, b and its scales.
_FLAGS = ("transpose_a", "transpose_a_scales", "transpose_b", "transpose_b_scales")


def _choose(primitive: Primitive, platform: str, ctx: Any, **params: Any) -> paths.Path:
    operands, result = params.pop("operands"), params.pop("result")
    params["transposed"] = tuple(params.pop(flag) for flag in _FLAGS)
    blocks = params["blocks"]
    arrays = [operands[2 * i] for i, block in enumerate(blocks) if block is None]
    shown = [x for i, x in enumerate(operands) if i not in (1, 3) or blocks[i // 2]]
    obstacle = lowering.gpu_obstacle(platform, ctx) or "there is no kernel"
    # Only a GPU gains from half precision.
    wide = scaled_primitives.dequantized_dtype(
        arrays, result.dtype if platform == "cuda" else np.dtype(np.float32)
    )
    rule = lowering.rule(functools.partial(_by_dequantising, primitive, wide), params)
    return paths.Path(f"dequantised to {wide}", obstacle, rule, shown)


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
