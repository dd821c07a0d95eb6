"""`jp.quantize`: one kernel on Hopper for the usual blocks, and plain JAX for the rest."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike, DTypeLike

from jaxplug._core import paths
from jaxplug._core.custom_call import custom_call
from jaxplug._core.dims import exceeds, is_static
from jaxplug._core.primitive import define_primitive, result_type
from jaxplug._ops.arguments import HALVES, as_array
from jaxplug._ops.matmul import hopper, lowering, scaled
from jaxplug._ops.matmul.scaled import Block, Scaled

# The kernel holds a block in registers, and reads this many neighbours at a time.
_MAX_BLOCK_VALUES = 32768
_VECTOR = 8

_quantize_p = define_primitive("jaxplug_quantize", "quantize", multiple_results=True)
_lost_tangent_p = define_primitive("jaxplug_lost_tangent", "quantize")


def quantize(x: ArrayLike, block: Block, dtype: DTypeLike = jnp.float8_e4m3fn) -> Scaled:
    """Rounds `x` to FP8, with a scale for each block that takes its largest value to FP8's largest.

    An infinity or NaN becomes NaN, and leaves the rest of its block alone. The derivative goes
    straight through, as if nothing were rounded.

    Args:
        x: real numbers, of shape `(..., R, C)`.
        block: how many rows and columns share a scale, such as `(1, 128)` or `(128, 128)`. None
            stands for the whole axis. The last block on an axis may be partial.
        dtype: float8_e4m3fn or float8_e5m2.

    Returns:
        A `jp.Scaled` of the same shape.

    Example:
        >>> q = jp.quantize(jnp.array([[448.0, 1.0, 896.0]]), (1, 2))
        >>> q.values.tolist(), q.scales.tolist()
        ([[448.0, 1.0, 448.0]], [[1.0, 2.0]])
    """
    x, block = as_array("quantize", "x", x), scaled.as_block("quantize", block)
    if not any(dtype == known for known in scaled.FORMATS):
        raise TypeError(f"quantize: dtype must be float8_e4m3fn or float8_e5m2, not {dtype!r}")
    if jnp.iscomplexobj(x):
        raise TypeError(f"quantize: x must be real, not {x.dtype}")
    if x.ndim < 2:
        raise ValueError(f"quantize: x must have at least 2 axes, not shape {x.shape}")
    may_have_tangent = isinstance(x, jax.core.Tracer) and jnp.issubdtype(x.dtype, jnp.floating)
    constant = jax.lax.stop_gradient(x) if may_have_tangent else x
    values, scales = _quantize_p.bind(constant, block=block, dtype=np.dtype(dtype))
    if not may_have_tangent:
        return Scaled(values, scales, block)
    # As a leaf, the source gets through `jit`, `scan` and the like. But a jitted function that
    # returned it would copy it, so it is one only if a derivative is known to be wanted.
    guarded, is_differentiated = _guard(values, x)
    result = Scaled(guarded, scales, block)
    return scaled.with_source(result, x, values if is_differentiated else None)


def _guard(values: jax.Array, x: jax.Array) -> tuple[jax.Array, bool]:
    """`values` that refuse a derivative, and whether one is being taken with respect to `x`."""
    tangents_seen = []

    @jax.custom_jvp
    def guard(values: jax.Array, x: jax.Array) -> jax.Array:
        return values

    @guard.defjvp
    def guard_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        tangents_seen.append(True)
        return guard(*primals), _lost_tangent_p.bind(tangents[1], dtype=primals[0].dtype)

    return guard(values, x), bool(tangents_seen)


def _refuse_cotangent(cotangent: Any, *_: Any, **__: Any) -> list[None]:
    if isinstance(cotangent, ad.Zero):
        return [None]
    raise TypeError(
        "quantize: a gradient has reached the FP8 values themselves, where it would underflow. "
        "Call jp.quantize in the same jitted function or loop body as the product or dequantize() "
        "that uses its result, or apply jax.lax.stop_gradient to the result."
    )


def _not_a_tangent(x: jax.Array, dtype: np.dtype) -> jax.Array:
    with jax.debug_nans(False):  # It is a fault only where it is used.
        return jnp.full_like(x, np.nan, dtype)


_lost_tangent_p.def_impl(_not_a_tangent)
_lost_tangent_p.def_abstract_eval(lambda x, dtype: x.update(dtype=dtype, weak_type=False))
mlir.register_lowering(_lost_tangent_p, paths.traced(_not_a_tangent))
ad.deflinear2(_lost_tangent_p, _refuse_cotangent)
batching.defvectorized(_lost_tangent_p)


@_quantize_p.def_abstract_eval
def _result_types(x: ShapedArray, *, block: Block, dtype: np.dtype) -> list[ShapedArray]:
    shape = scaled.scales_shape(x.shape, block)
    return [
        result_type([x], x.shape, dtype, x.ndim),
        result_type([x], shape, np.float32, x.ndim),
    ]


def _batch(_: Any, operands: Sequence[jax.Array], dims: Sequence[Any], **params: Any) -> Any:
    (x,), (dim,) = operands, dims
    if dim is None:
        return _quantize_p.bind(x, **params), (None, None)
    return _quantize_p.bind(jnp.moveaxis(x, dim, 0), **params), (0, 0)


def _in_plain_jax(x: jax.Array, *, block: Block, dtype: np.dtype) -> list[jax.Array]:
    x, largest = x.astype(np.float32), np.float32(jnp.finfo(dtype).max)
    is_finite = jnp.isfinite(x)
    counts = scaled.scales_shape(x.shape, block)[-2:]
    lengths = tuple(map(scaled.block_length, x.shape[-2:], block))
    edges = [
        (0, n * each - size) for n, each, size in zip(counts, lengths, x.shape[-2:], strict=True)
    ]
    sizes = jnp.pad(jnp.where(is_finite, abs(x), 0), [(0, 0)] * (x.ndim - 2) + edges)
    sizes = sizes.reshape(*x.shape[:-2], counts[0], lengths[0], counts[1], lengths[1])
    # A smaller scale would be subnormal, which the CPU takes for zero.
    scales = jnp.maximum(sizes.max((-3, -1), initial=0) * (1 / largest), np.finfo(np.float32).tiny)
    values = jnp.clip(x / scaled.spread_blocks(scales, block, x.shape), -largest, largest)
    # On a GPU, XLA would otherwise skip the rounding wherever the values are widened again.
    return [
        jax.lax.optimization_barrier(jnp.where(is_finite, values, np.nan).astype(dtype)),
        scales,
    ]


def _by_kernel(x: jax.Array, *, block: Block, dtype: np.dtype) -> list[jax.Array]:
    rows, columns = map(scaled.block_length, x.shape[-2:], block)
    batch = x.shape[: -1 if block[0] == 1 else -2]
    shapes = x.shape, scaled.scales_shape(x.shape, block), (*batch, 0)
    return custom_call(
        "jaxplug_quantize_v1",
        [x],
        list(zip(shapes, (dtype, np.float32, np.uint8), strict=True)),
        num_batch_dims=len(batch),
        attributes={"block_rows": np.int64(rows), "block_columns": np.int64(columns)},
    )[:2]


def _obstacle(x: ShapedArray, block: Block) -> str | None:
    if x.dtype not in (*HALVES, np.float32):
        return f"the kernel takes bfloat16, float16 or float32, not {x.dtype}"
    rows, columns = map(scaled.block_length, x.shape[-2:], block)
    if not is_static((rows, columns)) or not 0 < rows * columns <= _MAX_BLOCK_VALUES:
        return f"the kernel takes blocks of 1 to {_MAX_BLOCK_VALUES} values, not {rows} x {columns}"
    if columns % _VECTOR != 0 or x.shape[-1] % _VECTOR != 0:
        return f"the kernel needs multiples of {_VECTOR} columns, in the array and in a block"
    counts = *x.shape, math.prod(scaled.scales_shape(x.shape, block))
    if any(exceeds(count, hopper.MAX_COUNT) for count in counts):
        return f"the kernel takes at most {hopper.MAX_COUNT:,} rows, columns or blocks"
    return None


def _choose(platform: str, ctx: Any, *, block: Block, dtype: np.dtype) -> paths.Path:
    (x,) = ctx.avals_in
    if obstacle := lowering.gpu_obstacle(platform, ctx) or _obstacle(x, block):
        return paths.Path("plain JAX", obstacle, _rule(_in_plain_jax))
    return paths.Path("Hopper kernel", f"{x.dtype} on sm_90a", _rule(_by_kernel))


def _rule(f: Any) -> Any:
    def rule(ctx: Any, x: Any, **params: Any) -> Any:
        bound, shardings = functools.partial(f, **params), [y.sharding for y in ctx.avals_out]
        if axes := shardings[0].mesh.explicit_axes:
            bound = jax.sharding.auto_axes(bound, axes=axes, out_sharding=shardings)
        return mlir.lower_fun(bound, multiple_results=True)(ctx, x)

    return rule


batching.fancy_primitive_batchers[_quantize_p] = _batch
paths.register(_quantize_p, _choose, portable=True)
