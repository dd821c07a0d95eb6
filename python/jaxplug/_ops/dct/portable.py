"""Cosine and sine transforms of any length, as a Fourier transform between two products."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxplug._core.dims import Dim
from jaxplug._ops.dct.primitives import Basis
from jaxplug._ops.fft import primitives as fft
from jaxplug._ops.fft.sharded import whole_along
from jaxplug._ops.padding import resized


def along_axis(x: jax.Array, basis: Basis, axis: int, n: Dim) -> jax.Array:
    x = resized(whole_along(x, range(axis, x.ndim)), axis, n)
    shape = [n if d == axis else 1 for d in range(x.ndim)]
    index = lax.broadcasted_iota(jnp.int32 if x.dtype == jnp.float32 else jnp.int64, shape, axis)
    fourier = functools.partial(
        fft.transform, axis=axis, n=basis.period(n), scale=basis.scale, overwrite=False
    )

    def phases(offset: float) -> jax.Array:
        angle = (index.astype(x.dtype) + offset) * (math.pi / 2) / jnp.asarray(n, x.dtype)
        return lax.complex(jnp.cos(angle), -jnp.sin(angle))

    def weigh_ends(v: jax.Array, exponent: int) -> jax.Array:
        at_end = (index == 0) | (index == n - 1) if basis.type == 1 else index == 0
        return jnp.where(at_end, v * 2 ** (exponent / 2), v) if exponent else v

    def alternate(v: jax.Array) -> jax.Array:
        return jnp.where(index % 2 == 0, v, -v)

    def as_complex(v: jax.Array) -> jax.Array:
        return lax.complex(v, jnp.zeros_like(v))

    def cosine(v: jax.Array) -> jax.Array:
        if basis.type == 2:
            bins = resized(fourier(v, kind=fft.Kind.FROM_REAL, inverse=False), axis, n)
            return weigh_ends(2 * (bins * phases(0)).real, -basis.end_weight)
        if basis.type == 4:
            bins = fourier(as_complex(v) * phases(0), kind=fft.Kind.COMPLEX, inverse=False)
            return 2 * (resized(bins, axis, n) * phases(0.5)).real
        bins = as_complex(weigh_ends(v, basis.end_weight))
        bins = bins * phases(0) if basis.type == 3 else bins
        y = resized(fourier(bins, kind=fft.Kind.TO_REAL, inverse=False), axis, n)
        return y if basis.type == 3 else weigh_ends(y, -basis.end_weight)

    if not basis.sine:
        return cosine(x)
    if basis.type == 1:
        bins = fourier(resized(x, axis, n + 1, -1), kind=fft.Kind.FROM_REAL, inverse=False)
        return -2 * resized(bins.imag, axis, n, 1)
    if basis.type == 2:
        return lax.rev(cosine(alternate(x)), [axis])
    return alternate(cosine(lax.rev(x, [axis])))
