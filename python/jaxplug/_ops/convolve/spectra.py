"""Convolution over several axes as transforms along all but one, and a convolution along that one.

The product of the spectra then happens inside that convolution's kernel, and is never stored.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxplug._core.dims import Dim, round_up
from jaxplug._ops.convolve.primitives import convolve
from jaxplug._ops.fft.api import chain
from jaxplug._ops.fft.dtypes import is_complex
from jaxplug._ops.fft.primitives import Kind
from jaxplug._ops.padding import resized

_NAME = "fftconvolve"


class Window(NamedTuple):
    """The part of the full convolution along one axis that is wanted."""

    axis: int
    start: Dim
    length: Dim


Convolution = Callable[[jax.Array, jax.Array], jax.Array]


def convolve_spectra(x: jax.Array, k: jax.Array, windows: Sequence[Window]) -> jax.Array:
    """The windows, in the order of their axes, of the convolution of two arrays of one kind."""
    *others, (axis, start, length) = windows

    def along_the_last(x: jax.Array, k: jax.Array) -> jax.Array:
        x, k = jnp.moveaxis(x, axis, -1), jnp.moveaxis(k, axis, -1)
        inner = x.ndim - 1 - axis
        y = convolve(x, k, start=start, length=length, correlate=False, inner=inner, dtype=x.dtype)
        return jnp.moveaxis(y, -1, axis)

    return between_transforms(along_the_last, x, k, others)


def between_transforms(
    rest: Convolution, x: jax.Array, k: jax.Array, windows: Sequence[Window]
) -> jax.Array:
    """Convolves along the windows' axes by transforms, between which `rest` does the others."""
    steps = tuple((window.axis, cyclic_length(x.shape, k.shape, window)) for window in windows)
    there, back = (Kind.COMPLEX,) * 2 if is_complex(x) else (Kind.FROM_REAL, Kind.TO_REAL)
    x, k = (chain(_NAME, operand, steps, there, False, "1") for operand in (x, k))
    y = chain(_NAME, rest(x, k), steps, back, True, "1/n")
    for axis, start, length in windows:
        y = resized(y, axis, length, start)
    return y


def cyclic_length(x: Sequence[Dim], k: Sequence[Dim], window: Window) -> Dim:
    """An even length at which what wraps around misses the window.

    It has no large prime factor unless it is symbolic.
    """
    axis, start, length = window
    least = jax.core.max_dim(start + length, x[axis] + k[axis] - 1 - start)
    if jax.export.is_symbolic_dim(least):
        return round_up(least, 16)
    odd_parts = (a * b for a, b in itertools.product((1, 3, 9), (1, 5, 7)))
    return min(odd << max(1, ((least - 1) // odd).bit_length()) for odd in odd_parts)
