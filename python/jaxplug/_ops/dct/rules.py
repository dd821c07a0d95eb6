"""Batching and derivatives. The transform is linear, and its transpose is another transform."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import batching

from jaxplug._core.dims import Shape
from jaxplug._core.rules import define_linear, sharded_as
from jaxplug._ops.dct.primitives import Basis, dct_p, transform
from jaxplug._ops.padding import resized


def _batch(
    _: Any, operands: Sequence[jax.Array], dims: Sequence[int | None], *, axis: int, **params: Any
) -> tuple[jax.Array, int | None]:
    (x,), (dim,) = operands, dims
    leading = x if dim is None else jnp.moveaxis(x, dim, 0)
    result = transform(leading, axis=axis + (dim is not None), **params)
    return result, None if dim is None else 0


def _transpose(
    cotangent: jax.Array, x: Any, *, basis: Basis, axis: int, lengths: Shape, overwrite: bool
) -> list[jax.Array]:
    result = transform(cotangent, basis=basis.transposed(), axis=axis, lengths=lengths)
    return [sharded_as(resized(result, axis, x.aval.shape[axis]), x.aval)]


batching.fancy_primitive_batchers[dct_p] = _batch
define_linear(dct_p, _transpose)
