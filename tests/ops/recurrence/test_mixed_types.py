"""Operands and results that each have their own type, with no converted copies."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from tests.ops.recurrence.reference import (
    assert_close,
    assert_close_in_types,
    in_double,
    loop,
    typed_inputs,
    with_gradients,
)

BF16, F16, F32 = jnp.bfloat16, np.float16, np.float32
MODEL = F32, BF16, BF16  # The types of a, b and h that models use.
in_bfloat16 = functools.partial(jp.linear_recurrence, preferred_element_type=BF16)


def check(shape, axis, types, reverse=False, **input_options):
    args = typed_inputs(shape, axis, types, **input_options)
    options = {"axis": axis, "reverse": reverse}
    f = with_gradients(jp.linear_recurrence, preferred_element_type=types[2], **options)
    assert_close_in_types(
        jax.jit(f)(*args), in_double(with_gradients(loop, **options), *args), types
    )


@pytest.mark.parametrize(
    "types", [MODEL, (F32, F16, F32), (F32, F32, F16), (BF16, BF16, F32), (F16, BF16, BF16)]
)
@pytest.mark.parametrize(
    ("shape", "axis", "reverse"), [((2, 70, 19), 1, False), ((11, 67), 1, True)]
)
def test_results_and_gradients(types, shape, axis, reverse):
    check(shape, axis, types, reverse)


@pytest.mark.parametrize("a_shape", [(18,), (3, 40, 1)])
def test_shared_coefficients(a_shape):
    check((3, 40, 18), 1, MODEL, a_shape=a_shape)


@pytest.mark.gpu
@pytest.mark.parametrize("types", [MODEL, (BF16,) * 3, (F32,) * 3, (F16, F32, F16)])
@pytest.mark.parametrize(
    ("shape", "a_shape"),
    [
        ((8, 520, 1024), None),
        ((9, 97, 1001), (1, 97, 1001)),
        ((200, 64, 60), (60,)),
        ((700, 2049, 1), None),
        ((5000, 101, 1), (1, 101, 1)),
        ((3, 100_003, 1), None),
        ((1, 20_000, 48), None),
    ],
)
def test_sizes_that_fill_a_gpu(types, shape, a_shape):
    check(shape, 1, types, reverse=shape[0] % 2 == 1, a_shape=a_shape, a_range=(0.9, 1.0))


def test_a_slow_decay_survives_and_states_are_rounded_once():
    a, b = np.full(4096, 0.999, F32), np.ones(4096, BF16)
    h = in_bfloat16(a, b)
    assert h.dtype == BF16
    np.testing.assert_allclose(np.asarray(h, float), in_double(loop, a, b), rtol=2**-8)


def test_the_gradient_of_a_is_not_rounded_to_the_inputs_type():
    a, b, initial, cotangent = typed_inputs((50, 8), 0, (F32, BF16, F32))
    f = with_gradients(jp.linear_recurrence, preferred_element_type=F32)
    assert_close(
        f(a, b, initial, cotangent)[1], in_double(with_gradients(loop), a, b, initial, cotangent)[1]
    )


def test_slow_decays_get_the_gradients_that_float32_gives():
    """The gradient of a decay rate, as in an RG-LRU, is a sum with much cancellation."""
    rng = np.random.default_rng(0)
    gate, x, cotangent = rng.uniform(0.5, 1, (2, 2048, 16)), *rng.normal(size=(2, 2, 2048, 16))
    args = (
        -np.log(np.linspace(0.9, 0.999, 16, dtype=F32)),
        F32(gate),
        x.astype(BF16),
        cotangent.astype(BF16),
    )

    def gradient(recurrence, rate, gate, x, cotangent):
        def run(rate):
            a = jnp.exp(-gate * rate[None, None])
            return recurrence(a, (jnp.sqrt(1 - a * a) * x.astype(a.dtype)).astype(x.dtype), 1)

        return jax.vjp(run, rate)[1](cotangent)[0]

    def error(recurrence):
        result = jax.jit(functools.partial(gradient, recurrence))(*args)
        return np.linalg.norm(result - exact) / np.linalg.norm(exact)

    exact = in_double(functools.partial(gradient, loop), *args)
    assert error(in_bfloat16) < 2**-7
    assert error(lambda a, b, axis: in_bfloat16(a.astype(BF16), b, axis)) > 2**-3


def test_sharded_arrays_are_not_gathered():
    args = typed_inputs((2, 30, 8), 1, MODEL)
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:4], ("channel",))
    sharded = [
        jax.device_put(x, jax.NamedSharding(mesh, jax.P(*[None] * (x.ndim - 1), "channel")))
        for x in args
    ]
    compiled = jax.jit(with_gradients(in_bfloat16, axis=1)).lower(*sharded).compile()
    assert mesh.size > 1 and "all-gather" not in compiled.as_text()
    assert_close_in_types(compiled(*sharded), in_double(with_gradients(loop, axis=1), *args), MODEL)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_no_array_is_converted(platform):
    args = typed_inputs((4, 256, 64), 1, MODEL)
    f = with_gradients(in_bfloat16, axis=1)
    text = jp.export(f, *args, platforms=platform).mlir_module()
    assert text.count("@jaxplug_recurrence_mixed") == 2
    assert "stablehlo.convert" not in text


def test_a_shared_coefficient_takes_no_wide_copy_of_a_gradient():
    a, b, _, _ = typed_inputs((4, 256, 64), 1, MODEL, a_shape=(64,))
    gradient = jax.grad(lambda a, b: in_bfloat16(a, b, 1).sum().astype(F32), (0, 1))
    text = jax.jit(gradient).lower(a, b).as_text()
    (call,) = (line for line in text.splitlines() if "@jaxplug_recurrence_mixed_grad" in line)
    assert "4x256x64xf32" not in call


@pytest.mark.parametrize("a_shape", [(6, 2), (2,)])
def test_higher_derivatives_and_vmap(a_shape):
    """Small whole numbers keep every step exact."""
    rng = np.random.default_rng(0)
    a = rng.integers(-1, 2, a_shape).astype(F32)
    b, initial = rng.integers(-1, 2, (3, 6, 2)).astype(BF16), np.ones(2, F16)

    def derivatives(recurrence):
        def loss(a, b, initial):
            return recurrence(a, b, initial=initial).astype(F32).sum()

        pairs = itertools.product((jax.jacfwd, jax.jacrev), repeat=2)
        each = [outer(inner(loss, (0, 1, 2)), (0, 1, 2)) for outer, inner in pairs]
        return jax.vmap(lambda *args: [f(*args) for f in each], (None, 0, None))

    with jax.numpy_dtype_promotion("standard"):  # JAX's own Jacobians promote their arguments.
        ours = jax.jit(derivatives(in_bfloat16))(a, b, initial)
    expected = in_double(derivatives(loop), a, b, initial)
    for result, wanted in zip(*map(jax.tree.leaves, (ours, expected)), strict=True):
        np.testing.assert_array_equal(np.asarray(result, float), wanted)


def test_export_with_symbolic_sizes():
    args = typed_inputs((3, 50, 4), 1, MODEL)
    n, t = jax.export.symbolic_shape("n, t")
    shapes = (n, t, 4), (n, t, 4), (n, 4), (n, t, 4)
    specs = [jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(shapes, args, strict=True)]
    exported = jp.export(with_gradients(in_bfloat16, axis=1), *specs)
    assert_close_in_types(
        exported.call(*args), in_double(with_gradients(loop, axis=1), *args), MODEL
    )


@pytest.mark.parametrize(
    ("given", "preferred", "last"),
    [
        (F32, np.float64, 2**24 + 2),
        (np.float64, F32, 2**24 + 2),
        (F32, np.complex128, 2**24 + 2),
        (np.int32, np.float64, 2**24 + 2),
        (np.int32, BF16, 2**24),
    ],
)
def test_other_types_compute_in_the_wider_one(x64, given, preferred, last):
    h = jp.linear_recurrence(1, np.array([2**24, 1, 1], given), preferred_element_type=preferred)
    assert h.dtype == preferred and h[-1] == last


def test_by_default_the_result_has_the_promoted_type():
    with jax.numpy_dtype_promotion("standard"):
        (call,) = jp.explain(jp.linear_recurrence, jnp.ones(8), jnp.ones(8, BF16)).calls
        assert jp.linear_recurrence(jnp.ones(8), jnp.ones(8, BF16)).dtype == F32
    assert list(call.operands) == ["float32[8]", "bfloat16[8]"]


@pytest.mark.parametrize(
    ("b", "preferred", "message"),
    [
        (F32([1]), np.int32, "int32 cannot hold float32"),
        (np.complex64([1]), F32, "float32 cannot hold complex64"),
        (F32([1]), "wide", "preferred_element_type must be a dtype"),
    ],
)
def test_bad_result_types(b, preferred, message):
    with pytest.raises(TypeError, match=message):
        jp.linear_recurrence(0.5, b, preferred_element_type=preferred)
