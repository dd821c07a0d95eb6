"""Cosine and sine transforms against SciPy in float64."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft

import jaxplug as jp
from jaxplug._ops.dct import portable
from jaxplug._ops.dct.primitives import Basis
from tests.ops.fft.signals import assert_close, signal

KINDS = [(name, type) for name in ("dct", "dst") for type in (1, 2, 3, 4)]
NORMS = [None, "backward", "ortho", "forward"]


@pytest.mark.parametrize(("name", "type"), KINDS)
def test_every_norm_and_length(x64, name, type):
    x = signal((3, 6), np.float64)
    choices = itertools.product([name, f"i{name}"], NORMS, [None, False, True])
    lengths = itertools.cycle([None, 5, 9, 8, 2])
    calls = [(f, {"norm": norm, "orthogonalize": o, "n": next(lengths)}) for f, norm, o in choices]

    def every(module, x):
        return [getattr(module, f)(x, type, **keywords) for f, keywords in calls]

    results = jax.jit(functools.partial(every, jp.fft))(x)
    for result, expected in zip(results, every(scipy.fft, x), strict=True):
        assert_close(result, expected)


@pytest.mark.parametrize(("name", "type"), KINDS)
def test_the_path_through_the_fft(x64, name, type):
    x = signal((7, 3), np.float64)
    result = jax.jit(portable.along_axis, static_argnums=(1, 2, 3))(
        x, Basis(name == "dst", type, "1/sqrt(n)", 1), 0, 10
    )
    assert_close(result, getattr(scipy.fft, name)(x, type, 10, 0, "ortho"))


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("dctn", {}),
        ("idctn", {"type": 1, "axes": (2, 0), "norm": "ortho"}),
        ("dstn", {"type": 4, "s": (3, -1), "norm": "forward"}),
        ("idstn", {"type": 3, "s": (7, 2, 6), "axes": (1, 0, -1)}),
        ("dctn", {"s": 9, "axes": 1}),
        ("dstn", {"axes": ()}),
    ],
)
def test_several_axes(name, keywords):
    x = signal((4, 5, 6), np.float32)
    expected = getattr(scipy.fft, name)(x.astype(np.float64), **keywords)
    assert_close(getattr(jp.fft, name)(x, **keywords), expected)


@pytest.mark.parametrize(
    ("given", "returned"),
    [(np.int32, "float32"), (bool, "float32"), (jnp.bfloat16, "float32"), ("c8", "complex64")],
)
def test_result_types(given, returned):
    x = (4 * signal((2, 4), np.float32)).astype(given)
    x = x + 1j * x[::-1] if returned == "complex64" else x
    result = jp.fft.dct(x)
    assert result.dtype == returned
    assert_close(result, scipy.fft.dct(x.astype(np.promote_types(returned, np.float64))))


def test_the_orthonormal_sine_transform_is_an_orthogonal_matrix():
    matrix = np.asarray(jp.fft.dst(np.eye(4), 2, norm="ortho"))
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(4), atol=1e-6)


def test_a_round_trip_in_double_precision(x64):
    result = jp.fft.idct(jp.fft.dct(np.array([1.0, 2.0, 3.0])))
    np.testing.assert_allclose(result, [1, 2, 3], rtol=0, atol=1e-15)


def test_one_point_and_empty_arrays():
    for name, type in KINDS[1:]:
        expected = getattr(scipy.fft, name)([3.0], type, norm="ortho")
        assert_close(getattr(jp.fft, name)(np.float32([3]), type, norm="ortho"), expected)
    assert jp.fft.dct(np.zeros((0, 8))).shape == (0, 8)
    np.testing.assert_array_equal(jp.fft.dct(np.zeros((2, 0)), n=4), np.zeros((2, 4)))


def test_a_nan_stays_in_its_own_line():
    x = signal((4, 4), np.float32)
    x[1, 2] = np.nan
    assert np.isnan(jp.fft.dct(x)).any(1).tolist() == [False, True, False, False]
    assert np.isnan(jp.fft.dct(x, axis=0)).any(0).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("name", "keywords", "error", "message"),
    [
        ("dct", {"type": 5}, ValueError, "type must be 1, 2, 3 or 4"),
        ("dct", {"type": 2.0}, TypeError, "type must be an integer"),
        ("idct", {"type": 1, "n": 1}, ValueError, "pass n to ask for 2 or more"),
        ("dst", {"n": 0}, ValueError, "pass n to ask for 1 or more"),
        ("dst", {"n": 2**50}, ValueError, "fewer than 2"),
        ("dct", {"norm": "unit"}, ValueError, "norm must be"),
        ("dct", {"orthogonalize": "no"}, TypeError, "orthogonalize must be"),
        ("dct", {"axis": 2}, IndexError, "out of bounds"),
        ("dctn", {"axes": (0, -2)}, ValueError, "repeats an axis"),
        ("dctn", {"s": (2, 2, 2)}, ValueError, "s has 3 lengths"),
        ("dstn", {"s": (2,), "axes": (0, 1)}, ValueError, "give one for each axis"),
    ],
)
def test_bad_arguments(name, keywords, error, message):
    with pytest.raises(error, match=f"{name}: .*{message}"):
        getattr(jp.fft, name)(np.ones((3, 4)), **keywords)
