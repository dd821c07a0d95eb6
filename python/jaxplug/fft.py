"""Discrete Fourier transforms: all of `jax.numpy.fft`, with its arguments and results.

Every length is fast, and may be symbolic under export. Results are in double precision for 64-bit
inputs and otherwise in single precision.
"""

from collections.abc import Sequence

import jax
from jax.numpy.fft import fftfreq, fftshift, ifftshift, rfftfreq
from jax.typing import ArrayLike

from jaxplug._core.dims import Dim
from jaxplug._ops.dct import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from jaxplug._ops.fft.api import along_axes, along_axis
from jaxplug._ops.fft.lengths import next_fast_len
from jaxplug._ops.fft.primitives import Kind

__all__ = [
    "dct",
    "dctn",
    "dst",
    "dstn",
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "next_fast_len",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]


def fft(
    a: ArrayLike, n: Dim | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """The transform along one axis.

    Args:
        a: the signal, real or complex.
        n: the transform's length, to which `a` is cut or padded. By default that of `axis`.
        axis: the axis to transform. None means every axis, or with an `n` the last.
        norm: where the factor 1/n goes. "backward", the default, puts it on the inverse transform,
            "forward" on the forward one, and "ortho" puts its square root on both.

    Returns:
        The `n` complex bins.

    Example:
        >>> jp.fft.fft(jnp.array([1, 2])).tolist()
        [(3+0j), (-1+0j)]
    """
    return along_axis("fft", a, n, axis, norm, Kind.COMPLEX, backward=False)


def ifft(
    a: ArrayLike, n: Dim | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """The inverse of `fft`.

    Args:
        a: the spectrum.
        n, axis, norm: as for `fft`.

    Returns:
        The `n` complex samples.

    Example:
        >>> jp.fft.ifft(jnp.array([3, -1])).real.tolist()
        [1.0, 2.0]
    """
    return along_axis("ifft", a, n, axis, norm, Kind.COMPLEX, backward=True)


def rfft(
    a: ArrayLike, n: Dim | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """The transform of a real signal, without its mirrored half.

    Args:
        a: the real signal.
        n, axis, norm: as for `fft`.

    Returns:
        The first `n // 2 + 1` complex bins.

    Example:
        >>> abs(jp.fft.rfft(jnp.ones(4))).tolist()
        [4.0, 0.0, 0.0]
    """
    return along_axis("rfft", a, n, axis, norm, Kind.FROM_REAL, backward=False)


def irfft(
    a: ArrayLike, n: Dim | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """The inverse of `rfft`. It ignores the imaginary parts of bin 0 and of the Nyquist bin.

    Args:
        a: the first `n // 2 + 1` bins.
        n: the result's length. By default `2 * (a.shape[axis] - 1)`.
        axis, norm: as for `fft`.

    Returns:
        The `n` real samples.

    Example:
        >>> jp.fft.irfft(jnp.array([4, 0, 0])).tolist()
        [1.0, 1.0, 1.0, 1.0]
    """
    return along_axis("irfft", a, n, axis, norm, Kind.TO_REAL, backward=True)


def hfft(
    a: ArrayLike, n: Dim | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """The transform of a Hermitian signal.

    Args:
        a: the signal's first `n // 2 + 1` samples.
        n: the result's length. By default `2 * (a.shape[axis] - 1)`.
        axis, norm: as for `fft`.

    Returns:
        The `n` real bins.

    Example:
        >>> jp.fft.hfft(jnp.array([1, 0, 0])).tolist()
        [1.0, 1.0, 1.0, 1.0]
    """
    return along_axis("hfft", a, n, axis, norm, Kind.TO_REAL, backward=False)


def ihfft(
    a: ArrayLike, n: Dim | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """The inverse of `hfft`.

    Args:
        a: the real spectrum.
        n, axis, norm: as for `fft`.

    Returns:
        The first `n // 2 + 1` complex samples.

    Example:
        >>> abs(jp.fft.ihfft(jnp.ones(4))).tolist()
        [1.0, 0.0, 0.0]
    """
    return along_axis("ihfft", a, n, axis, norm, Kind.FROM_REAL, backward=True)


def fft2(
    a: ArrayLike,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str | None = None,
) -> jax.Array:
    """`fftn`, by default along the last two axes.

    Args:
        a: the signal, real or complex.
        s, axes, norm: as for `fftn`.

    Returns:
        The complex spectrum.

    Example:
        >>> abs(jp.fft.fft2(jnp.ones((2, 2)))).tolist()
        [[4.0, 0.0], [0.0, 0.0]]
    """
    return along_axes("fft2", a, s, axes, norm, Kind.COMPLEX, backward=False)


def ifft2(
    a: ArrayLike,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str | None = None,
) -> jax.Array:
    """The inverse of `fft2`.

    Args:
        a: the spectrum.
        s, axes, norm: as for `fftn`.

    Returns:
        The complex signal.

    Example:
        >>> abs(jp.fft.ifft2(jnp.ones((2, 2)))).tolist()
        [[1.0, 0.0], [0.0, 0.0]]
    """
    return along_axes("ifft2", a, s, axes, norm, Kind.COMPLEX, backward=True)


def rfft2(
    a: ArrayLike,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str | None = None,
) -> jax.Array:
    """`rfftn`, by default along the last two axes.

    Args:
        a: the real signal.
        s, axes, norm: as for `fftn`.

    Returns:
        The complex spectrum, with `s[-1] // 2 + 1` bins along the last of `axes`.

    Example:
        >>> jp.fft.rfft2(jnp.ones((3, 4, 8))).shape
        (3, 4, 5)
    """
    return along_axes("rfft2", a, s, axes, norm, Kind.FROM_REAL, backward=False)


def irfft2(
    a: ArrayLike,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str | None = None,
) -> jax.Array:
    """The inverse of `rfft2`.

    Args:
        a: the spectrum, as `rfft2` gives it.
        s: the result's lengths along `axes`. By default the last is `2 * (bins - 1)`.
        axes, norm: as for `fftn`.

    Returns:
        The real signal.

    Example:
        >>> jp.fft.irfft2(jnp.ones((4, 5)), s=(4, 9)).shape
        (4, 9)
    """
    return along_axes("irfft2", a, s, axes, norm, Kind.TO_REAL, backward=True)


def fftn(
    a: ArrayLike,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> jax.Array:
    """The transform along several axes.

    Args:
        a: the signal, real or complex.
        s: the lengths along `axes`, to which `a` is cut or padded. By default, or for -1, its own.
        axes: the axes to transform. By default the last `len(s)`, or all.
        norm: as for `fft`.

    Returns:
        The complex spectrum.

    Example:
        >>> jp.fft.fftn(jnp.ones((2, 2, 2)))[0, 0, 0].item()
        (8+0j)
    """
    return along_axes("fftn", a, s, axes, norm, Kind.COMPLEX, backward=False)


def ifftn(
    a: ArrayLike,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> jax.Array:
    """The inverse of `fftn`.

    Args:
        a: the spectrum.
        s, axes, norm: as for `fftn`.

    Returns:
        The complex signal.

    Example:
        >>> jp.fft.ifftn(jnp.ones((2, 2, 2)))[0, 0, 0].real.item()
        1.0
    """
    return along_axes("ifftn", a, s, axes, norm, Kind.COMPLEX, backward=True)


def rfftn(
    a: ArrayLike,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> jax.Array:
    """`rfft` along the last of `axes`, then `fft` along the others.

    Args:
        a: the real signal.
        s, axes, norm: as for `fftn`.

    Returns:
        The complex spectrum, with `s[-1] // 2 + 1` bins along the last of `axes`.

    Example:
        >>> jp.fft.rfftn(jnp.ones((6, 4, 8)), axes=(2, 0)).shape
        (4, 4, 8)
    """
    return along_axes("rfftn", a, s, axes, norm, Kind.FROM_REAL, backward=False)


def irfftn(
    a: ArrayLike,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> jax.Array:
    """The inverse of `rfftn`.

    Args:
        a: the spectrum, as `rfftn` gives it.
        s: the result's lengths along `axes`. By default the last is `2 * (bins - 1)`.
        axes, norm: as for `fftn`.

    Returns:
        The real signal.

    Example:
        >>> jp.fft.irfftn(jnp.ones((3, 4, 5))).shape
        (3, 4, 8)
    """
    return along_axes("irfftn", a, s, axes, norm, Kind.TO_REAL, backward=True)
