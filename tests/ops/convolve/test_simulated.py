"""The CUDA lowering, planners and kernels, in the simulator."""

import pytest

from tests.kernel.sources import needs_compiler
from tests.ops.convolve.reference import BF16, F16, F32, Case, random_case
from tests.simulator.gpu import on_simulated_gpu

pytestmark = needs_compiler

KERNELS = ["convolve_rows", "convolve_columns", "convolve_copies"]
KERNELS += ["convolve_single", "convolve_single_wide", "convolve_fixed", "convolve_double"]
KERNELS += ["fft_single", "fft_single_wide", "fft_double"]


def check(case, **options):
    arguments = case.arguments()
    f = on_simulated_gpu(case.ours, *arguments, kernels=KERNELS, **options)
    case.check(f(*arguments), arguments)


CASES = {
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
    "strided columns": Case((1, 7000, 3), (1, 7000, 3), 1),
    "columns in two stages": Case((1, 70000), (1, 70000), 1),
}


@pytest.mark.parametrize("name", CASES)
def test_each_path(name):
    check(CASES[name])


@pytest.mark.parametrize("seed", range(8))
def test_random_cases(seed):
    check(random_case(seed, 13.5, 20000))
