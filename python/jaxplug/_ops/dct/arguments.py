"""Turns SciPy's arguments into a chain of transforms, each along neighbouring axes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxplug._core.dims import Dim, Shape, is_static
from jaxplug._ops import arguments
from jaxplug._ops.dct.primitives import Basis, inverse_type, transform
from jaxplug._ops.fft.api import as_scale
from jaxplug._ops.fft.dtypes import is_complex, working_dtype
from jaxplug._ops.fft.primitives import MAX_LENGTH
from jaxplug._ops.fft.sharded import sharded_like, warn_if_gathered
from jaxplug._ops.staging import staged


def along_axis(
    function: str, a: ArrayLike, type: Any, n: Any, axis: Any, norm: Any, orthogonalize: Any
) -> jax.Array:
    x = arguments.as_array(function, "x", a)
    basis = _basis(function, type, norm, orthogonalize)
    axis = arguments.as_axis(function, "axis", axis, x.ndim)
    n = x.shape[axis] if n is None else arguments.as_size(function, "n", n)
    _check_length(function, "n", n, x, axis, basis)
    return _chain(f"fft.{function}", x, basis, ((axis, (n,)),))


def along_axes(
    function: str, a: ArrayLike, type: Any, s: Any, axes: Any, norm: Any, orthogonalize: Any
) -> jax.Array:
    x = arguments.as_array(function, "x", a)
    basis = _basis(function, type, norm, orthogonalize)
    if s is not None:
        s = [arguments.as_size(function, "s", n) for n in _as_sequence(function, "s", s)]
    if axes is None:
        if s is not None and len(s) > x.ndim:
            raise ValueError(f"{function}: s has {len(s)} lengths, and x only {x.ndim} axes")
        axes = range(-(x.ndim if s is None else len(s)), 0)
    axes = _as_sequence(function, "axes", axes)
    axes = [arguments.as_axis(function, "axes", axis, x.ndim) for axis in axes]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{function}: axes {tuple(axes)} repeats an axis; name each once")
    if s is not None and len(s) != len(axes):
        raise ValueError(
            f"{function}: s has {len(s)} lengths for {len(axes)} axes; give one for each axis"
        )
    wanted = zip(axes, s or [-1] * len(axes), strict=True)
    lengths = {axis: x.shape[axis] if n == -1 else n for axis, n in wanted}
    for axis, n in lengths.items():
        _check_length(function, "s", n, x, axis, basis)
    x = warn_if_gathered(function, x, axes)
    return _chain(f"fft.{function}", x, basis, _steps(x.shape, lengths))


def _as_sequence(function: str, name: str, value: Any) -> tuple[Any, ...]:
    is_single = isinstance(value, int | np.integer) or jax.export.is_symbolic_dim(value)
    return (value,) if is_single else arguments.as_tuple(function, name, value)


def _basis(function: str, type: Any, norm: Any, orthogonalize: Any) -> Basis:
    type = arguments.as_integer(function, "type", type)
    if not 1 <= type <= 4:
        raise ValueError(f"{function}: type must be 1, 2, 3 or 4, not {type}")
    inverse = function.startswith("i")
    scale = as_scale(function, norm, inverse)
    if orthogonalize is None:
        orthogonalize = norm == "ortho"
    if not isinstance(orthogonalize, int | np.integer | np.bool_):
        raise TypeError(
            f"{function}: orthogonalize must be True, False or None, not {orthogonalize!r}"
        )
    type = inverse_type(type) if inverse else type
    return Basis("dst" in function, type, scale, 1 if orthogonalize else 0)


def _check_length(function: str, name: str, n: Dim, x: jax.Array, axis: int, basis: Basis) -> None:
    least = 2 if basis.type == 1 and not basis.sine else 1
    if is_static((n,)) and not (least <= n and basis.period(n) <= MAX_LENGTH):
        raise ValueError(
            f"{function}: the transform along axis {axis} of shape {x.shape} would have {n} "
            f"points; pass {name} to ask for {least} or more, and fewer than 2**39"
        )


def _steps(shape: Shape, lengths: dict[int, Dim]) -> tuple[tuple[int, Shape], ...]:
    """The first axis and the lengths of each transform. Axes that keep their length share one."""
    steps: list[tuple[int, Shape]] = []
    kept = {axis for axis, n in lengths.items() if n == shape[axis]}
    for axis in sorted(lengths, reverse=True):
        later = steps.pop()[1] if {axis, axis + 1} <= kept else ()
        steps.append((axis, (lengths[axis], *later)))
    return tuple(steps)


@staged("basis", "steps")
def _chain(x: jax.Array, basis: Basis, steps: Sequence[tuple[int, Shape]]) -> jax.Array:
    dtype = working_dtype(x, complex_valued=False)

    def of_real(part: jax.Array) -> jax.Array:
        overwrite = x.dtype != dtype
        part = lax.convert_element_type(part, dtype)
        for axis, lengths in steps:
            part = transform(part, basis=basis, axis=axis, lengths=lengths, overwrite=overwrite)
            overwrite = True
        return sharded_like(part, x)

    return lax.complex(of_real(x.real), of_real(x.imag)) if is_complex(x) else of_real(x)
