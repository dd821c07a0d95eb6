"""`linear_recurrence`: checks its arguments and brings them to one rank, in types that it scans."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxplug._core.arrays import as_device_array
from jaxplug._core.dims import Shape
from jaxplug._core.rules import with_rank
from jaxplug._ops.arguments import (
    HALVES,
    as_integer,
    as_preferred_dtype,
    half_would_round,
    result_dtype,
)
from jaxplug._ops.recurrence import primitives
from jaxplug._ops.recurrence.operands import MIXABLE, compact
from jaxplug._ops.staging import staged

_ARRAY_TYPES = (jax.Array, np.ndarray, np.generic, int, float, complex)
_DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


def linear_recurrence(
    a: ArrayLike,
    b: ArrayLike,
    axis: int = 0,
    *,
    initial: ArrayLike | None = None,
    reverse: bool = False,
    preferred_element_type: DTypeLike | None = None,
) -> jax.Array:
    """Computes `h[t] = a[t] * h[t-1] + b[t]` along one axis.

    The result is that of the sequential loop, to rounding, for any values of `a`. Arrays of
    float16, bfloat16 and float32 are read as they are, in any mix, and keep their state in float32.
    Keep `a` in float32 if it comes near 1: in bfloat16 a decay of 0.999 is 1.

    Args:
        a: the coefficients. They broadcast against `b`, and are not expanded in memory.
        b: the inputs.
        axis: the time axis of the result.
        initial: the state before the first step, which broadcasts to the result's shape without
            `axis`. Zero by default.
        reverse: whether to start at the end, so that `h[t] = a[t] * h[t+1] + b[t]`.
        preferred_element_type: the result's dtype. By default that of `a * b + initial`.

    Returns:
        Every state `h[t]`, in the shape of `a * b`.

    Example:
        >>> jp.linear_recurrence(0.5, jnp.ones(4)).tolist()
        [1.0, 1.5, 1.75, 1.875]
        >>> a, b = jnp.float32(0.999), jnp.ones(4096, jnp.bfloat16)
        >>> float(jp.linear_recurrence(a, b, preferred_element_type=jnp.bfloat16)[-1])
        984.0
    """
    if not isinstance(reverse, bool | np.bool_):
        raise TypeError(
            f"linear_recurrence: reverse must be True or False, got {reverse!r}. Under jit, make "
            "it a static argument."
        )
    axis = as_integer("linear_recurrence", "axis", axis)
    a, b = _as_operand("a", a), _as_operand("b", b)
    initial = None if initial is None else _as_operand("initial", initial)
    preferred = as_preferred_dtype("linear_recurrence", preferred_element_type)
    operands = a, b, initial
    # A decay of 0.999 is 1 in bfloat16. Only out here are Python numbers still known.
    dtypes = {x.dtype for x in compact(operands) if hasattr(x, "dtype")}
    fit = tuple(
        x is None or not any(half_would_round(dtype, x) for dtype in dtypes) for x in operands
    )
    return _linear_recurrence("linear_recurrence", *operands, axis, bool(reverse), preferred, fit)


def _as_operand(name: str, value: Any) -> Any:
    if not isinstance(value, _ARRAY_TYPES):
        raise TypeError(
            f"linear_recurrence: {name} must be an array or a scalar, got "
            f"{type(value).__name__}. Convert it with jnp.asarray."
        )
    return as_device_array(value) if isinstance(value, np.ndarray) else value


def _common_dtype(operands: Sequence[Any], preferred: np.dtype | None) -> np.dtype:
    if preferred is None:
        common = jnp.result_type(*operands)
    else:
        # The caller has named the result's type, so strict promotion has nothing to object to.
        with jax.numpy_dtype_promotion("standard"):
            common = jnp.result_type(*operands)
            if not jnp.issubdtype(common, jnp.inexact):
                common = jnp.promote_types(common, jnp.float32)
            if preferred.name in _DTYPES and preferred not in MIXABLE:
                common = jnp.promote_types(common, preferred)
    if common.name not in _DTYPES:
        raise TypeError(
            f"linear_recurrence: a and b have dtype {common.name}. Convert them with astype to one "
            f"of {', '.join(_DTYPES)}."
        )
    return common


def _as_scanned(x: Any, common: np.dtype, fits: bool) -> jax.Array:
    """`x` in its own type if the scan reads that, or else in one that does not round it."""
    if common not in MIXABLE:
        return jnp.asarray(x, common)
    if (own := jnp.result_type(x)) in HALVES:
        return jnp.asarray(x, own)
    return jnp.asarray(x, common if fits else jnp.float32)


@staged("axis", "reverse", "preferred", "fit")
def _linear_recurrence(
    a: Any,
    b: Any,
    initial: Any,
    axis: int,
    reverse: bool,
    preferred: np.dtype | None,
    fit: tuple[bool, ...],
) -> jax.Array:
    """`fit` says of each operand whether half precision, if another has that, would hold it."""
    common = _common_dtype(compact((a, b, initial)), preferred)
    result = result_dtype("linear_recurrence", common, preferred)
    a, b, initial = (
        None if x is None else _as_scanned(x, common, fits)
        for x, fits in zip((a, b, initial), fit, strict=True)
    )
    shape = _broadcast(jnp.shape(a), jnp.shape(b))
    if shape is None:
        raise ValueError(
            f"linear_recurrence: a of shape {jnp.shape(a)} does not broadcast against b of shape "
            f"{jnp.shape(b)}. Axes match from the last, so give a size 1 where it is shared."
        )
    if not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"linear_recurrence: axis {axis} is out of range, as a and b broadcast to shape {shape}"
        )
    axis %= len(shape)

    a = with_rank(a, len(shape))
    b = jnp.broadcast_to(b, shape)
    if initial is not None:
        state_shape = shape[:axis] + shape[axis + 1 :]
        if _broadcast(jnp.shape(initial), state_shape) != state_shape:
            raise ValueError(
                f"linear_recurrence: initial of shape {jnp.shape(initial)} does not broadcast to "
                f"{state_shape}, the result's shape {shape} without axis {axis}"
            )
        initial = jnp.expand_dims(jnp.broadcast_to(initial, state_shape), axis)
    if b.size == 0:
        return b.astype(result)
    stored = result if common in MIXABLE and result in MIXABLE else common
    h = primitives.forward(a, b, initial, axis=axis, reverse=reverse, dtype=stored)
    return h.astype(result)


def _broadcast(first: Shape, second: Shape) -> Shape | None:
    try:
        return jnp.broadcast_shapes(first, second)
    except (TypeError, ValueError):
        return None
