"""Pads arrays with zeros, or cuts them, in a way that takes symbolic sizes."""

import jax
from jax import lax

from jaxplug._core.dims import Dim


def padded(x: jax.Array, axis: int, before: Dim, after: Dim) -> jax.Array:
    """A negative amount cuts."""
    if before == 0 and after == 0:
        return x
    amounts = [(0, 0, 0)] * x.ndim
    amounts[axis] = (before, after, 0)
    return lax.pad(x, x.dtype.type(0), amounts)


def resized(x: jax.Array, axis: int, length: Dim, start: Dim = 0) -> jax.Array:
    """`length` entries from `start` on, with zeros where `x` has none."""
    return padded(x, axis, -start, start + length - x.shape[axis])
