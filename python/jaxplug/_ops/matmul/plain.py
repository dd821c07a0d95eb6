"""The dense product in plain JAX, for wherever our kernels do not apply."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

ACTIVATIONS = {"relu": jax.nn.relu, "gelu": jax.nn.gelu, "silu": jax.nn.silu}


def accumulator(dtype: np.dtype) -> np.dtype:
    """The dtype in which sums for a result of this dtype are kept."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if narrow else dtype


def dense_operands(operands: Sequence[Any], has_bias: bool) -> tuple[Any, Any, Any, Any]:
    """Spreads the primitive's operands over a, b, bias and addend, with None for those absent."""
    a, b, *rest = operands
    bias = rest.pop(0) if has_bias else None
    return a, b, bias, rest[0] if rest else None


def dot(a: jax.Array, b: jax.Array, dtype: np.dtype, precision: str | None) -> jax.Array:
    """`a @ b` as `dtype`, summed in whichever of that and the operands' dtype is wider."""
    if jnp.issubdtype(dtype, jnp.complexfloating) and dtype.itemsize >= a.dtype.itemsize:
        a, b = a.astype(dtype), b.astype(dtype)
    wider = dtype if dtype.itemsize > a.dtype.itemsize else a.dtype
    if jnp.issubdtype(dtype, jnp.floating) and not jnp.issubdtype(a.dtype, jnp.floating):
        wider = accumulator(dtype)
        a, b = a.astype(wider), b.astype(wider)
    return jnp.matmul(a, b, precision=precision, preferred_element_type=wider).astype(dtype)


def finish(
    sums: jax.Array, bias: jax.Array | None, activation: str | None, dtype: np.dtype
) -> jax.Array:
    sums = sums.astype(accumulator(dtype))
    if bias is not None:
        sums += bias.astype(sums.dtype)
    return (ACTIVATIONS[activation](sums) if activation else sums).astype(dtype)


def activate_jvp(
    sums: jax.Array, sums_dot: jax.Array, activation: str
) -> tuple[jax.Array, jax.Array]:
    """The activation and its tangent, whose transpose keeps only `sums`."""
    activate = jax.checkpoint(lambda sums: finish(sums, None, activation, sums.dtype))
    return jax.jvp(activate, (sums,), (sums_dot,))


def dense(
    *operands: jax.Array,
    has_bias: bool,
    activation: str | None,
    dtype: np.dtype,
    precision: str | None,
    transpose_a: bool,
    transpose_b: bool,
) -> jax.Array:
    a, b, bias, addend = dense_operands(operands, has_bias)
    a, b = a.mT if transpose_a else a, b.mT if transpose_b else b
    sums = dot(a, b, accumulator(dtype) if has_bias else dtype, precision)
    result = finish(sums, bias, activation, dtype)
    return result if addend is None else result + addend
