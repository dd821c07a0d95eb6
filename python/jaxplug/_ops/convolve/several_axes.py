"""Chooses how to convolve over several axes: by tiles along the last two if it can, or spectra."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxplug._core.dims import is_static
from jaxplug._ops.convolve.images import convolve_images, is_small_filter
from jaxplug._ops.convolve.spectra import Window, between_transforms, convolve_spectra
from jaxplug._ops.fft.sharded import whole_along

# Spectra are complex, so their tiles have half the rows and overlap more.
_MOST_TAPS_IN_SPECTRA = 48


def convolve_over_axes(
    x: jax.Array, k: jax.Array, windows: Sequence[Window], dtype: np.dtype
) -> jax.Array:
    """The result has `dtype`, or the type in which that is computed."""
    x, k = (whole_along(operand, [window.axis for window in windows]) for operand in (x, k))
    axes, starts, lengths = zip(*windows[-2:], strict=True)
    sizes, taps = (tuple(operand.shape[axis] for axis in axes) for operand in (x, k))
    # Convolution commutes, so the smaller operand can be the filter.
    if is_static(sizes, taps) and math.prod(sizes) < math.prod(taps):
        x, k, sizes, taps = k, x, taps, sizes

    def by_tiles(x: jax.Array, k: jax.Array) -> jax.Array:
        x, k = jnp.moveaxis(x, axes, (-2, -1)), jnp.moveaxis(k, axes, (-2, -1))
        stored = dtype if len(windows) == 2 else x.dtype
        y = convolve_images(x, k, starts=starts, lengths=lengths, dtype=stored)
        return jnp.moveaxis(y, (-2, -1), axes)

    if jnp.finfo(dtype).bits <= 32 and is_small_filter(taps, sizes):
        if len(windows) == 2:
            return by_tiles(x, k)
        if max(taps) <= _MOST_TAPS_IN_SPECTRA:
            return between_transforms(by_tiles, x, k, windows[:-2])
    return convolve_spectra(x, k, windows)
