"""Inputs on which multiplying coefficients together goes wrong, but the loop does not."""

import functools

import jax
import numpy as np
import pytest

import jaxplug as jp
from tests.ops.recurrence.reference import (
    assert_close,
    in_double,
    inputs,
    loop,
    on_cpu,
    with_gradients,
)
from tests.ops.test_old_gpu import as_on_a_t4


def growth_over_a_zero_state(a, b):
    a[:-9] = 2
    b[-9:] = 1
    return 0.0


def growth_of_a_tiny_state(a, b):
    at = len(a) // 2
    a[at : at + 200] = 2
    return 2.0**-100


def decay_of_a_huge_state_and_regrowth(a, b):
    a[5:205] = 0.5
    a[-205:-5] = 2
    return 2.0**100


def an_unstable_fixed_point(a, b):
    a[:] = 2
    b[:] = -1
    return 1.0


def overflow_that_later_decay_cannot_undo(a, b):
    a[1:3] = 2.0**100
    a[3:5] = 2.0**-100
    return 1.0


def underflow_that_later_growth_cannot_undo(a, b):
    a[1:3] = 2.0**-100
    a[3:5] = 2.0**100
    return 1.0


def an_infinite_state_under_decay(a, b):
    a[:] = -(2.0**-40)  # No power of it is subnormal, which only the CPU would flush.
    return np.inf


def an_infinite_coefficient(a, b):
    a[40] = np.inf
    return 1.0


def a_nan_that_spreads_one_way(a, b):
    b[len(b) // 2] = np.nan
    return 1.0


def resets_and_sign_changes(a, b):
    a[::3] = -1
    a[::101] = 0
    b[::7] = 3
    return 5.0


def a_nan_that_outlives_resets(a, b):
    a[::101] = 0
    b[len(b) // 3] = np.nan
    return 1.0


def resets_in_the_first_half(a, b):
    a[: len(a) // 2 : 101] = 0
    b[::7] = 3
    return 5.0


def large_terms_that_cancel(a, b):
    b[10], b[300] = 2.0**60, -(2.0**60)
    return 0.0


CASES = [
    growth_over_a_zero_state,
    growth_of_a_tiny_state,
    decay_of_a_huge_state_and_regrowth,
    an_unstable_fixed_point,
    overflow_that_later_decay_cannot_undo,
    underflow_that_later_growth_cannot_undo,
    an_infinite_state_under_decay,
    an_infinite_coefficient,
    a_nan_that_spreads_one_way,
    resets_and_sign_changes,
    a_nan_that_outlives_resets,
    resets_in_the_first_half,
    large_terms_that_cancel,
]

# One block for a sequence, many blocks for a contiguous one, and many for strided ones.
LAYOUTS = [((3, 1000), 1), ((2, 50_000), 1), ((20_000, 5), 0)]


@functools.cache
def both(axis, reverse):
    return [
        jax.jit(with_gradients(recurrence, axis=axis, reverse=reverse))
        for recurrence in (jp.linear_recurrence, loop)
    ]


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_results_are_exactly_those_of_the_loop(case, reverse, shape, axis):
    """Each case is exact in binary, and is put in one sequence beside harmless ones."""
    a, b = np.ones(shape, np.float32), np.zeros(shape, np.float32)
    initial = np.ones(shape[1 - axis], np.float32)
    order = slice(None, None, -1 if reverse else 1)
    initial[1] = case(*(np.moveaxis(x, axis, 0)[order, 1] for x in (a, b)))
    cotangent = np.zeros(shape, np.float32)
    np.moveaxis(cotangent, axis, 0)[order][[20, -1]] = 1

    ours, reference = both(axis, reverse)
    expected = on_cpu(reference, a, b, initial, cotangent)
    actual = ours(a, b, initial, cotangent)
    for result, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=np.finfo(np.float32).tiny)


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_random_coefficients_on_both_sides_of_one(shape, axis):
    rng = np.random.default_rng(0)
    a = rng.uniform(0, 2.2, shape).astype(np.float32)
    b = rng.uniform(0, 1, shape).astype(np.float32)
    expected = on_cpu(lambda a, b: loop(a, b, axis), a, b)
    np.testing.assert_allclose(jp.linear_recurrence(a, b, axis), expected, rtol=1e-5)


def test_a_gpu_too_old_for_our_kernels_gives_the_loops_results_too():
    f = with_gradients(jp.linear_recurrence, axis=1, reverse=True)
    reference = with_gradients(loop, axis=1, reverse=True)
    ordinary, unstable = inputs((2, 12), 1), inputs((2, 12), 1)
    unstable[0][:], unstable[1][:], unstable[2][:] = 2.0**40, 0, 0
    results = as_on_a_t4(lambda *cases: (f(*cases[0]), f(*cases[1])[0]), ordinary, unstable)
    assert_close(results[0], in_double(reference, *ordinary))
    np.testing.assert_array_equal(results[1], 0)
