"""Batching and derivatives. Derivatives past the first go through the unfused forms."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxplug._core.dims import Dim, is_static
from jaxplug._core.rules import batch_rule, is_zero, sharded_as, sum_to
from jaxplug._ops.convolve import primitives
from jaxplug._ops.convolve.primitives import (
    arithmetic_dtype,
    backward,
    backward_p,
    convolve,
    convolve_p,
    tangent,
    tangent_p,
)


def _batch_backward(axis_data: Any, operands: Any, dims: Any, **params: Any) -> Any:
    if any(dim is not None for dim in dims) and dims[0] is None:
        # With the cotangent batched, both gradients are, in the unfused form too.
        operands = [jax.lax.broadcast(operands[0], (axis_data.size,)), *operands[1:]]
        dims = [0, *dims[1:]]
    results, dim = batch_rule(backward)(axis_data, operands, dims, **params)  # type: ignore[arg-type]
    return results, [dim] * len(results)


def _convolve_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    (x, k), (x_dot, k_dot) = primals, tangents
    y = convolve(x, k, **params)
    if is_zero(k_dot):
        return y, convolve(ad.instantiate_zeros(x_dot), k, **params)
    if is_zero(x_dot):
        return y, convolve(x, k_dot, **params)
    if params["correlate"]:
        return y, convolve(x_dot, k, **params) + convolve(x, k_dot, **params)
    del params["correlate"]
    return y, tangent(x, k, x_dot, k_dot, **params)


def _of_some(f: Callable[..., Any], operands: Sequence[Any], free: Sequence[bool]) -> Any:
    """`f` as a function of the operands that are `free`."""

    def partial(*values: Any) -> Any:
        given = iter(values)
        return f(
            *(next(given) if is_free else x for x, is_free in zip(operands, free, strict=True))
        )

    return partial


def _jvp_through(
    primitive: Primitive, unfused: Callable[..., Any], primals: Any, tangents: Any, **params: Any
) -> Any:
    moving = [not is_zero(dot) for dot in tangents]
    points, dots = (list(itertools.compress(values, moving)) for values in (primals, tangents))
    f = _of_some(functools.partial(unfused, **params), primals, moving)
    return primitive.bind(*primals, **params), jax.jvp(f, points, dots)[1]


def _transpose_through(
    unfused: Callable[..., Any], cotangents: Any, *operands: Any, **params: Any
) -> list[Any]:
    linear = list(map(ad.is_undefined_primal, operands))
    zeros = [ad.instantiate_zeros(ad.Zero(x.aval)) for x in operands if ad.is_undefined_primal(x)]
    _, pull_back = jax.vjp(_of_some(functools.partial(unfused, **params), operands, linear), *zeros)
    grads = iter(pull_back(jax.tree.map(ad.instantiate_zeros, cotangents, is_leaf=is_zero)))
    return [next(grads) if is_linear else None for is_linear in linear]


def _is_filter(k: Any, x: Any) -> bool:
    """Whether `k` has fewer rows than `x`, or as many and fewer samples."""
    if not is_static(k.shape, x.shape):
        return any(a == 1 and b != 1 for a, b in zip(k.shape, x.shape, strict=True))
    return (math.prod(k.shape[:-1]), k.shape[-1]) < (math.prod(x.shape[:-1]), x.shape[-1])


def _rows_dtype(operand: ShapedArray, y_grad: jax.Array) -> Any:
    """For rows of a gradient that may still have to be summed."""
    is_summed = operand.shape[:-1] != y_grad.shape[:-1]
    return arithmetic_dtype(operand.dtype) if is_summed else operand.dtype


def _like(rows: jax.Array, operand: ShapedArray) -> jax.Array:
    return sharded_as(sum_to(rows, operand.shape).astype(operand.dtype), operand)


def _fused(y_grad: jax.Array, x: jax.Array, k: Any, **params: Any) -> list[jax.Array]:
    """The gradient of `k`, which may be only a type, and if it is not, then that of `x`."""
    has_value = not isinstance(k, ShapedArray)
    types = [jax.typeof(k), jax.typeof(x)] if has_value else [k]
    grads = backward(
        *((y_grad, x, k) if has_value else (y_grad, x)),
        taps=k.shape[-1],
        summed=tuple(axis for axis in range(-k.ndim, -1) if k.shape[axis] != y_grad.shape[axis]),
        dtypes=(k.dtype, *(_rows_dtype(operand, y_grad) for operand in types[1:])),
        **params,
    )
    return list(map(_like, grads, types))


def _convolve_transpose(
    y_grad: Any, x: Any, k: Any, *, start: Dim, correlate: bool, inner: int, **_: Any
) -> list[jax.Array | None]:
    if is_zero(y_grad):
        return [None, None]
    of_x = ad.is_undefined_primal(x)
    operand, other = (x.aval, k) if of_x else (k.aval, x)
    if not correlate and _is_filter(operand, other):
        (grad,) = _fused(y_grad, other, operand, start=start, inner=inner)
    else:
        rows = convolve(
            *((other, y_grad) if correlate and not of_x else (y_grad, other)),
            start=start,
            length=operand.shape[-1],
            correlate=not (correlate and of_x),
            inner=inner,
            dtype=_rows_dtype(operand, y_grad),
        )
        grad = _like(rows, operand)
    return [grad, None] if of_x else [None, grad]


def _tangent_transpose(y_grad: Any, x: Any, k: Any, *dots: Any, **params: Any) -> list[Any]:
    if is_zero(y_grad):
        return [None] * 4
    if list(map(ad.is_undefined_primal, (x, k, *dots))) != [False, False, True, True]:
        return _transpose_through(primitives.unfused_tangent, y_grad, x, k, *dots, **params)
    options = {"start": params["start"], "inner": params["inner"]}
    # Convolution commutes, so either operand can be the one whose gradient is summed.
    if _is_filter(x, k):
        return [None, None, *_fused(y_grad, k, x, **options)]
    return [None, None, *reversed(_fused(y_grad, x, k, **options))]


batching.fancy_primitive_batchers[convolve_p] = batch_rule(convolve)
batching.fancy_primitive_batchers[tangent_p] = batch_rule(tangent)
batching.fancy_primitive_batchers[backward_p] = _batch_backward
ad.primitive_jvps[convolve_p] = _convolve_jvp
ad.primitive_jvps[tangent_p] = functools.partial(
    _jvp_through, tangent_p, primitives.unfused_tangent
)
ad.primitive_jvps[backward_p] = functools.partial(
    _jvp_through, backward_p, primitives.unfused_backward
)
ad.primitive_transposes[convolve_p] = _convolve_transpose
ad.primitive_transposes[tangent_p] = _tangent_transpose
ad.primitive_transposes[backward_p] = functools.partial(
    _transpose_through, primitives.unfused_backward
)
