"""Transforms along two and three axes, and a flow solver that is made of them.

cuFFT takes one pass over memory for each axis of all but small planes. We take one for both axes
wherever a plane fits the shared memory of a block or a cluster. The solver takes ten Heun steps of
the Navier-Stokes equations in vorticity form; each of a step's two stages has four `irfft2` and one
`rfft2`.
"""

import functools
import math
from collections.abc import Iterator
from types import ModuleType

import harness
import jax
import jax.numpy as jnp
from harness import Call, Compare, Peer

import jaxplug as jp

Work = tuple[str, str, tuple[int, ...]]

HEADLINE: list[Work] = [
    ("c64", "fft2", (8192, 64, 64)),
    ("c64", "fft2", (512, 256, 256)),
    ("f32", "rfft2", (512, 256, 256)),
    ("c64", "fftn", (256, 256, 256)),
]
# Small and large, alone and in batches; powers of two, other smooth lengths, odd ones and a prime.
SWEEP: list[Work] = [
    ("c64", "fft2", (16384, 32, 32)),
    ("c64", "fft2", (2048, 96, 96)),
    ("c64", "fft2", (1024, 128, 128)),
    ("c64", "fft2", (64, 421, 421)),
    ("c64", "fft2", (64, 512, 512)),
    ("c64", "fft2", (16, 1000, 1000)),
    ("c64", "fft2", (8, 1080, 1920)),
    ("c64", "fft2", (256, 256)),
    ("c64", "fft2", (1024, 1024)),
    ("c64", "fft2", (4096, 4096)),
    ("c64", "ifft2", (2048, 2048)),
    ("f32", "rfft2", (8192, 64, 64)),
    ("f32", "rfft2", (512, 224, 224)),
    ("f32", "rfft2", (512, 243, 243)),
    ("f32", "rfft2", (32, 1024, 1024)),
    ("f32", "rfft2", (256, 256)),
    ("f32", "rfft2", (4096, 4096)),
    ("c64", "irfft2", (512, 256, 129)),
    ("c64", "fftn", (64, 64, 64)),
    ("c64", "fftn", (200, 200, 200)),
    ("f32", "rfftn", (128, 128, 128)),
    ("f32", "rfftn", (384, 384, 384)),
    ("c64", "irfftn", (256, 256, 129)),
    ("c128", "fft2", (2048, 64, 64)),
    ("c128", "fft2", (128, 256, 256)),
    ("c128", "fft2", (2048, 2048)),
    ("f64", "rfft2", (4096, 4096)),
    ("f64", "rfftn", (256, 256, 256)),
    ("c128", "fftn", (100, 100, 100)),
    ("c128", "fftn", (192, 192, 192)),
]
DTYPES = {"f32": "float32", "f64": "float64", "c64": "complex64", "c128": "complex128"}


@functools.cache
def noise() -> jax.Array:
    """Slices of one array compile much faster than a generator for each shape."""
    return jax.random.normal(jax.random.key(0), (2**26,), jnp.float32)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def make_input(noise: jax.Array, dtype: str, name: str, shape: tuple[int, ...]) -> jax.Array:
    size = math.prod(shape)
    x = noise[:size] + 1j * noise[-size:] if dtype.startswith("c") else noise[:size]
    x = x.reshape(shape).astype(DTYPES[dtype])
    if name.startswith("irfft"):  # cuFFT needs the first and last bins to be symmetric.
        return x.at[..., 0].set(1).at[..., -1].set(1)
    return x


def transform(dtype: str, name: str, shape: tuple[int, ...], target: float) -> Compare:
    x = make_input(noise(), dtype, name, shape)
    ours, theirs = (jax.jit(getattr(module.fft, name)) for module in (jp, jnp))
    return Compare(
        f"{dtype} {name} {shape}",
        Call(ours, x),
        [Peer("jnp.fft", theirs, x, target=target)],
        tolerance=1e-13 if dtype in ("f64", "c128") else 1e-5,
    )


def ten_steps(fft: ModuleType, start: jax.Array) -> jax.Array:
    n, dt, viscosity = len(start), 1e-2, 1e-4
    kx = jnp.fft.fftfreq(n, 1 / n, dtype=start.dtype)[:, None]
    ky = jnp.fft.rfftfreq(n, 1 / n, dtype=start.dtype)[None]
    k2 = kx**2 + ky**2
    inverse_k2 = 1 / jnp.where(k2 == 0, 1, k2)
    unaliased = (abs(kx) < n / 3) & (ky < n / 3)
    damping = 0.5 * dt * viscosity * k2

    def advection(w: jax.Array) -> jax.Array:
        factors = ky * inverse_k2, -kx * inverse_k2, kx, ky
        u, v, wx, wy = (fft.irfft2(1j * k * w, (n, n)) for k in factors)
        return -fft.rfft2(u * wx + v * wy) * unaliased

    def step(w: jax.Array, _: None) -> tuple[jax.Array, None]:
        slope = advection(w)
        guess = ((1 - damping) * w + dt * slope) / (1 + damping)
        return ((1 - damping) * w + 0.5 * dt * (slope + advection(guess))) / (1 + damping), None

    return fft.irfft2(jax.lax.scan(step, fft.rfft2(start) * unaliased, length=10)[0], (n, n))


def flow(n: int) -> Compare:
    start = make_input(noise(), "f32", "rfft2", (n, n))
    ours, theirs = (jax.jit(functools.partial(ten_steps, module.fft)) for module in (jp, jnp))
    peer = Peer("jnp.fft", theirs, start, target=1.25)
    return Compare(f"ten steps of a flow solver, {n} x {n}", Call(ours, start), [peer])


def cuda() -> Iterator[Compare]:
    jax.config.update("jax_enable_x64", True)
    yield from (transform(*work, target=1.25) for work in HEADLINE)
    yield from (flow(n) for n in (256, 1024, 4096))
    yield from (transform(*work, target=0.97) for work in SWEEP)


if __name__ == "__main__":
    harness.main("FFT along several axes on the GPU", cuda=cuda)
