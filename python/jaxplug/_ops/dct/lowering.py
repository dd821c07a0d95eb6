"""Lowers the transform to its target, or, at lengths that the target lacks, to an FFT."""

from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from jaxplug._core import paths
from jaxplug._core.custom_call import custom_call
from jaxplug._core.dims import Dim, Shape
from jaxplug._ops.dct import portable
from jaxplug._ops.dct.primitives import Basis, dct_p, dct_type, transform
from jaxplug._ops.fft.fused_lengths import fits_block, packed

_TARGET = "jaxplug_dct_v1"
_ENGINES = {"cpu": "SIMD code", "cuda": "CUDA kernels"}


def _is_fused(platform: str, basis: Basis, n: Dim, dtype: np.dtype) -> bool:
    points = basis.period(n) // 2 if basis.type == 1 else packed(n)
    return platform == "cpu" or fits_block(points, dtype)


def _choose(
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *,
    basis: Basis,
    axis: int,
    lengths: Shape,
    **_: Any,
) -> paths.Path:
    operand: Any = ctx.avals_in[0]
    work = f"{basis.name} of {' x '.join(map(str, lengths))} points from axis {axis}"
    unfused = [n for n in lengths if not _is_fused(platform, basis, n, operand.dtype)]
    if not unfused:
        reason = f"{work}; the reordering and twiddles are fused into the transform"
        return paths.Path(f"{_ENGINES[platform]} ({_TARGET})", reason, paths.traced(_call))
    reason = f"{work}; no fused kernel takes {unfused[0]} points"
    return paths.Path("jaxplug's FFT between XLA's products", reason, paths.traced(_compose))


def _compose(
    x: jax.Array, *, basis: Basis, axis: int, lengths: Shape, overwrite: bool
) -> jax.Array:
    if len(lengths) == 1:
        return portable.along_axis(x, basis, axis, lengths[0])
    for offset, n in enumerate(lengths):
        x = transform(x, basis=basis, axis=axis + offset, lengths=(n,), overwrite=overwrite)
        overwrite = True
    return x


def _call(x: jax.Array, *, basis: Basis, axis: int, lengths: Shape, overwrite: bool) -> jax.Array:
    y = dct_type(jax.typeof(x), axis=axis, lengths=lengths)
    result, _ = custom_call(
        _TARGET,
        [x],
        [(y.shape, y.dtype), ((*y.shape[:axis], 0), np.uint8)],
        num_batch_dims=axis,
        attributes={
            "axis": np.int64(axis),
            "num_axes": np.int64(len(lengths)),
            "sine": basis.sine,
            "type": np.int64(basis.type),
            "scale": basis.scale,
            "end_weight": np.int64(basis.end_weight),
        },
        aliases={0: 0} if overwrite and y.shape == x.shape else None,
    )
    return result


paths.register(dct_p, _choose)
paths.register_plain(dct_p, _compose)
