"""Lowers each primitive to its target, or, at lengths that the target lacks, to an FFT."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import mlir

from jaxplug._core import paths
from jaxplug._core.custom_call import custom_call
from jaxplug._core.dims import Dim
from jaxplug._core.rules import with_rank
from jaxplug._ops.fft.fused_lengths import fits_block, packed
from jaxplug._ops.stft import portable
from jaxplug._ops.stft.primitives import istft_p, istft_type, stft_p, stft_type

_STFT, _ISTFT = "jaxplug_stft_v1", "jaxplug_istft_v1"
_ENGINES = {"cpu": "SIMD code", "cuda": "CUDA kernels"}

# The inverse also keeps the sums of the samples that later frames overlap.
_MOST_FRAME_BYTES = {_STFT: 64 << 10, _ISTFT: 32 << 10}


def _is_fused(platform: str, target: str, window: ShapedArray) -> bool:
    points = packed(window.size)
    return platform == "cpu" or fits_block(points, window.dtype, _MOST_FRAME_BYTES[target])


def _choose(
    target: str,
    fused: Callable[..., jax.Array],
    composed: Callable[..., jax.Array],
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *,
    hop: int,
    **_: Any,
) -> paths.Path:
    window: Any = ctx.avals_in[1]
    work = f"frames of {window.size} samples, {hop} apart"
    if _is_fused(platform, target, window):
        name = f"{_ENGINES[platform]} ({target})"
        return paths.Path(name, f"{work}, which are never stored", paths.traced(fused))
    reason = f"{work}; no fused kernel takes that length"
    return paths.Path("jaxplug's FFT of stored frames", reason, paths.traced(composed))


def _call(
    target: str, x: jax.Array, window: jax.Array, y: ShapedArray, attributes: dict[str, Any]
) -> jax.Array:
    batch = y.shape[: min(x.ndim, y.ndim) - 1]
    result, _ = custom_call(
        target,
        [x, with_rank(window, len(batch) + 1)],
        [(y.shape, y.dtype), ((*batch, 0), np.uint8)],
        num_batch_dims=len(batch),
        attributes=attributes,
    )
    return result


def _stft(
    x: jax.Array, window: jax.Array, *, hop: int, pad: int, pad_mode: str, power: float | None
) -> jax.Array:
    y = stft_type(jax.typeof(x), jax.typeof(window), hop=hop, pad=pad, power=power)
    attributes = {"hop": np.int64(hop), "pad": np.int64(pad), "pad_mode": pad_mode}
    return _call(_STFT, x, window, y, attributes | {"power": np.float64(power or 0)})


def _istft(
    z: jax.Array, window: jax.Array, *, hop: int, start: int, length: Dim, normalize: bool
) -> jax.Array:
    y = istft_type(jax.typeof(z), jax.typeof(window), length=length)
    attributes = {"hop": np.int64(hop), "start": np.int64(start), "normalize": normalize}
    return _call(_ISTFT, z, window, y, attributes)


paths.register(stft_p, functools.partial(_choose, _STFT, _stft, portable.analyze))
paths.register(istft_p, functools.partial(_choose, _ISTFT, _istft, portable.synthesize))
paths.register_plain(stft_p, portable.analyze)
paths.register_plain(istft_p, portable.synthesize)
