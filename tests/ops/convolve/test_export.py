"""One artifact, for both platforms, serves every length."""

import functools

import jax
import numpy as np
import pytest

import jaxplug as jp
from tests.ops.convolve.reference import Case
from tests.ops.fft.programs import export
from tests.ops.fft.signals import assert_close, convolution, signal


@pytest.mark.parametrize("mode", ["full", "same", "valid", "causal"])
def test_convolution_of_symbolic_lengths(mode):
    f = functools.partial(jp.fftconvolve, mode=mode, axes=1)
    call = export(f, ["b, n", "1, m"], np.float32, vjp_order=1)
    for samples, taps in [(1, 1), (300, 77), (6, 9)]:
        x, k = signal((2, samples), np.float32), signal((1, taps), np.float32, 1)
        result, pull_back = jax.vjp(call, x, k)
        assert_close(result, convolution(x, k, mode, 1))
        jax.tree.map(assert_close, pull_back(result), jax.vjp(f, x, k)[1](result))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolution_along_two_symbolic_axes(mode):
    call = export(functools.partial(jp.fftconvolve, mode=mode), ["h, w", "m, n"], np.float32)
    x, k = signal((9, 20), np.float32), signal((4, 3), np.float32, 1)
    assert_close(call(x, k), convolution(x, k, mode))


@pytest.mark.parametrize("shapes", [["b, 200, c", "1, 90, c"], ["b, n, 3", "1, m, 3"]])
def test_a_training_step_on_the_middle_axis(shapes):
    case = Case((4, 200, 3), (1, 90, 3), 1)
    arguments = case.arguments()
    case.check(export(case.ours, [*shapes, shapes[0]], np.float32)(*arguments), arguments)
