"""One older card does not hold back the others. CPU devices stand for the GPUs here."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from jaxplug._core import gpus
from tests.kernel import sources
from tests.ops.every import OPERATIONS, batched, inputs, with_gradients

CARDS = gpus.Gpu("cpu", 90, 132), gpus.Gpu("T4", 75, 40), gpus.Gpu("A100", 80, 108)


@pytest.fixture(autouse=True)
def devices(monkeypatch):
    """A mesh of them says that its kind is "cpu", which is here the name of the Hopper card."""
    devices = jax.devices("cpu")[:3]
    monkeypatch.delenv("JAXPLUG_GPU_LIMITS", raising=False)
    monkeypatch.setattr(gpus, "by_device", lambda: dict(zip(devices, CARDS, strict=True)))
    monkeypatch.setattr(gpus, "are_unequal", gpus.are_unequal.__wrapped__)
    yield devices
    jax.clear_caches()


def for_cuda(jitted, *args):
    return jitted.trace(*args).lower(lowering_platforms=("cuda",)).as_text()


def layer(x):
    y = jax.lax.scan(lambda x, _: (jp.matmul(x, x), None), x, length=2)[0]
    return jp.fft.rfft(y).real.sum()


@pytest.mark.parametrize("f", [layer, jax.grad(layer)], ids=["forward", "gradient"])
def test_each_card_gets_its_own_path(devices, f):
    jitted, x = jax.jit(f), np.ones((64, 64), jnp.bfloat16)
    texts = [for_cuda(jitted, jax.device_put(x, device)) for device in devices]
    assert ["@jaxplug_matmul" in text for text in texts] == [True, False, False]
    assert ["@jaxplug_fft" in text for text in texts] == [True, False, True]
    assert not any("callback" in text for text in texts)


def test_a_mesh_names_its_card(devices):
    mesh = jax.sharding.Mesh(devices[:1], ("x",))
    x = jax.device_put(np.ones((64, 64), jnp.bfloat16), jax.NamedSharding(mesh, jax.P()))
    assert "@jaxplug_matmul" in for_cuda(jax.jit(layer), x)


@sources.needs_compiler
def test_a_users_hopper_kernel_is_built_only_for_its_own_card(devices):
    source = '__global__ void k(float* x) { asm volatile("wgmma.fence.sync.aligned;"); }'
    kernel = jp.Kernel.from_source(source, "k")
    f = jax.jit(lambda x: kernel(jp.InOut(x), grid=1, block=128))
    assert "@jaxplug_launch" in for_cuda(f, jax.device_put(np.ones(1, np.float32), devices[0]))
    with pytest.raises(jp.CompileError, match="sm_80"):
        for_cuda(f, jax.device_put(np.ones(1, np.float32), devices[2]))


@pytest.mark.parametrize("name", ["fft.rfft", "matmul"])
def test_transformations_pass_the_marker_by(devices, name):
    ours, plain = (with_gradients(batched(jax.checkpoint(f))) for f in OPERATIONS[name])
    args = jax.device_put(inputs(), devices[0])
    for result, expected in zip(ours(*args), jax.jit(plain)(*args), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-3)
