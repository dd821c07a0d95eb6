"""Sharded batches give the values of one device, and move no data between devices."""

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxplug as jp
from tests.ops.convolve.reference import BF16, F32, Case
from tests.ops.fft.programs import (
    AXIS_TYPES,
    assert_same_as_on_one_device,
    make_mesh,
    run_sharded,
    with_gradients,
)
from tests.ops.fft.signals import assert_close, convolution, signal


@AXIS_TYPES
@pytest.mark.parametrize(
    ("k_shape", "k_spec"), [((8, 6, 80), P("a", "b")), ((1, 6, 80), P(None, "b")), ((1, 1, 5), P())]
)
def test_convolution(k_shape, k_spec, axis_type):
    assert_same_as_on_one_device(
        lambda x, k: jp.fftconvolve(x, k, "causal", -1),
        make_mesh(axis_type),
        (signal((8, 6, 100), np.float32), P("a", "b")),
        (signal(k_shape, np.float32, 1), k_spec),
    )


@AXIS_TYPES
@pytest.mark.parametrize(
    ("x_shape", "x_spec", "k_shape", "k_spec"),
    [
        ((24, 100, 6), P("a", None, "b"), (1, 100, 6), P(None, None, "b")),
        ((12, 100, 6), P("a", None, "b"), (1, 9, 1), P()),
        ((3, 100, 8), P(None, None, "a"), (1, 100, 8), P(None, None, "a")),
    ],
)
def test_a_training_step_on_the_middle_axis(x_shape, x_spec, k_shape, k_spec, axis_type):
    case = Case(x_shape, k_shape, 1, dtypes=(BF16, F32, BF16))
    arguments = case.arguments()
    pairs = zip(arguments, (x_spec, k_spec, x_spec), strict=True)
    case.check(run_sharded(case.ours, make_mesh(axis_type), *pairs), arguments)


def test_the_gradient_of_a_filter_that_is_on_no_mesh():
    x, k = signal((8, 100, 4), np.float32), signal((1, 9, 4), np.float32, 1)
    f = jax.jit(with_gradients(lambda x, k: jp.fftconvolve(x, k, "causal", 1)))
    expected = jax.device_get(f(x, k))
    with jax.set_mesh(make_mesh(jax.sharding.AxisType.Explicit)):
        actual = f(jax.device_put(x, P("a", None, "b")), k)
    jax.tree.map(assert_close, actual, expected)


@pytest.mark.parametrize("shape", [(7, 30), (6, 130)])
def test_uneven_shards(shape):
    mesh = make_mesh()
    x, k = signal(shape, np.float32), signal((1, 4), np.float32, 1)

    def f(x, k):
        x = jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P("a")))
        return jp.fft.rfft(jp.fftconvolve(x, k, axes=1))

    actual = run_sharded(with_gradients(f), mesh, (x, P()), (k, P()), gathers=True)
    assert_close(actual[0], np.fft.rfft(convolution(x, k, axes=1)))
    expected = with_gradients(lambda x, k: jp.fft.rfft(jp.fftconvolve(x, k, axes=1)))(x, k)
    jax.tree.map(assert_close, actual, jax.device_get(expected))


def test_shard_map_sums_the_gradient_of_a_replicated_filter():
    x, k = signal((8, 120), np.float32), signal((1, 3), np.float32, 1)

    def f(x, k):
        return jp.fft.irfft(jp.fft.rfft(jp.fftconvolve(x, k, "same", 1)))

    mesh = make_mesh()
    mapped = jax.shard_map(f, mesh=mesh, in_specs=(P("a"), P()), out_specs=P("a"))
    actual = run_sharded(with_gradients(mapped), mesh, (x, P("a")), (k, P()))
    jax.tree.map(assert_close, actual, jax.device_get(with_gradients(f)(x, k)))
