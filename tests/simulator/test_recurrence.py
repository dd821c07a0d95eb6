"""The recurrence's GPU kernels in the simulator, whose GPU has three multiprocessors.

tests/native/cuda_recurrence_test.cc holds that these shapes get the schedules that they are for.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from tests.kernel import sources
from tests.ops.recurrence import test_extremes as extremes
from tests.ops.recurrence.reference import (
    assert_close_in_types,
    in_double,
    loop,
    on_cpu,
    typed_inputs,
    with_gradients,
)
from tests.simulator.gpu import on_simulated_gpu

pytestmark = sources.needs_compiler

BF16, F16, F32 = jnp.bfloat16, np.float16, np.float32
KERNELS = [
    f"recurrence_{name}"
    for name in ["f16", "bf16", "f32", "f64", "c64", "c128", "mixed", "pipelined"]
]


def run(f, *args):
    return jax.tree.map(np.asarray, on_simulated_gpu(f, *args, kernels=KERNELS)(*args))


@pytest.mark.parametrize(
    ("shape", "types", "a_shape", "reverse"),
    [
        # Predicted, with each way to find `a`, and lengths that are not whole vectors.
        ((2, 1200, 3), F32, (1, 1200, 3), False),
        ((5, 601, 1), np.float64, (5, 1, 1), True),
        ((5, 1101, 1), BF16, None, False),
        ((9, 531, 1), F32, (1, 531, 1), True),
        ((9, 531, 1), (F32, BF16, BF16), None, True),
        ((1, 300, 22), np.complex64, None, False),
        ((1, 100, 12), (BF16, F16, F32), (1, 100, 1), False),
        ((40, 1061, 1), F32, None, False),  # Blocks of fewer threads.
        ((170, 571, 1), F16, None, True),
        # Chained.
        ((1, 17000, 1), F32, None, True),
        ((3, 16403, 1), (F32, F16, F32), None, False),
        ((1, 4200, 3), F32, (1, 4200, 1), False),
        ((2, 4101, 1), np.complex128, None, False),
        ((1, 1100, 24), (F32, BF16, BF16), None, True),
        # Relayed, from one warp wide to eight.
        ((1, 300, 100), F32, None, True),
        ((70, 63, 1), np.complex64, None, False),
        ((130, 45, 1), F32, None, True),
        ((300, 9, 1), F16, None, False),
        ((1, 40, 72), F16, (72,), True),
        # Pipelined, with rows of any alignment.
        ((1, 520, 384), BF16, None, False),
        ((3, 273, 61), (F32, BF16, BF16), (1, 273, 61), True),
        ((1, 256, 381), (F16, F32, F16), (381,), False),
        ((1, 225, 191), F32, None, False),
    ],
)
def test_results_and_gradients(x64, shape, types, a_shape, reverse):
    types = types if isinstance(types, tuple) else (types,) * 3
    args = typed_inputs(shape, 1, types, a_shape=a_shape, a_range=(0.8, 1.0))
    options = {"axis": 1, "reverse": reverse}
    f = with_gradients(jp.linear_recurrence, preferred_element_type=types[2], **options)
    assert_close_in_types(run(f, *args), in_double(with_gradients(loop, **options), *args), types)


def chained(a, b, reverse=False):
    """The states of one group of sequences that blocks share, and whether they needed repair."""

    def f(a, b):
        types = jax.ShapeDtypeStruct(b.shape, b.dtype), jax.ShapeDtypeStruct((2**16,), np.uint32)
        attributes = {"axis": np.int64(0), "memory_axis": np.int64(0), "reverse": reverse}
        h, scratch = jax.ffi.ffi_call("jaxplug_recurrence_v1", types)(a, b, b[:0], **attributes)
        return h, scratch[:2]

    h, (blocks, mispredicted) = run(f, a, b)
    assert 2 < blocks < 100
    with np.errstate(all="ignore"):
        expected = in_double(lambda a, b: loop(a, b, reverse=reverse), a, b).astype(b.dtype)
    np.testing.assert_array_equal(h.astype(float), expected.astype(float))
    return bool(mispredicted)


TILE = 512  # The steps in a tile of 32 bfloat16 sequences. A node of the tree has 8 children.


def running_sum(tiles):
    """Sums of small integers are exact, and are never forgotten."""
    b = np.random.default_rng(0).integers(-2, 3, (TILE * tiles + 3, 32)).astype(BF16)
    return np.ones_like(b), b


def test_three_levels_of_look_back_need_no_repair():
    assert not chained(*running_sum(74), reverse=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_tiles_that_forget_mix_with_those_that_do_not(reverse):
    a, b = running_sum(24)
    a[TILE * np.array([0, 1, 4, 6, 7, 8, 9, 10, 14, 15, 16, 21, 22]) + 100] = 0
    a[TILE * np.array([2, 17, 18]) + 100, :5] = 0
    assert not chained(a, b, reverse)


def test_a_nan_outlives_tiles_that_forget():
    a, b = running_sum(5)
    a[100::TILE], b[TILE, 0] = 0, np.nan
    assert chained(a, b)


def test_a_misprediction_is_repaired():
    a, b = np.full((2, 3 * TILE, 32), [[[2]], [[-1]]], BF16)
    b[0] = 1
    assert chained(a, b)


def test_growth_over_a_zero_state_needs_no_repair():
    assert not chained(*np.full((2, 3 * TILE, 32), [[[2]], [[0]]], BF16))


@pytest.mark.parametrize("shape", [(13, 1001, 1), (1, 1100, 13)])
def test_products_that_go_wrong_where_the_loop_does_not(shape):
    """One case in each sequence, within a block and across blocks."""
    a, b, cotangent = np.full((3, 13, shape[1]), [[[1]], [[0]], [[0]]], F32)
    initial = F32([case(*rows) for case, *rows in zip(extremes.CASES, a, b, strict=True)])
    cotangent[:, [20, -1]] = 1
    a, b, cotangent = (x if shape[2] == 1 else x.T[None] for x in (a, b, cotangent))
    args = a.reshape(shape), b.reshape(shape), initial.reshape(shape[::2]), cotangent.reshape(shape)
    ours = run(with_gradients(jp.linear_recurrence, axis=1), *args)
    expected = on_cpu(with_gradients(loop, axis=1), *args)
    for result, wanted in zip(ours, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=np.finfo(F32).tiny)
