"""Trains a small long-convolution model with `jp.fftconvolve`, and again in plain JAX.

The task needs a long filter: at every step, add up two inputs from far back. The two runs reach the
same loss, and each prints the time of its step.
"""

import functools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxplug as jp

BATCH, LENGTH, WIDTH = 8, 512, 16
DELAYS = 100, 300
STEPS, LEARNING_RATE = 120, 0.05

Parameters = dict[str, jax.Array]
Convolution = Callable[[jax.Array, jax.Array], jax.Array]


def ours(z: jax.Array, k: jax.Array) -> jax.Array:
    """`z` is (batch, length, channels) in bfloat16, and is read and written as it is."""
    return jp.fftconvolve(z, k[None], "causal", axes=1, preferred_element_type=z.dtype)


def plain(z: jax.Array, k: jax.Array) -> jax.Array:
    n = 2 * z.shape[1]
    spectra = jnp.fft.rfft(jnp.concatenate([k[None], z.astype(jnp.float32)]), n, axis=1)
    return jnp.fft.irfft(spectra[:1] * spectra[1:], n, axis=1)[:, : z.shape[1]].astype(z.dtype)


def make_data(rng: np.random.Generator) -> tuple[jax.Array, jax.Array]:
    x = rng.standard_normal((BATCH, LENGTH, len(DELAYS)), np.float32)
    y = np.zeros((BATCH, LENGTH), np.float32)
    for channel, delay in enumerate(DELAYS):
        y[:, delay:] += x[:, :-delay, channel]
    return jnp.asarray(x), jnp.asarray(y)


def make_parameters(rng: np.random.Generator) -> Parameters:
    def normal(scale: float, *shape: int) -> jax.Array:
        return jnp.asarray(rng.normal(0, scale, shape), jnp.float32)

    return {
        "value": normal(0.5, len(DELAYS), WIDTH),
        "gate": normal(0.1, len(DELAYS), WIDTH),
        "filter": normal(0.01, LENGTH, WIDTH),
        "readout": normal(0.5, WIDTH),
    }


def loss(parameters: Parameters, x: jax.Array, y: jax.Array, convolve: Convolution) -> jax.Array:
    value = (x @ parameters["value"]).astype(jnp.bfloat16)
    mixed = convolve(value, parameters["filter"]).astype(jnp.float32)
    gated = mixed * (1 + jnp.tanh(x @ parameters["gate"]))
    return jnp.mean((gated @ parameters["readout"] - y) ** 2)


@functools.partial(jax.jit, static_argnums=3)
def train_step(
    parameters: Parameters, x: jax.Array, y: jax.Array, convolve: Convolution
) -> tuple[Parameters, jax.Array]:
    value, gradient = jax.value_and_grad(loss)(parameters, x, y, convolve)
    return jax.tree.map(lambda p, g: p - LEARNING_RATE * g, parameters, gradient), value


def train(convolve: Convolution) -> tuple[np.ndarray, float]:
    """The loss at each step, and the seconds that a step takes."""
    rng = np.random.default_rng(0)
    parameters, (x, y) = make_parameters(rng), make_data(rng)
    jax.block_until_ready(train_step(parameters, x, y, convolve))  # Compiles it.
    losses, began = [], time.perf_counter()
    for _ in range(STEPS):
        parameters, value = train_step(parameters, x, y, convolve)
        losses.append(value)
    jax.block_until_ready(parameters)
    seconds = (time.perf_counter() - began) / STEPS
    return np.array(losses), seconds


def main() -> None:
    (losses, seconds), (plain_losses, plain_seconds) = train(ours), train(plain)
    print("step   jaxplug  plain JAX")
    for step in (*range(0, STEPS, 20), STEPS - 1):
        print(f"{step:4}  {losses[step]:.6f}   {plain_losses[step]:.6f}")
    print(f"a step takes {seconds * 1e6:.0f} µs, and {plain_seconds * 1e6:.0f} µs in plain JAX")
    np.testing.assert_allclose(losses, plain_losses, rtol=1e-2)
    assert losses[-1] < losses[0] / 20, "the model has not learned"


if __name__ == "__main__":
    main()
