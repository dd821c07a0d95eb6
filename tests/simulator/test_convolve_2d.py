"""The GPU kernels that convolve tiles of images, in the simulator."""

import numpy as np
import pytest

from tests.kernel import sources
from tests.ops.convolve import test_several_axes as several
from tests.ops.convolve.test_several_axes import BF16, C64, F16, F32
from tests.simulator.gpu import on_simulated_gpu

pytestmark = sources.needs_compiler


def simulated(f):
    return lambda *args: on_simulated_gpu(f, *args, kernels=["convolve_tiles"])(*args)


@pytest.mark.parametrize(
    ("x", "k", "mode", "types"),
    [
        ((3, 28, 28), (1, 5, 5), "same", (F32, F32, F32)),
        ((2, 1, 40, 50), (1, 2, 3, 4), "full", (BF16, F32, F16)),
        ((1, 150, 140), (1, 20, 33), "causal", (F16, BF16, F32)),
        ((1, 200, 130), (1, 65, 65), "same", (F32, F32, BF16)),
        ((2, 70, 45), (2, 9, 7), "valid", (C64, C64, C64)),
    ],
)
def test_every_tile_and_type(x, k, mode, types):
    several.check(x, k, mode, types=types, run=simulated)


def test_filters_take_turns_in_the_least_scratch():
    rng = np.random.default_rng(0)
    x, k = several.normal(rng, (3, 40, 20)), several.normal(rng, (3, 4, 5))

    def with_scratch(nbytes):
        return simulated(lambda x, k: several.call_target(x, k, x, scratch=nbytes))(x, k)

    expected = several.reference(several.wide(x), several.wide(k), "causal", (1, 2))
    for spectra in (1, 2):
        several.assert_close(with_scratch(spectra * 4096), expected)
    with pytest.raises(Exception, match="too few for a filter's spectrum"):
        with_scratch(4095).block_until_ready()
