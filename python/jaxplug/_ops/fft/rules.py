"""Batching and derivatives. The transform is linear, and its transpose is another transform.

As everywhere in JAX, a transpose does not conjugate.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching

from jaxplug._core.dims import Dim
from jaxplug._core.rules import define_linear, sharded_as
from jaxplug._ops.fft.primitives import Kind, fft_p, fftn_p, transform_axes


def _batch(
    primitive: Primitive,
    _: Any,
    operands: Sequence[jax.Array],
    dims: Sequence[int | None],
    *,
    axis: int,
    **params: Any,
) -> tuple[jax.Array, int | None]:
    """The new axis goes first, where it can be sharded."""
    (x,), (dim,) = operands, dims
    if dim is None:
        return primitive.bind(x, axis=axis, **params), None
    return primitive.bind(jnp.moveaxis(x, dim, 0), axis=axis + 1, **params), 0


def _weigh_paired_bins(spectrum: jax.Array, axis: int, n: Dim, weight: float) -> jax.Array:
    """Scales the bins that also stand for their mirror image: all but bin 0 and the Nyquist bin."""
    dtype = spectrum.dtype
    paired = (n - 1) // 2
    weights = lax.pad(jnp.full(paired, weight, dtype), dtype.type(1), [(1, n // 2 - paired, 0)])
    return spectrum * jnp.expand_dims(weights, [d for d in range(spectrum.ndim) if d != axis])


def _transpose(
    cotangent: jax.Array,
    x: Any,
    *,
    kind: Kind,
    axis: int,
    lengths: Sequence[Dim],
    overwrite: bool,
    **params: Any,
) -> list[jax.Array]:
    last = axis + len(lengths) - 1
    if kind is Kind.FROM_REAL:
        cotangent = _weigh_paired_bins(cotangent, last, lengths[-1], 0.5)
    opposite = {Kind.FROM_REAL: Kind.TO_REAL, Kind.TO_REAL: Kind.FROM_REAL}.get(kind, kind)
    result = transform_axes(
        cotangent, kind=opposite, axis=axis, lengths=lengths, overwrite=False, **params
    )
    if kind is Kind.TO_REAL:
        result = _weigh_paired_bins(result, last, lengths[-1], 2)
    if result.shape != x.aval.shape:
        padding = [(0, a - b, 0) for a, b in zip(x.aval.shape, result.shape, strict=True)]
        result = lax.pad(result, result.dtype.type(0), padding)
    return [sharded_as(result, x.aval)]


for _primitive in (fft_p, fftn_p):
    batching.fancy_primitive_batchers[_primitive] = functools.partial(_batch, _primitive)
define_linear(fft_p, lambda *args, n, **params: _transpose(*args, lengths=[n], **params))
define_linear(fftn_p, _transpose)
