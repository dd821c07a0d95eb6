"""Artifacts reach the handlers without our Python, so they check everything themselves."""

import jax
import numpy as np
import pytest

import jaxplug  # noqa: F401  (registers the targets)
from tests.ops.fft.signals import assert_close


def call(target, x, window, y, hop, **attributes):
    results = [jax.ShapeDtypeStruct(*y), jax.ShapeDtypeStruct((0,), np.uint8)]
    f = jax.ffi.ffi_call(target, results)
    return jax.block_until_ready(f(np.ones(*x), np.ones(*window), hop=np.int64(hop), **attributes))[
        0
    ]


def stft(
    x=((4,), "f4"), window=((4,), "f4"), y=((3, 3), "c8"), hop=2, pad=2, mode="reflect", power=0
):
    attributes = {"pad": np.int64(pad), "pad_mode": mode, "power": np.float64(power)}
    return call("jaxplug_stft_v1", x, window, y, hop, **attributes)


def istft(z=((2, 3), "c8"), window=((4,), "f4"), y=((7,), "f4"), hop=2, start=0, normalize=True):
    return call("jaxplug_istft_v1", z, window, y, hop, start=np.int64(start), normalize=normalize)


def test_the_targets_mean_what_they_always_have():
    assert_close(stft(), [[4, 0, 0]] * 3)
    assert_close(
        stft(y=((3, 3), "f4"), mode="constant", power=2), [[4, 2, 0], [16, 0, 0], [4, 2, 0]]
    )
    assert_close(istft(), [1, 0, 0.5, 0, 0, 0, 0])
    assert_close(istft(start=1, normalize=False), [0, 1, 0, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("target", "changes", "message"),
    [
        (stft, {"x": ((4,), "c8")}, "x must be float32 or float64"),
        (stft, {"window": ((4,), "f2")}, "window must have the type of x"),
        (stft, {"window": ((1, 4), "f4")}, "the shapes must be"),
        (stft, {"window": ((0,), "f4")}, "n_fft is 0"),
        (stft, {"y": ((3, 4), "c8")}, "y has 4 bins"),
        (stft, {"y": ((4, 3), "c8")}, "y has 4 frames"),
        (stft, {"hop": 0}, "hop is 0"),
        (stft, {"pad": -1}, "pad is -1"),
        (stft, {"pad": 4}, "needs at least 5"),
        (stft, {"mode": "edge"}, "pad_mode is 'edge'"),
        (stft, {"power": 2}, "y must be complex if power is 0"),
        (stft, {"power": np.nan}, "power is nan"),
        (istft, {"z": ((2, 3), "f4")}, "z must be complex"),
        (istft, {"z": ((0, 3), "c8")}, "number of frames is 0"),
        (istft, {"z": ((9, 3), "c8"), "hop": 2**40}, "span more than"),
        (istft, {"start": -1}, "start is -1"),
    ],
)
def test_malformed_calls(target, changes, message):
    with pytest.raises(Exception, match=message):
        target(**changes)
