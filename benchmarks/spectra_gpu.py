"""Cosine transforms and spectrograms on the GPU, beside JAX and PyTorch."""

import functools
from collections.abc import Iterator

import harness
import jax
import jax.numpy as jnp
import jax.scipy.fft
import numpy as np
from harness import Call, Compare, Peer

import jaxplug as jp

Shape = tuple[int, ...]


def signal(shape: Shape) -> jax.Array:
    return jax.random.normal(jax.random.key(0), shape)


def hann(n: int) -> np.ndarray:
    return np.hanning(n + 1)[:-1].astype(np.float32)


def cosine(name: str, shape: Shape, axes: Shape, target: float | None = None) -> Compare:
    x = signal(shape)
    ours, theirs = (
        jax.jit(functools.partial(getattr(module, name), axes=axes))
        for module in (jp.fft, jax.scipy.fft)
    )
    peers = [
        Peer("jax.scipy.fft", theirs, x, target=target),
        Peer("a copy", jax.jit(jnp.negative), x, same_result=False),
    ]
    return Compare(f"f32 {name} {shape}, axes {axes}", Call(ours, x), peers)


def spectrogram(shape: Shape, n_fft: int, hop: int, target: float | None = None) -> Compare:
    import torch

    x, window = signal(shape), hann(n_fft)
    count = shape[1] // hop + 1

    def plain(x: jax.Array) -> jax.Array:
        padded = jnp.pad(x, [(0, 0), (n_fft // 2, n_fft // 2)], "reflect")
        frames = padded[:, hop * jnp.arange(count)[:, None] + jnp.arange(n_fft)]
        z = jnp.fft.rfft(frames * window)
        return z.real**2 + z.imag**2

    def in_pytorch(x: "torch.Tensor", window: "torch.Tensor") -> "torch.Tensor":
        return torch.stft(x, n_fft, hop, window=window, return_complex=True).abs().square_().mT

    tensors = torch.from_dlpack(x), torch.from_numpy(window).cuda()
    peers = [
        Peer("plain JAX", jax.jit(plain), x, target=target),
        Peer("torch.stft", in_pytorch, *tensors, target=target),
    ]
    ours = jax.jit(lambda x: jp.stft(x, n_fft, hop, window=window, power=2))
    return Compare(f"f32 power spectrogram {shape}, n_fft {n_fft}, hop {hop}", Call(ours, x), peers)


def inverse(shape: Shape, n_fft: int, hop: int) -> Compare:
    import torch

    window = hann(n_fft)
    z = jp.stft(signal(shape), n_fft, hop, window=window)
    tensors = torch.from_dlpack(z).mT, torch.from_numpy(window).cuda()
    peer = Peer("torch.istft", lambda z, w: torch.istft(z, n_fft, hop, window=w), *tensors)
    ours = jax.jit(lambda z: jp.istft(z, n_fft, hop, window=window))
    return Compare(f"f32 istft to {shape}, n_fft {n_fft}, hop {hop}", Call(ours, z), [peer])


def cuda() -> Iterator[Compare]:
    yield cosine("dctn", (65536, 1024), (1,), target=4)
    yield cosine("dctn", (512, 256, 256), (1, 2), target=4)
    yield cosine("dctn", (512, 256, 256), (0, 1, 2))
    yield cosine("idctn", (65536, 1000), (1,))
    yield spectrogram((256, 480000), 400, 160, target=2.5)
    yield spectrogram((64, 441000), 2048, 512, target=2.5)
    yield inverse((64, 441000), 2048, 512)


if __name__ == "__main__":
    harness.main("Cosines and spectrograms on the GPU", cuda=cuda)
