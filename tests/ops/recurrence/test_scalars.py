"""Python numbers and weakly typed arrays beside half precision reach the state unrounded."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from tests.ops.recurrence.reference import in_double, loop

HALVES = pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])


def assert_rounded_once(actual, expected, dtype):
    assert actual.dtype == dtype
    eps = float(jnp.finfo(dtype).eps)
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=0.6 * eps)


@HALVES
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("form", ["number", "traced", "array"])
def test_a_slow_decay(form, double, dtype):
    with jax.enable_x64(double):
        f = jax.jit(jp.linear_recurrence) if form == "traced" else jp.linear_recurrence
        h = f(jnp.full(4096, 0.999) if form == "array" else 0.999, jnp.ones(4096, dtype))
    assert_rounded_once(h, 1000 * (1 - 0.999 ** np.arange(1, 4097)), dtype)


@HALVES
def test_its_gradients(dtype):
    def gradients(recurrence):
        return jax.grad(lambda a, b: recurrence(a, b)[-1].astype(float), (0, 1))

    b = jnp.ones(4096, dtype)
    a_grad, b_grad = gradients(jp.linear_recurrence)(0.999, b)
    expected = in_double(gradients(loop), 0.999, b)
    np.testing.assert_allclose(a_grad, expected[0], rtol=1e-3)
    assert_rounded_once(b_grad, expected[1], dtype)


def test_an_input_or_a_state_outside_the_range_of_float16():
    quarters, ones = jnp.full(2, 0.25, jnp.float16), jnp.ones(20_000, jnp.float16)
    assert_rounded_once(jp.linear_recurrence(quarters, 0, initial=1e5), [25e3, 6250], jnp.float16)
    assert_rounded_once(jp.linear_recurrence(ones, 1e-8)[-1], 2e-4, jnp.float16)


def test_integers_that_promote_to_bfloat16():
    with jax.numpy_dtype_promotion("standard"):
        h = jp.linear_recurrence(jnp.ones(2, jnp.bfloat16), jnp.array([257, -256]))
    assert_rounded_once(h[-1], 1, jnp.bfloat16)


@pytest.mark.parametrize(("a", "scanned"), [(0.5, "bfloat16"), (1, "bfloat16"), (0.9, "float32")])
def test_a_number_is_widened_only_if_it_must_be_and_the_array_never(a, scanned):
    (call,) = jp.explain(jp.linear_recurrence, a, jnp.ones(8, jnp.bfloat16)).calls
    assert list(call.operands) == [f"{scanned}[1]", "bfloat16[8]"]


def test_a_complex_number_beside_half_precision():
    with jax.numpy_dtype_promotion("standard"):
        h = jp.linear_recurrence(0.999j, jnp.ones(2, jnp.bfloat16))
    np.testing.assert_array_equal(h, np.complex64([1, 1 + 0.999j]), strict=True)
