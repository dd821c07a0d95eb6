"""Block-scaled FP8 on random data. Activations have a scale for each 1 x 128 block, and weights,
stored as (N, K), for each 128 x 128 block. Results are bfloat16. Shapes are as in the bfloat16
products, and PyTorch gets its scales in the order that it wants.
"""

from collections.abc import Iterator
from typing import Any

import harness
import jax
import jax.numpy as jnp
from harness import Call, Compare, Peer
from matmul import GROUPED, TOLERANCE, normal, uneven_sizes

import jaxplug as jp

ACTIVATIONS, WEIGHTS = (1, 128), (128, 128)
DENSE = [(4096, 7168, 4096), (4096, 4096, 7168), (8192,) * 3]


def to_torch(x: jp.Scaled) -> tuple[Any, Any]:
    import torch

    bits, scales = jax.block_until_ready((x.values.view(jnp.uint8), x.scales))
    return torch.from_dlpack(bits).view(torch.float8_e4m3fn), torch.from_dlpack(scales)


def dense(m: int, n: int, k: int) -> Compare:
    import torch

    x, w = jp.quantize(normal(0, m, k), ACTIVATIONS), jp.quantize(normal(1, n, k), WEIGHTS)
    (a, a_scales), (b, b_scales) = to_torch(x), to_torch(w)
    args = a, b.T, a_scales.T.contiguous().T, b_scales.T

    def scaled_mm(*args: Any) -> Any:
        return torch._scaled_mm(*args, out_dtype=torch.bfloat16)

    ours = Call(jax.jit(lambda x, w: jp.matmul(x, w.T)), x, w)
    peer = Peer("torch._scaled_mm", scaled_mm, *args, target=1.0)
    return Compare(f"FP8 matmul {m} x {n} x {k}", ours, [peer], TOLERANCE)


def grouped(m: int, k: int, n: int, groups: int) -> Compare:
    x, w = jp.quantize(normal(0, m, k), ACTIVATIONS), jp.quantize(normal(1, groups, n, k), WEIGHTS)
    sizes = uneven_sizes(m, groups)
    f = jax.jit(lambda x, w, sizes: jp.ragged_dot(x, w.mT, sizes))
    halves = x.dequantize(jnp.bfloat16), w.dequantize(jnp.bfloat16)
    peer = Peer("ours in bfloat16", f, *halves, sizes, target=1.5)
    work = f"FP8 ragged_dot {m}, {k}, {n}, {groups}"
    return Compare(work, Call(f, x, w, sizes), [peer], TOLERANCE)


def quantize(rows: int, columns: int, block: tuple[int, int]) -> Compare:
    x = normal(0, rows, columns)

    @jax.jit
    def plain(x: jax.Array) -> list[jax.Array]:
        blocks = x.astype(jnp.float32).reshape(-1, block[0], columns // block[1], block[1])
        scales = abs(blocks).max((1, 3), keepdims=True) / 448
        return [(blocks / scales).astype(jnp.float8_e4m3fn).reshape(x.shape), scales[:, 0, :, 0]]

    # Three bytes a value are read or written.
    copy = Peer(
        "a copy of its bytes",
        jax.jit(jnp.negative),
        x[: rows * 3 // 4],
        target=0.85,
        same_result=False,
    )
    ours = Call(jax.jit(lambda x: jp.quantize(x, block)), x)
    work = f"quantize {rows} x {columns} in blocks of {block[0]} x {block[1]}"
    return Compare(work, ours, [copy, Peer("plain JAX", plain, x)], TOLERANCE)


def cuda() -> Iterator[Compare]:
    yield from (dense(*shape) for shape in DENSE)
    yield from (grouped(*shape) for shape in GROUPED)
    yield from (quantize(16384, 7168, block) for block in (ACTIVATIONS, WEIGHTS))


if __name__ == "__main__":
    harness.main("Block-scaled FP8", cuda=cuda)
