"""The convolution along the last axis, its derivative and its backward pass, as primitives.

The derivative is a sum of two convolutions. It has a primitive of its own only so that its
transpose can be the fused backward pass.

Each has the parameter `inner`: how many of the batch axes follow the samples in the user's arrays.
It changes no value, and lets a lowering undo the transposition that put the samples last.
"""

from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from jaxplug._core.dims import Dim, Shape
from jaxplug._core.primitive import define_primitive, result_type, vary_together
from jaxplug._ops.arguments import HALVES

convolve_p = define_primitive("jaxplug_convolve", "fftconvolve")
tangent_p = define_primitive("jaxplug_convolve_tangent", "fftconvolve (derivative)")
backward_p = define_primitive(
    "jaxplug_convolve_grad", "fftconvolve (backward)", multiple_results=True
)

SINGLE = np.dtype(np.float32)


def arithmetic_dtype(dtype: np.dtype) -> np.dtype:
    return SINGLE if dtype in HALVES else dtype


def convolve(
    x: jax.Array,
    k: jax.Array,
    *,
    start: Dim,
    length: Dim,
    correlate: bool,
    inner: int,
    dtype: np.dtype,
) -> jax.Array:
    """`length` samples along the last axis; the others broadcast.

    Sample `i` is the sum over `j` of `x[i + start - j] * k[j]`, or with `correlate` of
    `x[i - start + j] * k[j]`. The operands have one rank, and the `arithmetic_dtype` of `dtype`.
    """
    operands = vary_together(x, k)
    return convolve_p.bind(
        *operands, start=start, length=length, correlate=correlate, inner=inner, dtype=dtype
    )


def tangent(*operands: jax.Array, **params: Any) -> jax.Array:
    """The derivative of a convolution, given `x`, `k` and their tangents."""
    return tangent_p.bind(*vary_together(*operands), **params)


def backward(
    *operands: jax.Array,
    start: Dim,
    taps: Dim,
    summed: tuple[int, ...],
    inner: int,
    dtypes: tuple[np.dtype, ...],
) -> list[jax.Array]:
    """The gradient of `k` from `y_grad` and `x`, and then that of `x` if `k` follows them.

    The first has `taps` samples, and is summed over the axes `summed`, which count from the end.
    The second has the whole batch.
    """
    return backward_p.bind(
        *vary_together(*operands), start=start, taps=taps, summed=summed, inner=inner, dtypes=dtypes
    )


def unfused_tangent(
    x: jax.Array, k: jax.Array, x_dot: jax.Array, k_dot: jax.Array, *, dtype: np.dtype, **rest: Any
) -> jax.Array:
    options = {**rest, "correlate": False, "dtype": arithmetic_dtype(dtype)}
    return (convolve(x_dot, k, **options) + convolve(x, k_dot, **options)).astype(dtype)


def unfused_backward(
    y_grad: jax.Array,
    x: jax.Array,
    k: jax.Array | None = None,
    *,
    taps: Dim,
    summed: tuple[int, ...],
    dtypes: tuple[np.dtype, ...],
    **rest: Any,
) -> list[jax.Array]:
    wide = arithmetic_dtype(dtypes[0])
    rows = convolve(y_grad, x, length=taps, correlate=True, dtype=wide, **rest)
    # Summed out here, because the shards of an uneven batch hold rows of padding.
    k_grad = rows.sum(summed, keepdims=True).astype(dtypes[0])
    if k is None:
        return [k_grad]
    return [
        k_grad,
        convolve(y_grad, k, length=x.shape[-1], correlate=True, dtype=dtypes[1], **rest),
    ]


def batch_of(*operands: Any) -> Shape:
    return jax.lax.broadcast_shapes(*(operand.shape[:-1] for operand in operands))


def _convolve_type(*operands: ShapedArray, length: Dim, dtype: np.dtype, **_: Any) -> ShapedArray:
    batch = batch_of(*operands)
    return result_type(operands, (*batch, length), dtype, len(batch))


convolve_p.def_abstract_eval(_convolve_type)
tangent_p.def_abstract_eval(_convolve_type)


@backward_p.def_abstract_eval
def _gradient_types(
    *operands: ShapedArray,
    taps: Dim,
    summed: tuple[int, ...],
    dtypes: tuple[np.dtype, ...],
    **_: Any,
) -> list[ShapedArray]:
    batch = batch_of(*operands)
    kept = [1 if axis in summed else size for axis, size in enumerate(batch, -len(batch) - 1)]
    shapes = (*kept, taps), (*batch, operands[1].shape[-1])
    return [
        result_type(operands, shape, dtype, len(batch))
        for shape, dtype in zip(shapes, dtypes, strict=False)
    ]
