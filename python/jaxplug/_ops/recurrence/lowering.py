"""Lowers the recurrence primitives to their custom calls."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from jaxplug._core import custom_call, paths
from jaxplug._core.dims import Dim, Shape, is_static, with_length
from jaxplug._ops.recurrence import plain, primitives
from jaxplug._ops.recurrence.operands import Given, compact, spread

# Scratch lets GPU blocks share a sequence, which pays only for a few long ones.
_MIN_SHARED_LENGTH = 128
_MAX_SHARING_SEQUENCES = 2**14
_STATE_BYTES_PER_SCRATCH_BYTE = 16
_EXTRA_SCRATCH_BYTES = 64

_FORWARD = ("jaxplug_recurrence_v1", "jaxplug_recurrence_mixed_v1")
_BACKWARD = ("jaxplug_recurrence_grad_v1", "jaxplug_recurrence_mixed_grad_v1")

_PATHS = {
    "cpu": ("SIMD scan", "serves every size and dtype on the CPU"),
    "cuda": ("CUDA scan", "serves every size and dtype from sm_80"),
}


def _scratch_per_sequence(shape: Shape, dtype: np.dtype, axis: int, devices: int) -> Dim:
    length, sequences = shape[axis], math.prod(with_length(shape, axis, 1))
    if is_static((length,)) and length < _MIN_SHARED_LENGTH:
        return 0
    if is_static((sequences,)) and sequences > _MAX_SHARING_SEQUENCES * devices:
        return 0
    return length * max(dtype.itemsize, 4) // _STATE_BYTES_PER_SCRATCH_BYTE + _EXTRA_SCRATCH_BYTES


def _call(
    targets: tuple[str, str],
    operands: Sequence[jax.Array | None],
    results: Sequence[jax.ShapeDtypeStruct | None],
    *,
    axis: int,
    reverse: bool,
    devices: int,
    uses_scratch: bool,
) -> list[jax.Array]:
    """Calls the first target, or the second if types differ. What is None travels with no steps."""
    is_mixed = len({x.dtype for x in compact((*operands, *results))}) > 1
    like: Any = results[0]
    empty = jnp.zeros(with_length(like.shape, axis, 0), like.dtype)
    # XLA splits only leading axes among devices. So that it can split any but time, time is then
    # listed last, with a layout that leaves it where it is in memory.
    listed = like.ndim - 1 if devices > 1 else axis
    order = [i for i in range(like.ndim) if i != axis]
    order.insert(listed, axis)

    present = [empty if x is None else x for x in results]
    types = [(tuple(x.shape[i] for i in order), x.dtype) for x in present]
    scratch = _scratch_per_sequence(like.shape, like.dtype, axis, devices) if uses_scratch else 0
    *outputs, _ = custom_call.custom_call(
        targets[is_mixed],
        [(empty if x is None else x).transpose(order) for x in operands],
        [*types, (with_length(types[0][0], listed, scratch), np.uint8)],
        num_batch_dims=listed,
        attributes={"axis": np.int64(listed), "memory_axis": np.int64(axis), "reverse": reverse},
        layout=[order.index(i) for i in range(like.ndim)],
    )
    pairs = zip(outputs, results, strict=True)
    return [jnp.moveaxis(output, listed, axis) for output, wanted in pairs if wanted is not None]


def _like(x: Any, dtype: Any = None) -> jax.ShapeDtypeStruct | None:
    return None if x is None else jax.ShapeDtypeStruct(x.shape, x.dtype if dtype is None else dtype)


def _forward(a: Any, b: Any, initial: Any, dtype: Any = None, **options: Any) -> list[jax.Array]:
    return _call(_FORWARD, (a, b, initial), [_like(b, dtype)], **options)


def _backward(
    a: Any, h_grad: Any, initial: Any, h: Any, dtype: Any = None, **options: Any
) -> list[jax.Array]:
    results = _like(h_grad, dtype), _like(h, a.dtype), _like(initial)
    return _call(_BACKWARD, (a, h_grad, initial, h), results, **options)


def _tangent(*operands: Any, axis: int, reverse: bool, **_: Any) -> list[jax.Array]:
    return [primitives.unfused_tangent(*operands, axis=axis, reverse=reverse)]


def _choose(
    emit: Callable[..., Any], platform: str, ctx: mlir.LoweringRuleContext, **_: Any
) -> paths.Path:
    options = {"devices": custom_call.device_count(ctx), "uses_scratch": platform == "cuda"}

    def call(*operands: jax.Array, given: Given, **scan: Any) -> list[jax.Array]:
        return emit(*spread(operands, given), **scan, **options)

    return paths.Path(*_PATHS[platform], mlir.lower_fun(call))


def _on_given(f: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, given, **scan: f(*spread(operands, given), **scan)


paths.register_plain(primitives.forward_p, _on_given(plain.forward))
paths.register_plain(primitives.tangent_p, _on_given(primitives.unfused_tangent))
paths.register_plain(primitives.backward_p, _on_given(primitives.unfused_backward))
paths.register(primitives.forward_p, functools.partial(_choose, _forward))
paths.register(primitives.tangent_p, functools.partial(_choose, _tangent))
paths.register(primitives.backward_p, functools.partial(_choose, _backward))
