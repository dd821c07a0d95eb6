"""Batching and derivatives. The transposes of the products are calls of the same primitives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxplug._core.dims import Shape
from jaxplug._core.rules import batch_rule, define_bilinear_jvp, is_zero, sum_to
from jaxplug._ops.matmul import plain
from jaxplug._ops.matmul.primitives import bind_dense, matmul_p, ragged_dot_grad_p, ragged_dot_p


def _rebind_dense(*operands: jax.Array, has_bias: bool, **params: Any) -> jax.Array:
    return bind_dense(*plain.dense_operands(operands, has_bias), **params)


def _dense_jvp(
    primals: Sequence[jax.Array],
    tangents: Sequence[Any],
    *,
    has_bias: bool,
    activation: str | None,
    dtype: np.dtype,
    **settings: Any,
) -> tuple[jax.Array, Any]:
    a, b, bias, addend = plain.dense_operands(primals, has_bias)
    a_dot, b_dot, bias_dot, addend_dot = plain.dense_operands(tangents, has_bias)
    result = bind_dense(a, b, bias, None if activation else addend, dtype=dtype, **settings)
    terms = [
        jnp.broadcast_to(bind_dense(x, y, dtype=dtype, **settings), result.shape)
        for x, y in ((a_dot, b), (a, b_dot))
        if not is_zero(x) and not is_zero(y)
    ]
    if not is_zero(bias_dot):
        # The transpose sums over the rows, which half precision does badly.
        wide = bias_dot.astype(plain.accumulator(dtype))
        terms.append(jnp.broadcast_to(wide, result.shape).astype(dtype))
    if activation:
        # The derivative needs the activation's input, so the two are not fused here.
        sums_dot = functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(result)
        result, result_dot = plain.activate_jvp(result, sums_dot, activation)
        result, terms = result if addend is None else result + addend, [result_dot]
    if not is_zero(addend_dot):
        terms.append(addend_dot)
    return result, functools.reduce(jnp.add, terms)


def _dense_transpose(
    cotangent: Any,
    *operands: Any,
    has_bias: bool,
    activation: str | None,
    dtype: np.dtype,
    **settings: Any,
) -> list[Any]:
    if activation:
        raise TypeError(f"matmul with activation={activation!r} is not linear: use jax.vjp")
    results: list[Any] = [None] * len(operands)
    if is_zero(cotangent):
        return results
    a, b = operands[:2]
    batch = cotangent.shape[:-2]

    def multiply(x: jax.Array, y: jax.Array, dtype: np.dtype) -> jax.Array:
        return bind_dense(x, y, dtype=dtype, **settings)

    if ad.is_undefined_primal(a):
        results[0] = _cotangent_of(a.aval, multiply, cotangent, b.mT, batch)
    if ad.is_undefined_primal(b):
        results[1] = _cotangent_of(b.aval, multiply, a.mT, cotangent, batch)
    for i, term in enumerate(operands[2:], 2):
        if ad.is_undefined_primal(term):
            wide = cotangent.astype(plain.accumulator(dtype))
            results[i] = sum_to(wide, term.aval.shape).astype(term.aval.dtype)
    return results


def _grouped_transpose(
    primitive: Primitive,
    cotangent: Any,
    lhs: Any,
    rhs: Any,
    sizes: jax.Array,
    offset: jax.Array,
    *,
    precision: str | None,
    **_: Any,
) -> list[Any]:
    if is_zero(cotangent):
        return [None] * 4

    def cotangent_of(operand: Any, by: Primitive, x: Any, y: Any, **params: Any) -> jax.Array:
        def multiply(x: jax.Array, y: jax.Array, dtype: np.dtype) -> jax.Array:
            return by.bind(x, y, sizes, offset, dtype=dtype, precision=precision, **params)

        return _cotangent_of(operand.aval, multiply, x, y, cotangent.shape[: offset.ndim])

    forward = primitive is ragged_dot_p
    if ad.is_undefined_primal(lhs):
        rows, matrices = (cotangent, rhs) if forward else (rhs, cotangent)
        return [cotangent_of(lhs, ragged_dot_p, rows, matrices.mT), None, None, None]
    if forward:
        result = cotangent_of(rhs, ragged_dot_grad_p, lhs, cotangent, groups=rhs.aval.shape[-3])
    else:
        result = cotangent_of(rhs, ragged_dot_p, lhs, cotangent)
    return [None, result, None, None]


def _cotangent_of(
    operand: ShapedArray,
    multiply: Callable[[jax.Array, jax.Array, np.dtype], jax.Array],
    x: jax.Array,
    y: jax.Array,
    batch: Shape,
) -> jax.Array:
    """`multiply(x, y, dtype)`, summed over the axes of `batch` on which `operand` is shared."""
    # bfloat16 has float32's range, so rounding a float32 cotangent to it is safe. float16 has not.
    narrow = operand.dtype == jnp.bfloat16 and not jnp.iscomplexobj(x) and not jnp.iscomplexobj(y)
    with jax.numpy_dtype_promotion("standard"):
        common = operand.dtype if narrow else jnp.promote_types(x.dtype, y.dtype)
    summed = operand.shape[: len(batch)] != tuple(batch)
    dtype = plain.accumulator(common) if summed else common
    result = sum_to(multiply(x.astype(common), y.astype(common), dtype), operand.shape)
    return (result if jnp.iscomplexobj(operand) else result.real).astype(operand.dtype)


batching.fancy_primitive_batchers[matmul_p] = batch_rule(_rebind_dense)
ad.primitive_jvps[matmul_p] = _dense_jvp
ad.primitive_transposes[matmul_p] = _dense_transpose
for _primitive in (ragged_dot_p, ragged_dot_grad_p):
    batching.fancy_primitive_batchers[_primitive] = batch_rule(_primitive.bind)
    define_bilinear_jvp(_primitive, integers=2)
    ad.primitive_transposes[_primitive] = functools.partial(_grouped_transpose, _primitive)
