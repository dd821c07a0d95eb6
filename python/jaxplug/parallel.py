"""Work that spans devices, cut into steps so that XLA can send one while it computes another.

The Fourier transforms take a whole array and its sharding.

Call the matrix products inside `jax.shard_map`. Each takes this device's `a`, of shape
`(..., M, K)`, its `b`, of shape `(K, N)`, and the name of a mesh axis of `n` devices.

All are differentiable.
"""

from jaxplug._ops.fft.parallel import fftn, ifftn, irfftn, rfftn
from jaxplug._ops.matmul.collectives import (
    all_gather_matmul,
    all_to_all_matmul,
    matmul_all_reduce,
    matmul_all_to_all,
    matmul_reduce_scatter,
)

__all__ = [
    "all_gather_matmul",
    "all_to_all_matmul",
    "fftn",
    "ifftn",
    "irfftn",
    "matmul_all_reduce",
    "matmul_all_to_all",
    "matmul_reduce_scatter",
    "rfftn",
]
