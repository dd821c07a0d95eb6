"""`fftconvolve`: the convolution primitive, or along several axes a product of spectra."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxplug._core.dims import Dim, exceeds, is_static
from jaxplug._ops import arguments
from jaxplug._ops.convolve.primitives import arithmetic_dtype, convolve
from jaxplug._ops.convolve.several_axes import convolve_over_axes
from jaxplug._ops.convolve.spectra import Window
from jaxplug._ops.fft.dtypes import is_complex, working_dtype
from jaxplug._ops.fft.primitives import MAX_LENGTH
from jaxplug._ops.padding import resized
from jaxplug._ops.staging import staged

_NAME = "fftconvolve"
_MODES = ("full", "same", "valid", "causal")


def fftconvolve(
    x: ArrayLike | None = None,
    k: ArrayLike | None = None,
    mode: str = "full",
    axes: int | Sequence[int] | None = None,
    *,
    preferred_element_type: DTypeLike | None = None,
    in1: ArrayLike | None = None,
    in2: ArrayLike | None = None,
) -> jax.Array:
    """Convolves `x` with `k`, like `scipy.signal.fftconvolve`.

    Args:
        x: the signal, real or complex.
        k: the filter, with as many axes as `x`.
        mode: which samples of the result to keep. `"full"` keeps all; `"same"` the middle
            `len(x)`; `"causal"` the first `len(x)`; `"valid"` those that need no padding.
        axes: the axes to convolve, by default all. The others broadcast.
        preferred_element_type: the result's dtype. The arithmetic is in float32 at least.
        in1: SciPy's name for `x`.
        in2: SciPy's name for `k`.

    Returns:
        By default an array in single precision, or in double precision if either operand is. It is
        complex if either operand is.

    Example:
        >>> jp.fftconvolve(jnp.array([1, 2, 3]), jnp.ones(2)).round().tolist()
        [1.0, 3.0, 5.0, 3.0]
        >>> x = jnp.ones((2, 100, 8), jnp.bfloat16)  # batch, time, channel
        >>> y = jp.fftconvolve(x, jnp.ones((1, 3, 8)), "causal", 1, preferred_element_type=x.dtype)
        >>> y.dtype.name, y[0, :4, 0].tolist()
        ('bfloat16', [1.0, 2.0, 3.0, 3.0])
    """
    x, k = _operand("x", x, "in1", in1), _operand("k", k, "in2", in2)
    if mode not in _MODES:
        raise ValueError(f'{_NAME}: mode must be "full", "same", "valid" or "causal", not {mode!r}')
    if x.ndim != k.ndim:
        raise ValueError(
            f"{_NAME}: x has shape {x.shape} and k has shape {k.shape}, but they need the same "
            "number of axes; add axes of size 1, as in k[None]"
        )
    axes = _as_axes(axes, x.ndim)
    _check_shapes(x.shape, k.shape, mode, axes)
    natural = working_dtype(x, k, complex_valued=is_complex(x) or is_complex(k))
    preferred = arguments.as_preferred_dtype(_NAME, preferred_element_type)
    dtype = arguments.result_dtype(_NAME, natural, preferred)
    return _convolve(_NAME, x, k, tuple(_window(mode, axis, x, k) for axis in axes), dtype)


def _operand(name: str, value: Any, scipy_name: str, scipy_value: Any) -> jax.Array:
    if scipy_value is None:
        if value is None:
            raise TypeError(f"{_NAME}: {name} must be an array of numbers, but is missing or None")
        return arguments.as_array(_NAME, name, value)
    if value is not None:
        raise TypeError(f"{_NAME}: {scipy_name} is another name for {name}; give only one of them")
    return arguments.as_array(_NAME, scipy_name, scipy_value)


def _as_axes(axes: Any, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    given = list(axes) if jnp.iterable(axes) else [axes]
    result = sorted(arguments.as_axis(_NAME, "axes", axis, rank) for axis in given)
    if not result or len(set(result)) != len(result):
        raise ValueError(f"{_NAME}: axes must name one or more axes, each once, not {axes!r}")
    return result


def _check_shapes(x: Sequence[Dim], k: Sequence[Dim], mode: str, axes: Sequence[int]) -> None:
    for axis, sizes in enumerate(zip(x, k, strict=True)):
        if axis not in axes and sizes[0] != sizes[1] and 1 not in sizes:
            raise ValueError(
                f"{_NAME}: x has shape {x} and k has shape {k}, which do not broadcast on axis "
                f"{axis}; make the sizes equal or one of them 1, or list the axis in axes"
            )
    pairs = [(x[axis], k[axis]) for axis in axes]
    if any(exceeds(a + b - 1, MAX_LENGTH) for a, b in pairs):
        raise ValueError(
            f"{_NAME}: x has shape {x} and k has shape {k}, but a convolution may have at most "
            "2**40 samples along an axis; convolve it in pieces"
        )
    known = [pair for pair in pairs if is_static(pair) and 1 not in pair]
    if mode == "valid" and any(a < b for a, b in known) and any(a > b for a, b in known):
        raise ValueError(
            f'{_NAME}: mode="valid" needs one operand to be at least as large as the other on '
            f"every convolved axis, but x has shape {x} and k has shape {k}"
        )


def _window(mode: str, axis: int, x: jax.Array, k: jax.Array) -> Window:
    samples, taps = x.shape[axis], k.shape[axis]
    if mode == "causal":
        return Window(axis, 0, samples)
    if mode == "same":
        return Window(axis, (taps - 1) // 2, samples)
    if 0 in (samples, taps):
        return Window(axis, 0, 0)
    if mode == "full":
        return Window(axis, 0, samples + taps - 1)
    shorter = jax.core.min_dim(samples, taps)
    return Window(axis, shorter - 1, jax.core.max_dim(samples - taps, taps - samples) + 1)


@staged("windows", "dtype")
def _convolve(x: jax.Array, k: jax.Array, windows: Sequence[Window], dtype: np.dtype) -> jax.Array:
    result = jax.ShapeDtypeStruct((), dtype)
    working = working_dtype(x, k, result, complex_valued=is_complex(x) or is_complex(k))

    def stored(own: np.dtype) -> np.dtype:
        """Half precision is read and written as it is."""
        return own if arithmetic_dtype(own) == working else working

    if 0 in x.shape + k.shape:
        shape = [b if a == 1 else a for a, b in zip(x.shape, k.shape, strict=True)]
        for window in windows:
            shape[window.axis] = window.length
        return jnp.zeros(shape, dtype)

    # Convolving with a single number is multiplying by it, which broadcasting does.
    proper = []
    for window in windows:
        if k.shape[window.axis] == 1:
            continue
        if x.shape[window.axis] == 1:
            k = resized(k, window.axis, window.length, window.start)
        else:
            proper.append(window)
    x, k = (lax.convert_element_type(a, stored(a.dtype)) for a in (x, k))
    if not proper:
        return (x.astype(working) * k.astype(working)).astype(dtype)
    if len(proper) > 1:
        return convolve_over_axes(x, k, proper, stored(dtype)).astype(dtype)
    ((axis, start, length),) = proper
    x, k = jnp.moveaxis(x, axis, -1), jnp.moveaxis(k, axis, -1)
    inner = x.ndim - 1 - axis
    y = convolve(
        x, k, start=start, length=length, correlate=False, inner=inner, dtype=stored(dtype)
    )
    return jnp.moveaxis(y, -1, axis).astype(dtype)
