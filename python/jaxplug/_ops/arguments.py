"""Checks what users pass to the operations. `function` and `name` say whose argument it is."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxplug._core.arrays import as_device_array
from jaxplug._core.dims import Dim

HALVES = (np.dtype(jnp.bfloat16), np.dtype(np.float16))


def as_array(function: str, name: str, value: Any) -> jax.Array:
    try:
        array = as_device_array(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{function}: {name} must be an array of numbers: {error}") from None
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(f"{function}: {name} must be an array of numbers, not of {array.dtype}")
    return array


def half_would_round(dtype: np.dtype, *values: Any) -> bool:
    """Whether `dtype` is half precision, and may not hold all of these values.

    Promotion lets it win over Python numbers, weakly typed arrays and integers of any width.
    """

    def fits(value: Any) -> bool:
        if isinstance(value, int | float | complex):
            with np.errstate(over="ignore"):
                return float(dtype.type(float(value.real))) == value
        return value.dtype == dtype or value.dtype.itemsize == 1

    return dtype in HALVES and not all(map(fits, values))


def as_preferred_dtype(function: str, dtype: Any) -> np.dtype | None:
    """Checks `preferred_element_type`."""
    if dtype is None:
        return None
    try:
        return jax.dtypes.canonicalize_dtype(dtype)
    except TypeError:
        raise TypeError(
            f"{function}: preferred_element_type must be a dtype, got {dtype!r}"
        ) from None


def result_dtype(function: str, natural: np.dtype, preferred: np.dtype | None) -> np.dtype:
    """`preferred` if there is one, provided that it is the same kind of number or a wider kind."""
    if preferred is None:
        return natural
    for kind in (jnp.complexfloating, jnp.inexact):
        if jnp.issubdtype(natural, kind) and not jnp.issubdtype(preferred, kind):
            raise TypeError(
                f"{function}: preferred_element_type={preferred} cannot hold {natural} results"
            )
    return preferred


def as_integer(function: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        hint = "; under jit, make it a static argument" if isinstance(value, jax.Array) else ""
        raise TypeError(f"{function}: {name} must be an integer, not {value!r}{hint}") from None


def as_size(function: str, name: str, value: Any) -> Dim:
    return value if jax.export.is_symbolic_dim(value) else as_integer(function, name, value)


def as_tuple(function: str, name: str, values: Any) -> tuple[Any, ...]:
    try:
        return tuple(values)
    except TypeError:
        raise TypeError(
            f"{function}: {name} must be a sequence of integers, not {values!r}"
        ) from None


def as_axis(function: str, name: str, value: Any, rank: int) -> int:
    axis = as_integer(function, name, value)
    if not -rank <= axis < rank:
        # Both a ValueError, as JAX raises, and an IndexError, as NumPy does.
        raise np.exceptions.AxisError(axis, rank, function)
    return axis % rank


def to_int32(x: jax.Array) -> jax.Array:
    """Saturates, so that a huge size does not wrap round to a plausible one."""
    own, narrow = jnp.iinfo(x.dtype), jnp.iinfo(jnp.int32)
    if own.max > narrow.max:
        x = jnp.clip(x, max(own.min, narrow.min), narrow.max)
    return x.astype(jnp.int32)
