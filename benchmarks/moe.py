"""Mixture-of-experts layers with SwiGLU, on random bfloat16 data. A layer is its tokens, d, n,
experts and top-k. Each token chooses its experts uniformly.

The composed layers sort the choices, gather the tokens, and run two grouped products with the
activation between them. PyTorch's is run eagerly, and being the slower it is timed only forward.
Memory kept does not count the matrices.
With few tokens the peer is a kernel that only reads the chosen experts' matrices, and both start
with a cold L2 cache.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import harness
import jax
import jax.numpy as jnp
import numpy as np
from harness import Call, Compare, Measure, Peer, Row

import jaxplug as jp

TOLERANCE = 1e-2

# Each layer, and its targets: forward, with the backward pass, and for the memory kept.
LAYERS = {
    (24576, 1536, 256, 128, 8): (1.6, 1.35, 2.0),
    (16384, 2048, 768, 128, 8): (1.25, 1.15, 2.0),
    (8192, 4096, 14336, 8, 2): (1.05, 1.05, None),
}
FEW_TOKENS = (1, 2, 4, 8, 64)

READ = """
__global__ void read(const uint4* w_in, const uint4* w_out, const int* experts, int each,
                     int* sum) {
  const int index = blockIdx.x * 1024 + threadIdx.x;
  const long expert = experts[blockIdx.y];
  const uint4* source = index < 2 * each ? w_in + expert * 2 * each : w_out + (expert - 2) * each;
  unsigned bits = 0;
  for (int i = 0; i < 1024; i += 256) {
    const uint4 v = source[index + i];
    bits ^= v.x ^ v.y ^ v.z ^ v.w;
  }
  if (bits == 0x12345678) *sum = bits;
}"""


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def normal(seed: int, shape: tuple[int, ...], scale: float = 1, dtype: Any = jnp.bfloat16) -> Any:
    return scale * jax.random.normal(jax.random.key(seed, impl="rbg"), shape, dtype)


@functools.cache
def arguments(
    tokens: int, d: int, n: int, experts: int, top_k: int, dtype: Any = jnp.bfloat16
) -> tuple[jax.Array, ...]:
    rng = np.random.default_rng(0)
    chosen = np.argsort(rng.random((tokens, experts), np.float32))[:, :top_k].astype(np.int32)
    weights = rng.dirichlet(np.ones(top_k), tokens).astype(np.float32)
    w_in = normal(1, (experts, d, 2 * n), d**-0.5, dtype)
    w_out = normal(2, (experts, n, d), n**-0.5, dtype)
    return normal(0, (tokens, d), 1, dtype), w_in, w_out, *jax.device_put((chosen, weights))


@jax.custom_vjp
def permute(rows: jax.Array, order: jax.Array, inverse: jax.Array) -> jax.Array:
    return rows[order]


permute.defvjp(
    lambda rows, order, inverse: (rows[order], inverse),
    lambda inverse, cotangent: (cotangent[inverse], None, None),
)


def swiglu(gate: jax.Array, up: jax.Array) -> jax.Array:
    return jax.nn.silu(gate) * up


@jax.jit
def composed(x: Any, w_in: Any, w_out: Any, experts: Any, weights: Any) -> jax.Array:
    order = jnp.argsort(experts.ravel())
    inverse = jnp.zeros_like(order).at[order].set(jnp.arange(order.size), unique_indices=True)
    sizes = jnp.bincount(experts.ravel(), length=len(w_in))
    rows = permute(jnp.repeat(x, experts.shape[1], axis=0), order, inverse)
    gate, up = jnp.split(jp.ragged_dot(rows, w_in, sizes), 2, axis=1)
    rows = jp.ragged_dot(jax.checkpoint(swiglu, prevent_cse=False)(gate, up), w_out, sizes)
    terms = permute(rows, inverse, order).reshape(*experts.shape, -1)
    return jnp.sum(weights[..., None] * terms, axis=1).astype(x.dtype)


def composed_in_torch(x: Any, w_in: Any, w_out: Any, experts: Any, weights: Any) -> Any:
    import torch

    keys, order = experts.ravel().sort(stable=True)
    numbers = torch.arange(len(order), device=x.device)
    inverse = torch.empty_like(order).scatter_(0, order, numbers)
    ends = torch.searchsorted(keys, numbers[: len(w_in)].int(), right=True, out_int32=True)
    rows = x.index_select(0, order // experts.shape[1])
    gate, up = torch._grouped_mm(rows, w_in, ends).chunk(2, 1)
    rows = torch._grouped_mm(torch.nn.functional.silu(gate) * up, w_out, ends)
    terms = rows.index_select(0, inverse).view(*experts.shape, -1)
    return torch.bmm(weights.to(x.dtype)[:, None], terms)[:, 0]


def with_gradients(layer: Callable[..., Any]) -> Callable[..., Any]:
    def both(x: Any, w_in: Any, w_out: Any, experts: Any, weights: Any, cotangent: Any) -> Any:
        y, pull_back = jax.vjp(lambda *a: layer(*a[:3], experts, a[3]), x, w_in, w_out, weights)
        return y, *pull_back(cotangent)

    return jax.jit(both)


def memory_kept(layer: tuple[int, ...], target: float | None) -> Measure:
    def bytes_kept(f: Callable[..., Any]) -> int:
        def pull_back(x: Any, w_in: Any, w_out: Any, experts: Any, weights: Any) -> Any:
            return jax.vjp(lambda *a: f(*a[:3], experts, a[3]), x, w_in, w_out, weights)[1]

        kept = jax.tree.leaves(jax.eval_shape(pull_back, *args))
        return sum(x.size * x.dtype.itemsize for x in kept) - args[1].nbytes - args[2].nbytes

    args = arguments(*layer)
    work = f"moe {', '.join(map(str, layer))}, memory kept"
    ours, peers = bytes_kept(jp.moe), bytes_kept(composed)
    return Measure(work, lambda: [Row(work, ours, "on jp.ragged_dot", peers, target, unit="bytes")])


def many_tokens(layer: tuple[int, ...], targets: tuple[float, float]) -> Iterator[Compare]:
    import torch

    args = jax.block_until_ready(arguments(*layer))
    work = f"moe {', '.join(map(str, layer))}"
    tensors = map(torch.from_dlpack, args)
    peers = [
        Peer("on jp.ragged_dot", composed, *args, target=targets[0]),
        Peer("on torch._grouped_mm", composed_in_torch, *tensors, target=targets[0]),
    ]
    yield Compare(work, Call(jax.jit(jp.moe), *args), peers, TOLERANCE)
    args = (*args, args[0])  # x serves as the cotangent too
    peer = Peer("on jp.ragged_dot", with_gradients(composed), *args, target=targets[1])
    ours = Call(with_gradients(jp.moe), *args)
    yield Compare(f"{work}, with all gradients", ours, [peer], TOLERANCE)


@jax.jit
def read_experts(w_in: jax.Array, w_out: jax.Array, chosen: jax.Array) -> Any:
    each = w_out[0].size * w_out.dtype.itemsize // 16
    read, result = jp.Kernel.from_source(READ, "read"), jp.Out((1,), jnp.int32)
    return read(w_in, w_out, chosen, each, result, grid=(3 * each // 1024, len(chosen)), block=256)


def few_tokens(layer: tuple[int, ...]) -> Iterator[Compare]:
    """The layer's first tokens alone."""
    x, w_in, w_out, experts, weights = whole = arguments(*layer)
    by_token = jax.device_get((x, experts, weights))
    expected = functools.cache(lambda: np.asarray(composed(*whole)))
    for tokens in FEW_TOKENS:
        x, experts, weights = (jax.device_put(array[:tokens]) for array in by_token)
        read = w_in, w_out, jax.device_put(np.unique(experts))
        yield Compare(
            f"moe {', '.join(map(str, (tokens, *layer[1:])))}",
            Call(jax.jit(jp.moe), x, w_in, w_out, experts, weights),
            [Peer("reading the matrices", read_experts, *read, target=0.8, same_result=False)],
            TOLERANCE,
            reference=functools.partial(lambda f, tokens: f()[:tokens], expected, tokens),
            flush_l2=True,
        )


def fp8_matrices(layer: tuple[int, ...]) -> Iterator[Compare]:
    """As in a checkpoint: (out, in), in blocks of 128 x 128."""

    def in_place(x: Any, w_in: Any, w_out: Any, *routing: Any) -> jax.Array:
        return jp.moe(x, w_in.mT, w_out.mT, *routing)

    def dequantised(x: Any, w_in: Any, w_out: Any, *routing: Any) -> jax.Array:
        return in_place(x, w_in.dequantize(x.dtype), w_out.dequantize(x.dtype), *routing)

    x, w_in, w_out, experts, weights = arguments(*layer)
    stored = [jp.quantize(w.mT, (128, 128)) for w in (w_in, w_out)]
    for tokens in (len(x) // 8, len(x) // 2, len(x)):
        args = x[:tokens], *stored, experts[:tokens], weights[:tokens]
        peer = Peer("dequantising first", jax.jit(dequantised), *args)
        work = f"moe {', '.join(map(str, (tokens, *layer[1:])))}, FP8 matrices"
        yield Compare(work, Call(jax.jit(in_place), *args), [peer], TOLERANCE)


def cuda() -> Iterator[Compare | Measure]:
    for layer, (forward, both, memory) in LAYERS.items():
        yield from many_tokens(layer, (forward, both))
        yield memory_kept(layer, memory)
    for layer in LAYERS:
        yield from few_tokens(layer)
    yield from fp8_matrices(list(LAYERS)[1])


def cpu() -> Iterator[Compare]:
    layer = 2048, 512, 256, 32, 4
    args = x, w_in, w_out, experts, _ = arguments(*layer, jnp.float32)

    def one_expert(rows: jax.Array, w_in: jax.Array, w_out: jax.Array) -> jax.Array:
        gate, up = jnp.split(rows @ w_in, 2, axis=1)
        return swiglu(gate, up) @ w_out

    dense = jnp.repeat(x, experts.shape[1], axis=0), w_in[0], w_out[0]
    peer = Peer("as many rows, one expert", jax.jit(one_expert), *dense, same_result=False)
    work = f"float32 moe {', '.join(map(str, layer))}"
    yield Compare(work, Call(jax.jit(jp.moe), *args), [peer], reference=lambda: composed(*args))


if __name__ == "__main__":
    harness.main("Mixture of experts", cpu=cpu, cuda=cuda)
