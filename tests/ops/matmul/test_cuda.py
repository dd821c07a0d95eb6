"""The Hopper kernels at sizes that reach every tiling, and their handlers' own checks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from jaxplug._ops.matmul import primitives
from tests.ops.matmul import reference
from tests.ops.matmul.reference import E4M3, E5M2, dequantized, integers, whole_scaled

pytestmark = [pytest.mark.gpu, pytest.mark.hopper]

BF16, F32 = jnp.bfloat16, jnp.float32


def assert_exact(actual, expected):
    np.testing.assert_array_equal(
        np.asarray(actual, F32), expected.astype(actual.dtype).astype(F32)
    )


@pytest.mark.parametrize("dtype", [BF16, F32])
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (2048, 2048, 512),
        (4000, 4104, 200),  # several tiles a block, with edges
        (2816, 1152, 1024),
        (1408, 1536, 1024),
        (5000, 3000, 8),  # fewer steps than there are boxes to store
        (128, 8192, 1024),
        (1, 4096, 2048),
        (40000, 8, 64),
        (200, 136, 30000),  # these three have split sums that a second kernel merges
        (512, 512, 8192),
        (129, 72, 65536),
        (384, 4096, 1024),
        (2176, 4096, 1024),  # a cluster with a block beyond the last row
        (16, 8192, 4096),  # these two stream their large operand past L2
        (8192, 64, 4096),
        (1792, 1792, 264),  # these three have tiles narrower than their kernels
        (2560, 2560, 520),
        (5000, 264, 512),
        (50, 1000, 5000),
        (512, 512, 512),  # from here on each block has a single tile
        (768, 768, 768),
        (1536, 1536, 264),
        (1000, 1000, 1000),  # rows that straddle cache lines, which clusters share
        (136, 592, 7552),  # a split sum
        (384, 1536, 2048),
        (90, 4096, 4096),
        (128, 4096, 4096),
    ],
)
def test_dense_product_and_gradients(m, n, k, dtype):
    a, b, bias, cotangent = (integers(i, s) for i, s in enumerate([(m, k), (k, n), n, (m, n)]))
    results = reference.value_and_cotangents(
        lambda a, b: jp.matmul(a, b, bias=bias, preferred_element_type=dtype),
        *(cotangent.astype(dtype), a, b),
    )
    a, b, bias, cotangent = (x.astype(F32) for x in (a, b, bias, cotangent))
    for actual, expected in zip(
        results, (a @ b + bias, cotangent @ b.T, a.T @ cotangent), strict=True
    ):
        assert_exact(actual, expected)


@pytest.mark.parametrize(
    ("dtype", "activation"), [(BF16, "relu"), (jnp.float16, "relu"), (jnp.float16, None)]
)
@pytest.mark.parametrize(
    ("m", "n", "k"), [(2048, 2048, 512), (4000, 4104, 1096), (24, 520, 8192), (904, 712, 264)]
)
def test_other_epilogues(m, n, k, dtype, activation):
    a, b, bias = (integers(i, shape, dtype) for i, shape in enumerate([(m, k), (k, n), n]))
    expected = a.astype(F32) @ b.astype(F32) + bias.astype(F32)
    result = jp.matmul(a, b, bias=bias, activation=activation)
    assert_exact(result, np.maximum(expected, 0) if activation else expected)


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes(seed):
    rng = np.random.default_rng(seed)
    batch, (m, n, k) = (
        rng.choice([1, 1, 3]),
        (2 ** rng.uniform((0, 6, 3), (11, 12, 11))).astype(int),
    )
    swaps, dtype = rng.random(2) < 0.4, [BF16, F32][seed % 2]
    a, b, bias = integers(0, (batch, m, k)), integers(1, (batch, k, n)), integers(2, n)

    def as_stored(*factors):
        return (x.mT if swap else x for x, swap in zip(factors, swaps, strict=True))

    f = jax.jit(lambda *x: jp.matmul(*as_stored(*x), bias=bias, preferred_element_type=dtype))
    assert_exact(f(*as_stored(a, b)), a.astype(F32) @ b.astype(F32) + bias.astype(F32))


@pytest.mark.parametrize(("m", "groups"), [(12000, 3), (12000, 40), (3000, 200)])
def test_grouped_product_and_gradients_repeat(m, groups):
    """The same buffers with new sizes: a stale descriptor would cut a group at its old edge."""
    lhs, rhs = integers(0, (m, 136)), integers(1, (groups, 136, 512))
    cotangent = integers(2, (m, 512))
    on_device = jax.device_put((cotangent, lhs, rhs))

    @jax.jit
    def f(sizes, *arrays):
        return reference.value_and_cotangents(lambda x, w: jp.ragged_dot(x, w, sizes), *arrays)

    for seed in range(2):
        rng = np.random.default_rng(seed)
        sizes = rng.multinomial(m - 300, rng.dirichlet(np.ones(groups)))
        gradients = reference.ragged_dot_gradients(lhs, rhs, sizes, cotangent)
        expected = reference.ragged_dot(lhs, rhs, sizes), *gradients
        for actual, wanted in zip(f(sizes, *on_device), expected, strict=True):
            assert_exact(actual, wanted)


def test_grouped_products_in_a_graph():
    x, shifts = integers(0, (3000, 64)), np.stack([np.roll(np.eye(64), i, 1) for i in range(5)])
    sizes = np.random.default_rng(0).multinomial(3000, np.ones(5) / 5, (3, 6))

    def step(x, sizes):
        for row in sizes:
            x = jp.ragged_dot(x, shifts.astype(BF16), row)
        return x, None

    expected = x
    for row in sizes.reshape(-1, 5):
        expected = reference.ragged_dot(expected, shifts, row)
    f = jax.jit(lambda x, sizes: jax.lax.scan(step, x, sizes)[0])
    for _ in range(10):
        assert_exact(f(x, sizes), expected)


@pytest.mark.parametrize("dtype", [BF16, F32])
@pytest.mark.parametrize(("m", "n", "k"), [(2500, 3000, 24), (16, 16, 2048)])
def test_accumulating_beside_a_collective(m, n, k, dtype):
    a, b, addend = integers(0, (m, k)), integers(1, (k, n)), integers(2, (m, n), dtype)
    f = jax.jit(lambda a, b, c: (primitives.dense(a, b, addend=c, dtype=dtype, overlapped=True), c))
    result, kept = f(a, b, addend)
    reference.assert_close(result, a.astype(F32) @ b.astype(F32) + addend.astype(F32))
    assert_exact(kept, addend)


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        (((2100, 1168), (1, 128)), ((4104, 1168), (128, 128)), BF16),
        (((2, 700, 400), (1, None), E5M2), ((2999, 400), (1, None)), jnp.float16),
        (((3000, 250), (None, None)), ((2, 1000, 250), (None, None), E5M2), F32),
        (((1000, 528), (128, 128), E5M2), ((3000, 528), (1, 128), E5M2), F32),
        (((5, 7168), (1, 128)), ((576, 7168), (128, 128)), BF16),
    ],
)
def test_scaled_product(a, b, dtype):
    a, b = whole_scaled(0, *a), whole_scaled(1, *b)
    bias = integers(2, b.shape[-2])
    f = jax.jit(lambda a, b: jp.matmul(a, b.mT, bias=bias, preferred_element_type=dtype))
    assert_exact(f(a, b), dequantized(a) @ dequantized(b).mT + bias.astype(F32))


@pytest.mark.parametrize(
    ("shape", "dtype", "b"),
    [
        ((1, 7168), BF16, ((2112, 7168), (128, 128))),
        ((3, 9, 1000), jnp.float16, ((1001, 1000), (1, 128), E5M2)),
        ((2, 100, 4096), BF16, ((2, 576, 4096), (1, None))),
    ],
)
def test_few_rows_and_scaled_weights(shape, dtype, b):
    a, b = integers(0, shape, dtype), whole_scaled(1, *b)
    assert_exact(jax.jit(lambda a, b: jp.matmul(a, b.mT))(a, b), a.astype(F32) @ dequantized(b).mT)


def test_scaled_groups():
    lhs, rhs = whole_scaled(0, (9000, 400), (1, 128)), whole_scaled(1, (40, 400, 520), (128, 128))
    sizes = np.random.default_rng(0).integers(0, 400, 40)
    expected = reference.ragged_dot(dequantized(lhs), dequantized(rhs), sizes)
    assert_exact(jp.ragged_dot(lhs, rhs, sizes), expected)


@pytest.mark.parametrize("k", [128, 65536])
@pytest.mark.parametrize(("sign", "bound"), [(np.positive, 3e-4), (np.abs, 1e-3)])
def test_a_long_scaled_sum_loses_no_more_than_a_short_one(k, sign, bound):
    a, b = (jp.quantize(sign(reference.normal(i, (128, k))), (None, None)) for i in range(2))
    result = jp.matmul(a, b.T, preferred_element_type=F32)
    expected = dequantized(a) @ dequantized(b).T
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    assert error < bound


def test_nan_reaches_only_its_own_row_and_column_of_a_scaled_product():
    a, b = reference.normal(0, (200, 256), F32), reference.normal(1, (264, 256), F32)
    a[3, 130], a[5], b[140, 7] = np.inf, 0, np.nan
    result = np.asarray(jp.matmul(jp.quantize(a, (1, 128)), jp.quantize(b, (128, 128)).T), F32)
    expected = (np.arange(200) == 3)[:, None] | (np.arange(264) == 140)
    np.testing.assert_array_equal(np.isnan(result), expected)
    np.testing.assert_array_equal(result[5, :140], 0)


@pytest.mark.parametrize("block", [(1, 128), (128, 128), (1, None), (1, 8), (24, 40)])
def test_quantize(block):
    x = reference.normal(0, (3, 300, 2008))
    reference.assert_quantized(jp.quantize(x, block), x, block, E4M3)


def test_operands_that_are_slices():
    """XLA passes these as offsets into the whole array."""
    a, b = integers(0, (3, 64, 64)), integers(1, (3, 64, 72))
    result = jax.jit(lambda a, b: jp.matmul(a[1, 3:], b[2], bias=b[0, 5]))(a, b)
    a, b = a.astype(F32), b.astype(F32)
    assert_exact(result, a[1, 3:] @ b[2] + b[0, 5])


def test_results_beyond_32_bits_of_bytes():
    a, b = integers(0, (66000, 8)), integers(1, (8, 16384))
    last_rows = jax.jit(lambda a, b: jp.matmul(a, b, preferred_element_type=F32)[-500:])(a, b)
    assert_exact(last_rows, a[-500:].astype(F32) @ b.astype(F32))


def test_an_exported_product_of_any_size():
    m, k = jax.export.symbolic_shape("m, k")
    specs = [jax.ShapeDtypeStruct(shape, BF16) for shape in ((m, k), (2, k, 24))]

    def f(a, b):
        return jp.matmul(a, b[0]), jp.ragged_dot(a, b, np.array([3, 1000]))

    exported = jax.export.deserialize(jp.export(f, *specs, arch="sm_90a").serialize())
    for rows, inner in ((5, 13), (300, 1024)):
        a, b = integers(0, (rows, inner)), integers(1, (2, inner, 24))
        product, grouped = exported.call(a, b)
        assert_exact(product, a.astype(F32) @ b[0].astype(F32))
        assert_exact(grouped, reference.ragged_dot(a, b, [3, 1000]))


def ones(*shape, dtype=BF16):
    return np.ones(shape, dtype)


GROUPS = {
    "sizes": ones(2, dtype=np.int32),
    "offset": np.int32(0),
    "scratch": ones(16384, dtype="u1"),
}
CALLS = {
    "matmul": {"a": ones(4, 8), "b": ones(8, 16), "result": ones(4, 16), "scratch": ones(0)}
    | dict.fromkeys(("transpose_a", "transpose_b", "has_bias", "has_addend", "overlapped"), False)
    | {"activation": "none"},
    "ragged_dot": {"lhs": ones(4, 8), "rhs": ones(2, 8, 16), "result": ones(4, 16), **GROUPS}
    | {"transpose_rhs": False},
    "ragged_dot_grad": {"lhs": ones(4, 8), "rhs": ones(4, 16), "result": ones(2, 8, 16), **GROUPS},
    "scaled_matmul": {
        "a": ones(4, 256, dtype=E4M3),
        "a_scales": ones(4, 2, dtype=F32),
        "b": ones(8, 256, dtype=E5M2),
        "b_scales": ones(1, 2, dtype=F32),
        "result": ones(4, 8),
        "scratch": ones(0),
        "activation": "none",
        "a_block_lines": 1,
    }
    | dict.fromkeys(("a_block_depth", "b_block_lines", "b_block_depth"), 128)
    | dict.fromkeys(("transpose_a_scales", "transpose_b_scales", "has_bias"), False),
    "quantize": {"x": ones(4, 16), "result": ones(4, 16, dtype=E4M3), "scratch": ones(0)}
    | {"result_scales": ones(4, 2, dtype=F32), "block_rows": 1, "block_columns": 8},
}


def call_raw(target, **changes):
    given = CALLS[target] | changes
    names = [name for name in ("result", "result_scales", "scratch") if name in given]
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in map(given.pop, names)]
    attributes = {name: x for name, x in given.items() if isinstance(x, int | str)}
    operands = [x for name, x in given.items() if name not in attributes]
    return np.asarray(jax.ffi.ffi_call(f"jaxplug_{target}_v1", results)(*operands, **attributes)[0])


def test_handlers_take_sums_of_no_terms():
    result = call_raw("matmul", a=ones(4, 0), b=ones(0, 16), bias=ones(16), has_bias=True)
    assert_exact(result, ones(4, 16))
    assert_exact(call_raw("ragged_dot", rhs=ones(0, 8, 16)), np.zeros((4, 16)))
    assert_exact(call_raw("ragged_dot_grad", lhs=ones(0, 8), rhs=ones(0, 16)), np.zeros((2, 8, 16)))


def test_the_least_scratch_is_enough():
    result = call_raw("ragged_dot", lhs=ones(9000, 8), result=ones(9000, 16))
    assert_exact(result, np.where(np.arange(9000)[:, None] < 2, 8, np.zeros(16)))


@pytest.mark.parametrize(
    ("target", "changes", "message"),
    [
        ("matmul", {"a": ones(4, 8, dtype=F32)}, "a must be bfloat16 or float16"),
        ("matmul", {"b": ones(8, 16, dtype=np.float16)}, "b must have the dtype of a"),
        ("matmul", {"result": ones(4, 16, dtype=np.int32)}, "the result must be float32 or"),
        ("matmul", {"result": ones(16)}, "the result must have 2 to 6 axes"),
        ("matmul", {"a": ones(1, 4, 8)}, "a must have 2 axes"),
        ("matmul", {"a": ones(4, 7)}, "must be a multiple of 8, not 7"),
        ("matmul", {"b": ones(16, 16)}, r"b must end in \(8, 16\)"),
        ("matmul", {"result": ones(5, 16)}, r"the result must end in \(4, 16\)"),
        ("matmul", {"has_bias": True}, "call for 3 operands, not 2"),
        ("matmul", {"bias": ones(8), "has_bias": True}, r"bias must end in \(16\)"),
        ("matmul", {"addend": ones(3, 16), "has_addend": True}, "the addend must have the shape"),
        ("matmul", {"activation": "tanh"}, "activation must be none, relu"),
        (
            "matmul",
            {"a": ones(0, 4, 8), "b": ones(1, 8, 16), "result": ones(2, 4, 16)},
            "a has an empty batch axis",
        ),
        ("ragged_dot", {"sizes": ones(2, dtype=F32)}, "group_sizes must be int32"),
        ("ragged_dot", {"offset": ones(1, dtype=np.int32)}, "group_offset must have 0 axes"),
        ("ragged_dot", {"transpose_rhs": True}, r"rhs must end in \(2, 8, 8\)"),
        ("ragged_dot", {"scratch": ones(100, dtype="u1")}, "at least 16384 bytes, not 100"),
        ("ragged_dot_grad", {"rhs": ones(5, 16)}, r"rhs must end in \(4, 16\)"),
        ("ragged_dot_grad", {"result": ones(2, 8, 8)}, r"the result must end in \(2, 8, 16\)"),
        ("scaled_matmul", {"b": ones(8, 256)}, "b must be e4m3 or e5m2"),
        ("scaled_matmul", {"a": ones(4, 8, dtype=E4M3)}, "must be a multiple of 16, not 8"),
        ("scaled_matmul", {"a": ones(4, 256)}, "a_scales must be empty"),
        ("scaled_matmul", {"a_block_lines": 2}, r"a_scales must be float32, of shape \(2, 2\)"),
        ("scaled_matmul", {"a_block_depth": 64}, "0 or a power of two from 128"),
        ("scaled_matmul", {"a_block_lines": -1}, "0 or a power of two from 1"),
        ("scaled_matmul", {"b_block_lines": 8}, "1 column or at least 128"),
        ("scaled_matmul", {"b_block_lines": 1, "b_scales": ones(8, 2, dtype=F32)}, "be transposed"),
        ("quantize", {"x": ones(4, 16, dtype=np.int32)}, "x must be bfloat16"),
        ("quantize", {"result": ones(4, 8, dtype=E4M3)}, "values must be FP8, and have the shape"),
        ("quantize", {"block_rows": 2}, r"scales must be float32, of shape \(2, 2\)"),
        ("quantize", {"block_rows": 2**62}, "a block must hold 1 to 32768 values"),
        ("quantize", {"block_columns": 12}, "must be multiples of 8"),
    ],
)
def test_handlers_check_their_arguments(target, changes, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        call_raw(target, **changes)
