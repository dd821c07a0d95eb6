"""The cosine and sine transforms, with the arguments and results of `scipy.fft`."""

from collections.abc import Sequence

import jax
from jax.typing import ArrayLike

from jaxplug._core.dims import Dim
from jaxplug._ops.dct.arguments import along_axes, along_axis


def dct(
    x: ArrayLike,
    type: int = 2,
    n: Dim | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> jax.Array:
    """The discrete cosine transform along one axis.

    Args:
        x: the signal. The parts of a complex one are transformed separately.
        type: 1, 2, 3 or 4. Type 1 needs at least two points.
        n: the transform's length, to which `x` is cut or padded. By default that of `axis`.
        axis: the axis to transform.
        norm: which direction is scaled. "backward", the default, scales the inverse transform,
            "forward" the forward one, and "ortho" both alike.
        overwrite_x, workers: accepted for SciPy's sake, and without effect.
        orthogonalize: whether to weigh the end points so that the matrix is orthogonal, up to the
            scale. By default it is done if `norm` is "ortho".

    Returns:
        The `n` coefficients.

    Example:
        >>> jp.fft.dct(jnp.ones(4), norm="ortho").round()[0].item()
        2.0
    """
    return along_axis("dct", x, type, n, axis, norm, orthogonalize)


def idct(
    x: ArrayLike,
    type: int = 2,
    n: Dim | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> jax.Array:
    """The inverse of `dct` of the same type.

    Args:
        x: the coefficients.
        type, n, axis, norm, overwrite_x, workers, orthogonalize: as for `dct`.

    Returns:
        The `n` samples.

    Example:
        >>> jp.fft.idct(jnp.array([8, 0, 0, 0])).round().tolist()
        [1.0, 1.0, 1.0, 1.0]
    """
    return along_axis("idct", x, type, n, axis, norm, orthogonalize)


def dst(
    x: ArrayLike,
    type: int = 2,
    n: Dim | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> jax.Array:
    """The discrete sine transform along one axis.

    Args:
        x: the signal.
        type, n, axis, norm, overwrite_x, workers, orthogonalize: as for `dct`.

    Returns:
        The `n` coefficients.

    Example:
        >>> jp.fft.dst(jnp.array([1, -1, 1, -1])).round()[-1].item()
        8.0
    """
    return along_axis("dst", x, type, n, axis, norm, orthogonalize)


def idst(
    x: ArrayLike,
    type: int = 2,
    n: Dim | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> jax.Array:
    """The inverse of `dst` of the same type.

    Args:
        x: the coefficients.
        type, n, axis, norm, overwrite_x, workers, orthogonalize: as for `dct`.

    Returns:
        The `n` samples.

    Example:
        >>> jp.fft.idst(jnp.array([0, 0, 0, 8])).round().tolist()
        [1.0, -1.0, 1.0, -1.0]
    """
    return along_axis("idst", x, type, n, axis, norm, orthogonalize)


def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Dim | Sequence[Dim] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> jax.Array:
    """The discrete cosine transform along several axes.

    Args:
        x: the signal.
        s: the lengths along `axes`, to which `x` is cut or padded. By default, or for -1, its own.
        axes: the axes to transform, each once. By default the last `len(s)`, or all.
        type, norm, overwrite_x, workers, orthogonalize: as for `dct`.

    Returns:
        The coefficients.

    Example:
        >>> jp.fft.dctn(jnp.ones((8, 8)), norm="ortho").round()[0, 0].item()
        8.0
    """
    return along_axes("dctn", x, type, s, axes, norm, orthogonalize)


def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Dim | Sequence[Dim] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> jax.Array:
    """The inverse of `dctn` of the same type.

    Args:
        x: the coefficients.
        type, s, axes, norm, overwrite_x, workers, orthogonalize: as for `dctn`.

    Returns:
        The signal.

    Example:
        >>> jp.fft.idctn(jp.fft.dctn(jnp.array([[1, 2], [3, 4]]))).round().tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """
    return along_axes("idctn", x, type, s, axes, norm, orthogonalize)


def dstn(
    x: ArrayLike,
    type: int = 2,
    s: Dim | Sequence[Dim] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> jax.Array:
    """The discrete sine transform along several axes.

    Args:
        x: the signal.
        type, s, axes, norm, overwrite_x, workers, orthogonalize: as for `dctn`.

    Returns:
        The coefficients.

    Example:
        >>> jp.fft.dstn(jnp.ones((5, 3, 3)), type=1, s=(7, 7)).shape
        (5, 7, 7)
    """
    return along_axes("dstn", x, type, s, axes, norm, orthogonalize)


def idstn(
    x: ArrayLike,
    type: int = 2,
    s: Dim | Sequence[Dim] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> jax.Array:
    """The inverse of `dstn` of the same type.

    Args:
        x: the coefficients.
        type, s, axes, norm, overwrite_x, workers, orthogonalize: as for `dctn`.

    Returns:
        The signal.

    Example:
        >>> jp.fft.idstn(jp.fft.dstn(jnp.array([[1, 2], [3, 4]]))).round().tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """
    return along_axes("idstn", x, type, s, axes, norm, orthogonalize)
