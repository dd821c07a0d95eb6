"""Results and gradients on the default backend: with a Hopper GPU, half precision is fused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from tests.ops.moe.reference import (
    assert_close,
    case,
    expected,
    with_absent_experts,
    with_gradients,
)

BF16 = jnp.bfloat16


@pytest.mark.parametrize(
    ("activation", "dtype"),
    [("swiglu", np.float32), ("geglu", BF16), ("relu", np.float16)],
)
def test_activations(activation, dtype):
    args = case(37, 20, 11, 5, 3, activation, dtype)
    results = jax.jit(with_gradients(activation=activation))(*args)
    assert [x.dtype for x in results] == [dtype] * 4 + [np.float32]
    assert_close(results, expected(*args, activation))


def test_float64_and_choices_beyond_32_bits(x64):
    args = case(6, 4, 3, 2, 2, dtype=np.float64)
    args[3] = args[3].astype(np.int64) + np.array([[0, 2**32]])
    args[4] = args[4].astype(np.float64)
    assert_close(jax.jit(with_gradients())(*args), expected(*args))


def test_any_routing_and_offset():
    """One program meets every spread of the tokens, from even to all on one expert."""
    args = case(50, 16, 8, 6, 4, dtype=BF16)
    f = jax.jit(lambda offset, *args: with_gradients(expert_offset=offset)(*args))
    rng = np.random.default_rng(0)
    for offset in [0, 0, 0, 3, 3, -2, 100, 2**31 - 9, -(2**31) + 1]:
        shares = rng.dirichlet(np.full(10, rng.choice([0.02, 0.3, 10])))
        args[3] = (offset - 1 + rng.choice(10, (50, 4), p=shares)).astype(np.int32)
        args[3][0, :2] = -(2**31), 2**31 - 1
        assert_close(f(offset, *args), expected(*args, offset=offset))


def test_slots_without_an_expert_add_nothing_and_spread_no_nan():
    args = with_absent_experts()
    y, dx, dw_in, dw_out, dweights = results = jax.jit(with_gradients())(*args)
    assert_close(results, expected(*args))
    for zeros in (y[1], dx[1], dw_in[1], dw_out[1], dweights[1], dweights[0, 1]):
        assert not np.asarray(zeros).any()


def test_the_gate_is_the_first_half_of_the_columns():
    w_in = jnp.repeat(jnp.array([1.0, 2.0]), 4).reshape(1, 1, 8)
    y = jp.moe(jnp.ones(1), w_in, jnp.ones((1, 4, 1)), jnp.array([0]), jnp.ones(1))
    np.testing.assert_allclose(y, [4 * 2 / (1 + np.exp(-1))], rtol=1e-6)


def test_leading_axes_and_narrow_types():
    x, w_in, w_out, experts, weights, _ = args = case(6, 8, 8, 3, 2, dtype=BF16, strays=0)
    weights = args[4] = weights.astype(BF16)
    by_token = (a.reshape(2, 3, -1) for a in (x, experts.astype(np.uint8), weights))
    y = jp.moe(next(by_token), w_in, w_out, *by_token)
    assert (y.shape, y.dtype) == ((2, 3, 8), BF16)
    assert_close(y.reshape(6, 8), expected(*args)[0])


@pytest.mark.parametrize("empty", range(5))
def test_an_empty_axis_gives_zeros(empty):
    args = case(*(0 if axis == empty else 8 for axis in range(5)), dtype=BF16)
    results = jax.jit(with_gradients())(*args)
    assert [x.shape for x in results] == [args[i].shape for i in (0, 0, 1, 2, 4)]
    assert not any(np.asarray(x).any() for x in results)


def test_the_cost_of_the_products_does_not_grow_with_the_experts():
    def largest_product(count):
        specs = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in case(512, 8, 8, count, 2)]
        text = jax.jit(with_gradients()).trace(*specs).lower(lowering_platforms=("cpu",)).as_text()
        assert "scatter" not in "".join(line for line in text.splitlines() if "xf32>" in line)
        return {line.split(" : ")[-1] for line in text.splitlines() if "dot_general" in line}

    # Each product is one tile of rows by one expert's matrix.
    assert largest_product(16) == largest_product(256) != set()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"activation": "tanh"}, ValueError, "activation must be one of"),
        ({"activation": "relu"}, ValueError, r"w_in must have shape \(E, d, n\) = \(2, 8, 4\)"),
        ({"w_in": np.ones((3, 8, 8))}, ValueError, r"\(E, d, 2 \* n\) = \(2, 8, 8\)"),
        ({"w_out": np.ones((2, 8, 4))}, ValueError, r"\(E, n, d\).*\.mT"),
        ({"x": 1.0}, ValueError, r"\(\.\.\., d\)"),
        ({"x": "tokens"}, TypeError, "x must be an array"),
        ({"x": np.ones((3, 8), np.complex64)}, TypeError, "x must be real"),
        ({"w_in": np.ones((2, 8, 8), jnp.float8_e4m3fn)}, TypeError, "wrap it in jp.Scaled"),
        ({"experts": np.zeros(3, np.int32)}, ValueError, r"leading axes \(3,\) of x"),
        ({"experts": np.zeros((3, 2))}, TypeError, "experts must have an integer dtype"),
        ({"weights": np.ones((3, 1))}, ValueError, r"weights must have the shape \(3, 2\)"),
        ({"weights": np.ones((3, 2), np.complex64)}, TypeError, "weights must be real"),
        ({"expert_offset": 0.5}, TypeError, "expert_offset must have an integer dtype"),
        ({"expert_offset": np.arange(2)}, ValueError, "expert_offset must be one integer"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    names = "x", "w_in", "w_out", "experts", "weights"
    with pytest.raises(error, match=f"moe: .*{message}"):
        jp.moe(**dict(zip(names, case(3, 8, 4, 2, 2), strict=False)) | change)
