"""Any axis, half precision and the fused backward pass, against SciPy in double precision."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from tests.ops.convolve.reference import BF16, F16, F32, Case, random_case
from tests.ops.fft.signals import assert_close, convolution, signal
from tests.ops.test_old_gpu import as_on_a_t4


def check(case):
    arguments = case.arguments()
    case.check(jax.jit(case.ours)(*arguments), arguments)


@pytest.mark.parametrize(
    "case",
    [
        Case((3, 500, 37), (1, 500, 37), 1, dtypes=(BF16, F32, BF16)),
        Case((2, 2500, 20), (1, 4, 20), 1, dtypes=(F16, F16, F16)),
        Case((5000, 19), (300, 1), 0, "full", (F32, BF16, F16)),
        Case((1, 7, 9), (4, 300, 9), 1, "valid", (BF16, BF16, F32)),
        Case((3, 1, 200), (1, 4, 150), 2, "same", (BF16, F16, F32)),
        Case((2, 20, 3), (1, 20, 3), 1, dtypes=(BF16, BF16, BF16)),
        Case((2, 1) * 5 + (100,), (1, 2) * 5 + (100,), 10, dtypes=(BF16, F32, F32)),
        Case((2, 70000, 2), (1, 70000, 2), 1, dtypes=(BF16, F32, BF16)),
    ],
    ids=str,
)
def test_results_and_gradients(case):
    check(case)


@pytest.mark.parametrize("seed", range(10))
def test_random_cases(seed):
    check(random_case(seed, 13, 60000))


@pytest.mark.parametrize("mode", ["valid", "causal"])
def test_on_a_gpu_too_old_for_the_kernels(mode):
    case = Case((3, 100, 2), (1, 30, 2), 1, mode, (BF16, F32, F16))
    arguments = case.arguments()
    case.check(as_on_a_t4(case.ours, *arguments), arguments)


def test_a_half_precision_filters_gradient_is_summed_in_single_precision():
    def total(k, x):
        return jp.fftconvolve(x, k, "valid", 1, preferred_element_type=BF16).sum(dtype=F32)

    grad = jax.grad(total)(jnp.ones((1, 100), BF16), jnp.ones((3072, 100), BF16))
    np.testing.assert_array_equal(grad.astype(F32), 3072)


def test_an_empty_batch_gives_the_filter_no_gradient():
    def total(k):
        return jax.vmap(jp.fftconvolve, (0, None))(jnp.ones((0, 300)), k).sum()

    np.testing.assert_array_equal(jax.grad(total)(jnp.ones(5)), np.zeros(5))


def test_rows_never_mix():
    case = Case((3, 300, 20), (1, 300, 20), 1)
    x, k, y_grad = case.arguments()
    x[1, 7, 5] = np.nan
    y, x_grad, k_grad = map(np.isnan, case.ours(x, k, y_grad))
    assert np.argwhere(y.any(1)).tolist() == [[1, 5]]
    assert np.argwhere(k_grad.any(1)).tolist() == [[0, 5]]
    assert not x_grad.any()


def test_a_step_is_two_calls_and_nothing_else():
    case = Case((4, 256, 32), (1, 256, 32), 1, dtypes=(BF16, F32, BF16))
    arguments = case.arguments()
    text = jax.jit(case.ours).lower(*arguments).compile().as_text()
    assert text.count("custom-call(") == 2
    for operation in ("transpose", "copy", "convert", "reduce", "fusion"):
        assert f" {operation}(" not in text
    explained = str(jp.explain(case.ours, *arguments))
    assert "jaxplug_convolve_real_v1" in explained and "jaxplug_convolve_grad_v1" in explained


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("axes", [1, None])
@pytest.mark.parametrize("taps", [1, 30])
@pytest.mark.parametrize("preferred", [BF16, np.float64, np.complex64])
def test_preferred_element_type(preferred, taps, axes):
    x, k = signal((2, 100), np.float32), signal((2, taps), np.float32, 1)
    y = jp.fftconvolve(x, k, "same", axes, preferred_element_type=preferred)
    assert y.dtype == preferred
    expected = convolution(x, k, "same", axes)
    error = np.linalg.norm(np.asarray(y).astype(complex) - expected) / np.linalg.norm(expected)
    assert error < (2**-8 if preferred == BF16 else 8 * np.finfo(preferred).eps)


@pytest.mark.parametrize(
    ("dtype", "preferred", "message"),
    [
        (np.complex64, np.float32, "cannot hold complex64"),
        (np.int32, np.int32, "cannot hold float32"),
        (np.float32, "wide", "must be a dtype"),
    ],
)
def test_a_bad_preferred_element_type(dtype, preferred, message):
    with pytest.raises(TypeError, match=f"fftconvolve: preferred_element_type.*{message}"):
        jp.fftconvolve(np.ones(4, dtype), np.ones(2, dtype), preferred_element_type=preferred)


def test_scipys_names():
    x, k = signal((9,), np.float32), signal((4,), np.float32, 1)
    same = functools.partial(jp.fftconvolve, mode="same")
    for result in (same(in1=x, in2=k), same(x, in2=k), same(in1=x, k=k)):
        assert_close(result, convolution(x, k, "same"))
    with pytest.raises(TypeError, match="in1 is another name for x"):
        same(x, k, in1=x)
    with pytest.raises(TypeError, match=r"k must be an array .* missing"):
        same(in1=x)
