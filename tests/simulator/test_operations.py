"""Our own GPU kernels, as nvcc built them, give NumPy's results in the simulator and no report."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_array_equal

import jaxplug as jp
from tests.kernel import sources
from tests.simulator.gpu import on_simulated_gpu

pytestmark = sources.needs_compiler

FFT = ["fft_single", "fft_single_wide", "fft_plane", "fft_plane_wide", "fft_unpack", "fft_double"]
FFT += ["convolve_single", "convolve_single_wide", "convolve_fixed", "convolve_double"]
PRODUCT = ["product_bf16_sm90a", "product_merge_sm90a", "product_single_tile_sm90a"]
random = np.random.default_rng(0)


def run(f, *args, kernels):
    return jax.tree.map(np.asarray, on_simulated_gpu(f, *args, kernels=kernels)(*args))


def normal(shape, dtype):
    x = random.standard_normal(shape) + 1j * random.standard_normal(shape)
    return (x if np.dtype(dtype).kind == "c" else x.real).astype(dtype)


def whole(*shape):
    """Small whole numbers, whose sums are exact."""
    return random.integers(-2, 3, shape).astype(jnp.bfloat16)


def assert_close(result, expected, dtype):
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    assert error < 8 * np.finfo(dtype).eps


@pytest.mark.parametrize(
    ("name", "shape", "axis", "dtype"),
    [
        ("ifft", (5, 64), 1, np.complex64),
        ("ifft", (3, 360), 1, np.complex64),
        ("ifft", (2, 4096), 1, np.complex64),
        ("ifft", (2, 1009), 1, np.complex64),
        ("ifft", (2, 7 * 31), 1, np.complex128),
        ("ifft", (48, 10), 0, np.complex64),
        ("ifft", (1, 50000), 1, np.complex64),
        ("rfft", (3, 250), 1, np.float32),
        ("rfft", (3, 35), 1, np.float64),
        ("irfft", (3, 129), 1, np.complex64),
    ],
)
def test_fft(x64, name, shape, axis, dtype):
    x = normal(shape, dtype)
    result = run(functools.partial(getattr(jp.fft, name), axis=axis), x, kernels=FFT)
    assert_close(
        result, getattr(np.fft, name)(x.astype(np.result_type(x, float)), axis=axis), dtype
    )


@pytest.mark.parametrize(
    ("n", "m", "dtype"),
    [
        (200, 90, np.float32),
        (1024, 1024, np.float32),
        (9000, 33, np.float32),
        (50, 7, np.complex128),
    ],
)
def test_convolution(x64, n, m, dtype):
    x, k = normal((3, n), dtype), normal((1, m), dtype)
    result = run(functools.partial(jp.fftconvolve, axes=1), x, k, kernels=FFT)
    wide = np.result_type(x, float)
    assert_close(result, scipy.signal.fftconvolve(x.astype(wide), k.astype(wide), axes=1), dtype)


@pytest.mark.parametrize(("m", "n", "k"), [(40, 32, 64), (264, 520, 136), (8, 64, 4096)])
def test_matmul(m, n, k):
    def f(a, b, bias):
        return jp.matmul(a, b, bias=bias, activation="relu", preferred_element_type=jnp.float32)

    a, b, bias = whole(m, k), whole(k, n), whole(n)
    expected = np.maximum(a.astype(float) @ b.astype(float) + bias.astype(float), 0)
    assert_array_equal(run(f, a, b, bias, kernels=PRODUCT), expected)


def test_ragged_dot_and_its_gradients():
    sizes = np.array([10, 150, 0, 35], np.int32)
    lhs, rhs, cotangent = whole(200, 64), whole(4, 64, 32), whole(200, 32)

    def f(lhs, rhs, sizes, cotangent):
        result, pull_back = jax.vjp(lambda *factors: jp.ragged_dot(*factors, sizes), lhs, rhs)
        return result, *pull_back(cotangent)

    groups = np.pad(np.eye(4).repeat(sizes, axis=0), [(0, 5), (0, 0)])
    x, w, g = (array.astype(float) for array in (lhs, rhs, cotangent))
    expected = [
        np.einsum("mg,mk,gkn->mn", groups, x, w),
        np.einsum("mg,mn,gkn->mk", groups, g, w),
        np.einsum("mg,mk,mn->gkn", groups, x, g),
    ]
    results = run(f, lhs, rhs, sizes, cotangent, kernels=PRODUCT)
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result.astype(float), wanted)
