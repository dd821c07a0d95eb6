"""Derivatives and `vmap`, against the same programs in plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxplug as jp
from tests.ops.fft.programs import assert_same_derivatives
from tests.ops.fft.signals import assert_close, convolution, signal

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(
    ("x_shape", "k_shape", "mode", "dtype"),
    [
        ((3, 20), (1, 4), "full", np.float64),
        ((1, 6), (2, 11), "same", np.complex128),
        ((2, 150), (2, 70), "valid", np.float64),
        ((2, 90), (1, 90), "causal", np.complex128),
    ],
)
def test_derivatives_of_convolution(x_shape, k_shape, mode, dtype):
    samples, taps = x_shape[1], k_shape[1]
    start = {"same": (taps - 1) // 2, "valid": taps - 1}.get(mode, 0)
    length = {"full": samples + taps - 1, "valid": samples - taps + 1}.get(mode, samples)

    def composed(x, k):
        x, k = (jnp.fft.fft(a, samples + taps) for a in (x, k))
        result = jnp.fft.ifft(x * k)[:, start : start + length]
        return result if dtype == np.complex128 else result.real

    x, k = signal(x_shape, dtype) / 4, signal(k_shape, dtype, 1) / 4
    assert_same_derivatives(lambda x, k: jp.fftconvolve(x, k, mode, 1), composed, x, k)


def test_derivatives_of_convolution_along_several_axes():
    args = signal((5, 6), np.float64), signal((2, 3), np.float64, 1)
    check_grads(jax.jit(lambda x, k: jp.fftconvolve(x, k, "same")), args, order=2)


def test_nested_vmap_of_convolution_shares_both_operands():
    x, k = signal((50, 3), np.float32), signal((4, 9), np.float32, 1)
    f = jax.vmap(jax.vmap(jp.fftconvolve, (None, 0)), (1, None))
    assert_close(f(x, k), convolution(x.T[:, None], k[None], axes=2))
    assert f(x, k[:0]).shape == (3, 0, 58)


def in_plain_jax(x, k):
    delays = np.arange(x.shape[1])[:, None] - np.arange(k.shape[1])
    delayed = jnp.where(delays[None, :, :, None] >= 0, x[:, np.maximum(delays, 0)], 0)
    return (delayed * k[:, None]).sum(2)


def causal(x, k):
    return jp.fftconvolve(x, k, "causal", 1)


@pytest.mark.parametrize("in_axes", [(0, None, None), (None, 0, None), (None, None, 0)])
def test_vmap_of_the_backward_pass(in_axes):
    shapes = (3, 120, 2), (1, 100, 2), (3, 120, 2)
    args = [
        signal(shape if axis is None else (4, *shape), np.float32, seed)
        for seed, (shape, axis) in enumerate(zip(shapes, in_axes, strict=True))
    ]

    def gradients(f):
        return jax.jit(jax.vmap(lambda x, k, g: jax.vjp(f, x, k)[1](g), in_axes))(*args)

    jax.tree.map(assert_close, gradients(causal), jax.device_get(gradients(in_plain_jax)))


def test_the_derivative_and_the_backward_pass_transpose_every_way():
    x, k = signal((3, 120, 2), np.float32), signal((1, 100, 2), np.float32, 1)

    def transposes(f):
        y, pull_back = jax.vjp(f, x, k)
        of_x = jax.linear_transpose(lambda dot: jax.jvp(f, (x, k), (dot, 0 * k))[1], x)
        return jax.linear_transpose(pull_back, y)((x, k)), of_x(y)

    ours, theirs = (jax.jit(transposes, static_argnums=0)(f) for f in (causal, in_plain_jax))
    jax.tree.map(assert_close, ours, jax.device_get(theirs))
