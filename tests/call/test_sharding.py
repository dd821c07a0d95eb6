"""Kernels on several devices. They run simulated on CPU devices, through the CUDA lowering."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from numpy.testing import assert_array_equal

import jaxplug as jp
from tests.kernel import sources
from tests.kernel.sources import add, elementwise, increment, scale

pytestmark = [sources.needs_compiler, pytest.mark.usefixtures("simulated_driver")]

P = jax.P


def make_mesh(shape=(4,), kind=AxisType.Auto):
    devices = np.array(jax.devices("cpu")[: np.prod(shape)]).reshape(shape)
    return Mesh(devices, ("a", "b")[: len(shape)], axis_types=(kind,) * len(shape))


def array(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 1


def run_without_gathering(f, *args):
    compiled = jax.jit(f).lower(*args).compile()
    assert not re.search("all-gather|all-to-all", compiled.as_text())
    return compiled(*args)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("shape", [(8, 12), (4, 7), (16, 3, 5)])
def test_a_sharded_batch_with_a_shared_operand(kind, shape):
    x, y = array(*shape), -3 * array(*shape[1:])
    with jax.set_mesh(make_mesh(kind=kind)):
        f = jax.vmap(lambda x, y: increment(add(y, x)), (0, None))
        z = run_without_gathering(f, jax.device_put(x, P("a")), y)
    assert_array_equal(z, x + y + 1)
    assert z.sharding.shard_shape(z.shape)[0] == shape[0] // 4


@pytest.mark.parametrize("batch", [2, 5, 6, 7])
def test_an_unevenly_sharded_batch(batch):
    sharded = NamedSharding(make_mesh(), P("a"))
    x, y = array(8, 12), -3 * array(12)

    def f(x, y):
        part = jax.lax.with_sharding_constraint(x[:batch], sharded)
        z = jax.lax.with_sharding_constraint(jax.vmap(add, (0, None))(part, y), sharded)
        return jnp.pad(z, ((0, 8 - batch), (0, 0)))

    compiled = jax.jit(f, in_shardings=(sharded, None), out_shardings=sharded).lower(x, y).compile()
    assert re.search(rf"f32\[{jp.cdiv(batch, 4)},12\].* custom-call\(", compiled.as_text())
    assert_array_equal(compiled(x, y)[:batch], x[:batch] + y)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_two_batch_axes_on_two_mesh_axes(kind):
    x, y = array(4, 8), 100 * array(8, 8)
    with jax.set_mesh(make_mesh((2, 4), kind)):
        f = jax.vmap(jax.vmap(add, (None, 0)), (0, None))
        z = run_without_gathering(f, jax.device_put(x, P("a")), jax.device_put(y, P("b")))
    assert_array_equal(z, x[:, None] + y[None])


def test_scratch_is_sharded_with_the_batch():
    def count(x):
        scratch = jp.Scratch(4, zeroed=True, per_block=True)
        return elementwise("count_blocks")(scratch, jp.InOut(x), grid=4, block=1)

    x = jax.device_put(np.zeros((8, 4), np.int32), NamedSharding(make_mesh(), P("a")))
    assert_array_equal(run_without_gathering(jax.vmap(count), x), np.ones((8, 4)))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_an_array_sharded_within_one_example_is_gathered(kind):
    with jax.set_mesh(make_mesh(kind=kind)):
        x = jax.device_put(array(3, 4, 3), P(None, "a"))
        assert_array_equal(jax.jit(increment)(x), array(3, 4, 3) + 1)
        y = jax.device_put(array(2, 4, 3).astype(np.float32)[:, :, :1].repeat(3, 2), P(None, "a"))
        assert_array_equal(jax.jit(jax.vmap(scale))(y), 2 * np.asarray(y))
        assert_array_equal(jax.jit(jax.grad(lambda x: scale(x).sum()))(x), np.full(x.shape, 2))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_gradients_of_a_sharded_batch(kind):
    with jax.set_mesh(make_mesh(kind=kind)):
        x, y = jax.device_put(array(8, 4), P("a")), jnp.asarray(array(4))
        loss = jax.grad(lambda x, y: (jax.vmap(add, (0, None))(x, y) ** 2).sum(), (0, 1))
        dx, dy = run_without_gathering(loss, x, y)
    assert_array_equal(dx, 2 * (array(8, 4) + array(4)))
    assert_array_equal(dy, np.asarray(dx).sum(0))


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_a_scan_body_inside_shard_map_with_default_checks(wrap):
    def local(x, y):
        return jax.lax.scan(lambda x, _: (add(y, increment(x)), None), x, length=3)[0]

    f = jax.shard_map(local, mesh=make_mesh(), in_specs=(P("a"), P()), out_specs=P("a"))
    x, y = array(8), array(2)
    assert_array_equal(wrap(f)(x, y), x + 3 * np.tile(y, 4) + 3)
    assert_array_equal(wrap(jax.grad(lambda y: f(x, y).sum()))(y), [12, 12])


def test_a_kernel_called_directly_in_an_eager_shard_map():
    f = jax.shard_map(jax.vmap(scale), mesh=make_mesh(), in_specs=P("a"), out_specs=P("a"))
    assert_array_equal(f(array(8, 3)), 2 * array(8, 3))


@pytest.mark.parametrize("devices_at_export", [1, 4])
def test_a_sharded_batch_through_export(devices_at_export):
    sharded = NamedSharding(make_mesh(), P("a"))
    x, y = array(8, 12), -3 * array(12)
    spec = jax.ShapeDtypeStruct(
        x.shape, x.dtype, sharding=sharded if devices_at_export > 1 else None
    )
    shared = jp.export(jax.vmap(add, (0, None)), spec, y, platforms=["cpu"])
    assert_array_equal(
        jax.jit(jax.export.deserialize(shared.serialize()).call)(jax.device_put(x, sharded), y),
        x + y,
    )
    alone = jax.export.deserialize(jp.export(jax.vmap(scale), spec, platforms=["cpu"]).serialize())
    assert_array_equal(run_without_gathering(alone.call, jax.device_put(x, sharded)), 2 * x)
