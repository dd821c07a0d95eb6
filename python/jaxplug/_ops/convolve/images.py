"""Convolution of images with small filters: a primitive for the last two axes, and its rules."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import ad, batching

from jaxplug._core import paths
from jaxplug._core.custom_call import custom_call
from jaxplug._core.dims import Dim, Shape, cdiv, is_static
from jaxplug._core.primitive import define_primitive, result_type, vary_together
from jaxplug._core.rules import batch_rule, define_bilinear_jvp, is_zero, sharded_as, sum_to
from jaxplug._ops.convolve.primitives import arithmetic_dtype
from jaxplug._ops.convolve.spectra import Window, convolve_spectra, cyclic_length
from jaxplug._ops.fft import cuda_scratch
from jaxplug._ops.fft.dtypes import is_complex
from jaxplug._ops.fft.lowering import engine_path
from jaxplug._ops.padding import padded

Pair = tuple[int, int]

images_p = define_primitive("jaxplug_convolve_2d", "fftconvolve")

_TARGET = "jaxplug_convolve_2d_v1"
_MAX_TAPS = 96
_MAX_LENGTH = 2**24
_MAX_BATCH_AXES = 8

# The rows and columns of the GPU's tiles, in complex numbers. The least scratch is a spectrum of
# the first that holds the filter.
_GPU_TILES = ((16, 32), (48, 96), (96, 128))
# Tiles overlap. Beyond this many of their points for one of the image's, whole transforms win.
_MOST_OVERLAP = {False: 6, True: 4}  # by whether they are complex


def is_small_filter(k: Shape, x: Shape) -> bool:
    """Whether the target takes `k` as the filter of `x`. Both are the convolved sizes alone."""
    return is_static(k, x) and max(k) <= _MAX_TAPS and max(x) + _MAX_TAPS <= _MAX_LENGTH


def convolve_images(
    x: jax.Array, k: jax.Array, *, starts: Pair, lengths: Pair, dtype: np.dtype
) -> jax.Array:
    """A window of the full convolution along the last two axes; the others broadcast.

    All three arrays are complex64, or else each is float32 or half precision.
    """
    return images_p.bind(*vary_together(x, k), starts=starts, lengths=lengths, dtype=dtype)


@images_p.def_abstract_eval
def _type(
    x: ShapedArray, k: ShapedArray, *, lengths: Pair, dtype: np.dtype, **_: Any
) -> ShapedArray:
    batch = jax.lax.broadcast_shapes(x.shape[:-2], k.shape[:-2])
    return result_type([x, k], (*batch, *lengths), dtype, len(batch))


def _windows(rank: int, starts: Pair, lengths: Pair) -> list[Window]:
    return list(map(Window, (rank - 2, rank - 1), starts, lengths))


def _by_spectra(
    x: jax.Array, k: jax.Array, *, starts: Pair, lengths: Pair, dtype: np.dtype
) -> jax.Array:
    # A gradient's window may start before the convolution does.
    windows = _windows(x.ndim, starts, lengths)
    inside = [Window(axis, max(start, 0), n + min(start, 0)) for axis, start, n in windows]
    y = convolve_spectra(x, k, inside)
    for axis, start, _ in windows:
        y = padded(y, axis, max(-start, 0), 0)
    return y.astype(dtype)


def _transpose(y_grad: Any, x: Any, k: Any, *, starts: Pair, **params: Any) -> list[Any]:
    if is_zero(y_grad):
        return [None, None]
    if ad.is_undefined_primal(k):
        # A correlation of two whole images, which tiles do not help.
        f = functools.partial(_by_spectra, x, starts=starts, **params)
        return [None, *jax.vjp(f, ad.zeros_like_aval(k.aval))[1](y_grad)]
    wanted = x.aval
    is_summed = wanted.shape[:-2] != y_grad.shape[:-2]
    grad = convolve_images(
        y_grad,
        jnp.flip(k, (-2, -1)),
        starts=(k.shape[-2] - 1 - starts[0], k.shape[-1] - 1 - starts[1]),
        lengths=wanted.shape[-2:],
        dtype=arithmetic_dtype(wanted.dtype) if is_summed else wanted.dtype,
    )
    return [sharded_as(sum_to(grad, wanted.shape).astype(wanted.dtype), wanted), None]


def _gpu_tiles(x: ShapedArray, k: ShapedArray, windows: list[Window]) -> dict[Pair, int]:
    """For each tile that holds the filter, about how many samples of such tiles cover an image."""

    def covered(side: int, window: Window) -> int:
        axis, start, length = window
        wrap_free = x.shape[axis] + k.shape[axis] - 1 - start
        is_whole = max(start + length, wrap_free) <= side
        return side if is_whole else side * cdiv(length, side - k.shape[axis] + 1)

    sides = {(r, c): (r if is_complex(x) else 2 * r, c) for r, c in _GPU_TILES}
    return {
        tile: math.prod(map(covered, size, windows))
        for tile, size in sides.items()
        if size[0] >= k.shape[-2] and size[1] >= k.shape[-1]
    }


def _choose(platform: str, ctx: Any, *, starts: Pair, lengths: Pair, **_: Any) -> paths.Path:
    x, k = ctx.avals_in
    work = f"{x.shape[-2]} x {x.shape[-1]} samples with {k.shape[-2]} x {k.shape[-1]} taps"
    windows = _windows(x.ndim, starts, lengths)
    tiles = _gpu_tiles(x, k, windows)
    best = min(tiles, key=tiles.__getitem__)
    whole = math.prod(cyclic_length(x.shape, k.shape, window) for window in windows)
    obstacle = None
    if x.ndim - 2 > _MAX_BATCH_AXES:
        obstacle = "the batch has too many axes for tiles"
    elif tiles[best] > _MOST_OVERLAP[is_complex(x)] * whole and (
        platform == "cuda" or best == _GPU_TILES[0]
    ):
        obstacle = "tiles would be mostly overlap or padding"
    if obstacle:
        return paths.Path("whole transforms", f"{work}; {obstacle}", paths.traced(_by_spectra))
    call = functools.partial(_call, spectrum_bytes=8 * math.prod(best))
    return engine_path(platform, ctx, _TARGET, f"{work}, tile by tile in one pass", call)


def _call(
    x: jax.Array,
    k: jax.Array,
    *,
    platform: str,
    shards: int | None,
    spectrum_bytes: int,
    starts: Pair,
    **params: Any,
) -> jax.Array:
    y = _type(jax.typeof(x), jax.typeof(k), **params)
    batch = y.shape[:-2]
    scratch: Dim = 0
    if platform == "cuda":
        scratch = cuda_scratch.spectra_bytes(spectrum_bytes, math.prod(k.shape[:-2]), batch, shards)
    result, _ = custom_call(
        _TARGET,
        [x, k],
        [(y.shape, y.dtype), ((*batch, scratch), np.uint8)],
        num_batch_dims=len(batch),
        attributes={"row_start": np.int64(starts[0]), "column_start": np.int64(starts[1])},
    )
    return result


batching.fancy_primitive_batchers[images_p] = batch_rule(convolve_images)
define_bilinear_jvp(images_p)
ad.primitive_transposes[images_p] = _transpose
paths.register(images_p, _choose)
paths.register_plain(images_p, _by_spectra)
