"""Matrix products of random bfloat16 data. Dense shapes are M x N x K. Grouped ones are M, K, N and
the number of groups, whose sizes come from random cuts of the M rows.

On the GPU, `jnp.dot` and plain JAX run cuBLAS. XLA's Triton products are turned off, since it
chooses between the two by timings that a busy GPU would spoil.
"""

import functools
from collections.abc import Iterator
from typing import Any

import harness
import jax
import jax.numpy as jnp
import numpy as np
from harness import Call, Compare, Peer

import jaxplug as jp

TOLERANCE = 1e-2
CUBLAS = {"xla_gpu_enable_triton_gemm": False}

DENSE = [(2048,) * 3, (4096,) * 3, (8192,) * 3, (4096, 14336, 4096), (128, 8192, 8192)]
# A partly empty last wave, or very few rows.
DENSE += [(16, 4096, 4096), (1536,) * 3, (2560,) * 3, (3000, 5000, 1000)]
GROUPED = [(16384, 4096, 4096, 8), (32768, 2048, 1536, 64)]


def normal(seed: int, *shape: int, dtype: Any = jnp.bfloat16) -> jax.Array:
    return jax.random.normal(jax.random.key(seed, impl="rbg"), shape, dtype)


@functools.cache
def _pool() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(4_000_037, np.float32).astype(jnp.bfloat16)


def repeating_normal(start: int, *shape: int) -> jax.Array:
    """Unlike `normal`, it compiles nothing for each new shape."""
    return jax.device_put(np.resize(_pool()[start:], shape))


def uneven_sizes(rows: int, groups: int) -> jax.Array:
    cuts = np.sort(np.random.default_rng(0).integers(0, rows, groups - 1))
    return jnp.asarray(np.diff([0, *cuts, rows]), jnp.int32)


def dense(m: int, n: int, k: int, target: float) -> Compare:
    a, b = repeating_normal(0, m, k), repeating_normal(1234, k, n)
    peer = Peer("jnp.dot", jax.jit(jnp.dot, compiler_options=CUBLAS), a, b, target=target)
    return Compare(f"matmul {m} x {n} x {k}", Call(jax.jit(jp.matmul), a, b), [peer], TOLERANCE)


def fused(m: int, n: int, k: int) -> Compare:
    args = normal(0, m, k), normal(1, k, n) * k**-0.5, normal(2, n)
    ours = jax.jit(lambda a, b, bias: jp.matmul(a, b, bias=bias, activation="gelu"))
    plain = jax.jit(lambda a, b, bias: jax.nn.gelu(a @ b + bias), compiler_options=CUBLAS)
    peer = Peer("plain JAX", plain, *args, target=1.0)
    return Compare(f"matmul {m} x {n} x {k}, bias and GELU", Call(ours, *args), [peer], TOLERANCE)


def mosaic(lhs: jax.Array, rhs: jax.Array, sizes: jax.Array) -> jax.Array:
    from jax.experimental.pallas.ops.gpu.ragged_dot_mgpu import ragged_dot

    blocks = {"block_m": 128, "block_n": 128, "block_k": 64}
    return ragged_dot(lhs, rhs, group_sizes=sizes, max_concurrent_steps=6, grid_block_n=4, **blocks)


def with_gradients(ragged_dot: Any, lhs: Any, rhs: Any, sizes: Any, cotangent: Any) -> Any:
    result, pull_back = jax.vjp(lambda lhs, rhs: ragged_dot(lhs, rhs, sizes), lhs, rhs)
    return result, *pull_back(cotangent)


def grouped_mm(*args: jax.Array, target: float) -> Peer:
    import torch

    lhs, rhs, sizes = map(torch.from_dlpack, jax.block_until_ready(args))
    torch_dot = functools.partial(torch._grouped_mm, offs=sizes.cumsum(0).int())
    return Peer("torch._grouped_mm", torch_dot, lhs, rhs, target=target)


def wide_groups(m: int, k: int, n: int, groups: int) -> Compare:
    args = normal(0, m, k), normal(1, groups, k, n), uneven_sizes(m, groups)
    ours, peer = Call(jax.jit(jp.ragged_dot), *args), grouped_mm(*args, target=0.97)
    return Compare(f"ragged_dot {m}, {k}, {n}, {groups}", ours, [peer], TOLERANCE)


def grouped(m: int, k: int, n: int, groups: int) -> Iterator[Compare]:
    import torch

    args = normal(0, m, k), normal(1, groups, k, n), uneven_sizes(m, groups)
    cotangent = normal(2, m, n)
    lhs, rhs, dy = map(torch.from_dlpack, jax.block_until_ready((*args[:2], cotangent)))
    ends = np.cumsum(args[2]).tolist()

    def group_by_group() -> list[Any]:
        rows = [slice(*edges) for edges in zip([0, *ends], ends, strict=False)]
        return [
            torch.cat([lhs[r] @ w for r, w in zip(rows, rhs, strict=True)]),
            torch.cat([dy[r] @ w.T for r, w in zip(rows, rhs, strict=True)]),
            torch.stack([lhs[r].T @ dy[r] for r in rows]),
        ]

    work, forward = f"ragged_dot {m}, {k}, {n}, {groups}", jax.jit(jp.ragged_dot)
    peers = [
        grouped_mm(*args, target=1.0),
        Peer("Mosaic GPU", jax.jit(mosaic), *args, target=1.0),
    ]
    yield Compare(work, Call(forward, *args), peers, TOLERANCE)
    yield Compare(
        f"{work}, with both gradients",
        Call(jax.jit(functools.partial(with_gradients, jp.ragged_dot)), *args, cotangent),
        [Peer("forward alone", forward, *args, target=1 / 3.4, same_result=False)],
        TOLERANCE,
        reference=group_by_group,
    )


def cuda() -> Iterator[Compare]:
    yield from (dense(*shape, target=0.97) for shape in DENSE)
    yield fused(4096, 14336, 4096)
    for shape in GROUPED:
        yield from grouped(*shape)
    yield wide_groups(8192, 4096, 14336, 8)


def cpu() -> Iterator[Compare]:
    m, k, n, groups = 8192, 512, 512, 16
    lhs, rhs = normal(0, m, k, dtype=jnp.float32), normal(1, groups, k, n, dtype=jnp.float32)
    args = lhs, rhs, uneven_sizes(m, groups)
    peers = [
        Peer("jax.lax.ragged_dot", jax.jit(jax.lax.ragged_dot), *args),
        Peer("one dense product", jax.jit(jnp.dot), lhs, rhs[0], same_result=False),
    ]
    work = f"float32 ragged_dot {m}, {k}, {n}, {groups}"
    yield Compare(work, Call(jax.jit(jp.ragged_dot), *args), peers)


if __name__ == "__main__":
    harness.main("Matrix products", cpu=cpu, cuda=cuda)
