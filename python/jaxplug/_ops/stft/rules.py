"""Batching and derivatives. Each primitive is linear in its signal, and the other's transpose.

A window that is itself differentiated, or differs between examples, takes the portable path.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching

from jaxplug._core.dims import Dim
from jaxplug._core.rules import is_zero, sharded_as, with_rank
from jaxplug._ops.padding import resized
from jaxplug._ops.stft import portable
from jaxplug._ops.stft.primitives import analyze, istft_p, stft_p, synthesize

Function = Callable[..., jax.Array]


def _batch(
    fused: Function,
    composed: Function,
    axis_data: Any,
    operands: Sequence[jax.Array],
    dims: Sequence[int | None],
    **params: Any,
) -> tuple[jax.Array, int | None]:
    (signal, window), (dim, window_dim) = operands, dims
    if window_dim is not None:
        return jax.vmap(functools.partial(composed, **params), tuple(dims))(signal, window), 0
    if dim is None:
        return fused(signal, window, **params), None
    return fused(jnp.moveaxis(signal, dim, 0), window, **params), 0


def _linear_jvp(
    fused: Function,
    composed: Function,
    primals: Sequence[jax.Array],
    tangents: Sequence[Any],
    **params: Any,
) -> tuple[jax.Array, jax.Array]:
    (signal, window), (signal_dot, window_dot) = primals, tangents
    result = fused(signal, window, **params)
    terms = [] if is_zero(signal_dot) else [fused(signal_dot, window, **params)]
    if not is_zero(window_dot):
        _, term = jax.jvp(lambda w: composed(signal, w, **params), (window,), (window_dot,))
        terms.append(sharded_as(term, jax.typeof(result)))
    return result, functools.reduce(jnp.add, terms)


def _stft_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Any], *, power: float | None, **params: Any
) -> tuple[jax.Array, jax.Array]:
    z, z_dot = _linear_jvp(analyze, portable.analyze, primals, tangents, power=None, **params)
    if power is None:
        return z, z_dot
    return jax.jvp(functools.partial(portable.magnitude, power=power), (z,), (z_dot,))


def _irfft_weights(z: jax.Array, n_fft: int) -> np.ndarray:
    """How much each bin counts in `irfft`, where most also stand for their mirror image."""
    bins = np.arange(z.shape[-1])
    return np.where((bins == 0) | (2 * bins == n_fft), 1, 2) / n_fft


def _scaled_conjugate(z: jax.Array, weights: np.ndarray) -> jax.Array:
    factors = with_rank(jnp.asarray(weights, z.real.dtype), z.ndim)
    return jax.lax.complex(z.real * factors, -z.imag * factors)


def _stft_transpose(
    cotangent: Any, x: Any, window: jax.Array, *, hop: int, pad: int, pad_mode: str, power: None
) -> list[jax.Array | None]:
    if is_zero(cotangent):
        return [None, None]
    length = x.aval.shape[-1]
    z = _scaled_conjugate(cotangent, 1 / _irfft_weights(cotangent, window.size))
    overlap_add = functools.partial(synthesize, z, window, hop=hop, normalize=False)
    if pad == 0 or pad_mode == "constant":
        return [sharded_as(overlap_add(start=pad, length=length), x.aval), None]
    whole = overlap_add(start=0, length=length + 2 * pad)
    extend = functools.partial(portable.extended, pad=pad, mode=pad_mode)
    (folded,) = jax.linear_transpose(extend, resized(whole, -1, length))(whole)
    return [sharded_as(folded, x.aval), None]


def _istft_transpose(
    cotangent: Any, z: Any, window: jax.Array, *, hop: int, start: int, length: Dim, normalize: bool
) -> list[jax.Array | None]:
    if is_zero(cotangent):
        return [None, None]
    frames = z.aval.shape[-2]
    if normalize:
        cotangent = portable.normalized(cotangent, window, frames, hop, start)
    whole = resized(cotangent, -1, (frames - 1) * hop + window.size, -start)
    bins = analyze(whole, window, hop=hop, pad=0, pad_mode="constant", power=None)
    return [sharded_as(_scaled_conjugate(bins, _irfft_weights(bins, window.size)), z.aval), None]


batching.fancy_primitive_batchers[stft_p] = functools.partial(_batch, analyze, portable.analyze)
batching.fancy_primitive_batchers[istft_p] = functools.partial(
    _batch, synthesize, portable.synthesize
)
ad.primitive_jvps[stft_p] = _stft_jvp
ad.primitive_jvps[istft_p] = functools.partial(_linear_jvp, synthesize, portable.synthesize)
ad.primitive_transposes[stft_p] = _stft_transpose
ad.primitive_transposes[istft_p] = _istft_transpose
