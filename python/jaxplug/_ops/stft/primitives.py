"""The short-time transform and its inverse, as primitives. The window has `n_fft` real samples."""

from typing import Any

import jax
from jax.core import ShapedArray

from jaxplug._core.dims import Dim
from jaxplug._core.primitive import define_primitive, result_type, vary_together
from jaxplug._ops.fft.dtypes import working_dtype

stft_p = define_primitive("jaxplug_stft", "stft")
istft_p = define_primitive("jaxplug_istft", "istft")


def analyze(
    x: jax.Array, window: jax.Array, *, hop: int, pad: int, pad_mode: str, power: float | None
) -> jax.Array:
    """The `rfft` of each windowed frame of the real `x`, which gains `pad` samples at each end."""
    return stft_p.bind(*vary_together(x, window), hop=hop, pad=pad, pad_mode=pad_mode, power=power)


def synthesize(
    z: jax.Array, window: jax.Array, *, hop: int, start: int, length: Dim, normalize: bool
) -> jax.Array:
    """`length` samples, from `start` on, of the overlapping sum of each frame's windowed `irfft`.

    Args:
        normalize: whether to divide by the same sum of squared windows, or give 0 where that is 0.
    """
    operands = vary_together(z, window)
    return istft_p.bind(*operands, hop=hop, start=start, length=length, normalize=normalize)


def frame_count(length: Dim, n_fft: int, hop: int) -> Dim:
    return (length - n_fft) // hop + 1


@stft_p.def_abstract_eval
def stft_type(
    x: ShapedArray, window: ShapedArray, *, hop: int, pad: int, power: float | None, **_: Any
) -> ShapedArray:
    (n_fft,) = window.shape
    shape = (*x.shape[:-1], frame_count(x.shape[-1] + 2 * pad, n_fft, hop), n_fft // 2 + 1)
    return result_type([x], shape, working_dtype(x, complex_valued=power is None), x.ndim - 1)


@istft_p.def_abstract_eval
def istft_type(z: ShapedArray, window: ShapedArray, *, length: Dim, **_: Any) -> ShapedArray:
    return result_type([z], (*z.shape[:-2], length), window.dtype, z.ndim - 2)
