"""Conventions for the operands of the recurrence primitives.

All have one rank, and one dtype unless each is of `MIXABLE`. A parameter `dtype`, where there is
one, gives the first result a type other than the second operand's.

The first is `a`, which may have size 1 on any axis. The second has
the result's shape, and the others differ from it at most in that an initial state has one step.

An operand may be None, for zeros. A primitive is bound without it, and its parameter `given` says
which operands are there.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxplug._core.dims import Shape, with_length
from jaxplug._core.primitive import result_type, vary_together
from jaxplug._ops.arguments import HALVES

Given = tuple[bool, ...]

MIXABLE = (*HALVES, np.dtype(np.float32))

_MAX_RUNS = 16


def which_given(values: Iterable[Any]) -> Given:
    return tuple(value is not None for value in values)


def compact(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if value is not None]


def spread(values: Iterable[Any], given: Given) -> list[Any]:
    """The inverse of `compact`."""
    remaining = iter(values)
    return [next(remaining) if is_given else None for is_given in given]


def check_broadcast(a: Shape, result: Shape, axis: int) -> None:
    """The handlers find a sequence in `a` by a stride for each run of axes, and hold few runs."""
    strides = [math.prod(a[i + 1 :]) if a[i] == size else 0 for i, size in enumerate(result)]
    axes = [i for i, size in enumerate(result) if i != axis and size != 1]
    runs = 1 + sum(strides[i] != strides[j] * result[j] for i, j in itertools.pairwise(axes))
    if runs > _MAX_RUNS:
        raise ValueError(
            f"linear_recurrence: a of shape {a} alternates between stored and broadcast axes more "
            f"than {_MAX_RUNS} times, counting those of vmap; broadcast it along some of them first"
        )


def align(operands: Sequence[Any], axis: int) -> list[Any]:
    """Shards the operands alike, with whole sequences on each device.

    This matters only inside `shard_map` and on an explicit mesh, where types hold shardings.
    """
    aligned = vary_together(*operands)
    types = [jax.typeof(operand) for operand in aligned]
    if not any(any(aval.sharding.spec) for aval in types):
        return aligned
    shape = types[1].shape
    # No operand is this long, so none passes on a sharding of its time axis.
    longer = with_length(shape, axis, 2 * shape[axis])
    common = result_type(types[1:] + types[:1], longer, bool, len(shape)).sharding
    for i, aval in enumerate(types):
        sizes = zip(common.spec, aval.shape, shape, strict=True)
        spec = PartitionSpec(*(entry if size == whole else None for entry, size, whole in sizes))
        aligned[i] = jax.sharding.reshard(aligned[i], NamedSharding(common.mesh, spec))
    return aligned


def state_dtype(x: Any) -> Any:
    return jnp.float32 if x.dtype.itemsize < 4 else x.dtype


def first_step(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    return lax.index_in_dim(x, x.shape[axis] - 1 if reverse else 0, axis)


def delay(x: jax.Array, initial: jax.Array | None, axis: int, reverse: bool) -> jax.Array:
    """`x` one step later, with `initial` or zeros in the first step."""
    if initial is None:
        initial = jnp.zeros_like(first_step(x, axis, reverse))
    if reverse:
        return lax.concatenate([lax.slice_in_dim(x, 1, None, axis=axis), initial], axis)
    return lax.concatenate([initial, lax.slice_in_dim(x, 0, x.shape[axis] - 1, axis=axis)], axis)
