"""Planes, cosine transforms and spectrograms on the CPU, beside JAX, SciPy, pyFFTW and mkl_fft.

These are the GPU's cases at a smaller batch, and all use every core. The libraries make a
spectrogram with NumPy around their FFT, in buffers that they have already allocated. mkl_fft has no
cosine transform.
"""

import functools
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import harness
import jax
import jax.numpy as jnp
import jax.scipy.fft
import numpy as np
import scipy.fft
from fft_cpu import (
    THREADS,
    Shape,
    aligned,
    library_transforms,
    one_at_a_time,
    optional,
    signal,
    transform,
    with_means,
)
from harness import Call, Compare, Measure, Peer

import jaxplug as jp

PLANES = [
    ("c64", "fft2", (256, 64, 64)),
    ("c64", "fft2", (16, 256, 256)),
    ("f32", "rfft2", (32, 256, 256)),
    ("c64", "fftn", (128, 128, 128)),
]


def cosine(shape: Shape, axes: tuple[int, ...]) -> Compare:
    x = signal(shape, "f32")
    on_device = jnp.asarray(x)
    ours, theirs = (jax.jit(functools.partial(m.dctn, axes=axes)) for m in (jp.fft, jax.scipy.fft))
    peers = [
        Peer("jax.scipy.fft", theirs, on_device, target=1.0),
        Peer("SciPy", lambda: scipy.fft.dctn(x, axes=axes, workers=THREADS), target=1.0),
    ]
    if pyfftw := optional("pyfftw"):
        source, result = aligned(shape, x.dtype), aligned(shape, x.dtype)
        plan = pyfftw.FFTW(source, result, axes, ["FFTW_REDFT10"] * len(axes), threads=THREADS)
        source[...] = x
        peers.append(Peer("pyFFTW", plan, target=1.0))
    return Compare(f"f32 DCT-II {shape}, axes {axes}", Call(ours, on_device), peers)


def spectrogram(shape: Shape, n_fft: int, hop: int) -> Compare:
    x, window = signal(shape, "f32"), np.hanning(n_fft + 1)[:-1].astype(np.float32)
    on_device, padding = jnp.asarray(x), [(0, 0), (n_fft // 2, n_fft // 2)]
    index = np.arange(shape[1] // hop + 1)[:, None] * hop + np.arange(n_fft)
    frames = aligned((shape[0], *index.shape), np.float32)
    powers = aligned((shape[0], len(index), n_fft // 2 + 1), np.float32)

    def plain(x: jax.Array) -> jax.Array:
        z = jnp.fft.rfft(jnp.pad(x, padding, "reflect")[:, index] * window)
        return z.real**2 + z.imag**2

    def around(rfft: Callable[..., Any]) -> np.ndarray:
        views = np.lib.stride_tricks.sliding_window_view(np.pad(x, padding, "reflect"), n_fft, 1)
        parts = rfft(np.multiply(views[:, ::hop], window, out=frames)).view(np.float32)
        np.square(parts, out=parts)
        return np.add(parts[..., ::2], parts[..., 1::2], out=powers)

    peers = [Peer("plain JAX", jax.jit(plain), on_device, target=1.0)]
    for library, rfft in library_transforms("rfft", frames, {}).items():
        peers.append(Peer(library, functools.partial(around, rfft), target=1.0))
    ours = jax.jit(lambda x: jp.stft(x, n_fft, hop, window=window, power=2))
    work = f"f32 power spectrogram {shape}, n_fft {n_fft}, hop {hop}"
    return Compare(work, Call(ours, on_device), peers)


def flow(n: int) -> Compare:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "flow_solver.py"))
    start = jnp.asarray(example["shear_layers"](n))
    ours, plain = (
        jax.jit(functools.partial(example["solve"], rfft2=m.rfft2, irfft2=m.irfft2, steps=10))
        for m in (jp.fft, jnp.fft)
    )
    peers = [Peer("plain JAX", plain, start, target=1.0)]
    return Compare(f"ten steps of the flow solver, {n} x {n}", Call(ours, start), peers)


def cpu() -> Iterator[Compare | Measure]:
    cases = [transform(*entry, {}, listed=True, against_libraries=1.0) for entry in PLANES]
    cases += [cosine((2048, 1024), (1,)), cosine((32, 256, 256), (1, 2))]
    cases += [spectrogram((4, 480000), 400, 160), spectrogram((2, 441000), 2048, 512)]
    yield from with_means(cases, 1.0)
    yield transform("c64", "irfft2", (32, 256, 129), {})
    yield flow(256)


if __name__ == "__main__":
    harness.main("Planes, cosines and spectrograms on the CPU", cpu=one_at_a_time(cpu))
