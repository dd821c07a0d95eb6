"""Turns NumPy's arguments into a chain of transforms along adjacent axes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxplug._core.dims import Dim
from jaxplug._ops import arguments
from jaxplug._ops.fft.dtypes import is_complex, working_dtype
from jaxplug._ops.fft.primitives import MAX_LENGTH, Kind, in_turn
from jaxplug._ops.fft.sharded import sharded_like, warn_if_gathered
from jaxplug._ops.staging import staged

# Each axis to transform, with the length of its transform.
Steps = tuple[tuple[int, Dim], ...]

# For each `norm`, the factors on the forward and on the backward transform.
_SCALES = {"backward": ("1", "1/n"), "ortho": ("1/sqrt(n)", "1/sqrt(n)"), "forward": ("1/n", "1")}


def along_axis(
    function: str,
    a: ArrayLike,
    n: Any,
    axis: Any,
    norm: str | None,
    kind: Kind,
    *,
    backward: bool,
) -> jax.Array:
    """`backward` selects the sign of the exponent, and which factor `norm` stands for."""
    if axis is None:
        # As in `jnp.fft`: every axis, unless there is a length, which is then the last one's.
        if n is None:
            return along_axes(function, a, None, None, norm, kind, backward=backward)
        axis = -1
    x = as_input(function, "a", a, kind)
    if isinstance(axis, list | tuple):
        raise ValueError(f"{function}: axis must be one integer, not {axis!r}; fftn takes several")
    axis = arguments.as_axis(function, "axis", axis, x.ndim)
    if n is None:
        steps = _default_steps(x, [axis], kind)
    else:
        steps = ((axis, arguments.as_size(function, "n", n)),)
    _check_lengths(function, "n", steps, x)
    scale = as_scale(function, norm, backward)
    return chain(f"fft.{function}", x, steps, kind, backward, scale)


def along_axes(
    function: str,
    a: ArrayLike,
    s: Any,
    axes: Any,
    norm: str | None,
    kind: Kind,
    *,
    backward: bool,
) -> jax.Array:
    """Like `along_axis`. Only the last of the axes is real, if any is."""
    x = as_input(function, "a", a, kind)
    steps = as_steps(function, x, s, axes, kind)
    scale = as_scale(function, norm, backward)
    x = warn_if_gathered(function, x, [axis for axis, _ in steps])
    return chain(f"fft.{function}", x, steps, kind, backward, scale)


def as_steps(function: str, x: jax.Array, s: Any, axes: Any, kind: Kind) -> Steps:
    if s is not None:
        s = [arguments.as_size(function, "s", n) for n in arguments.as_tuple(function, "s", s)]
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    axes = arguments.as_tuple(function, "axes", axes)
    axes = [arguments.as_axis(function, "axes", axis, x.ndim) for axis in axes]
    if s is None:
        steps = _default_steps(x, axes, kind)
    elif len(s) != len(axes):
        raise ValueError(
            f"{function}: s has {len(s)} lengths for {len(axes)} axes; give one for each axis"
        )
    else:
        steps = tuple((a, x.shape[a] if n == -1 else n) for a, n in zip(axes, s, strict=True))
    _check_lengths(function, "s", steps, x)
    return steps


def as_input(function: str, name: str, a: ArrayLike, kind: Kind) -> jax.Array:
    x = arguments.as_array(function, name, a)
    if kind is Kind.FROM_REAL and is_complex(x):
        raise ValueError(
            f"{function}: {name} must be real, not {x.dtype}; pass {name}.real, or use a complex "
            "transform"
        )
    return x


def _default_steps(x: jax.Array, axes: Sequence[int], kind: Kind) -> Steps:
    """As in JAX, a complex transform leaves an empty axis alone."""
    complex_axes = axes if kind is Kind.COMPLEX else axes[:-1]
    steps = [(axis, x.shape[axis]) for axis in complex_axes if x.shape[axis] != 0]
    for axis in axes[len(complex_axes) :]:
        steps.append((axis, 2 * (x.shape[axis] - 1) if kind is Kind.TO_REAL else x.shape[axis]))
    return tuple(steps)


def _check_lengths(function: str, name: str, steps: Steps, x: jax.Array) -> None:
    for axis, n in steps:
        # The handler checks a symbolic length, unless the result is empty and it is never called.
        if not jax.export.is_symbolic_dim(n) and not 1 <= n <= MAX_LENGTH:
            raise ValueError(
                f"{function}: the transform along axis {axis} of shape {x.shape} would have {n} "
                f"points; pass {name} to ask for 1 or more, and at most 2**40"
            )


def as_scale(function: str, norm: str | None, backward: bool) -> str:
    if norm is None:
        norm = "backward"
    if not isinstance(norm, str) or norm not in _SCALES:
        raise ValueError(
            f'{function}: norm must be "backward", "ortho", "forward" or None, not {norm!r}'
        )
    return _SCALES[norm][backward]


def adjacent_groups(steps: Sequence[tuple[int, Dim]], kind: Kind) -> list[tuple[int, list[Dim]]]:
    """Joins (axis, length) pairs into runs of adjacent axes. The real axis ends the last run."""
    axes = [axis for axis, _ in steps]
    if len(set(axes)) < len(axes):
        return [(axis, [n]) for axis, n in steps]
    last = max(axes, default=0) if kind is Kind.COMPLEX or not axes else axes[-1]
    groups: list[tuple[int, list[Dim]]] = []
    for axis, n in sorted(steps, key=lambda step: (step[0] <= last, step[0])):
        if groups and groups[-1][0] + len(groups[-1][1]) == axis:
            groups[-1][1].append(n)
        else:
            groups.append((axis, [n]))
    return groups


@staged("steps", "kind", "inverse", "scale")
def chain(x: jax.Array, steps: Steps, kind: Kind, inverse: bool, scale: str) -> jax.Array:
    dtype = working_dtype(x, complex_valued=kind is not Kind.FROM_REAL)
    if not steps and kind is not Kind.COMPLEX:  # The result's type differs between releases of jax.
        along_no_axis = jnp.fft.rfftn if kind is Kind.FROM_REAL else jnp.fft.irfftn
        return along_no_axis(x.astype(dtype), axes=())
    y = in_turn(
        jax.lax.convert_element_type(x, dtype),
        adjacent_groups(steps, kind),
        kind=kind,
        inverse=inverse,
        scale=scale,
        overwrite=x.dtype != dtype,
    )
    return sharded_like(y, x)
