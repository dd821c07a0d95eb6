"""Artifacts reach the handlers without our Python, so they take any window and check everything."""

import jax
import numpy as np
import pytest

import jaxplug  # noqa: F401  (registers the targets)
from tests.ops.convolve.targets import BACKWARD, REAL, random_call


@pytest.mark.parametrize("target", [REAL, BACKWARD])
def test_random_windows(target):
    for seed in range(12):
        call = random_call(target, seed)
        arguments = call.arguments()
        call.check(jax.jit(call)(*arguments), arguments)


def call(target, operands, results, **changes):
    attributes = {"start": 0, "axis": 1, "layout": "0,1", "correlate": False, **changes}
    attributes = {name: np.int64(v) if type(v) is int else v for name, v in attributes.items()}
    types = [jax.ShapeDtypeStruct(*result) for result in (*results, ((1 << 20,), np.uint8))]
    arrays = [np.ones(*operand) for operand in operands]
    return jax.block_until_ready(jax.ffi.ffi_call(target, types)(*arrays, **attributes))


def forward(x=((2, 4), "f4"), k=((1, 3), "f2"), y=((2, 6), "f4"), **attributes):
    return call(REAL, [x, k], [y], **attributes)


def backward(x=((2, 4), "f4"), k=((1, 3), "f4"), x_grad=((2, 4), "f4"), k_grad=((1, 3), "f4")):
    return call(BACKWARD, [((2, 6), "f4"), x, k], [x_grad, k_grad])


def test_the_targets_mean_what_they_always_have():
    np.testing.assert_allclose(forward()[0], [[1, 2, 3, 3, 2, 1]] * 2, atol=1e-5)
    x_grad, k_grad, _ = backward()
    np.testing.assert_allclose(x_grad, np.full((2, 4), 3), atol=1e-5)
    np.testing.assert_allclose(k_grad, [[8, 8, 8]], atol=1e-5)


@pytest.mark.parametrize(
    ("target", "changes", "message"),
    [
        (forward, {"x": ((2, 4), "c8")}, "x must be float32, bfloat16 or float16"),
        (forward, {"k": ((3,), "f4")}, "k has rank 1"),
        (forward, {"k": ((1, 0), "f4")}, "k has length 0"),
        (forward, {"x": ((0, 4), "f4")}, "x is empty on axis 0"),
        (forward, {"axis": 2}, "axis is 2"),
        (forward, {"start": -1}, "start is -1"),
        (forward, {"layout": "0,0"}, "each of the 2 axes once"),
        (forward, {"layout": "0,1,"}, "each of the 2 axes once"),
        (forward, {"layout": "1"}, "lists 1 axes"),
        (forward, {"x": ((1, 2**20 + 1), "f2"), "k": ((1, 2**20 + 1), "f2")}, "at most 1048576"),
        (backward, {"x_grad": ((2, 5), "f4")}, "as long as x and k"),
        (backward, {"k": ((1, 0), "f4")}, "as long as x and k"),
        (backward, {"k_grad": ((3, 3), "f4")}, "on axis 0 k_grad"),
        (backward, {"k": ((2, 3), "f4")}, "on axis 0 k_grad"),
    ],
)
def test_malformed_calls(target, changes, message):
    with pytest.raises(Exception, match=message):
        target(**changes)
