"""What only the GPU has: its own paths, CUDA graphs, tables in device memory, and scratch."""

import concurrent.futures
import ctypes
import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft

import jaxplug as jp
from tests.ops.fft.programs import temporary_bytes
from tests.ops.fft.signals import assert_close, input_dtype, signal, widen

pytestmark = pytest.mark.gpu

# Records a loop, or any run of calls, as a CUDA graph.
GRAPHS = {
    "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_each_path(name, real, x64):
    contiguous = [(3, n, 1) for n in (1024, 4099, 6561, 16384, 28000, 20011, 59049, 65536)]
    strided = [(2, 1024, 20), (1, 2018, 3), (1, 6000, 9), (2, 20011, 2), (1, 59049, 3)]
    for outer, n, inner in [*contiguous, *strided, (1, 2**21, 1)]:
        x = signal((outer, n // 2 + 1 if name == "irfft" else n, inner), input_dtype(name, real))
        expected = getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), n, axis=1)
        assert_close(getattr(jp.fft, name)(x, n, axis=1), expected, (outer, n, inner))


@pytest.mark.parametrize(
    ("name", "real"), [("rfft", np.float32), ("rfft", np.float64), ("fft", np.float32)]
)
def test_many_rows_that_cufft_would_take_slowly(name, real, x64):
    for n in (200, 400, 960, 1920):
        x = signal((2**22 // n + 1, n), input_dtype(name, real))
        expected = getattr(scipy.fft, name)(x.astype(np.result_type(x, np.float64)))
        assert_close(getattr(jp.fft, name)(x), expected, n)


@pytest.mark.parametrize("missing", [0, 1])
def test_inverses_of_every_smooth_length(missing):
    """Whole lines and padded ones have different kernels. Being scaled, neither goes to cuFFT."""
    lengths = [n for n in range(2, 4097) if 30030**12 % n == 0]
    inputs = [signal((5, n - missing), np.complex64, n) for n in lengths]
    results = jax.jit(lambda xs: list(map(jp.fft.ifft, xs, lengths)))(inputs)
    for n, x, y in zip(lengths, inputs, results, strict=True):
        assert_close(y, np.fft.ifft(widen(x), n), n)


# Planes in a block and in clusters; two passes; cuFFT; paired rows; and three axes.
SEVERAL_AXES = [
    (1001, 8, 6), (333, 32, 32), (200, 64, 64), (150, 96, 100), (140, 128, 128), (40, 256, 256),
    (12, 360, 240), (3, 1024, 1024), (1, 4096, 600), (1, 256, 256), (7, 243, 243), (2, 67, 34),
    (1, 100, 120, 90), (3, 17, 64, 64),
]  # fmt: skip


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_each_path_along_several_axes(name, real, x64):
    for outer, *lengths in SEVERAL_AXES:
        last = lengths[-1] // 2 + 1 if name == "irfftn" else lengths[-1]
        x = signal((outer, *lengths[:-1], last), input_dtype(name, real))
        expected = getattr(scipy.fft, name)(x.astype(np.result_type(x, np.float64)), lengths)
        on_device = jnp.asarray(x)
        assert_close(getattr(jp.fft, name)(on_device, lengths), expected, (outer, *lengths))
        np.testing.assert_array_equal(on_device, x)


@pytest.mark.parametrize("shape", [(3, 9, 15), (3, 10, 15), (3, 5, 7, 9), (300, 243, 243)])
def test_a_nan_stays_in_its_own_transform(shape):
    x = jnp.ones(shape).at[1].set(np.nan)
    has_nan = jnp.isnan(jp.fft.rfftn(x, shape[1:])).reshape(len(x), -1).any(axis=1)
    assert np.flatnonzero(has_nan).tolist() == [1]


@pytest.mark.parametrize("shape", [(40, 256, 256), (1, 512, 2048), (2, 48, 50)])
def test_graph_replay_of_planes(shape):
    def round_trip(x):
        bins = jp.fft.ifft2(jp.fft.fft2(jp.fft.rfft2(x)))
        return jp.fft.irfft2(bins)

    f = jax.jit(lambda x: round_trip(round_trip(x)), compiler_options=GRAPHS)
    for seed in range(3):
        x = signal(shape, np.float32, seed)
        assert_close(f(x), x)


def round_trips(x, n, k):
    """Returns `x` times k[0], having used every kind of table."""
    for _ in range(3):
        x = jp.fft.irfft(jp.fft.rfft(x, n), n)
    return jp.fftconvolve(x, k, mode="causal", axes=-1)


@pytest.mark.parametrize("n", [1024, 2018, 65536, 20011])
def test_graph_replay(n):
    k = np.array([[2, 0, 0]], np.float32)
    f = jax.jit(functools.partial(round_trips, n=n, k=k), compiler_options=GRAPHS)
    for seed in range(5):
        x = signal((4, n), np.float32, seed)
        assert_close(f(x), 2 * x)


def test_the_first_call_ever_is_in_a_recorded_loop():
    script = f"""
import jax, numpy as np, jaxplug as jp
def body(_, x):
    x = jp.fft.ifft(jp.fft.fft(x[:, :1009]), 65536)
    return jp.fft.ifft(jp.fft.fft(x)[:, :1009])
x = np.random.default_rng(0).standard_normal((2, 1009)).astype(np.complex64)
y = jax.jit(lambda x: jax.lax.fori_loop(0, 6, body, x), compiler_options={GRAPHS})(x)
np.testing.assert_allclose(y, x, atol=1e-4)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def free_device_memory():
    driver = ctypes.CDLL("libcuda.so.1")
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    return free.value


def test_a_graph_outlives_the_eviction_of_other_tables():
    k = np.array([[2, 0, 0]], np.float32)
    recorded = jax.jit(functools.partial(round_trips, n=2018, k=k), compiler_options=GRAPHS)
    x = jnp.asarray(signal((4, 2018), np.float32))
    for _ in range(3):
        assert_close(recorded(x), 2 * np.asarray(x))

    # Some 70 MB of chirps, twice what the cache keeps, from eight threads at once.
    impulse = jnp.array([1, 0], jnp.complex64)

    def bins_are_one(lengths):
        errors = jax.jit(lambda x: [jp.fft.fft(x, n) for n in lengths])(impulse)
        return all(np.allclose(bins, 1, atol=1e-5) for bins in errors)

    groups = [range(start, start + 40) for start in range(7600, 8000, 40)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(bins_are_one, groups))
    assert_close(recorded(x), 2 * np.asarray(x))


def test_an_inverse_of_more_than_two_to_the_31_elements_is_scaled():
    rows, n = 2**21 + 1, 1024
    if free_device_memory() < 20 << 30:
        pytest.skip("needs 20 GB of GPU memory")
    bins = jnp.arange(rows, dtype=jnp.float32).astype(jnp.complex64)[:, None]
    y = jp.fft.irfft(bins, n)
    for row in (1, rows // 2, rows - 1):
        np.testing.assert_allclose(jax.lax.slice_in_dim(y, row, row + 1), row / n, rtol=1e-6)


@pytest.mark.parametrize(
    ("target", "operands", "attributes"),
    [
        ("jaxplug_fft_v1", 1, {"axis": np.int64(0), "inverse": False, "scale": "1"}),
        ("jaxplug_convolve_v1", 2, {"correlate": False}),
    ],
)
def test_too_little_scratch_is_an_error(target, operands, attributes):
    x = jnp.ones(20011, jnp.complex64)
    jp.fft.fft(x)  # registers the targets
    shape_operand = jnp.zeros((0, x.size if operands == 1 else 0), jnp.uint8)
    call = jax.ffi.ffi_call(target, (jax.typeof(x), jax.ShapeDtypeStruct((64,), jnp.uint8)))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"scratch has 64 bytes, but .* needs"):
        jax.block_until_ready(call(*[x] * operands, shape_operand, **attributes))


@pytest.mark.parametrize("shape", [(64, 1000), (64, 2018), (8, 2**20), (4096, 4096)])
def test_common_transforms_take_no_more_temporary_memory_than_jaxs(shape):
    # XLA counts a slot of 256 bytes for the table of each call's results, and no array fits in it.
    tables = 2 * 256
    assert temporary_bytes(jp.fft.rfft2, shape) - tables <= temporary_bytes(jnp.fft.rfft2, shape)
