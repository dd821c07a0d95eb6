"""What only the GPU has: its own paths, and scratch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

import jaxplug as jp
from tests.ops.convolve.reference import BF16, F16, F32, Case, random_case
from tests.ops.convolve.targets import BACKWARD, REAL, random_call
from tests.ops.fft.programs import temporary_bytes
from tests.ops.fft.signals import assert_close, signal, widen

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_each_convolution_path(dtype, x64):
    for samples, taps in [(1024, 1024), (5000, 4000), (50000, 100), (100, 50000), (40000, 30000)]:
        x, k = signal((3, 2, samples), dtype), signal((1, 2, taps), dtype, 1)
        expected = scipy.signal.fftconvolve(widen(x), widen(k), axes=-1)
        assert_close(jp.fftconvolve(x, k, axes=-1), expected, (samples, taps))


@pytest.mark.parametrize("target", [REAL, BACKWARD])
def test_random_windows_in_little_scratch(target):
    for seed in range(20):
        call = random_call(target, seed, 16)
        arguments = call.arguments()
        call.check(jax.jit(call)(*arguments), arguments)


def check_twice(case):
    arguments = case.arguments()
    f = jax.jit(case.ours)
    results = jax.device_get(f(*arguments))
    case.check(results, arguments)
    jax.tree.map(np.testing.assert_array_equal, results, jax.device_get(f(*arguments)))


@pytest.mark.parametrize(
    "case",
    [
        Case((3, 4096, 72), (1, 4096, 72), 1, dtypes=(BF16, F32, BF16)),
        Case((5, 1000, 64), (1, 1000, 64), 1),
        Case((9, 3000, 248), (1, 2500, 248), 1, wrt=(0,)),
        Case((34, 500, 512), (1, 400, 512), 1, "same", wrt=(0,)),
        Case((4, 2000, 48), (1, 5, 48), 1, dtypes=(BF16, BF16, BF16)),
        *(Case((3, 5, 2**n), (1, 5, 2**n), 2, dtypes=(F16, F32, F32)) for n in (13, 14, 15)),
        Case((2, 32768, 24), (1, 32768, 24), 1, dtypes=(F16, F16, F32)),
        Case((2, 2**20), (1, 2**20), 1),
        Case((3000, 300), (1, 300), 1, "full", (BF16, BF16, BF16)),
        Case((200_000, 5), (100_000, 1), 0, "same"),
    ],
    ids=str,
)
def test_a_training_step_gives_the_same_bits_each_time(case):
    check_twice(case)


@pytest.mark.parametrize("seed", range(25))
def test_random_training_steps(seed):
    check_twice(random_case(seed, 18, 500_000))


@pytest.mark.parametrize(("samples", "taps"), [(1024, 1024), (16384, 16384), (10**5, 100)])
def test_convolutions_take_no_more_temporary_memory_than_jaxs(samples, taps):
    def in_jax(x, k):
        n = samples + taps
        return jnp.fft.irfft(jnp.fft.rfft(x, n) * jnp.fft.rfft(k, n), n)[..., :-1]

    shapes = (4, 64, samples), (1, 64, taps)
    ours = temporary_bytes(functools.partial(jp.fftconvolve, axes=-1), *shapes)
    assert ours <= temporary_bytes(in_jax, *shapes)
