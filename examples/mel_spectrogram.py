"""Computes the log-mel spectrogram that speech models take, with `jp.stft` and in plain JAX.

Plain JAX stores the padded signal, its frames and their complex spectra on the way. `jp.stft` reads
the samples and writes the powers. The sound is made up: a voice whose pitch wavers, and a whistle.
"""

import argparse
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxplug as jp

RATE, N_FFT, HOP, MELS = 16000, 400, 160, 80
WINDOW = np.hanning(N_FFT + 1)[:-1].astype(np.float32)


def sounds(batch: int, seconds: float) -> np.ndarray:
    random = np.random.default_rng(0)
    t = np.arange(round(seconds * RATE)) / RATE
    pitch = random.uniform(150, 250, (batch, 1)) + 40 * np.sin(2 * np.pi * 0.8 * t)
    phase = 2 * np.pi * np.cumsum(pitch, -1) / RATE
    voice = sum(np.sin(k * phase) / k for k in range(1, 9)) * np.sin(2 * np.pi * t) ** 2
    whistle = 0.2 * np.sin(2 * np.pi * (1500 + 2500 * t / seconds) * t)
    return (voice + whistle + 0.01 * random.standard_normal(voice.shape)).astype(np.float32)


def mel_filters() -> np.ndarray:
    """Triangles of shape (bins, MELS), evenly spaced on the mel scale."""
    corners = np.geomspace(700, 700 + RATE / 2, MELS + 2) - 700
    hertz = np.fft.rfftfreq(N_FFT, 1 / RATE)
    return np.stack([np.interp(hertz, corners[m : m + 3], [0, 1, 0]) for m in range(MELS)], 1)


def powers_in_jaxplug(x: jax.Array) -> jax.Array:
    return jp.stft(x, N_FFT, HOP, window=WINDOW, power=2)


def powers_in_jax(x: jax.Array) -> jax.Array:
    padded = jnp.pad(x, [(0, 0), (N_FFT // 2, N_FFT // 2)], "reflect")
    starts = jnp.arange(0, x.shape[-1] + 1, HOP)
    frames = padded[:, starts[:, None] + jnp.arange(N_FFT)[None]]
    return jnp.abs(jnp.fft.rfft(frames * WINDOW[None, None])) ** 2


def run(powers: Callable[[jax.Array], jax.Array], x: jax.Array) -> tuple[np.ndarray, float]:
    """The decibels, of shape (batch, frames, MELS), and the seconds that a warm call took."""

    @jax.jit
    def decibels(x: jax.Array) -> jax.Array:
        mels = jnp.matmul(powers(x), mel_filters().astype(np.float32), precision="highest")
        return 10 * jnp.log10(mels + 1e-4)

    decibels(x).block_until_ready()
    began = time.perf_counter()
    result = decibels(x).block_until_ready()
    seconds = time.perf_counter() - began
    return np.asarray(result), seconds


def draw(spectrograms: dict[str, np.ndarray], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.8), layout="constrained")
    row = figure.subplots(1, len(spectrograms), sharey=True)
    for axes, (title, decibels) in zip(row, spectrograms.items(), strict=True):
        extent = (0, len(decibels) * HOP / RATE, 0, MELS)
        image = axes.imshow(decibels.T, "magma", aspect="auto", origin="lower", extent=extent)
        axes.set(title=title, xlabel="seconds")
    row[0].set_ylabel("mel band")
    figure.colorbar(image, label="dB")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8, help="how many sounds")
    parser.add_argument("--seconds", type=float, default=3.0, help="the length of each")
    parser.add_argument("--picture", metavar="FILE", help="draw the first; needs matplotlib")
    options = parser.parse_args()
    x = jnp.asarray(sounds(options.batch, options.seconds))

    results = {"plain JAX": run(powers_in_jax, x), "jaxplug": run(powers_in_jaxplug, x)}
    print(f"{options.batch} sounds of {options.seconds} s, on {jax.devices()[0].platform}")
    for name, (_, seconds) in results.items():
        print(f"{name:<12}{1e3 * seconds:8.2f} ms")
    difference = np.abs(results["jaxplug"][0] - results["plain JAX"][0]).max()
    print(f"The largest difference is {difference:.1e} dB.")
    assert difference < 0.05, "jaxplug differs from plain JAX"
    if options.picture:
        draw({name: decibels[0] for name, (decibels, _) in results.items()}, options.picture)


if __name__ == "__main__":
    main()
