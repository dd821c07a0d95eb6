"""Artifacts reach the handler without our Python, so it checks everything itself."""

import jax
import numpy as np
import pytest

import jaxplug  # noqa: F401  (registers the targets)
from tests.ops.fft.signals import assert_close


def dct(x=((2, 4), "f4"), y=((2, 4), "f4"), scale="1", **integers):
    integers = {"axis": 1, "num_axes": 1, "type": 2, "end_weight": 0} | integers
    results = [jax.ShapeDtypeStruct(*y), jax.ShapeDtypeStruct((0,), np.uint8)]
    attributes = {name: np.int64(value) for name, value in integers.items()}
    call = jax.ffi.ffi_call("jaxplug_dct_v1", results)
    return jax.block_until_ready(call(np.ones(*x), sine=False, scale=scale, **attributes))[0]


def test_the_target_means_what_it_always_has():
    assert_close(dct(end_weight=2), [[4, 0, 0, 0]] * 2)
    assert_close(dct(axis=0, num_axes=2, scale="1/n"), [[1, 0, 0, 0], [0] * 4])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": ((2, 4), "c8")}, "x must be float32 or float64"),
        ({"y": ((2, 4), "f2")}, "same type"),
        ({"y": ((8,), "f4")}, "y has rank 1"),
        ({"y": ((3, 4), "f4")}, "size 2 on axis 0"),
        ({"y": ((2, 5), "f4"), "axis": 0, "num_axes": 2}, "size 4 on axis 1"),
        ({"y": ((2, 1), "f4"), "type": 1}, "length is 1; it must be from 2"),
        ({"axis": -1}, "axis -1 is out of range"),
        ({"num_axes": 2}, "num_axes is 2"),
        ({"type": 0}, "type is 0"),
        ({"end_weight": 3}, "end_weight is 3"),
        ({"scale": "ortho"}, "scale is 'ortho'"),
    ],
)
def test_malformed_calls(changes, message):
    with pytest.raises(Exception, match=message):
        dct(**changes)
