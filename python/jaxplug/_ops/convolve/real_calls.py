"""Calls the two targets that take real signals in their own types, along any axis in memory."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxplug._core.custom_call import custom_call
from jaxplug._core.dims import Dim, Shape, cdiv, with_length
from jaxplug._ops.convolve.primitives import SINGLE, batch_of

FORWARD, BACKWARD = "jaxplug_convolve_real_v1", "jaxplug_convolve_grad_v1"
# The handlers' limits.
MAX_TAPS = 2**20
MAX_BATCH_AXES = 8


@dataclasses.dataclass(frozen=True)
class Sharing:
    """How XLA may split a call's batch.

    Attributes:
        devices: those that the program is lowered for.
        shards: the most pieces, or None if that is not known.
    """

    devices: int
    shards: int | None


def forward(
    x: jax.Array,
    k: jax.Array,
    *,
    sharing: Sharing,
    scratch: Sequence[Dim],
    start: int,
    length: int,
    correlate: bool,
    inner: int,
    dtype: np.dtype,
) -> jax.Array:
    """`scratch` is the least bytes that a call needs, and those that it would like."""
    results = [((*batch_of(x, k), length), dtype)]
    attributes = {"start": np.int64(start), "correlate": correlate}
    return _call(FORWARD, [x, k], results, attributes, inner, [], sharing, scratch)[0]


def backward(
    y_grad: jax.Array,
    x: jax.Array,
    k: jax.Array | None = None,
    *,
    sharing: Sharing,
    scratch: Sequence[Dim],
    start: int,
    taps: int,
    summed: tuple[int, ...],
    inner: int,
    dtypes: tuple[np.dtype, ...],
) -> list[jax.Array]:
    """Each device sums its own rows in the call, and XLA adds up what they return."""
    operands = [y_grad, x, jnp.zeros((1,) * (x.ndim - 1) + (0,), SINGLE) if k is None else k]
    batch = batch_of(*operands)
    cut = []
    across: list[int] = []  # The summed axes that XLA may split,
    within: list[int] = []  # and those that it may not.
    for axis in summed:  # From the left, so that a new axis moves only those that are done.
        size = batch[axis + 1]
        pieces = math.gcd(size, sharing.devices) if sharing.shards != 1 else 1
        if 1 < pieces < size:
            operands = [_split(operand, axis, pieces) for operand in operands]
            cut.append(axis)
            across, within = [a - 1 for a in [*across, axis]], [a - 1 for a in within]
            inner += axis + 1 >= -inner
        (across if pieces == size else within).append(axis)

    rows = batch_of(*operands)
    kept = [1 if axis in within else size for axis, size in enumerate(rows, -len(rows) - 1)]
    results = [
        ((*rows, 0), SINGLE) if k is None else ((*rows, x.shape[-1]), dtypes[1]),
        ((*kept, taps), SINGLE if across else dtypes[0]),
    ]
    x_grad, k_grad = _call(
        BACKWARD, operands, results, {"start": np.int64(start)}, inner, within, sharing, scratch
    )
    k_grad = k_grad.sum([*across, *within]).astype(dtypes[0])
    for axis in reversed(cut) if k is not None else ():
        x_grad = jax.lax.collapse(x_grad, axis - 1, axis + 1)
    return [jnp.expand_dims(k_grad, summed), x_grad][: len(dtypes)]


def _split(x: jax.Array, axis: int, pieces: int) -> jax.Array:
    sizes = (1, 1) if x.shape[axis] == 1 else (pieces, x.shape[axis] // pieces)
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def _call(
    target: str,
    operands: Sequence[jax.Array],
    results: Sequence[tuple[Shape, np.dtype]],
    attributes: Mapping[str, Any],
    inner: int,
    whole: Sequence[int],
    sharing: Sharing,
    scratch: Sequence[Dim],
) -> list[jax.Array]:
    """Every array has its samples last. The axes `whole`, counted from the end, are not split."""
    *batch, samples = range(-operands[0].ndim, 0)
    stored = [*batch[: len(batch) - inner], samples, *batch[len(batch) - inner :]]
    # XLA splits only leading axes. They are listed first, with a layout that moves nothing.
    leading = [axis for axis in batch if axis not in whole] if sharing.shards != 1 else []
    listed = [*leading, *(axis for axis in stored if axis not in leading)]
    layout = [listed.index(axis) for axis in stored]

    types = [(tuple(shape[axis] for axis in listed), dtype) for shape, dtype in results]
    split = types[0][0][: len(leading)]
    least, wanted = scratch
    if leading:
        count = math.prod(split)
        fewest = 1 if sharing.shards is None else max(1, count // sharing.shards)
        wanted = max(cdiv(least, fewest), cdiv(wanted, max(1, count)))
    shape = with_length((*split, *[1] * (len(listed) - len(split))), len(listed) - 1, wanted)
    *outputs, _ = custom_call(
        target,
        [operand.transpose(listed) for operand in operands],
        [*types, (shape, np.uint8)],
        num_batch_dims=len(leading),
        attributes={
            **attributes,
            "axis": np.int64(listed.index(samples)),
            "layout": ",".join(map(str, layout)),
        },
        layout=layout,
    )
    return [output.transpose(np.argsort(listed)) for output in outputs]
