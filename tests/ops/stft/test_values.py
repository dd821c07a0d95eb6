"""Short-time transforms against their definition in float64, and against PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from jaxplug._ops.stft import portable
from tests.ops.fft.signals import assert_close, signal
from tests.ops.stft import reference
from tests.ops.stft.reference import hann

ANALYSES = [
    ((2, 3, 50), 16, 4, {"window": hann(16)}),
    ((700,), 400, 160, {"window": hann(400), "power": 2}),
    ((2, 31), 9, 2, {"window": hann(6), "pad_mode": "constant", "power": 1}),
    ((2, 5), 11, 1, {"pad_mode": "circular", "power": 0.3}),
    ((3, 2), 17, 3, {"pad_mode": "replicate"}),
    ((2, 40), 6, 11, {"center": False}),
    ((2, 8), 8, 2**40, {"center": False}),
    ((2, 5), 1, 1, {}),
]
SYNTHESES = [
    ((2, 3, 7), 16, 4, {"window": hann(16)}),
    ((5,), 400, 160, {"window": hann(400), "length": 777}),
    ((2, 9), 9, 2, {"window": hann(6) + 1, "length": 5}),
    ((2, 4), 6, 11, {"center": False}),
    ((1,), 34, 5, {"center": False, "length": 40}),
    ((2, 5), 1, 1, {}),
]


@pytest.mark.parametrize(("shape", "n_fft", "hop", "keywords"), ANALYSES)
def test_stft(shape, n_fft, hop, keywords):
    x = signal(shape, np.float32)
    assert_close(jp.stft(x, n_fft, hop, **keywords), reference.stft(x, n_fft, hop, **keywords))


@pytest.mark.parametrize(("frames", "n_fft", "hop", "keywords"), SYNTHESES)
def test_istft(frames, n_fft, hop, keywords):
    z = signal((*frames, n_fft // 2 + 1), np.complex64)
    assert_close(jp.istft(z, n_fft, hop, **keywords), reference.istft(z, n_fft, hop, **keywords))


@pytest.mark.parametrize(("n_fft", "hop", "mode"), [(11, 2, "reflect"), (4, 7, "replicate")])
def test_the_path_through_stored_frames(n_fft, hop, mode):
    x, window = signal((2, 30), np.float32), hann(n_fft) + 1
    pad = n_fft // 2
    analyze = functools.partial(portable.analyze, hop=hop, pad=pad, pad_mode=mode, power=None)
    z = jax.jit(analyze)(x, window)
    assert_close(z, reference.stft(x, n_fft, hop, window=window, pad_mode=mode))
    invert = functools.partial(portable.synthesize, hop=hop, start=pad, length=40, normalize=True)
    expected = reference.istft(np.asarray(z), n_fft, hop, window=window, length=40)
    assert_close(jax.jit(invert)(z, window), expected)


def test_the_reference_is_pytorchs():
    torch = pytest.importorskip("torch")
    for shape, n_fft, hop, keywords in ANALYSES[1:6]:
        x, options = signal(shape, np.float64), {**keywords, "power": None}
        expected = reference.stft(x, n_fft, hop, **options)
        del options["power"]
        window = torch.tensor(options.pop("window", np.ones(n_fft)), dtype=torch.float64)
        z = torch.stft(
            torch.tensor(x), n_fft, hop, len(window), window, return_complex=True, **options
        )
        np.testing.assert_allclose(z.mT, expected, atol=1e-12)
    for n_fft in (9, 12):
        z, window = signal((6, n_fft // 2 + 1), np.complex128), hann(8, np.float64)
        x = torch.istft(torch.tensor(z).mT, n_fft, 2, 8, torch.tensor(window))
        np.testing.assert_allclose(x, reference.istft(z, n_fft, 2, window=window), atol=1e-12)


def test_a_round_trip_in_double_precision(x64):
    x, window = signal((2, 101), np.float64), hann(20, np.float64)
    assert_close(jp.istft(jp.stft(x, 20, 5, window=window), 20, 5, window=window, length=101), x)


@pytest.mark.parametrize("dtype", [np.complex64, np.int16, jnp.bfloat16])
def test_other_signal_types(dtype):
    x = signal((2, 20), dtype)
    result = jp.stft(x, 8, 3, window=hann(8), pad_mode="edge")
    assert result.dtype == np.complex64
    assert_close(result, reference.stft(x, 8, 3, window=hann(8), pad_mode="replicate"))


@pytest.mark.parametrize("window", [hann(16), np.blackman(17)[:-1]], ids=["hann", "blackman"])
def test_a_sample_that_no_window_covers_is_zero(window):
    x = signal((64,), np.float32)
    z = jp.stft(x, 16, 4, window=window, center=False)
    result = np.asarray(jp.istft(z, 16, 4, window=window, center=False, length=70))
    assert result.shape == (70,) and result[0] == 0 and not result[64:].any()
    np.testing.assert_allclose(result[1:64], x[1:], atol=1e-4)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_a_magnitude_whose_square_is_out_of_range(size):
    x = signal((40,), np.float32) * np.float32(size)
    np.testing.assert_allclose(jp.stft(x, 8, 4, power=1), reference.stft(x, 8, 4, power=1), 1e-4)


def test_a_nan_stays_in_its_own_frames():
    x = np.ones((2, 24), np.float32)
    x[1, 9] = np.nan
    bad = np.isnan(jp.stft(x, 8, 4, center=False, power=1)).any(-1)
    assert np.argwhere(bad).tolist() == [[1, 1], [1, 2]]


def test_empty_arrays():
    assert jp.stft(np.zeros((0, 20)), 8, 4).shape == (0, 6, 5)
    assert jp.istft(np.zeros((0, 6, 5), np.complex64), 8, 4).shape == (0, 20)
    assert jp.istft(np.zeros((1, 5), np.complex64), 8, 4).shape == (0,)


SIGNAL, BINS = np.ones(20, np.float32), np.ones((6, 5), np.complex64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jp.stft(1.0, 8, 4), ValueError, "x is a scalar"),
        (lambda: jp.stft(SIGNAL, 0, 4), ValueError, "n_fft must be from 1"),
        (lambda: jp.stft(SIGNAL, 8, 0), ValueError, "hop_length must be from 1"),
        (lambda: jp.stft(SIGNAL, 8, 2.5), TypeError, "hop_length must be an integer"),
        (lambda: jp.stft(SIGNAL, 40, 4), ValueError, 'needs 21; pad x, or pass pad_mode="const'),
        (lambda: jp.stft(SIGNAL, 21, 4, center=False), ValueError, "needs 21; pad x, or pass cen"),
        (lambda: jp.stft(SIGNAL, 8, 4, window=hann(9)), ValueError, "window has shape"),
        (lambda: jp.stft(SIGNAL, 8, 4, window="hann"), TypeError, r"get_window\('hann', 8\)"),
        (lambda: jp.stft(SIGNAL, 8, 4, window=BINS[0]), ValueError, "window is complex"),
        (lambda: jp.stft(SIGNAL, 8, 4, pad_mode="zeros"), ValueError, "pad_mode must be one of"),
        (lambda: jp.stft(SIGNAL, 8, 4, center="no"), TypeError, "center must be True or False"),
        (lambda: jp.stft(SIGNAL, 8, 4, power=0), ValueError, "power must be positive"),
        (lambda: jp.stft(SIGNAL, 8, 4, power=jnp.ones(())), TypeError, "power must be a number"),
        (lambda: jp.istft(BINS.real, 8, 4), ValueError, "z must be complex"),
        (lambda: jp.istft(BINS.T, 8, 4), ValueError, "pass z.mT"),
        (lambda: jp.istft(BINS[:0], 8, 4), ValueError, "at least one frame"),
        (lambda: jp.istft(BINS, 8, 4, length=-1), ValueError, "length must be from 0"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=f"stft: .*{message}"):
        call()
