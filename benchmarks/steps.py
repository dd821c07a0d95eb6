"""Whole training steps: a model's block, forward and backward, beside the same block in plain JAX.

Each takes the gradient of a squared error, for the weights and the input. Activations are
(batch, length, channels) in bfloat16. The Hyena block projects to three times the channels, filters
those with 3 taps, gates, convolves with a float32 filter as long as the signal, gates and projects.
The RG-LRU block has five square projections, and a recurrence with float32 decays of 0.9 to 0.999.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import harness
import jax
import jax.numpy as jnp
from harness import Call, Compare, Measure, Peer, Row
from jax.typing import DTypeLike
from recurrence import associative_scan

import jaxplug as jp

Weights = dict[str, jax.Array]
Block = Callable[[Weights, jax.Array], jax.Array]


@functools.partial(jax.jit, static_argnums=(1, 3))
def normal(seed: int, shape: tuple[int, ...], scale: float, dtype: DTypeLike) -> jax.Array:
    return (scale * jax.random.normal(jax.random.key(seed), shape)).astype(dtype)


def training_step(block: Block) -> Any:
    def loss(weights: Weights, x: jax.Array) -> jax.Array:
        return jnp.mean((block(weights, x).astype(jnp.float32) - x.astype(jnp.float32)) ** 2)

    return jax.jit(jax.value_and_grad(loss, (0, 1)))


def compare_steps(
    work: str, ours: Block, plain: Block, weights: Weights, x: jax.Array, target: float | None
) -> Measure:
    """Time and temporary memory. The tolerance allows each step its own roundings to bfloat16."""
    steps = training_step(ours), training_step(plain)
    peer = Peer("plain JAX", steps[1], weights, x, target=target)
    times = Compare(work, Call(steps[0], weights, x), [peer], tolerance=2e-2)

    def measure() -> Iterator[Row]:
        yield from times.measure()
        own, theirs = (
            step.lower(weights, x).compile().memory_analysis().temp_size_in_bytes for step in steps
        )
        yield Row(f"{work}: temporary memory", own, peer.name, theirs, 1, unit="bytes")

    return Measure(work, measure, times.prepare)


def convolve(z: jax.Array, k: jax.Array) -> jax.Array:
    return jp.fftconvolve(z, k[None], "causal", axes=1, preferred_element_type=z.dtype)


def convolve_in_jax(z: jax.Array, k: jax.Array) -> jax.Array:
    n = 2 * z.shape[1]
    spectrum = jnp.fft.rfft(z.astype(jnp.float32), n, 1) * jnp.fft.rfft(k, n, 0)
    return jnp.fft.irfft(spectrum, n, 1)[:, : z.shape[1]].astype(z.dtype)


def hyena_block(convolution: Callable[..., jax.Array], w: Weights, x: jax.Array) -> jax.Array:
    padded = jnp.pad(x @ w["in"], [(0, 0), (2, 0), (0, 0)])
    filtered = sum(padded[:, i : i + x.shape[1]] * w["short"][i] for i in range(3))
    first_gate, second_gate, value = jnp.split(jnp.asarray(filtered), 3, axis=2)
    z = value * first_gate
    return ((convolution(z, w["long"]) + z * w["skip"]) * second_gate) @ w["out"]


def hyena(batch: int, length: int, width: int, target: float | None = None) -> Measure:
    weights = {
        "in": normal(1, (width, 3 * width), width**-0.5, jnp.bfloat16),
        "short": normal(2, (3, 3 * width), 0.6, jnp.bfloat16),
        "long": normal(3, (length, width), length**-0.5, jnp.float32),
        "skip": normal(4, (width,), 1, jnp.bfloat16),
        "out": normal(5, (width, width), width**-0.5, jnp.bfloat16),
    }
    x = normal(0, (batch, length, width), 1, jnp.bfloat16)
    ours, plain = (functools.partial(hyena_block, f) for f in (convolve, convolve_in_jax))
    return compare_steps(f"Hyena block {x.shape}", ours, plain, weights, x, target)


def recur(a: jax.Array, b: jax.Array) -> jax.Array:
    return jp.linear_recurrence(a, b, axis=1, preferred_element_type=b.dtype)


def recur_in_jax(a: jax.Array, b: jax.Array) -> jax.Array:
    return associative_scan(a, b.astype(a.dtype), axis=1).astype(b.dtype)


def rg_lru_block(recurrence: Callable[..., jax.Array], w: Weights, x: jax.Array) -> jax.Array:
    u, gate = x @ w["in"], jax.nn.gelu(x @ w["gate"])
    keep, admit = (jax.nn.sigmoid((u @ w[name]).astype(jnp.float32)) for name in ("keep", "admit"))
    log_a = -8 * keep * jax.nn.softplus(w["rate"])
    b = jnp.sqrt(-jnp.expm1(2 * log_a)) * admit * u
    return (recurrence(jnp.exp(log_a), b.astype(x.dtype)) * gate) @ w["out"]


def rg_lru(batch: int, length: int, width: int, target: float | None = None) -> Measure:
    weights = {
        name: normal(seed, (width, width), width**-0.5, jnp.bfloat16)
        for seed, name in enumerate(("in", "gate", "keep", "admit", "out"), 1)
    }
    decays = jnp.sqrt(jnp.linspace(0.9**2, 0.999**2, width))
    weights["rate"] = jnp.log(jnp.expm1(-jnp.log(decays) / 8))
    x = normal(0, (batch, length, width), 1, jnp.bfloat16)
    ours, plain = (functools.partial(rg_lru_block, f) for f in (recur, recur_in_jax))
    return compare_steps(f"RG-LRU block {x.shape}", ours, plain, weights, x, target)


def cuda() -> Iterator[Measure]:
    yield hyena(8, 4096, 768, target=2)
    yield hyena(1, 32768, 768, target=1.6)
    yield rg_lru(8, 4096, 1024, target=1.25)


if __name__ == "__main__":
    harness.main("Whole training steps", cuda=cuda)
