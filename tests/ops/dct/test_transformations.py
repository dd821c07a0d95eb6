"""Derivatives, batching, sharding and export of the cosine and sine transforms."""

import functools

import jax
import numpy as np
import pytest
import scipy.fft
from jax import P

import jaxplug as jp
from tests.ops.dct.test_values import KINDS
from tests.ops.fft import programs
from tests.ops.fft.signals import assert_close, signal, widen
from tests.ops.test_old_gpu import as_on_a_t4


@pytest.mark.parametrize(("name", "type"), KINDS)
def test_both_jacobians_are_scipys_matrix(x64, name, type):
    def three(module, x):
        choices = [{"n": 7}, {"n": 4, "norm": "ortho"}, {"norm": "forward", "orthogonalize": True}]
        return [getattr(module, name)(x, type, axis=0, **keywords) for keywords in choices]

    f = functools.partial(three, jp.fft)
    for jacobians in jax.jit(lambda x: (jax.jacfwd(f)(x), jax.jacrev(f)(x)))(np.ones(5)):
        jax.tree.map(assert_close, jacobians, three(scipy.fft, np.eye(5)))


def test_derivatives_along_several_axes(x64):
    ours, theirs = (functools.partial(m.idctn, axes=(1, 2)) for m in (jp.fft, jax.scipy.fft))
    programs.assert_same_derivatives(ours, theirs, signal((2, 4, 3), np.float64))


def test_vmap_of_an_axis_between_the_transformed_ones_in_a_loop():
    x = signal((4, 3, 6), np.float32)
    step = jax.vmap(jp.fft.dstn, 1, 1)
    result = jax.lax.fori_loop(0, 2, lambda _, x: step(x), x)
    assert_close(result, scipy.fft.dstn(scipy.fft.dstn(widen(x), axes=(0, 2)), axes=(0, 2)))


@programs.AXIS_TYPES
def test_a_sharded_batch(axis_type):
    def f(x):
        return jp.fft.dctn(x, axes=(2, 3)) + jp.fft.idst(x, 4, axis=2)

    x = signal((8, 4, 6, 10), np.float32)
    programs.assert_same_as_on_one_device(f, programs.make_mesh(axis_type), (x, P("a", "b")))


def test_a_sharded_axis_is_reported():
    x = signal((8, 6), np.float32)
    with jax.set_mesh(programs.make_mesh()), pytest.warns(UserWarning, match="dctn: axis 0"):
        result = jp.fft.dctn(jax.device_put(x, P("a")))
    assert_close(result, scipy.fft.dctn(widen(x)))


def test_one_artifact_serves_every_length_and_its_gradient():
    f = functools.partial(jp.fft.dstn, norm="ortho")
    call = programs.export(f, ["m, n"], np.float32, vjp_order=1)
    for shape in [(1, 8), (17, 5)]:
        x = signal(shape, np.float32)
        result, pull_back = jax.vjp(call, x)
        assert_close(result, scipy.fft.dstn(widen(x), norm="ortho"))
        assert_close(pull_back(result)[0], x)


def test_a_gpu_that_is_too_old():
    x = signal((5, 6), np.float32)
    assert_close(as_on_a_t4(jp.fft.idctn, x), scipy.fft.idctn(widen(x)))


def test_explain_names_a_length_that_is_not_fused():
    report = " ".join(str(jp.explain(jp.fft.dct, np.ones(34), platform="cuda")).split())
    assert "DCT-II of 34 points" in report
    assert "no fused kernel takes 34 points" in report
