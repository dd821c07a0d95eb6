"""The two primitives in terms of the FFT, for any length. These store the frames."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxplug._core.dims import Dim, is_static
from jaxplug._core.rules import with_rank
from jaxplug._ops.fft import primitives as fft
from jaxplug._ops.fft.dtypes import is_complex
from jaxplug._ops.padding import padded, resized
from jaxplug._ops.stft.primitives import frame_count


def analyze(
    x: jax.Array, window: jax.Array, *, hop: int, pad: int, pad_mode: str, power: float | None
) -> jax.Array:
    """`x` may also be complex, and then has all `n_fft` bins."""
    (n_fft,) = window.shape
    frames = _frames(extended(x, pad, pad_mode), n_fft, hop)
    frames = frames * with_rank(window, frames.ndim)
    kind = fft.Kind.COMPLEX if is_complex(x) else fft.Kind.FROM_REAL
    z = fft.transform(
        frames, kind=kind, axis=x.ndim, n=n_fft, inverse=False, scale="1", overwrite=True
    )
    return z if power is None else magnitude(z, power)


def synthesize(
    z: jax.Array, window: jax.Array, *, hop: int, start: int, length: Dim, normalize: bool
) -> jax.Array:
    (n_fft,) = window.shape
    frames = fft.transform(
        z,
        kind=fft.Kind.TO_REAL,
        axis=z.ndim - 1,
        n=n_fft,
        inverse=True,
        scale="1/n",
        overwrite=False,
    )
    y = _overlap_add(frames * with_rank(window, z.ndim), hop, start, length)
    return normalized(y, window, z.shape[-2], hop, start) if normalize else y


def normalized(y: jax.Array, window: jax.Array, frames: Dim, hop: int, start: int) -> jax.Array:
    """Divides by the overlapping sum of squared windows, and gives 0 where there is none."""
    squares = jnp.broadcast_to(window * window, (frames, *window.shape))
    envelope = with_rank(_overlap_add(squares, hop, start, y.shape[-1]), y.ndim)
    uncovered = envelope < jnp.finfo(y.dtype).tiny
    return jnp.where(uncovered, 0, y / jnp.where(uncovered, 1, envelope))


def magnitude(z: jax.Array, power: float) -> jax.Array:
    """`abs(z) ** power`, whose derivative at zero is 0."""
    if power == 2:
        return z.real * z.real + z.imag * z.imag
    is_zero = z == 0
    size = jnp.abs(jnp.where(is_zero, 1, z))
    return jnp.where(is_zero, 0, size if power == 1 else size**power)


def extended(x: jax.Array, pad: int, mode: str) -> jax.Array:
    """`x` with `pad` more samples at each end."""
    if pad == 0 or mode == "constant":
        return padded(x, -1, pad, pad)
    length, last = x.shape[-1], x.ndim - 1
    if mode == "reflect":
        ends = [lax.rev(resized(x, last, pad, start), [last]) for start in (1, length - 1 - pad)]
    elif mode == "circular":
        ends = [resized(x, last, pad, start) for start in (length - pad, 0)]
    else:
        ones = jnp.ones((1,) * last + (pad,), x.dtype)
        ends = [resized(x, last, 1, start) * ones for start in (0, length - 1)]
    return lax.concatenate([ends[0], x, ends[1]], last)


def _shifts(n_fft: int, hop: int) -> list[int]:
    """Rows of `hop` samples grow into frames by joining the row that is 1, 2, 4, ... further on."""
    return [1 << step for step in range(((n_fft - 1) // hop).bit_length())]


def _frames(x: jax.Array, n_fft: int, hop: int) -> jax.Array:
    if is_static(x.shape[-1:]):
        hop = min(hop, x.shape[-1])  # Any longer one gives the same single frame.
    shifts = _shifts(n_fft, hop)
    count = frame_count(x.shape[-1], n_fft, hop) + sum(shifts)
    rows = resized(x, -1, count * hop).reshape(*x.shape[:-1], count, hop)
    for shift in shifts:
        further = resized(padded(rows, -2, -shift, 0), -1, min(shift * hop, n_fft - shift * hop))
        rows = lax.concatenate([padded(rows, -2, 0, -shift), further], rows.ndim - 1)
    return resized(rows, -1, n_fft)


def _overlap_add(frames: jax.Array, hop: int, start: int, length: Dim) -> jax.Array:
    if is_static((length,)):
        hop = min(hop, max(1, start + length))  # Any longer one leaves the same single frame.
    rows = frames
    for shift in reversed(_shifts(frames.shape[-1], hop)):
        near, far = (resized(rows, -1, shift * hop, first) for first in (0, shift * hop))
        rows = padded(near, -2, 0, shift) + padded(far, -2, shift, 0)
    samples = resized(rows, -1, hop).reshape(*rows.shape[:-2], rows.shape[-2] * hop)
    return resized(samples, -1, length, start)
