"""The fused kernels, in the simulator and on a GPU, against the definition in float64."""

import functools

import jax
import numpy as np
import pytest
import scipy.fft

import jaxplug as jp
from tests.ops.fft.signals import assert_close, signal
from tests.ops.stft import reference
from tests.ops.stft.reference import hann
from tests.simulator.gpu import Gpu, on_simulated_gpu

SMOOTH = [n for n in range(1, 4097) if scipy.fft.next_fast_len(n) == n]


def compare(name, cases, compile):
    """Each case is an array, `n_fft`, the hop and the keywords."""

    def every(module, *arrays):
        f = getattr(module, name)
        return [f(x, *case[1:3], **case[3]) for case, x in zip(cases, arrays, strict=True)]

    arrays = [case[0] for case in cases]
    results = compile(lambda *arrays: every(jp, *arrays), *arrays)(*arrays)
    for case, result, wanted in zip(cases, results, every(reference, *arrays), strict=True):
        assert_close(result, wanted, (case[0].shape, case[0].dtype, *case[1:]))


def bins(frames, n_fft, dtype=np.complex64):
    return signal((*frames, n_fft // 2 + 1), dtype)


def test_simulated_stft(x64):
    cases = [
        (signal((3, 1501), np.float32), 8, 4, {"window": hann(8), "power": 2}),
        (signal((900,), np.float32), 400, 160, {"window": hann(400), "power": 1}),
        (signal((2100,), np.float32), 2048, 512, {"window": hann(2048)}),
        (signal((2, 40), np.float32), 15, 7, {"pad_mode": "constant", "power": 0.7}),
        (signal((2, 40), np.float64), 24, 5, {"pad_mode": "circular"}),
        (signal((2, 9), np.float64), 2, 3, {"pad_mode": "replicate", "power": 1}),
    ]
    compare("stft", cases, on_simulated_gpu)


def test_simulated_istft(x64):
    cases = [
        (bins((3, 370), 8), 8, 2, {"window": hann(8)}),
        (bins((6,), 400), 400, 160, {"window": hann(400), "length": 1300}),
        (bins((2, 30), 15), 15, 1, {"window": hann(15) + 1, "length": 21}),
        (bins((2, 5), 6, np.complex128), 6, 9, {"center": False}),
        (bins((2, 8), 8), 8, 4, {"center": False, "length": 39}),
        (bins((1,), 4), 4, 1, {"center": False}),
    ]
    compare("istft", cases, on_simulated_gpu)


def random_framings(seed):
    random = np.random.default_rng(seed)
    for n_fft in [*random.choice(SMOOTH, 27), 400, 2048, 8192]:
        hop = max(1, int(n_fft * random.choice([1 / 8, 1 / 4, 1 / 2, random.uniform(0.01, 1.3)])))
        frames = int(2 ** random.uniform(12, 21)) // n_fft + 3
        batch = min(frames // 3, random.choice([1, 3, 50]))
        dtype = random.choice([np.float32, np.float32, np.float64])
        keywords = {"window": (hann(n_fft) + 0.2).astype(dtype), "center": random.random() < 0.7}
        yield random, (batch, frames // batch), int(n_fft), hop, dtype, keywords


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(2))
def test_random_stfts(x64, seed):
    cases = []
    for random, (batch, frames), n_fft, hop, dtype, keywords in random_framings(seed):
        x = signal((batch, frames * hop + n_fft + random.integers(3)), dtype)
        keywords["pad_mode"] = random.choice(["reflect", "constant", "replicate", "circular"])
        cases.append((x, n_fft, hop, keywords | {"power": random.choice([None, 2, 1, 1.5])}))
    compare("stft", cases, lambda f, *_: jax.jit(f))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(2))
def test_random_istfts(x64, seed):
    cases = []
    for random, frames, n_fft, hop, dtype, keywords in random_framings(seed):
        length = random.choice([None, random.integers(1, 2 * frames[1] * hop + n_fft)])
        z = bins(frames, n_fft, np.result_type(dtype, np.complex64))
        cases.append((z, n_fft, hop, keywords | {"length": length}))
    compare("istft", cases, lambda f, *_: jax.jit(f))


@pytest.mark.parametrize(
    ("batch", "compile"),
    [
        pytest.param(1, functools.partial(on_simulated_gpu, gpu=Gpu(sm_count=1)), id="simulated"),
        pytest.param(170, lambda f, *_: jax.jit(f), id="gpu", marks=pytest.mark.gpu),
    ],
)
def test_the_lengths_with_kernels_of_their_own(batch, compile):
    analyses, syntheses = [], []
    for n_fft, frames in [(256, 19), (400, 19), (512, 11), (1024, 6), (2048, 6), (4096, 6)]:
        framing = n_fft, n_fft // 4, {"window": hann(n_fft)}
        analyses.append((signal((batch, frames * n_fft // 4), np.float32), *framing))
        syntheses.append((bins((batch, frames), n_fft), *framing))
    compare("stft", analyses, compile)
    compare("istft", syntheses, compile)
