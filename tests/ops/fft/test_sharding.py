"""Sharded batches give the values of one device, and move no data between devices."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxplug as jp
from tests.ops.fft.programs import (
    AXIS_TYPES,
    assert_same_as_on_one_device,
    make_mesh,
    run_sharded,
)
from tests.ops.fft.signals import assert_close, signal, widen


@AXIS_TYPES
@pytest.mark.parametrize(
    "f",
    [jp.fft.fft2, jp.fft.rfft, lambda x: jp.fft.irfft(x, 9, 2), jax.vmap(jp.fft.rfft2)],
    ids=["fft2", "rfft", "irfft", "vmap"],
)
def test_transforms(f, axis_type):
    x = signal((8, 4, 6, 10), np.float32)
    assert_same_as_on_one_device(f, make_mesh(axis_type), (x, P("a", "b")))


@AXIS_TYPES
def test_other_axes_are_gathered(axis_type):
    x, mesh = signal((8, 12), np.float32), make_mesh(axis_type)
    for f in (lambda x: jp.fft.rfft(x, 10, 0), lambda x: jp.fftconvolve(x, x, axes=1)):
        assert_same_as_on_one_device(f, mesh, (x, P("a", "b")), gathers=True)


def test_on_an_explicit_mesh_the_result_has_the_type_that_jax_gives():
    mesh = make_mesh(AxisType.Explicit)
    x = jax.device_put(signal((8, 12), np.complex64), NamedSharding(mesh, P("a", "b")))
    for axis in (0, 1):
        ours, theirs = (jax.jit(f.fft, static_argnums=(1, 2)) for f in (jp.fft, jnp.fft))
        assert ours.eval_shape(x, None, axis).sharding == theirs.eval_shape(x, None, axis).sharding
    assert jax.typeof(jp.fft.rfft(x.real)).sharding.spec == P("a", None)  # 7 bins, 2 devices.


CALLS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "after arithmetic": lambda f: jax.jit(lambda x: f(2 * jnp.sin(x) + 1)),
    "grad": lambda f: jax.grad(lambda x: f(x).real.sum()),
    "vmap": lambda f: jax.jit(jax.vmap(f)),
}


@AXIS_TYPES
@pytest.mark.parametrize("call", CALLS)
def test_a_sharded_axis_among_several_is_reported(call, axis_type):
    mesh, x = make_mesh(axis_type), signal((4, 8, 6), np.float32)
    with jax.set_mesh(mesh):
        with pytest.warns(
            UserWarning, match=r"rfft2: axis \d is .* jaxplug.parallel.rfftn"
        ) as told:
            result = CALLS[call](jp.fft.rfft2)(jax.device_put(x, P(None, "a")))
        assert told[0].filename == __file__
        with warnings.catch_warnings(action="error"):
            expected = CALLS[call](jp.fft.rfft2)(jax.device_put(x, P("a")))
    assert_close(result, np.asarray(expected))


def test_a_constraint_is_reported():
    def f(x):
        return jp.fft.fftn(jax.lax.with_sharding_constraint(x, P(None, "b")))

    with jax.set_mesh(make_mesh()), pytest.warns(UserWarning, match="fftn: axis 1"):
        jax.jit(f).lower(np.ones((4, 4), np.float32))


def test_an_exported_transform_still_shards():
    x = signal((8, 20), np.float32)
    exported = jp.export(jp.fft.rfft, jnp.asarray(x))
    result = run_sharded(exported.call, make_mesh(), (x, P("a")))
    assert_close(result, np.fft.rfft(widen(x)))
