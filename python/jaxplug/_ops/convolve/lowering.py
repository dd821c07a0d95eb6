"""Chooses among the convolution's targets, and lowers to them."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from jaxplug._core import paths
from jaxplug._core.custom_call import custom_call, device_count, most_shards, shape_operand
from jaxplug._core.dims import Dim, is_static
from jaxplug._ops.convolve import primitives, real_calls, real_scratch
from jaxplug._ops.convolve.primitives import SINGLE, arithmetic_dtype, batch_of
from jaxplug._ops.fft import cuda_scratch
from jaxplug._ops.fft.dtypes import is_complex
from jaxplug._ops.fft.lowering import engine_path

_TARGET = "jaxplug_convolve_v1"
# Below this many samples, a row of the real targets would be mostly padding.
_FEWEST_SAMPLES = {"cpu": 96, "cuda": 200}
# On the CPU the real targets give a row to one thread, and longer ones are better shared.
_MOST_TAPS = {"cpu": 2**16, "cuda": real_calls.MAX_TAPS}


def _choose(
    platform: str,
    ctx: Any,
    *,
    start: Dim,
    length: Dim,
    correlate: bool,
    inner: int,
    dtype: np.dtype,
) -> paths.Path:
    x, k = ctx.avals_in
    operation = "correlation" if correlate else "convolution"
    work = f"{length} samples of the {operation} of {x.shape[-1]} with {k.shape[-1]}"
    if _is_strided(ctx, inner) or {x.dtype, k.dtype, dtype} != {arithmetic_dtype(dtype)}:
        lengths = x.shape[-1], k.shape[-1], length
        begin = k.shape[-1] - 1 - start if correlate else start
        taps = jax.core.min_dim(*lengths[:2])
        obstacle = _obstacle(platform, ctx, lengths, begin, taps)
        if not obstacle:
            options = _options(platform, ctx, lengths, begin, taps, inner)
            rule = paths.traced(real_calls.forward, **options)
            path = engine_path(platform, ctx, real_calls.FORWARD, f"{work}, in place", _call)
            return dataclasses.replace(path, rule=rule)
        work = f"{work}, which XLA first transposes or converts, as {obstacle}"
    return engine_path(platform, ctx, _TARGET, work, _call)


def _choose_backward(
    platform: str, ctx: Any, *, start: Dim, taps: Dim, summed: Sequence[int], inner: int, **_: Any
) -> paths.Path:
    y_grad, x, *k = ctx.avals_in
    work = f"the gradient of {taps} taps" + (f" and of {x.shape[-1]} samples" if k else "")
    lengths = x.shape[-1], taps, y_grad.shape[-1]
    if obstacle := _obstacle(platform, ctx, lengths, start, taps, len(summed)):
        rule = mlir.lower_fun(primitives.unfused_backward)
        reason = f"{work}; {obstacle}"
        return paths.Path("a correlation for each gradient", reason, rule, has_inner_calls=True)
    options = _options(platform, ctx, lengths, start, taps, inner)
    rule = mlir.lower_fun(functools.partial(real_calls.backward, **options))
    path = engine_path(platform, ctx, real_calls.BACKWARD, f"{work}, in one call", _call)
    return dataclasses.replace(path, rule=rule)


def _choose_tangent(platform: str, ctx: Any, **_: Any) -> paths.Path:
    rule = paths.traced(primitives.unfused_tangent)
    return paths.Path(
        "two convolutions", "both operands have a tangent", rule, has_inner_calls=True
    )


def _is_strided(ctx: Any, inner: int) -> bool:
    batch = batch_of(*ctx.avals_in)
    return math.prod(batch[len(batch) - inner :]) != 1


def _cyclic_samples(lengths: Sequence[int], start: int) -> int:
    return max(*lengths, start + lengths[2], lengths[0] + lengths[1] - 1 - start)


def _obstacle(
    platform: str, ctx: Any, lengths: Sequence[Dim], start: Dim, taps: Dim, summed: int = 0
) -> str | None:
    """Why the real targets do not take this call, if so."""
    if arithmetic_dtype(ctx.avals_out[0].dtype) != SINGLE:
        return "it is complex or in double precision"
    if not is_static((*lengths, start)):
        return "a length is symbolic"
    if taps > _MOST_TAPS[platform]:
        return f"the filter has over {_MOST_TAPS[platform]} taps"
    batch = batch_of(*ctx.avals_in)
    if 0 in batch:
        return "the batch is empty"
    if sum(size != 1 for size in batch) + summed > real_calls.MAX_BATCH_AXES:
        return "the batch has too many axes"
    if _cyclic_samples(lengths, start) < _FEWEST_SAMPLES[platform]:
        return "the signals are very short"
    return None


def _options(
    platform: str, ctx: Any, lengths: Sequence[int], start: int, taps: int, inner: int
) -> dict[str, Any]:
    devices, shards = device_count(ctx), most_shards(ctx)
    shapes = [operand.shape for operand in ctx.avals_in]
    # A program exported for one device is never split along a shared axis, or those after it.
    if not is_static(*shapes) or (devices == 1 and len({shape[0] for shape in shapes}) > 1):
        shards = 1
    scratch: tuple[Dim, Dim] = 0, 0
    if platform == "cuda":
        arrays = [*ctx.avals_in, *ctx.avals_out]
        samples = _cyclic_samples(lengths, start)
        scratch = (
            real_scratch.least_bytes(taps, len(arrays) > 3),
            real_scratch.wanted_bytes(arrays, taps, samples, _is_strided(ctx, inner), devices),
        )
    return {"sharing": real_calls.Sharing(devices, shards), "scratch": scratch}


def _call(
    x: jax.Array,
    k: jax.Array,
    *,
    platform: str,
    shards: int | None,
    start: Dim,
    length: Dim,
    correlate: bool,
    dtype: np.dtype,
    **_: Any,
) -> jax.Array:
    x, k = (operand.astype(arithmetic_dtype(dtype)) for operand in (x, k))
    batch = batch_of(x, k)
    y = jax.core.ShapedArray((*batch, length), x.dtype)
    scratch: Any = 0
    if platform == "cuda":
        operands = jax.typeof(x), jax.typeof(k)
        scratch = cuda_scratch.convolve_bytes(*operands, y, start, correlate, shards)
    result, _scratch = custom_call(
        _TARGET,
        [x, k, shape_operand([start], len(batch))],
        [(y.shape, y.dtype), ((*batch, scratch), np.uint8)],
        num_batch_dims=len(batch),
        attributes={"correlate": correlate},
    )
    return result.astype(dtype)


def _in_plain_jax(
    x: jax.Array, k: jax.Array, *, start: Dim, length: Dim, correlate: bool, **_: Any
) -> jax.Array:
    x, k = (operand.astype(arithmetic_dtype(operand.dtype)) for operand in (x, k))
    if correlate:
        k, start = jnp.flip(k, -1), k.shape[-1] - 1 - start
    full = x.shape[-1] + k.shape[-1] - 1
    n = 1 << (full - 1).bit_length() if is_static((full,)) else 2 * full
    there, back = (jnp.fft.fft, jnp.fft.ifft) if is_complex(x) else (jnp.fft.rfft, jnp.fft.irfft)
    y = back(there(x, n) * there(k, n), n)[..., :full]
    padding = [(0, 0, 0)] * (y.ndim - 1) + [(-start, start + length - full, 0)]
    return jax.lax.pad(y, y.dtype.type(0), padding)


paths.register(primitives.convolve_p, _choose)
paths.register(primitives.tangent_p, _choose_tangent)
paths.register(primitives.backward_p, _choose_backward)
paths.register_plain(primitives.convolve_p, _in_plain_jax)
paths.register_plain(primitives.backward_p, primitives.unfused_backward)
