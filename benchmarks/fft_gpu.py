"""Transforms along one axis in single precision, on arrays far larger than the GPU's cache.

JAX runs cuFFT, which takes most plain forward transforms at the speed of memory. The gains come
from doing the scaling, the transposition and the padding in the same pass, and from mixed radices.
"""

import functools
from collections.abc import Iterator

import harness
import jax
import jax.numpy as jnp
from harness import Call, Compare, Peer, Point
from jax.typing import DTypeLike

import jaxplug as jp

POINTS = 2**25
# Powers of two, other smooth lengths and primes, taking turns.
SWEEP = [16, 60, 127, 360, 2003, 3000, 8192, 12000, 20011, 50000, 2**18, 10**6]


@functools.cache
def normal(shape: tuple[int, ...], dtype: DTypeLike, seed: int = 0) -> jax.Array:
    return jax.random.normal(jax.random.key(seed), shape, dtype)


def transform(
    name: str,
    shape: tuple[int, int],
    target: float | None = None,
    axis: int = -1,
    point: Point | None = None,
) -> Compare:
    dtype = jnp.float32 if name == "rfft" else jnp.complex64
    x = normal(shape, dtype)
    if name == "irfft":
        x = x.at[:, 0].set(1).at[:, -1].set(1)  # cuFFT reads imaginary parts that should be absent
    ours, theirs = (jax.jit(functools.partial(getattr(m.fft, name), axis=axis)) for m in (jp, jnp))
    work = f"{name} {shape}" + ("" if axis == -1 else f", axis {axis}")
    return Compare(work, Call(ours, x), [Peer("jnp.fft", theirs, x, target=target)], point=point)


def cuda() -> Iterator[Compare]:
    for n in (1024, 16384, 65536, 2**20):
        yield transform("fft", (POINTS // n, n), 0.97)
    yield transform("fft", (32768, 1000), 0.97)
    yield transform("fft", (32768, 1009), 1.5)
    yield transform("fft", (1024, 32768), 1.8, axis=0)
    for n in (1024, 4096):
        yield transform("ifft", (POINTS // n, n), 1.8)
    yield transform("ifft", (POINTS // 65536, 65536))
    yield transform("rfft", (65536, 1024), 0.97)
    yield transform("irfft", (65536, 513), 2)
    for n in (400, 800, 960):
        yield transform("rfft", (POINTS // n, n), 1.5)
    yield transform("fft", (POINTS // 400, 400), 0.97)
    for n in SWEEP:
        point = Point("ifft of 2^24 points in all", "length", n)
        yield transform("ifft", (2**24 // n, n), point=point)


if __name__ == "__main__":
    harness.main("FFT on the GPU", cuda=cuda)
