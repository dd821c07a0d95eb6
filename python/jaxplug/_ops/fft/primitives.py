"""The transforms along one axis and along several adjacent ones, as primitives."""

import enum
from collections.abc import Sequence
from typing import Any

import jax
from jax.core import ShapedArray

from jaxplug._core.dims import Dim, with_length
from jaxplug._core.primitive import define_primitive, result_type
from jaxplug._ops.fft.dtypes import working_dtype

# The handlers' limit on the length of a transform or a convolution.
MAX_LENGTH = 2**40


class Kind(enum.Enum):
    COMPLEX = "complex"
    FROM_REAL = "real to complex"
    TO_REAL = "complex to real"


_NAMES = {
    Kind.COMPLEX: ("fft", "ifft"),
    Kind.FROM_REAL: ("rfft", "ihfft"),
    Kind.TO_REAL: ("hfft", "irfft"),
}
fft_p = define_primitive("jaxplug_fft", lambda kind, inverse, **_: f"fft.{_NAMES[kind][inverse]}")
fftn_p = define_primitive(
    "jaxplug_fftn", lambda kind, inverse, **_: f"fft.{_NAMES[kind][inverse]}n"
)


def transform(
    x: jax.Array, *, kind: Kind, axis: int, n: Dim, inverse: bool, scale: str, overwrite: bool
) -> jax.Array:
    """A DFT of length `n`, to which `x` is cut or padded.

    Args:
        inverse: the sign of the exponent, and nothing else.
        scale: the factor on the result: "1", "1/sqrt(n)" or "1/n".
        overwrite: a hint that nothing else needs `x`, so that the result may take its memory.
    """
    return fft_p.bind(
        x, kind=kind, axis=axis, n=n, inverse=inverse, scale=scale, overwrite=overwrite
    )


@fft_p.def_abstract_eval
def fft_type(x: ShapedArray, *, kind: Kind, axis: int, n: Dim, **_: Any) -> ShapedArray:
    shape = with_length(x.shape, axis, n // 2 + 1 if kind is Kind.FROM_REAL else n)
    return result_type([x], shape, working_dtype(x, complex_valued=kind is not Kind.TO_REAL), axis)


def transform_axes(x: jax.Array, *, lengths: Sequence[Dim], **params: Any) -> jax.Array:
    """`transform` along adjacent axes from `axis` on, one for each of `lengths`.

    Only the last of them is real, if any is. `scale` applies to each.
    """
    if len(lengths) == 1:
        return transform(x, n=lengths[0], **params)
    return fftn_p.bind(x, lengths=tuple(lengths), **params)


@fftn_p.def_abstract_eval
def fftn_type(
    x: ShapedArray, *, kind: Kind, axis: int, lengths: Sequence[Dim], **_: Any
) -> ShapedArray:
    last = lengths[-1] // 2 + 1 if kind is Kind.FROM_REAL else lengths[-1]
    shape = (*x.shape[:axis], *lengths[:-1], last, *x.shape[axis + len(lengths) :])
    return result_type([x], shape, working_dtype(x, complex_valued=kind is not Kind.TO_REAL), axis)


def in_turn(
    x: jax.Array,
    groups: Sequence[tuple[int, Sequence[Dim]]],
    *,
    kind: Kind,
    overwrite: bool,
    **params: Any,
) -> jax.Array:
    """Transforms each group of adjacent axes, given as its first axis and its lengths.

    The last group is the real one, if any is. It is the first going in and the last coming out.
    """
    kinds = [Kind.COMPLEX] * (len(groups) - 1) + [kind]
    ordered = list(zip(groups, kinds, strict=False))
    for (axis, lengths), own in ordered if kind is Kind.TO_REAL else reversed(ordered):
        x = transform_axes(x, kind=own, axis=axis, lengths=lengths, overwrite=overwrite, **params)
        overwrite = True
    return x


def axis_by_axis(x: jax.Array, *, axis: int, lengths: Sequence[Dim], **params: Any) -> jax.Array:
    """What `transform_axes` computes, with one call for each axis."""
    return in_turn(x, [(each, [n]) for each, n in enumerate(lengths, axis)], **params)
