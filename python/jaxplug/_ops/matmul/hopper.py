"""Calls the Hopper kernels: pads rows to what TMA needs, and sizes the scratch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxplug._core.custom_call import custom_call
from jaxplug._core.dims import Dim, Shape, is_static, round_up
from jaxplug._ops.arguments import HALVES
from jaxplug._ops.matmul import plain

# TMA needs rows of a multiple of 16 bytes.
ROW_MULTIPLE = 8
# The kernels count in 32 bits.
MAX_COUNT = 2_000_000_000
_MAX_BATCH_AXES = 4

# A split sum needs one float32 tile for each multiprocessor, at most.
_SPLIT_SCRATCH = 132 * 128 * 256 * 4
_MIN_SPLIT_LENGTH = 512
# Tensor maps for 256 blocks, and the least that the grouped handlers accept.
_GROUPED_SCRATCH = 512 * 1024
_MIN_GROUPED_SCRATCH = 16384


def splits_rows(rank: int, devices: int) -> bool:
    """Whether a dense product is called in the form that lets XLA shard the rows of `a`."""
    return devices > 1 and rank == 2


def dense(
    *operands: jax.Array,
    has_bias: bool,
    activation: str | None,
    dtype: np.dtype,
    overlapped: bool,
    transpose_a: bool,
    transpose_b: bool,
    devices: int,
) -> jax.Array:
    """`a` and `b` come as they are stored."""
    a, b, bias, addend = plain.dense_operands(operands, has_bias)
    split_rows = splits_rows(a.ndim, devices)
    m, k = a.shape[:-3:-1] if transpose_a else a.shape[-2:]
    n = b.shape[-2 if transpose_b else -1]
    # Only an axis that is contiguous somewhere needs padding.
    padded_m = _row_length(m) if transpose_a else m
    padded_k = k if transpose_a and not transpose_b else _row_length(k)
    padded_n = _row_length(n)
    arrays = [
        pad(a, (padded_k, padded_m) if transpose_a else (padded_m, padded_k)),
        pad(b, (padded_n, padded_k) if transpose_b else (padded_k, padded_n)),
    ]
    if bias is not None:
        arrays.append(readable_bias(bias, padded_n))
    if addend is not None:
        arrays.append(pad(addend, (padded_m, padded_n)))
    if split_rows:
        # Each row becomes an example. The handler joins those of its shard again.
        shared = range(1, 2 + has_bias)
        arrays = [x[None] if i in shared else x[:, None] for i, x in enumerate(arrays)]

    example = (1 if split_rows else padded_m, padded_n)
    result = call(
        "jaxplug_matmul_v1",
        arrays,
        arrays[0].ndim - 2,
        example,
        dtype,
        lambda examples: split_scratch(examples, math.prod(example), k, devices),
        attributes={
            "transpose_a": transpose_a,
            "transpose_b": transpose_b,
            "has_bias": has_bias,
            "has_addend": addend is not None,
            "activation": activation or "none",
            "overlapped": overlapped,
        },
        aliases={} if addend is None else {len(arrays) - 1: 0},
    )
    return crop(result[:, 0] if split_rows else result, (m, n))


def grouped(*operands: jax.Array, transposed: bool, dtype: np.dtype, devices: int) -> jax.Array:
    """`rhs` comes as it is stored."""
    lhs, rhs, sizes, offset = operands
    n = rhs.shape[-2 if transposed else -1]
    lhs = pad(lhs, (_row_length(lhs.shape[-1]),))
    rhs = pad(rhs, tuple(map(_row_length, rhs.shape[-2:])))
    result = call(
        "jaxplug_ragged_dot_v1",
        [lhs, rhs, sizes, offset],
        offset.ndim,
        (lhs.shape[-2], _row_length(n)),
        dtype,
        lambda examples: grouped_scratch(examples, devices),
        attributes={"transpose_rhs": transposed},
    )
    return crop(result, (n,))


def weight_gradient(*operands: jax.Array, groups: Dim, dtype: np.dtype, devices: int) -> jax.Array:
    lhs, rhs, sizes, offset = operands
    matrix = (lhs.shape[-1], rhs.shape[-1])
    k, n = map(_row_length, matrix)
    result = call(
        "jaxplug_ragged_dot_grad_v1",
        [pad(lhs, (k,)), pad(rhs, (n,)), sizes, offset],
        offset.ndim,
        (groups, k, n),
        dtype,
        lambda examples: grouped_scratch(examples, devices),
    )
    return crop(result, matrix)


def readable_bias(bias: jax.Array, length: Dim) -> jax.Array:
    return pad(bias if bias.dtype in HALVES else bias.astype(jnp.float32), (length,))[..., 0, :]


def call(
    target: str,
    arrays: Sequence[jax.Array],
    axes: int,
    example: Shape,
    dtype: np.dtype,
    scratch_for: Callable[[Dim], Dim],
    **options: Any,
) -> jax.Array:
    """`scratch_for(examples)` gives the bytes of scratch for each example."""
    whole = batch = jnp.broadcast_shapes(*(x.shape[:axes] for x in arrays))
    if axes > _MAX_BATCH_AXES:
        merged = axes - _MAX_BATCH_AXES + 1
        batch = (math.prod(whole[:merged]), *whole[merged:])
        arrays = [_merge_axes(x, whole[:merged]) for x in arrays]
    scratch = ((*batch, scratch_for(math.prod(batch))), np.dtype(np.uint8))
    results = [((*batch, *example), dtype), scratch]
    result, _ = custom_call(target, arrays, results, num_batch_dims=len(batch), **options)
    return result.reshape(*whole, *example)


def _merge_axes(x: jax.Array, leading: Shape) -> jax.Array:
    rest = x.shape[len(leading) :]
    if math.prod(x.shape[: len(leading)]) == 1:
        return x.reshape(1, *rest)
    return jnp.broadcast_to(x, (*leading, *rest)).reshape(math.prod(leading), *rest)


def split_scratch(examples: Dim, results_each: Dim, k: Dim, devices: int) -> Dim:
    """Room for partial sums, where there may be too few tiles to fill the GPU."""
    if not is_static((examples, results_each, k)):
        return _SPLIT_SCRATCH // examples
    splits = min(_SPLIT_SCRATCH * devices // (4 * examples * results_each), k // 256, 132)
    return 4 * results_each * splits if splits > 1 and k >= _MIN_SPLIT_LENGTH else 0


def grouped_scratch(examples: Dim, devices: int) -> Dim:
    # A shard may hold as little as one example.
    each = jax.core.max_dim(_GROUPED_SCRATCH * devices // examples, _MIN_GROUPED_SCRATCH)
    return jax.core.min_dim(each, _GROUPED_SCRATCH)


def _row_length(size: Dim) -> Dim:
    return round_up(size, ROW_MULTIPLE)


def pad(x: jax.Array, trailing: Shape) -> jax.Array:
    shape = (*x.shape[: -len(trailing)], *trailing)
    if shape == x.shape:
        return x
    widths = [(0, new - old, 0) for new, old in zip(shape, x.shape, strict=True)]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), widths)


def crop(x: jax.Array, trailing: Shape) -> jax.Array:
    shape = (*x.shape[: -len(trailing)], *trailing)
    return x if shape == x.shape else jax.lax.slice(x, (0,) * x.ndim, shape)
