"""Batching and derivatives. Derivatives past the first go through the unfused forms."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxplug._ops.recurrence import primitives
from jaxplug._ops.recurrence.operands import Given, compact, spread, which_given
from jaxplug._ops.recurrence.primitives import (
    backward,
    backward_p,
    forward,
    forward_p,
    tangent,
    tangent_p,
)


def _batch(
    primitive: Primitive,
    axis_data: Any,
    operands: Sequence[Any],
    dims: Sequence[Any],
    *,
    given: Given,
    axis: int,
    **scan: Any,
) -> Any:
    out_dim = None
    if any(dim is not None for dim in dims):
        sizes = [1] + [axis_data.size] * (len(operands) - 1)  # A shared `a` stays shared.
        operands = [
            jax.lax.broadcast(x, (size,)) if dim is None else jnp.moveaxis(x, dim, 0)
            for x, dim, size in zip(operands, dims, sizes, strict=True)
        ]
        axis, out_dim = axis + 1, 0
    result = primitives.bind(primitive, *spread(operands, given), axis=axis, **scan)
    return result, [out_dim] * len(result) if primitive.multiple_results else out_dim


def _zeros_to_none(tangents: Sequence[Any]) -> list[Any]:
    return [None if isinstance(x, ad.Zero) else x for x in tangents]


def _forward_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, given: Given, dtype: Any = None, **scan: Any
) -> Any:
    a, b, initial = spread(primals, given)
    a_dot, b_dot, initial_dot = spread(_zeros_to_none(tangents), given)
    h = forward(a, b, initial, dtype=dtype, **scan)
    if a_dot is None:
        return h, forward(a, ad.instantiate_zeros(tangents[1]), initial_dot, dtype=dtype, **scan)
    # XLA sums the gradient of a shared `a` without expanding it, which the fused pass would.
    derivative = tangent if a.shape == h.shape else primitives.unfused_tangent
    return h, derivative(a, h, initial, a_dot, b_dot, initial_dot, **scan)


def _jvp_through(
    primitive: Primitive,
    unfused: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    given: Given,
    **scan: Any,
) -> Any:
    dots = _zeros_to_none(tangents)
    moving = which_given(dots)

    def of_moving(*values: Any) -> Any:
        pairs = zip(spread(values, moving), primals, strict=True)
        return unfused(*spread((fixed if x is None else x for x, fixed in pairs), given), **scan)

    points = [x for x, moves in zip(primals, moving, strict=True) if moves]
    _, results_dot = jax.jvp(of_moving, points, compact(dots))
    return primitive.bind(*primals, given=given, **scan), results_dot


def _transpose(
    rule: Callable[..., Any], cotangents: Any, *operands: Any, given: Given, **scan: Any
) -> list[Any]:
    """Runs a rule that returns a cotangent, or None, for every operand that there could be."""
    grads = rule(cotangents, *spread(operands, given), **scan)
    present = (grad for grad, is_given in zip(grads, given, strict=True) if is_given)
    pairs = zip(operands, present, strict=True)
    return [grad if ad.is_undefined_primal(operand) else None for operand, grad in pairs]


def _require_known(*operands: Any) -> None:
    if any(map(ad.is_undefined_primal, operands)):
        raise TypeError("linear_recurrence is linear in b and initial only; use jax.vjp for a")


def _dtype_of(operand: Any) -> Any:
    """Also of an operand whose cotangent is wanted. None if it is not given."""
    return getattr(operand.aval if ad.is_undefined_primal(operand) else operand, "dtype", None)


def _forward_transpose(h_grad: Any, a: Any, b: Any, initial: Any, **scan: Any) -> Any:
    _require_known(a)
    # Without `h`, the value of `initial` is not read: it only asks for its gradient.
    wanted = ad.is_undefined_primal(initial)
    request = jnp.zeros(initial.aval.shape, initial.aval.dtype) if wanted else None
    scan["dtype"] = _dtype_of(b)
    b_grad, _, initial_grad = backward(a, ad.instantiate_zeros(h_grad), request, None, **scan)
    return None, b_grad, initial_grad


def _tangent_transpose(
    h_grad: Any, a: Any, h: Any, initial: Any, _a_dot: Any, b_dot: Any, *_: Any, **scan: Any
) -> Any:
    _require_known(a, h, initial)
    scan["dtype"] = _dtype_of(b_dot)
    b_grad, a_grad, initial_grad = backward(a, ad.instantiate_zeros(h_grad), initial, h, **scan)
    return None, None, None, a_grad, b_grad, initial_grad


def _backward_transpose(
    cotangents: Sequence[Any], a: Any, h_grad: Any, initial: Any, h: Any, **scan: Any
) -> Any:
    _require_known(a, initial, h)
    _, a_dot, initial_dot = spread(_zeros_to_none(cotangents), which_given((h_grad, h, initial)))
    b_dot = ad.instantiate_zeros(cotangents[0])
    scan.pop("dtype", None)
    if a_dot is None:
        return None, forward(a, b_dot, initial_dot, dtype=_dtype_of(h_grad), **scan), None, None
    return None, tangent(a, h, initial, a_dot, b_dot, initial_dot, **scan), None, None


for _primitive in (forward_p, tangent_p, backward_p):
    batching.fancy_primitive_batchers[_primitive] = functools.partial(_batch, _primitive)
ad.primitive_jvps[forward_p] = _forward_jvp
ad.primitive_jvps[tangent_p] = functools.partial(
    _jvp_through, tangent_p, primitives.unfused_tangent
)
ad.primitive_jvps[backward_p] = functools.partial(
    _jvp_through, backward_p, primitives.unfused_backward
)
ad.primitive_transposes[forward_p] = functools.partial(_transpose, _forward_transpose)
ad.primitive_transposes[tangent_p] = functools.partial(_transpose, _tangent_transpose)
ad.primitive_transposes[backward_p] = functools.partial(_transpose, _backward_transpose)
