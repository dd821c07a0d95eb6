"""The recurrence, its derivative and its backward pass as primitives.

The derivative is itself a recurrence. It has a primitive of its own only so that its transpose
can be the fused backward pass.
"""

from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive

from jaxplug._core.primitive import define_primitive
from jaxplug._ops.recurrence.operands import (
    Given,
    align,
    check_broadcast,
    compact,
    delay,
    first_step,
    spread,
    state_dtype,
    which_given,
)

forward_p = define_primitive("jaxplug_recurrence", "linear_recurrence")
tangent_p = define_primitive("jaxplug_recurrence_tangent", "linear_recurrence (derivative)")
backward_p = define_primitive(
    "jaxplug_recurrence_grad", "linear_recurrence (backward)", multiple_results=True
)


def bind(primitive: Primitive, *operands: Any, axis: int, reverse: bool, dtype: Any = None) -> Any:
    check_broadcast(operands[0].shape, operands[1].shape, axis)
    present = align(compact(operands), axis)
    typed = {} if dtype is None or dtype == operands[1].dtype else {"dtype": np.dtype(dtype)}
    given = which_given(operands)
    return primitive.bind(*present, given=given, axis=axis, reverse=reverse, **typed)


def forward(a: Any, b: Any, initial: Any, **scan: Any) -> jax.Array:
    return bind(forward_p, a, b, initial, **scan)


def tangent(
    a: Any, h: Any, initial: Any, a_dot: Any, b_dot: Any, initial_dot: Any, **scan: Any
) -> jax.Array:
    """The derivative of `h`. `a_dot` is of the size of `h`, whatever that of `a`."""
    return bind(tangent_p, a, h, initial, a_dot, b_dot, initial_dot, **scan)


def backward(a: Any, h_grad: Any, initial: Any, h: Any, **scan: Any) -> list[Any]:
    """Returns `b_grad`; `a_grad`, of the size of `h`, or None without `h`; and `initial_grad`.

    The last two have the types of `a` and `initial`.
    """
    results = bind(backward_p, a, h_grad, initial, h, **scan)
    return spread(results, which_given((h_grad, h, initial)))


def unfused_tangent(
    a: Any,
    h: Any,
    initial: Any,
    a_dot: Any,
    b_dot: Any,
    initial_dot: Any,
    *,
    axis: int,
    reverse: bool,
) -> jax.Array:
    # The transpose sums over the axes on which `a` is shared, which half precision does badly.
    wide = state_dtype(h)
    drive = a_dot.astype(wide) * _earlier_states(h, initial, axis, reverse)
    if b_dot is not None:
        drive += b_dot.astype(wide)
    # In the transpose the drive is `b_grad`, which then needs no converted copy.
    if (a if b_dot is None else b_dot).dtype == h.dtype:
        drive = drive.astype(h.dtype)
    return forward(a, drive, initial_dot, axis=axis, reverse=reverse, dtype=h.dtype)


def unfused_backward(
    a: Any, h_grad: Any, initial: Any, h: Any, *, axis: int, reverse: bool, dtype: Any = None
) -> list[jax.Array]:
    """The results of `backward_p`, which leaves out those that are None."""
    wide = state_dtype(h_grad)
    next_a = a if a.shape[axis] == 1 else delay(a, None, axis, not reverse)
    b_grad = forward(next_a, h_grad, None, axis=axis, reverse=not reverse, dtype=wide)
    results = [b_grad.astype(h_grad.dtype if dtype is None else dtype)]
    if h is not None:
        results.append((b_grad * _earlier_states(h, initial, axis, reverse)).astype(a.dtype))
    if initial is not None:
        first_a = first_step(a, axis, reverse).astype(wide)
        results.append((first_a * first_step(b_grad, axis, reverse)).astype(initial.dtype))
    return results


def _earlier_states(h: Any, initial: Any, axis: int, reverse: bool) -> jax.Array:
    wide = state_dtype(h)
    return delay(h.astype(wide), None if initial is None else initial.astype(wide), axis, reverse)


def _typed(aval: ShapedArray, dtype: Any = None) -> ShapedArray:
    return aval.update(dtype=aval.dtype if dtype is None else dtype, weak_type=False)


def _states_type(*operands: ShapedArray, dtype: Any = None, **_: Any) -> ShapedArray:
    return _typed(operands[1], dtype)


forward_p.def_abstract_eval(_states_type)
tangent_p.def_abstract_eval(_states_type)


@backward_p.def_abstract_eval
def _gradient_types(
    *operands: ShapedArray, given: Given, dtype: Any = None, **_: Any
) -> list[ShapedArray]:
    a, h_grad, initial, h = spread(operands, given)
    pairs = ((h_grad, dtype), (h, a.dtype), (initial, None))
    return [_typed(aval, wanted) for aval, wanted in pairs if aval is not None]
