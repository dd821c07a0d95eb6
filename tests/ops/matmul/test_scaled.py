"""`jp.Scaled`, `jp.quantize` and the products of scaled operands, on the default backend."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import jaxplug as jp
from tests.ops.matmul import reference
from tests.ops.matmul.reference import E4M3, E5M2, dequantized, normal, random_scaled, wide

BF16, F32 = jnp.bfloat16, jnp.float32
# Hopper's tensor cores keep about 13 bits of an FP8 sum, and TF32 products keep 10 of an operand.
TOLERANCE = 1e-6 if jax.default_backend() == "cpu" else 1e-3


def assert_near(actual, expected, tolerance=TOLERANCE):
    assert actual.shape == expected.shape
    typical = np.sqrt(np.mean(wide(expected) ** 2))
    assert_allclose(wide(actual), wide(expected), rtol=tolerance, atol=4 * tolerance * typical)


@pytest.mark.parametrize(
    ("shape", "block", "dtype", "target"),
    [
        ((5, 304), (1, 128), BF16, E4M3),
        ((2, 130, 144), (128, 128), F32, E5M2),
        ((7, 48), (1, None), jnp.float16, E4M3),
        ((7, 9), (None, None), np.int32, E4M3),
        ((7, 9), (3, 10**12), F32, E4M3),
        ((0, 9), (None, 4), F32, E4M3),
    ],
)
def test_quantize(shape, block, dtype, target):
    x = normal(0, shape, dtype, scale=100)
    reference.assert_quantized(jp.quantize(x, block, target), x, block, target)


@pytest.mark.parametrize("target", [E4M3, E5M2])
def test_extreme_blocks(target):
    x = reference.extreme_rows()
    q = jp.quantize(x, (1, 128), target)
    reference.assert_quantized(q, x, (1, 128), target)
    back = np.asarray(q.dequantize())
    assert np.isfinite(q.scales).all()
    assert_array_equal(np.isnan(back), ~np.isfinite(x))
    assert not np.isinf(back).any()
    assert_array_equal(back[0], 0)
    assert_allclose(back[1], 1e-37, rtol=0.07)
    assert_allclose(back[2:4, 0], x[2:4, 0], rtol=1e-6)


def test_a_checkpoints_weights_with_edge_blocks():
    w, x = random_scaled(0, (576, 1152), (128, 128)), random_scaled(1, (3, 1152), (1, 128))
    assert w.scales.shape == (5, 9)
    assert_array_equal(w.dequantize()[120, :128], w.values[120, :128].astype(F32) * w.scales[0, 0])
    f = jax.jit(lambda x, w: jp.matmul(x, w.T, preferred_element_type=F32))
    assert_near(f(x, w), dequantized(x) @ dequantized(w).T)


@pytest.mark.parametrize(
    ("a_block", "b_block"), [((1, None), (None, 1)), ((None, None), (128, 1)), ((2, 32), (5, 7))]
)
def test_matmul_with_a_batch_and_an_epilogue(a_block, b_block):
    a, b = random_scaled(0, (2, 1, 5, 200), a_block, E5M2), random_scaled(1, (3, 200, 9), b_block)
    bias = normal(2, (9,), F32)
    result = jp.matmul(a, b, bias=bias, activation="relu", preferred_element_type=F32)
    assert_near(result, np.maximum(dequantized(a) @ dequantized(b) + bias, 0))


def test_the_result_has_the_arrays_dtype_or_bfloat16():
    w = random_scaled(0, (8, 8), (1, 128))
    for other, dtype in [(w, BF16), *((jnp.ones(8, x), x) for x in (BF16, jnp.float16, F32))]:
        assert jax.eval_shape(jp.matmul, other, w).dtype == dtype
    x = normal(1, (8,))
    assert_near(jp.matmul(w, x), dequantized(w) @ wide(x), 1e-2)


@pytest.mark.parametrize("scaled_lhs", [False, True])
def test_ragged_dot(scaled_lhs):
    lhs, rhs = random_scaled(0, (40, 144), (1, 128)), random_scaled(1, (3, 136, 144), (128, 128))
    sizes = np.array([7, 11, 0, 20])
    f = jax.jit(
        lambda x, w: jp.ragged_dot(x, w.mT, sizes, group_offset=1, preferred_element_type=F32)
    )
    expected = reference.ragged_dot(dequantized(lhs), dequantized(rhs).swapaxes(1, 2), sizes, 1)
    assert_near(f(lhs if scaled_lhs else lhs.dequantize(), rhs), expected)


def test_vmap_over_any_leaf():
    a, b = random_scaled(0, (3, 4, 16), (1, 128)), random_scaled(1, (16, 8), (128, 128))

    def f(scales):
        return jp.matmul(jp.Scaled(a.values[0], scales, a.block), b, preferred_element_type=F32)

    assert_near(jax.vmap(f)(a.scales), wide(a.values[0]) * a.scales @ dequantized(b))
    x = normal(2, (4, 3, 16))
    q = jax.vmap(lambda x: jp.quantize(x, (2, 8)), 1)(x)
    reference.assert_quantized(q, x.swapaxes(0, 1), (2, 8), E4M3)


def _layer(x, w):
    return jp.matmul(x, w.T, activation="silu", preferred_element_type=F32)


def _together(x, w):
    return _layer(jp.quantize(x, (1, 128)), jp.quantize(w, (128, 128)))


def _apart(x, w):
    """Only a loop's body uses the quantized arrays."""
    stacked = jp.quantize(x[None], (1, 128)), jp.quantize(w[None], (128, 128))
    return jax.lax.map(lambda operands: _layer(*operands), stacked)[0]


@pytest.mark.parametrize("f", [_together, jax.jit(_together), _apart])
def test_the_derivative_goes_straight_through(f):
    """The cotangent is far too small for FP8."""
    x, w = normal(0, (4, 16), F32), normal(1, (8, 16), F32)
    cotangent = normal(2, (4, 8), F32, scale=1e-12)
    rounded = jp.quantize(x, (1, 128)).dequantize(), jp.quantize(w, (128, 128)).dequantize()
    expected = reference.value_and_cotangents(
        lambda x, w: jax.nn.silu(x @ w.T), cotangent, *rounded
    )
    for actual, wanted in zip(
        reference.value_and_cotangents(f, cotangent, x, w), expected, strict=True
    ):
        assert_near(actual, wanted, 2 * TOLERANCE)


def test_the_backward_pass_keeps_no_dequantised_weights():
    def residuals(x, w):
        return jax.tree.leaves(jax.vjp(lambda x: jp.matmul(x, w.T), x)[1])

    kept = jax.eval_shape(residuals, normal(0, (4, 256)), random_scaled(1, (128, 256), (128, 128)))
    assert 128 * 256 <= sum(x.size * x.dtype.itemsize for x in kept) < 1.1 * 128 * 256


def test_other_derivatives():
    x, sizes = normal(0, (6, 16), F32), np.array([2, 3])
    w = random_scaled(1, (2, 16, 8), (8, 8))

    def round_trip(x):
        return jp.quantize(x, (1, 4)).dequantize()

    with jax.debug_nans(True):
        assert_array_equal(jax.jvp(round_trip, (x,), (1e-20 * x,))[1], 1e-20 * x)
    second = jax.jit(jax.hessian(lambda x: (round_trip(x) ** 2).sum()))(x[:1])
    assert_array_equal(second.reshape(16, 16), 2 * np.eye(16))

    def loss(x, scales, prepare):
        return jnp.sin(jp.ragged_dot(x, prepare(jp.Scaled(w.values, scales, w.block)), sizes)).sum()

    gradient = jax.jit(jax.grad(loss, (0, 1)), static_argnums=2)
    ours, plain = (gradient(x, w.scales, f) for f in (lambda w: w, jp.Scaled.dequantize))
    for actual, wanted in zip(ours, plain, strict=True):
        assert_near(actual, wanted, 10 * TOLERANCE)


def test_a_gradient_that_would_pass_through_fp8_is_refused():
    x = normal(0, (4, 16), F32)
    jitted = jax.jit(lambda x: jp.quantize(x, (1, 128)))
    assert len(jax.tree.leaves(jitted(x))) == 2
    for f in (
        lambda x: jitted(x).dequantize(),
        lambda x: jp.quantize(x, (1, 8)).values.astype(F32),
    ):
        with pytest.raises(TypeError, match="same jitted function or loop body"):
            jax.eval_shape(jax.grad(lambda x, f=f: f(x).sum()), x)
    stopped = jax.grad(lambda x: (x * jax.lax.stop_gradient(jitted(x)).dequantize()).sum())
    assert_array_equal(stopped(x), jitted(x).dequantize())


def _mesh(kind):
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    return jax.make_mesh((2,), ("x",), (kind,), devices=jax.devices()[:2])


def test_a_shard_that_cuts_a_block_is_refused():
    specs = {"in_specs": (jp.Scaled(P("x"), P("x"), (128, 128)),), "out_specs": P("x")}
    f = jax.jit(
        jax.shard_map(lambda w: jp.matmul(w, jnp.ones(16)), mesh=_mesh(AxisType.Auto), **specs)
    )
    w = random_scaled(0, (512, 16), (128, 128))
    assert_near(f(w), dequantized(w).sum(1))
    # Each half of 448 rows has two blocks, as it has two scales, but not the same ones.
    with pytest.raises(ValueError, match="cuts a block"):
        f(random_scaled(0, (448, 16), (128, 128)))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_rows(kind):
    x, w = normal(0, (8, 16), F32), normal(1, (8, 16), F32)
    expected = reference.value_and_cotangents(_together, x[:, :8], x, w)
    with jax.set_mesh(mesh := _mesh(kind)):
        cotangent, x = jax.device_put((x[:, :8], x), NamedSharding(mesh, P("x")))
        results = reference.value_and_cotangents(_together, cotangent, x, jnp.asarray(w))
    assert results[0].sharding.spec[0] == "x"
    for actual, wanted in zip(results, expected, strict=True):
        assert_near(actual, wanted)


def test_export_and_pickle():
    w = pickle.loads(pickle.dumps(random_scaled(0, (136, 16), (128, 128))))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, 16"), F32)
    exported = jp.export(lambda x, w: _layer(jp.quantize(x, (2, 128)), w), spec, w)
    x = normal(1, (5, 16), F32)
    sums = dequantized(jp.quantize(x, (2, 128))) @ dequantized(w).T
    result = jax.export.deserialize(exported.serialize()).call(x, w)
    assert_near(result, reference.ACTIVATIONS["silu"](sums))


VALUES, SCALES = np.ones((4, 8), E4M3), np.ones((4, 1), F32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jp.Scaled(SCALES, SCALES, (1, 8)), TypeError, "values must be float8_e4m3fn"),
        (lambda: jp.Scaled(VALUES, VALUES, (1, 1)), TypeError, "scales must be float32"),
        (lambda: jp.Scaled(VALUES, SCALES, (1, 4)), ValueError, r"scales of shape \(4, 2\)"),
        (lambda: jp.Scaled(VALUES[0], SCALES[0], (1, 8)), ValueError, "at least 2 axes"),
        (lambda: jp.quantize(SCALES, 128), TypeError, "block must be a sequence"),
        (lambda: jp.quantize(SCALES, (0, 1)), ValueError, "two positive integers"),
        (lambda: jp.quantize(SCALES, (1, 1), BF16), TypeError, "dtype must be float8_e4m3fn"),
        (lambda: jp.quantize(SCALES * 1j, (1, 1)), TypeError, "x must be real"),
        (lambda: jp.quantize(SCALES[0], (1, 1)), ValueError, "at least 2 axes"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
