"""Artifacts reach the handlers without our Python, so they check everything themselves."""

import jax
import numpy as np
import pytest

import jaxplug  # noqa: F401  (registers the targets)
from tests.ops.fft.signals import assert_close

SCRATCH = jax.ShapeDtypeStruct((1 << 20,), np.uint8)


def call(target, operands, shape_operand, y, **attributes):
    results = [jax.ShapeDtypeStruct(*y), SCRATCH]
    arrays = [np.ones(*operand) for operand in (*operands, (shape_operand, np.uint8))]
    return jax.block_until_ready(jax.ffi.ffi_call(target, results)(*arrays, **attributes))[0]


def fft(x=((2, 8), "f4"), y=((2, 5), "c8"), length=(0, 8), axis=1, scale="1"):
    return call("jaxplug_fft_v1", [x], length, y, axis=np.int64(axis), inverse=False, scale=scale)


def fftn(x=((2, 3, 4), "f4"), y=((2, 3, 3), "c8"), lengths=(1, 0, 3, 4), axis=1, scale="1"):
    return call("jaxplug_fftn_v1", [x], lengths, y, axis=np.int64(axis), inverse=False, scale=scale)


def convolve(x=((2, 4), "f4"), k=((1, 3), "f4"), y=((2, 7), "f4"), start=(0, 1), correlate=False):
    return call("jaxplug_convolve_v1", [x, k], start, y, correlate=correlate)


def test_the_targets_mean_what_they_always_have():
    assert_close(fft(scale="1/n"), [[1, 0, 0, 0, 0]] * 2)
    assert_close(fftn(scale="1/n"), [[[1, 0, 0], [0, 0, 0], [0, 0, 0]]] * 2)
    assert_close(convolve(), [[2, 3, 3, 2, 1, 0, 0]] * 2)
    assert_close(convolve(start=(0, 3), correlate=True), [[0, 1, 2, 3, 3, 2, 1]] * 2)


@pytest.mark.parametrize(
    ("target", "changes", "message"),
    [
        (fft, {"x": ((2, 8), "i4")}, "x must be float32"),
        (fft, {"x": ((2, 8), "f8")}, "same precision"),
        (fft, {"y": ((2, 5), "f4")}, "both real"),
        (fft, {"y": ((2, 8), "c8")}, "length 8 gives 5"),
        (fft, {"y": ((3, 5), "c8")}, "size 2 on axis 0"),
        (fft, {"y": ((10,), "c8")}, "y has rank 1"),
        (fft, {"axis": 2}, "axis 2 is out of range"),
        (fft, {"axis": -1}, "axis -1 is out of range"),
        (fft, {"scale": "ortho"}, "scale is 'ortho'"),
        (fft, {"length": (0, 0)}, "transform length is 0"),
        (fft, {"length": ()}, "length must be an empty array"),
        (fftn, {"x": ((2, 3, 4), "f8")}, "same precision"),
        (fftn, {"x": ((2, 3, 5), "f4")}, r"x has shape \(2, 3, 5\), .* needs \(2, 3, 4\)"),
        (fftn, {"y": ((2, 3, 4), "c8")}, r"y has shape \(2, 3, 4\), .* needs \(2, 3, 3\)"),
        (fftn, {"y": ((1, 3, 3), "c8")}, r"y has shape \(1, 3, 3\)"),
        (fftn, {"lengths": (1, 0, 4)}, "two or more"),
        (fftn, {"lengths": (1, 0, 3, 4, 1)}, "3 axes from axis 1 are out of range"),
        (fftn, {"lengths": (1, 0, 0, 4)}, "transform length is 0"),
        (fftn, {"axis": -1}, "lengths must be an empty array"),
        (fftn, {"axis": 0}, "lengths must be an empty array"),
        (fftn, {"scale": "ortho"}, "scale is 'ortho'"),
        (convolve, {"k": ((1, 3), "c8")}, "k and y must have the same dtype"),
        (convolve, {"k": ((3,), "f4")}, "k has rank 1"),
        (convolve, {"k": ((1, 0), "f4")}, "k has length 0"),
        (convolve, {"x": ((0, 4), "f4")}, "x is empty on axis 0"),
        (convolve, {"y": ((), "f4")}, "at least one axis"),
        (convolve, {"start": (1,)}, "start must be an empty array"),
    ],
)
@pytest.mark.usefixtures("x64")
def test_malformed_calls(target, changes, message):
    with pytest.raises(Exception, match=message):
        target(**changes)
