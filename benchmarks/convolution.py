"""Causal convolution with one filter for each channel, as long as the signal and in float32.

The signals are (batch, channels, length), or (batch, length, channels) on axis 1. JAX pads,
transforms, multiplies, transforms back and crops, in a pass or more over memory for each.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import harness
import jax
import jax.numpy as jnp
import numpy as np
import scipy.signal
from harness import Call, Compare, Peer
from jax.typing import DTypeLike
from steps import normal

import jaxplug as jp

Shape = tuple[int, int, int]


def causal(x: jax.Array, k: jax.Array, axis: int) -> jax.Array:
    return jp.fftconvolve(x, k, "causal", axis, preferred_element_type=x.dtype)


def causal_in_jax(x: jax.Array, k: jax.Array, axis: int) -> jax.Array:
    n = 2 * x.shape[axis]
    spectrum = jnp.fft.rfft(x.astype(k.dtype), n, axis) * jnp.fft.rfft(k, n, axis)
    y = jnp.fft.irfft(spectrum, n, axis)
    return jax.lax.slice_in_dim(y, 0, x.shape[axis], axis=axis).astype(x.dtype)


def in_scipy(x: np.ndarray, k: np.ndarray) -> np.ndarray:
    return scipy.signal.fftconvolve(x, k, axes=1)[:, : x.shape[1]]


def with_gradients(f: Callable[..., jax.Array]) -> Callable[..., tuple[jax.Array, ...]]:
    def both(x: jax.Array, k: jax.Array, cotangent: jax.Array) -> tuple[jax.Array, ...]:
        y, pull_back = jax.vjp(f, x, k)
        return y, *pull_back(cotangent)

    return both


def convolution(
    shape: Shape,
    target: float | None = None,
    *,
    axis: int = 2,
    dtype: DTypeLike = jnp.float32,
    backward: bool = False,
    against_last_axis: float | None = None,
) -> Compare:
    arguments = [normal(0, shape, 1, dtype), normal(1, (1, *shape[1:]), 1, jnp.float32)]
    functions: list[Callable[..., object]] = []
    for f in (causal, causal_in_jax):
        along = functools.partial(f, axis=axis)
        functions.append(jax.jit(with_gradients(along) if backward else along))
    if backward:
        arguments.append(normal(2, shape, 1, dtype))
    peers = [Peer("jnp.fft", functions[1], *arguments, target=target)]
    if against_last_axis:
        last = jax.jit(functools.partial(causal, axis=2))
        moved = [x.swapaxes(axis, 2) for x in arguments]
        peers.append(
            Peer("ours, axis last", last, *moved, target=against_last_axis, same_result=False)
        )
    work = f"{'f32' if dtype == jnp.float32 else 'bf16'} causal convolution {shape}"
    work += ", axis 1" * (axis == 1) + ", forward and backward" * backward
    tolerance = 1e-5 if dtype == jnp.float32 else 2**-8
    return Compare(work, Call(functions[0], *arguments), peers, tolerance)


def several_axes(shape: Sequence[int], taps: Sequence[int], target: float | None = None) -> Compare:
    """The first axis of `shape` is a batch. Its examples share the filter unless that has one."""
    x, k = normal(0, shape, 1, jnp.float32), normal(1, taps, 1, jnp.float32)
    ours, theirs = (
        jax.jit(jax.vmap(functools.partial(f, mode="same"), (0, 0 if k.ndim == x.ndim else None)))
        for f in (jp.fftconvolve, jax.scipy.signal.fftconvolve)
    )
    peer = Peer("jax.scipy.signal", theirs, x, k, target=target)
    return Compare(f'f32 "same" convolution {shape} with {taps}', Call(ours, x, k), [peer])


def cuda() -> Iterator[Compare]:
    for shape, target in [((64, 768, 1024), 5), ((16, 768, 4096), 4), ((4, 768, 16384), 2.5)]:
        yield convolution(shape, target)
    yield convolution((16, 768, 4096), 2.5, backward=True)
    yield convolution((2, 768, 32768), 3.5)
    yield convolution((2, 32, 2**20), 3.5)
    yield convolution((16, 4096, 768), axis=1, against_last_axis=1 / 1.5)
    yield convolution((8, 4096, 768), axis=1, dtype=jnp.bfloat16, backward=True)
    yield several_axes((64, 1024, 1024), (65, 65), target=3)
    yield several_axes((64, 1024, 1024), (64, 65, 65), target=3)
    yield several_axes((1, 4096, 4096), (15, 15))
    yield several_axes((16, 1024, 1024), (257, 257))
    yield several_axes((2, 240, 240, 240), (17, 17, 17))


def through_copies(x: jax.Array, k: jax.Array) -> jax.Array:
    copies = jax.lax.optimization_barrier([a.swapaxes(1, 2).astype(k.dtype) for a in (x, k)])
    return causal(copies[0], copies[1], axis=2).swapaxes(1, 2).astype(x.dtype)


def cpu() -> Iterator[Compare]:
    shape = 8, 4096, 64
    for name, dtype in (("f32", jnp.float32), ("bf16", jnp.bfloat16)):
        x, k = normal(0, shape, 1, dtype), normal(1, (1, *shape[1:]), 1, jnp.float32)
        yield Compare(
            f"{name} causal convolution {shape}, axis 1",
            Call(jax.jit(functools.partial(causal, axis=1)), x, k),
            [
                Peer("ours on transposed copies", jax.jit(through_copies), x, k, target=1),
                Peer("SciPy", in_scipy, np.asarray(x, np.float32), np.asarray(k)),
            ],
            tolerance=1e-5 if dtype == jnp.float32 else 2**-8,
        )


if __name__ == "__main__":
    harness.main("Convolution", cpu=cpu, cuda=cuda)
