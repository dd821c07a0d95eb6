"""The CUDA lowering, planners and kernels, in the simulator."""

import numpy as np
import pytest

from tests.kernel.sources import needs_compiler
from tests.ops.convolve.reference import BF16, F16, F32, Case, random_case
from tests.ops.convolve.targets import BACKWARD, GENERAL, REAL, RawCall, random_call
from tests.simulator.gpu import HOPPER, Gpu, on_simulated_gpu

pytestmark = needs_compiler

L4 = Gpu(89, 99 << 10)
# So little shared memory sends short complex signals through passes over columns.
TINY = Gpu(89, 32 << 10)


def check(case, f, gpu):
    arguments = case.arguments()
    case.check(on_simulated_gpu(f, *arguments, gpu=gpu)(*arguments), arguments)


ANYWHERE = {
    "16 teams": Case((3, 7, 200), (1, 7, 200), 2, dtypes=(BF16, F32, BF16)),
    "8 teams": Case((2, 500, 5), (1, 500, 5), 1, dtypes=(F16, BF16, F32)),
    "4 teams": Case((3, 1000), (3, 900), 1, "full", (F32, F16, F16)),
    "2 teams": Case((2048, 3), (2048, 1), 0, "same"),
    "1 team": Case((2, 4096, 2), (1, 4096, 2), 1, dtypes=(BF16, F32, BF16)),
    "segments": Case((2, 3000, 3), (1, 40, 3), 1, "same"),
    "x as the filter": Case((1, 50, 2), (3, 900, 2), 1, "valid"),
    "only the filter's gradient": Case((5, 300), (1, 300), 1, wrt=(1,)),
    "only the signal's gradient": Case((2, 300, 3), (1, 200, 3), 1, wrt=(0,)),
    "columns": Case((2, 8192), (1, 8192), 1, dtypes=(BF16, F32, BF16)),
    "strided columns": Case((1, 5000, 3), (1, 5000, 3), 1, "full"),
    "columns in two stages": Case((1, 70000), (1, 70000), 1, wrt=(1,)),
}
IN_CLUSTERS = {
    "2 blocks": Case((2, 8192), (1, 8192), 1, dtypes=(BF16, F32, BF16)),
    "8 blocks": Case((30000,), (30000,), 0, "full", (F16, F32, F32), wrt=(1,)),
    "strided, 1 block": Case((3, 1000, 16), (1, 30, 16), 1, "same", (F16, F32, F32)),
    "strided, 2 blocks": Case((2, 1000, 8), (1, 1000, 8), 1, "full"),
}


@pytest.mark.parametrize("name", [*ANYWHERE, *IN_CLUSTERS])
def test_each_path(name):
    case, gpu = (ANYWHERE[name], L4) if name in ANYWHERE else (IN_CLUSTERS[name], HOPPER)
    check(case, case.ours, gpu)


def test_panels():
    call = RawCall(REAL, (3, 32, 2000), (1, 32, 1500), 2040, 7, axis=1, scratch=1 << 19)
    check(call, call, HOPPER)


@pytest.mark.parametrize("seed", range(2))
def test_random_steps(seed):
    case = random_case(seed, 13.5, 20000)
    check(case, case.ours, HOPPER)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("target", [GENERAL, REAL, BACKWARD])
def test_random_windows_in_little_scratch(x64, target, seed):
    call = random_call(target, seed)
    check(call, call, TINY if target == GENERAL and seed % 3 else HOPPER)


@pytest.mark.parametrize(
    ("call", "gpu"),
    [
        (RawCall(GENERAL, (2, 4096), (1, 4096), 4096, scratch=1 << 15), HOPPER),
        (RawCall(GENERAL, (1, 16384), (1, 16384), 16384, scratch=1 << 17), HOPPER),
        (RawCall(GENERAL, (2, 3000), (1, 3000), 3000, 5, True, -1, np.complex64, 1 << 17), TINY),
        (RawCall(GENERAL, (2, 3000), (2, 2500), 5499, dtype=np.float64, scratch=1 << 18), TINY),
        (RawCall(BACKWARD, (7, 4500), (1, 4500), 4500, scratch=48 << 12), L4),
    ],
    ids=["fixed", "fixed and wide", "complex columns", "double columns", "chunks of examples"],
)
def test_long_rows_in_little_scratch(x64, call, gpu):
    check(call, call, gpu)
