"""`stft` and `istft`: checks their arguments, and prepares the window."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxplug._core.dims import Dim, is_static
from jaxplug._ops import arguments
from jaxplug._ops.fft.dtypes import is_complex, working_dtype
from jaxplug._ops.fft.primitives import MAX_LENGTH
from jaxplug._ops.fft.sharded import whole_along
from jaxplug._ops.padding import resized
from jaxplug._ops.staging import staged
from jaxplug._ops.stft import portable
from jaxplug._ops.stft.primitives import analyze, synthesize

_PAD_MODES = ("reflect", "constant", "replicate", "circular")
_NUMPY_PAD_MODES = {"edge": "replicate", "wrap": "circular"}


def stft(
    x: ArrayLike,
    n_fft: int,
    hop_length: int,
    *,
    window: ArrayLike | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    power: float | None = None,
) -> jax.Array:
    """The short-time Fourier transform of the last axis: `torch.stft`, with frames before bins.

    Args:
        x: the signal, of shape `(..., samples)`.
        n_fft: the samples in a frame.
        hop_length: the samples from one frame to the next.
        window: the factors on a frame's samples; by default ones. One that is shorter than `n_fft`
            is centred between zeros.
        center: whether to add `n_fft // 2` samples at each end, so that frame `t` is centred on
            sample `t * hop_length`.
        pad_mode: what those samples are: "reflect", "constant" (zeros), "replicate" or "circular".
            NumPy's "edge" and "wrap" stand for the last two.
        power: a positive number, to get `abs(bins) ** power`. Its derivative at a zero bin is 0.

    Returns:
        An array of shape `(..., frames, n_fft // 2 + 1)`, complex unless `power` is given. A
        complex signal has all `n_fft` bins.

    Example:
        >>> jp.stft(jnp.ones(16000), 400, 160, window=jnp.hanning(401)[:-1], power=2).shape
        (101, 201)
    """
    x = arguments.as_array("stft", "x", x)
    n_fft, hop = _as_framing("stft", n_fft, hop_length)
    window = _as_window("stft", window, n_fft)
    if x.ndim == 0:
        raise ValueError("stft: x is a scalar; it must have shape (..., samples)")
    if window is not None and is_complex(window) and not is_complex(x):
        raise ValueError("stft: window is complex and x is real; make x complex, or window real")
    pad = n_fft // 2 if _as_flag("stft", "center", center) else 0
    pad_mode = _as_pad_mode(pad_mode)
    _check_samples(x.shape[-1], n_fft, pad, pad_mode)
    return _stft("stft", x, window, n_fft, hop, pad, pad_mode, _as_power(power))


def istft(
    z: ArrayLike,
    n_fft: int,
    hop_length: int,
    *,
    window: ArrayLike | None = None,
    center: bool = True,
    length: Dim | None = None,
) -> jax.Array:
    """The inverse of `stft`: the real signal whose transform is nearest to `z`, as `torch.istft`.

    A sample that no window covers comes back as 0.

    Args:
        z: the complex bins, of shape `(..., frames, n_fft // 2 + 1)`.
        n_fft, hop_length, window, center: as they were given to `stft`.
        length: how many samples to return. By default as many as the frames span, without the
            padding that `center` added.

    Returns:
        The signal, of shape `(..., length)`.

    Example:
        >>> z = jp.stft(jnp.arange(1, 8), 4, 2)
        >>> jp.istft(z, 4, 2, length=7).round().tolist()
        [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]
    """
    z = arguments.as_array("istft", "z", z)
    n_fft, hop = _as_framing("istft", n_fft, hop_length)
    window = _as_window("istft", window, n_fft)
    _check_bins(z, n_fft)
    if window is not None and is_complex(window):
        raise ValueError(f"istft: window must be real, not {window.dtype}")
    start = n_fft // 2 if _as_flag("istft", "center", center) else 0
    if length is None:
        length = (z.shape[-2] - 1) * hop + n_fft - 2 * start
    length = arguments.as_size("istft", "length", length)
    if is_static((length,)) and not 0 <= length <= MAX_LENGTH:
        raise ValueError(f"istft: length must be from 0 to 2**40, not {length}")
    return _istft("istft", z, window, n_fft, hop, start, length)


def _as_framing(function: str, n_fft: Any, hop_length: Any) -> tuple[int, int]:
    def as_count(name: str, value: Any) -> int:
        count = arguments.as_integer(function, name, value)
        if not 1 <= count <= MAX_LENGTH:
            raise ValueError(f"{function}: {name} must be from 1 to 2**40, not {count}")
        return count

    return as_count("n_fft", n_fft), as_count("hop_length", hop_length)


def _as_window(function: str, value: ArrayLike | None, n_fft: int) -> jax.Array | None:
    if value is None:
        return None
    if isinstance(value, str | tuple) and isinstance(value[0] if value else "", str):
        raise TypeError(
            f"{function}: window must be an array, not a name; "
            f"pass scipy.signal.get_window({value!r}, {n_fft})"
        )
    window = arguments.as_array(function, "window", value)
    if window.ndim != 1 or not is_static(window.shape) or not 1 <= window.size <= n_fft:
        raise ValueError(
            f"{function}: window has shape {window.shape}; it must have one axis, of 1 to "
            f"n_fft = {n_fft} samples"
        )
    return window


def _as_flag(function: str, name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_):
        raise TypeError(f"{function}: {name} must be True or False, not {value!r}")
    return bool(value)


def _as_pad_mode(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in (*_PAD_MODES, *_NUMPY_PAD_MODES):
        raise ValueError(f"stft: pad_mode must be one of {_PAD_MODES}, not {mode!r}")
    return _NUMPY_PAD_MODES.get(mode, mode)


def _as_power(power: Any) -> float | None:
    if power is None:
        return None
    if not isinstance(power, numbers.Real):
        raise TypeError(
            f"stft: power must be a number or None, not {power!r}; under jit, make it static"
        )
    if not 0 < float(power) < math.inf:
        raise ValueError(f"stft: power must be positive and finite, or None, not {power}")
    return float(power)


def _check_samples(samples: Dim, n_fft: int, pad: int, pad_mode: str) -> None:
    sources = {"reflect": pad + 1, "circular": pad}.get(pad_mode, 1)
    least = max(n_fft - 2 * pad, sources)
    if not is_static((samples,)):
        if jax.core.min_dim(samples, least) != least:
            raise ValueError(
                f"stft: cannot tell whether x has the {least} samples that it needs; give "
                f"jax.export.symbolic_shape the constraint '{samples} >= {least}'"
            )
    elif samples < least:
        hint = 'pass pad_mode="constant"' if pad else "pass center=True"
        raise ValueError(
            f"stft: x has {samples} samples, and n_fft = {n_fft} needs {least}; pad x"
            + (f", or {hint}" if samples else "")
        )


def _check_bins(z: jax.Array, n_fft: int) -> None:
    if not is_complex(z):
        raise ValueError(
            f"istft: z must be complex, not {z.dtype}; magnitudes alone have no inverse, so call "
            "stft without power"
        )
    bins = n_fft // 2 + 1
    if z.ndim < 2 or z.shape[-1] != bins or z.shape[-2] == 0:
        swapped = z.ndim >= 2 and z.shape[-2] == bins
        raise ValueError(
            f"istft: z has shape {z.shape}; for n_fft = {n_fft} it must be (..., frames, {bins}), "
            "with at least one frame" + ("; pass z.mT if its bins come first" if swapped else "")
        )


def _whole_window(window: jax.Array | None, n_fft: int, dtype: np.dtype) -> jax.Array:
    if window is None:
        return jnp.ones(n_fft, dtype)
    window = whole_along(window, [0])
    return resized(window.astype(dtype), 0, n_fft, -((n_fft - window.size) // 2))


@staged("n_fft", "hop", "pad", "pad_mode", "power")
def _stft(
    x: jax.Array,
    window: jax.Array | None,
    n_fft: int,
    hop: int,
    pad: int,
    pad_mode: str,
    power: float | None,
) -> jax.Array:
    dtype = working_dtype(x, complex_valued=is_complex(x))
    transform = portable.analyze if is_complex(x) else analyze
    window = _whole_window(window, n_fft, dtype)
    x = whole_along(x, [-1]).astype(dtype)
    return transform(x, window, hop=hop, pad=pad, pad_mode=pad_mode, power=power)


@staged("n_fft", "hop", "start", "length")
def _istft(
    z: jax.Array, window: jax.Array | None, n_fft: int, hop: int, start: int, length: Dim
) -> jax.Array:
    window = _whole_window(window, n_fft, working_dtype(z, complex_valued=False))
    # An end that should be 0 is often a rounding error, as in Blackman's window. Dividing by it
    # would give noise of any size.
    size = lax.stop_gradient(jnp.abs(window))
    is_noise = size < jnp.finfo(window.dtype).eps * size.max()
    window = window - lax.stop_gradient(jnp.where(is_noise, window, 0))
    z = whole_along(z, [-2, -1])
    return synthesize(z, window, hop=hop, start=start, length=length, normalize=True)
