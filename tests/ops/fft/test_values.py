"""The values and the arguments of the fourteen functions."""

import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft

import jaxplug as jp
from tests.ops.fft.signals import assert_close, input_dtype, signal, widen

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
MANY_AXES = [base + suffix for base in ONE_AXIS[:4] for suffix in "2n"]


def check(name, x, *option_sets):
    ours = getattr(jp.fft, name)
    results = jax.jit(lambda x: [ours(x, **options) for options in option_sets])(x)
    for options, result in zip(option_sets, results, strict=True):
        assert_close(result, getattr(np.fft, name)(widen(x), **options), (x.shape, options))
        assert np.finfo(result.dtype).bits == np.finfo(x.dtype).bits


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("name", ONE_AXIS)
def test_lengths_axes_and_norms(name, real):
    x = signal((18, 21, 3, 20), input_dtype(name, real))
    sizes = [{"axis": axis, "n": n} for axis in (0, 1, -2, -1) for n in (None, 1, 7, 16, 45, 256)]
    norms = [{"norm": norm} for norm in ("backward", "ortho", "forward")]
    check(name, x, *sizes, *norms)


@pytest.mark.parametrize("name", MANY_AXES)
def test_shapes_axes_and_norms(name):
    check(
        name,
        signal((6, 17, 20), input_dtype(name)),
        {},
        {"axes": (2, 0)},
        {"axes": (1,), "norm": "forward"},
        {"axes": (0, 1, 2), "s": (8, 5, 33), "norm": "ortho"},
        {"axes": (-1, 1), "s": (-1, 30)},
        {"axes": (0, 0, 1)},
    )


def test_s_alone_selects_the_last_axes():
    x = signal((3, 5, 6), np.complex64)
    assert_close(jp.fft.fftn(x, (4, 8)), np.fft.fftn(widen(x), (4, 8), axes=(1, 2)))


def test_no_axes_is_no_transform():
    result = jp.fft.fftn(np.float32([1, 2]), axes=())
    assert result.dtype == np.complex64
    np.testing.assert_array_equal(result, [1, 2])


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1, 2**18), 1),
        ((3, 65537), 1),  # A prime.
        ((2, 2 * 10007), 1),
        ((5, 3**9), 1),
        ((1, 127 * 131), 1),  # Two primes without kernels of their own.
        ((33, 16000), 1),
        ((8192, 19), 0),
        ((40000, 3), 0),
        ((2, 10007, 17), 1),
    ],
)
def test_long_transforms(name, shape, axis):
    check(name, signal(shape, input_dtype(name)), {"axis": axis, "n": shape[axis]})


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("seed", range(40))
def test_random_shapes(seed):
    rng = np.random.default_rng(seed)
    name = rng.choice(ONE_AXIS)
    rank = rng.integers(1, 5)
    shape = tuple(int(size) for size in np.exp(rng.uniform(0, 11 / rank, rank)))
    axis = int(rng.integers(rank))
    n = int(rng.integers(1, 2 * shape[axis] + 2))
    x = signal(shape, input_dtype(name, [np.float32, np.float64][seed % 2]), seed)
    check(name, x, {"axis": axis, "n": n}, {"axis": axis, "n": shape[axis]})


@pytest.mark.parametrize("n", [8, 15, 8192])
def test_irfft_ignores_the_imaginary_parts_that_a_real_signal_lacks(n):
    bins = np.zeros(n // 2 + 1, np.complex64)
    bins[0] = 1 + 100j
    if n % 2 == 0:
        bins[-1] = 100j
    np.testing.assert_allclose(jp.fft.irfft(bins, n, norm="forward"), np.ones(n), atol=1e-6)


def test_the_input_is_left_alone():
    values = signal((32, 33), np.complex64)
    x = jnp.array(values)
    for name in ("irfft2", "fft2"):
        first, second = getattr(jp.fft, name)(x), getattr(jp.fft, name)(x)
        np.testing.assert_array_equal(first, second)
        np.testing.assert_array_equal(x, values)


def test_shortest_real_transforms():
    np.testing.assert_allclose(jp.fft.irfft(jp.fft.rfft([1, 2, 3]), 3), [1, 2, 3], rtol=1e-6)
    np.testing.assert_array_equal(jp.fft.irfft(np.complex64([3 + 1j, 5, 7]), 1), [3])


def test_empty_arrays():
    assert jp.fft.rfft(jnp.zeros((0, 8))).shape == (0, 5)
    assert jp.fft.fft(jnp.zeros((8, 0)), axis=0).shape == (8, 0)
    np.testing.assert_array_equal(jp.fft.fft(jnp.zeros((2, 0)), 4), np.zeros((2, 4)))


@pytest.mark.parametrize("n", [15, 16, 1024])
@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
def test_a_row_does_not_spoil_its_neighbours(name, n):
    x = signal((6, n), input_dtype(name))
    x[1], x[2] = np.nan, x[2] * 1e20
    clean = [0, 3, 4, 5]
    result = np.asarray(getattr(jp.fft, name)(x, n))
    assert_close(result[clean], getattr(np.fft, name)(widen(x[clean]), n))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "dtype", [bool, np.int8, np.uint32, np.int64, np.float16, jnp.bfloat16, np.float64]
)
def test_other_dtypes_are_promoted(dtype):
    x = np.array([1, 0, 1, 1, 0]).astype(dtype)
    for name in ("fft", "rfft"):
        result = getattr(jp.fft, name)(x)
        assert result.dtype == (np.complex128 if x.itemsize == 8 else np.complex64)
        assert_close(result, getattr(np.fft, name)(x.astype(np.float64)))


@pytest.mark.parametrize("real", [False, True])
def test_next_fast_len(real):
    targets = [*range(300), *np.random.default_rng(0).integers(2**33, size=10), 2**40]
    expected = [scipy.fft.next_fast_len(target, real) for target in targets]
    assert [jp.fft.next_fast_len(target, real) for target in targets] == expected


def test_eight_threads_at_once():
    def run(n):
        x = signal((40, n), np.complex64, n)
        for _ in range(5):
            assert_close(jp.fft.fft(x), np.fft.fft(widen(x)))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(run, [1000, 1009, 2048, 777] * 4))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: jp.fft.rfft(x[0, :0]), ValueError, "rfft.*0 points; pass n"),
        (lambda x: jp.fft.irfft(x[:, :1]), ValueError, "irfft.*0 points; pass n"),
        (lambda x: jp.fft.fft(x, -3), ValueError, "-3 points"),
        (lambda x: jp.fft.fft(x, 4.0), TypeError, "n must be an integer"),
        (lambda x: jax.jit(jp.fft.fft)(x, 4), TypeError, "static argument"),
        (lambda x: jp.fft.fft(x, axis=2), ValueError, "fft: axis 2 is out of bounds"),
        (lambda x: jp.fft.fft(x[0, 0]), IndexError, "out of bounds"),
        (lambda x: jp.fft.fft2(x[0]), ValueError, "fft2: axis -2"),
        (lambda x: jp.fft.fft(x, norm="none"), ValueError, "norm must be"),
        (lambda x: jp.fft.rfft(x.astype(np.complex64)), ValueError, "a must be real"),
        (lambda x: jp.fft.fftn(x, (4,), (0, 1)), ValueError, "1 lengths for 2 axes"),
        (lambda x: jp.fft.fftn(x, 4), TypeError, "s must be a sequence"),
        (lambda x: jp.fft.fft(x, axis=(0, 1)), ValueError, "one integer.*fftn takes several"),
        (lambda x: jp.fft.next_fast_len(-1), ValueError, "target is -1"),
        (lambda x: jp.fft.next_fast_len(2**41), ValueError, "from 0 to 2..40"),
        (lambda x: jp.fft.next_fast_len(4.0), TypeError, "target must be an integer"),
        (lambda x: jp.fft.fft("text"), TypeError, "a must be an array of numbers"),
        (lambda x: jp.fft.fft(jax.random.key(0)[None]), TypeError, "a must be an array of numbers"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((3, 4), np.float32))
