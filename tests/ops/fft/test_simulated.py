"""The GPU's plans and kernels in the simulator, on GPUs of several sizes, against NumPy."""

import os
import random

import numpy as np
import pytest

import jaxplug as jp
from tests.kernel import sources
from tests.ops.fft.signals import assert_close, input_dtype, signal
from tests.simulator.gpu import HOPPER, Gpu, on_simulated_gpu

pytestmark = [sources.needs_compiler, pytest.mark.usefixtures("x64")]

L4 = Gpu(89, 99 << 10, 58)
# These send small arrays down the paths of large ones: several passes, and clusters.
TINY, TINY_HOPPER = Gpu(89, 32 << 10), Gpu(90, 32 << 10)
H100 = Gpu(sm_count=132)
GPUS = {"hopper": HOPPER, "H100": H100, "L4": L4, "tiny": TINY, "tiny hopper": TINY_HOPPER}
TRIALS = int(os.environ.get("JAXPLUG_FUZZ_RUNS", "12"))


def check(gpu, cases):
    """Each case is a function's name, a shape, a real dtype and keywords. One program runs all."""
    inputs = [signal(shape, input_dtype(name, real)) for name, shape, real, _ in cases]

    def f(*inputs):
        pairs = zip(cases, inputs, strict=True)
        return [getattr(jp.fft, name)(x, **keywords) for (name, *_, keywords), x in pairs]

    results = on_simulated_gpu(f, *inputs, gpu=gpu)(*inputs)
    for case, x, result in zip(cases, inputs, results, strict=True):
        name, *_, keywords = case
        expected = getattr(np.fft, name)(x.astype(np.result_type(x, float)), **keywords)
        assert_close(np.asarray(result), expected, case)


def draw_length(rng, bits):
    return max(1, int(2 ** rng.uniform(0, bits)))


def draw_smooth_length(rng, bits):
    n = draw_length(rng, bits)
    while 30030**20 % n:
        n += 1
    return n


def line(name, n, outer=1, inner=1, extra=0, real=np.float32):
    given = (n // 2 + 1 if name in ("irfft", "hfft") else n) + extra
    return name, (outer, max(1, given), inner), real, {"n": n, "axis": 1}


def planes(name, *lengths, outer=1, inner=1, real=np.float32, norm=None):
    given = (*lengths[:-1], lengths[-1] // 2 + 1) if name == "irfftn" else lengths
    axes = tuple(range(1, len(lengths) + 1))
    return name, (outer, *given, inner), real, {"s": lengths, "axes": axes, "norm": norm}


@pytest.mark.parametrize("extra", [0, -1], ids=["whole", "padded"])
def test_every_radix(extra):
    """Whole lines and padded ones have different kernels."""
    lengths = [
        *range(1, 17),
        13 * 11,
        14 * 9,
        7 * 15,
        20 * 25,
        24 * 18,
        27 * 9,
        32 * 32,
        16 * 12 * 10,
    ]
    check(HOPPER, [line("ifft", n, outer=3, extra=extra) for n in lengths])


@pytest.mark.parametrize("gpu", GPUS)
def test_random_lines(gpu):
    rng = random.Random(gpu)
    cases = []
    for _ in range(TRIALS):
        name = rng.choice(["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
        n = rng.choice([draw_smooth_length, draw_smooth_length, draw_length])(rng, 12)
        inner = rng.choice([1, rng.randint(2, 20 if n < 500 else 4)])
        extra = rng.choice([0, 0, rng.randint(-n, 5)])
        real = rng.choice([np.float32, np.float32, np.float64])
        # The scratch counts on 64 KB of shared memory, which a tiny GPU lacks, for these.
        if GPUS[gpu].shared_memory < 64 << 10 and (name not in ("fft", "ifft") or 30030**20 % n):
            n = min(n, 250)
        cases.append(line(name, n, rng.randint(1, 3), inner, extra, real))
    check(GPUS[gpu], cases)


def test_prime_stages():
    lengths = {"ifft": 17 * 12, "rfft": 61 * 10, "irfft": 37 * 3, "fft": 23 * 64}
    check(L4, [line(name, n, 2, inner) for name, n in lengths.items() for inner in (1, 5)])


@pytest.mark.parametrize(
    ("gpu", "name", "n", "extra"),
    [
        (HOPPER, "irfft", 65536, 0),  # A cluster.
        (HOPPER, "rfft", 65536, -1),  # A cluster, and a pass for the bins.
        (L4, "irfft", 19683, 0),  # Two passes, through the scratch.
        (L4, "rfft", 2 * 10007, 0),  # Bluestein's algorithm in several passes.
        (TINY, "ifft", 6000, -1),  # Two passes, through the result.
    ],
)
def test_long_lines(gpu, name, n, extra):
    check(gpu, [line(name, n, extra=extra)])


@pytest.mark.parametrize("gpu", GPUS)
def test_random_planes(gpu):
    rng = random.Random(gpu)
    cases = []
    for _ in range(TRIALS):
        name = rng.choice(["fftn", "ifftn", "rfftn", "irfftn"])
        bits = rng.choice([(7, 7), (7, 7), (9, 4), (4, 9), (3, 5, 5)])
        lengths = [draw_smooth_length(rng, each - 1) * rng.choice([1, 2, 2, 2]) for each in bits]
        if rng.random() < 0.15:
            lengths[rng.randrange(len(bits))] = rng.choice([1, 17, 38, 67])
        options = {
            "outer": draw_length(rng, 5 if np.prod(lengths) < 500 else 2),
            "inner": rng.choice([1, 1, 1, 1, 3]),
            "real": rng.choice([np.float32, np.float32, np.float64]),
            "norm": rng.choice([None, "ortho", "forward"]),
        }
        cases.append(planes(name, *lengths, **options))
    check(GPUS[gpu], cases)


@pytest.mark.parametrize("name", ["fftn", "rfftn", "irfftn"])
def test_planes_in_a_cluster(name):
    check(TINY_HOPPER, [planes(name, 64, 128, outer=2)])
    double = planes(name, 128, 256, outer=2, real=np.float64)
    check(Gpu(sm_count=8), [double, planes(name, 320, 200, outer=2)])


def test_unrolled_kernels():
    """Small arrays go line by line on a large GPU, and plane by plane on a small one."""
    cases = [line("ifft", 2**bits, inner=7) for bits in range(6, 13)]
    check(H100, cases + [line("irfft", 2**bits, outer=3) for bits in range(7, 11)])
    cases = [planes(name, n, n) for name in ("ifftn", "rfftn") for n in (64, 128)]
    check(Gpu(sm_count=1), [*cases, line("ifft", 2048, outer=8)])
    check(
        Gpu(sm_count=8), [planes(name, 256, 256, outer=2) for name in ("ifftn", "rfftn", "irfftn")]
    )


def test_the_spectrum_of_large_real_planes_is_padded():
    check(L4, [planes("irfftn", 64, 512, outer=2), planes("irfftn", 48, 300, real=np.float64)])


@pytest.mark.parametrize(
    "shape", [(3, 5, 243), (4, 6, 35), (2, 3, 3), (5, 2, 11 * 13), (2, 7, 525)]
)
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_real_rows_of_odd_length_pair_only_within_their_plane(shape, real):
    x = signal(shape, real)
    x[1] = np.nan
    result = np.asarray(on_simulated_gpu(jp.fft.rfft2, x)(x))
    assert np.isnan(result[1]).all()
    assert_close(np.delete(result, 1, 0), np.fft.rfft2(np.delete(x, 1, 0).astype(float)))
