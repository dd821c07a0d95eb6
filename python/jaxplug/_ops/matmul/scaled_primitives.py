"""The products of `Scaled` operands as primitives, with their batching and derivatives.

Each takes `a`, its scales, `b` and its scales, then a bias, or the group sizes and offset. `blocks`
holds the two operands' blocks, with None for a plain array, whose scales are empty.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import batching

from jaxplug._core.primitive import define_primitive, vary_together
from jaxplug._core.rules import batch_rule
from jaxplug._ops.arguments import HALVES
from jaxplug._ops.matmul import plain, primitives
from jaxplug._ops.matmul.scaled import Scaled

matmul_p = define_primitive("jaxplug_scaled_matmul", "matmul")
ragged_dot_p = define_primitive("jaxplug_scaled_ragged_dot", "ragged_dot")

Operand = jax.Array | Scaled


def dense(
    a: Operand,
    b: Operand,
    bias: jax.Array | None = None,
    *,
    dtype: np.dtype,
    activation: str | None = None,
) -> jax.Array:
    rest = [] if bias is None else [jnp.broadcast_to(bias, (*bias.shape[:-1], b.shape[-1]))]
    return _product(matmul_p, activation, dtype, primitives.current_precision(), a, b, *rest)


def grouped(
    lhs: Operand, rhs: Operand, sizes: jax.Array, offset: jax.Array, dtype: np.dtype
) -> jax.Array:
    return _product(
        ragged_dot_p, None, dtype, primitives.current_precision(), lhs, rhs, sizes, offset
    )


def dequantized_dtype(arrays: Sequence[Any], result: np.dtype) -> np.dtype:
    """That in which to multiply by dequantising, given the operands that are plain arrays."""
    dtypes = {x.dtype for x in arrays} or {np.dtype(jnp.bfloat16)}
    if dtypes == {result} and result in HALVES:
        return result
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(np.float32, *(x for x in dtypes if x.itemsize > 1))


def bind_plain(
    primitive: Primitive, *arrays: Any, activation: str | None = None, **params: Any
) -> jax.Array:
    """The counterpart of `primitive` for two arrays with no scales."""
    if primitive is ragged_dot_p:
        return primitives.ragged_dot_p.bind(*vary_together(*arrays), **params)
    a, b, *others = arrays
    params.update(activation=activation, overlapped=False)
    return primitives.bind_dense(a, b, *others, **params)


def _product(
    primitive: Primitive, activation: str | None, dtype: np.dtype, precision: Any, *operands: Any
) -> jax.Array:
    # Inside a custom_jvp, the lowering would not see that an operand is another array transposed.
    constants = jax.lax.stop_gradient(operands)
    arrays, blocks = [], []
    for x in constants[:2]:
        is_scaled = isinstance(x, Scaled)
        no_scales = np.zeros((*[1] * (x.ndim - 2), 0, 0), np.float32)
        arrays += [x.values, x.scales] if is_scaled else [x, no_scales]
        blocks.append(x.block if is_scaled else None)
    result = primitive.bind(
        *vary_together(*arrays, *constants[2:]),
        blocks=tuple(blocks),
        activation=activation,
        dtype=dtype,
        precision=precision,
    )
    return _with_derivative(primitive, activation, dtype, precision, result, *operands)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2, 3))
def _with_derivative(
    primitive: Primitive, activation: Any, dtype: Any, precision: Any, result: jax.Array, *_: Any
) -> jax.Array:
    return result


def _product_jvp(
    primitive: Primitive,
    activation: str | None,
    dtype: np.dtype,
    precision: Any,
    primals: Any,
    tangents: Any,
) -> tuple[jax.Array, jax.Array]:
    """The tangent is that of the dequantised product. Its transpose dequantises again."""
    operands = list(primals[1:])
    wide = dequantized_dtype([x for x in operands[:2] if not isinstance(x, Scaled)], dtype)

    def dequantized(a: Operand, b: Operand, *rest: jax.Array) -> jax.Array:
        factors = (x.dequantize(wide) if isinstance(x, Scaled) else x.astype(wide) for x in (a, b))
        return bind_plain(primitive, *factors, *rest, dtype=dtype, precision=precision)

    sums_dot = _tangent(jax.checkpoint(dequantized), operands, list(tangents[1:]))
    if activation:  # Its derivative needs its input.
        sums = _product(primitive, None, dtype, precision, *operands)
        return plain.activate_jvp(sums, sums_dot, activation)
    return _with_derivative(primitive, None, dtype, precision, *primals), sums_dot


def _tangent(f: Callable[..., jax.Array], primals: Any, tangents: Any) -> jax.Array:
    """That of `f(*primals)`, with no work for the leaves whose tangents are symbolic zeros."""
    leaves, tree = jax.tree.flatten(primals)
    moving = {
        i: dot for i, dot in enumerate(jax.tree.leaves(tangents)) if type(dot) is not SymbolicZero
    }

    def of_moving(own: dict[int, jax.Array]) -> jax.Array:
        return f(*jax.tree.unflatten(tree, [own.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))[1]


def _result_type(plain_p: Primitive, *operands: ShapedArray, dtype: np.dtype, **_: Any) -> Any:
    """The scales may be batched where their values are not."""
    a, a_scales, b, b_scales, *rest = operands
    a, b = (
        x.update(shape=(*jnp.broadcast_shapes(x.shape[:-2], scales.shape[:-2]), *x.shape[-2:]))
        for x, scales in ((a, a_scales), (b, b_scales))
    )
    return plain_p.abstract_eval(a, b, *rest, dtype=dtype)[0]


_with_derivative.defjvp(_product_jvp, symbolic_zeros=True)
for _scaled_p, _plain_p in (
    (matmul_p, primitives.matmul_p),
    (ragged_dot_p, primitives.ragged_dot_p),
):
    _scaled_p.def_abstract_eval(functools.partial(_result_type, _plain_p))
    batching.fancy_primitive_batchers[_scaled_p] = batch_rule(_scaled_p.bind)
