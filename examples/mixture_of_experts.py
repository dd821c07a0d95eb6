"""Trains a small mixture-of-experts layer with `jp.moe`, and again in plain JAX.

A third run shards the experts over four CPU devices. All three give the same losses.
"""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh
from jax.sharding import PartitionSpec as P

import jaxplug as jp

EXPERTS_PER_TOKEN = 2
LEARNING_RATE = 0.5
SHARDS = 4

Weights = dict[str, jax.Array]
Experts = Callable[..., jax.Array]


class Layer(NamedTuple):
    tokens: int
    width: int
    hidden: int
    experts: int


def initial_weights(layer: Layer, rng: np.random.Generator) -> Weights:
    shapes = {
        "router": (layer.width, layer.experts),
        "in": (layer.experts, layer.width, 2 * layer.hidden),
        "out": (layer.experts, layer.hidden, layer.width),
    }
    return {
        name: jnp.asarray(rng.standard_normal(shape, np.float32) * shape[-2] ** -0.5)
        for name, shape in shapes.items()
    }


def in_plain_jax(x: Any, w_in: Any, w_out: Any, chosen: Any, shares: Any) -> jax.Array:
    # Sorted by expert, the tokens of each expert are one group of rows.
    order = jnp.argsort(chosen.ravel())
    sizes = jnp.bincount(chosen.ravel(), length=len(w_in))
    gate, up = jnp.split(jax.lax.ragged_dot(x[order // EXPERTS_PER_TOKEN], w_in, sizes), 2, axis=1)
    rows = jax.lax.ragged_dot(jax.nn.silu(gate) * up, w_out, sizes)
    answers = rows[jnp.argsort(order)].reshape(*chosen.shape, -1)
    return jnp.sum(shares[..., None] * answers, axis=1)


def sharded(mesh: Mesh) -> Experts:
    """Each device holds some of the experts, and adds what they make of all the tokens."""

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("experts"), P("experts"), P(), P()), out_specs=P())
    def experts(x: Any, w_in: Any, w_out: Any, chosen: Any, shares: Any) -> jax.Array:
        first = jax.lax.axis_index("experts") * len(w_in)
        part = jp.moe(x, w_in, w_out, chosen, shares, expert_offset=first)
        return jax.lax.psum(part.astype(jnp.float32), "experts")

    return experts


def apply(experts: Experts, weights: Weights, x: jax.Array) -> jax.Array:
    scores, chosen = jax.lax.top_k(x @ weights["router"], EXPERTS_PER_TOKEN)
    halves = (array.astype(jnp.bfloat16) for array in (x, weights["in"], weights["out"]))
    return experts(*halves, chosen, jax.nn.softmax(scores)).astype(jnp.float32)


@functools.partial(jax.jit, static_argnums=0)
def train_step(experts: Experts, weights: Weights, x: jax.Array) -> tuple[Weights, jax.Array]:
    def loss(weights: Weights) -> jax.Array:
        return jnp.mean(jnp.square(apply(experts, weights, x) - jnp.sin(x)))

    value, gradients = jax.value_and_grad(loss)(weights)
    return jax.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, gradients), value


def train(name: str, experts: Experts, layer: Layer, steps: int) -> list[float]:
    rng = np.random.default_rng(0)
    weights = initial_weights(layer, rng)
    x = jnp.asarray(rng.standard_normal((layer.tokens, layer.width), np.float32))
    losses, times = [], []
    for _ in range(steps):
        start = time.perf_counter()
        weights, loss = jax.block_until_ready(train_step(experts, weights, x))
        times.append(time.perf_counter() - start)
        losses.append(float(loss))
    step = np.median(times) * 1e3
    print(f"{name:>9}: loss {losses[0]:.4f} to {losses[-1]:.4f}, {step:.2f} ms a step")
    return losses


def compare(layer: Layer, steps: int, on_shards: bool) -> list[float]:
    expected = train("plain JAX", in_plain_jax, layer, steps)
    np.testing.assert_allclose(train("jp.moe", jp.moe, layer, steps), expected, rtol=2e-3)
    if on_shards:
        devices = jax.devices("cpu")[:SHARDS]
        mesh = jax.make_mesh((len(devices),), ("experts",), (AxisType.Auto,), devices=devices)
        with jax.set_mesh(mesh):
            losses = train("sharded", sharded(mesh), layer, steps)
        np.testing.assert_allclose(losses, expected, rtol=2e-3)
    return expected


def main() -> None:
    jax.config.update("jax_num_cpu_devices", SHARDS)
    compare(Layer(512, 64, 128, 8), steps=20, on_shards=True)
    if jax.default_backend() != "cpu":
        compare(Layer(8192, 512, 1024, 16), steps=20, on_shards=False)


if __name__ == "__main__":
    main()
