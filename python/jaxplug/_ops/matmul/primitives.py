"""The products as primitives. Their operands' leading axes broadcast.

    dense(a, b, bias, addend) = activation(a @ b + bias) + addend
    grouped(lhs, rhs)[rows] = lhs[rows] @ rhs[g]
    ragged_dot_grad_p(lhs, rhs)[g] = lhs[rows].T @ rhs[rows]

where `rows` are those of group `g`. A dense product's operands all have the result's rank, and its
`bias` is one row.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jaxplug._core.dims import Dim
from jaxplug._core.primitive import define_primitive, result_type, vary_together

matmul_p = define_primitive("jaxplug_matmul", "matmul")
ragged_dot_p = define_primitive("jaxplug_ragged_dot", "ragged_dot")
ragged_dot_grad_p = define_primitive("jaxplug_ragged_dot_grad", "ragged_dot (weight gradient)")


def dense(
    a: jax.Array,
    b: jax.Array,
    bias: jax.Array | None = None,
    addend: jax.Array | None = None,
    *,
    dtype: Any,
    activation: str | None = None,
    overlapped: bool = False,
) -> jax.Array:
    """The dense product, at the precision that is set now.

    Args:
        addend: of the result's dtype. The result takes its place, if nothing else needs it.
        overlapped: whether a collective is likely to hold part of the GPU meanwhile.
    """
    settings = {"overlapped": overlapped, "precision": current_precision()}
    return bind_dense(a, b, bias, addend, dtype=np.dtype(dtype), activation=activation, **settings)


def bind_dense(
    a: Any,
    b: Any,
    bias: Any = None,
    addend: Any = None,
    activation: str | None = None,
    **params: Any,
) -> jax.Array:
    shape = _dense_shape([x for x in (a, b, bias, addend) if x is not None])
    if bias is not None:
        bias = jnp.broadcast_to(bias, (*bias.shape[:-1], shape[-1]))
    if addend is not None:
        addend = jnp.broadcast_to(addend, shape)
    shared = [x.shape[:-2] for x in (b, bias) if x is not None]
    if a.shape[:-1] == shape[:-1] and all(size == 1 for batch in shared for size in batch):
        # As one tall product, the gradient of `b` needs no matrix for each example.
        a, b, bias, addend = (
            None if x is None else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
            for x in (a, b, bias, addend)
        )
    present = vary_together(*(x for x in (a, b, bias, addend) if x is not None))
    result = matmul_p.bind(*present, has_bias=bias is not None, activation=activation, **params)
    return result.reshape(shape)


def grouped(
    lhs: jax.Array, rhs: jax.Array, sizes: jax.Array, offset: jax.Array, dtype: np.dtype
) -> jax.Array:
    operands = vary_together(lhs, rhs, sizes, offset)
    return ragged_dot_p.bind(*operands, dtype=dtype, precision=current_precision())


def current_precision() -> str | None:
    """Read when a product is traced, because the setting may be gone when it is lowered."""
    return jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]


def _dense_shape(operands: Sequence[Any]) -> tuple[Any, ...]:
    batch = jnp.broadcast_shapes(*(x.shape[:-2] for x in operands))
    return (*batch, operands[0].shape[-2], operands[1].shape[-1])


@matmul_p.def_abstract_eval
def _dense_type(*operands: ShapedArray, dtype: np.dtype, **_: Any) -> ShapedArray:
    return result_type(operands, _dense_shape(operands), dtype, operands[0].ndim - 2)


def _grouped_type(operands: Sequence[ShapedArray], example: tuple[Dim, ...], dtype: Any) -> Any:
    axes = operands[3].ndim
    batch = jnp.broadcast_shapes(*(x.shape[:axes] for x in operands))
    return result_type(operands, (*batch, *example), dtype, axes)


@ragged_dot_p.def_abstract_eval
def _product_type(*operands: ShapedArray, dtype: np.dtype, **_: Any) -> ShapedArray:
    return _grouped_type(operands, (operands[0].shape[-2], operands[1].shape[-1]), dtype)


@ragged_dot_grad_p.def_abstract_eval
def _gradient_type(*operands: ShapedArray, groups: Dim, dtype: np.dtype, **_: Any) -> ShapedArray:
    return _grouped_type(operands, (groups, operands[0].shape[-1], operands[1].shape[-1]), dtype)
