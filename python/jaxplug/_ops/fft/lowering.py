"""Lowers the transforms to their targets. The platforms differ only in the scratch they ask for."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from jaxplug._core import paths
from jaxplug._core.custom_call import custom_call, most_shards, shape_operand
from jaxplug._core.dims import Dim
from jaxplug._ops.fft import cuda_scratch
from jaxplug._ops.fft.primitives import Kind, axis_by_axis, fft_p, fft_type, fftn_p, fftn_type

_TARGET = "jaxplug_fft_v1"
_FFTN_TARGET = "jaxplug_fftn_v1"
_ENGINES = {"cpu": "SIMD code", "cuda": "CUDA kernels"}


def engine_path(
    platform: str, ctx: mlir.LoweringRuleContext, target: str, work: str, call: Callable[..., Any]
) -> paths.Path:
    """The path through the FFT engine, which also convolves."""
    rule = paths.traced(call, platform=platform, shards=most_shards(ctx))
    reason = f"{work}; the algorithm is chosen when it runs"
    return paths.Path(f"{_ENGINES[platform]} ({target})", reason, rule)


def _choose(
    platform: str, ctx: mlir.LoweringRuleContext, *, axis: int, n: Dim, **_: Any
) -> paths.Path:
    return engine_path(platform, ctx, _TARGET, f"{n} points along axis {axis}", _call)


def _call(
    x: jax.Array,
    *,
    platform: str,
    shards: int | None,
    kind: Kind,
    axis: int,
    n: Dim,
    inverse: bool,
    scale: str,
    overwrite: bool,
) -> jax.Array:
    operand = jax.typeof(x)
    y = fft_type(operand, kind=kind, axis=axis, n=n)
    scratch = cuda_scratch.fft_bytes(operand, y, axis, n, shards) if platform == "cuda" else 0
    in_place = overwrite and kind is Kind.COMPLEX and y.shape == x.shape
    if platform == "cuda":
        in_place = in_place and cuda_scratch.may_alias(operand, axis, n)
    result, _ = custom_call(
        _TARGET,
        [x, shape_operand([n], axis)],
        [(y.shape, y.dtype), ((*y.shape[:axis], scratch), np.uint8)],
        num_batch_dims=axis,
        attributes={"axis": np.int64(axis), "inverse": inverse, "scale": scale},
        aliases={0: 0} if in_place else None,
    )
    return result


def _choose_for_axes(
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *,
    kind: Kind,
    axis: int,
    lengths: Sequence[Dim],
    **_: Any,
) -> paths.Path:
    x: Any = ctx.avals_in[0]
    y = fftn_type(x, kind=kind, axis=axis, lengths=lengths)
    given = (*lengths[:-1], lengths[-1] // 2 + 1) if kind is Kind.TO_REAL else tuple(lengths)
    last = axis + len(lengths) - 1
    if x.shape[axis : last + 1] != given:
        reason = "it pads or cuts an axis"
    elif platform == "cuda" and not cuda_scratch.fits_one_call(x, y, axis, lengths):
        reason = "a length is symbolic, or too long to transform in place"
    else:
        work = f"{' x '.join(map(str, lengths))} points along axes {axis} to {last}"
        return engine_path(platform, ctx, _FFTN_TARGET, work, _call_for_axes)
    return paths.Path("axis by axis", reason, paths.traced(axis_by_axis), has_inner_calls=True)


def _call_for_axes(
    x: jax.Array,
    *,
    platform: str,
    shards: int | None,
    kind: Kind,
    axis: int,
    lengths: Sequence[Dim],
    inverse: bool,
    scale: str,
    overwrite: bool,
) -> jax.Array:
    operand = jax.typeof(x)
    y = fftn_type(operand, kind=kind, axis=axis, lengths=lengths)
    scratch = cuda_scratch.fftn_bytes(operand, y, axis) if platform == "cuda" else 0
    in_place = overwrite and kind is Kind.COMPLEX
    if platform == "cuda":
        last = axis + len(lengths) - 1
        in_place = in_place and cuda_scratch.may_alias(operand, last, lengths[-1])
    result, _ = custom_call(
        _FFTN_TARGET,
        [x, shape_operand(lengths, axis)],
        [(y.shape, y.dtype), ((*y.shape[:axis], scratch), np.uint8)],
        num_batch_dims=axis,
        attributes={"axis": np.int64(axis), "inverse": inverse, "scale": scale},
        aliases={0: 0} if in_place else None,
    )
    return result


paths.register(fft_p, _choose)
paths.register(fftn_p, _choose_for_axes)
