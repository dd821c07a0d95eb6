"""The fused kernel, in the simulator and on a GPU, against SciPy in float64."""

import functools
import itertools

import jax
import numpy as np
import pytest
import scipy.fft

import jaxplug as jp
from tests.ops.fft.signals import assert_close, signal
from tests.simulator.gpu import Gpu, on_simulated_gpu

KINDS = [(name, type) for name in ("dct", "dst") for type in (1, 2, 3, 4)]
SMOOTH = [n for n in range(1, 4097) if scipy.fft.next_fast_len(n) == n] + [13, 26, 1001]


def compare(cases, compile):
    """Each case is the function's name, an array, and its keywords."""

    def every(module, *arrays):
        pairs = zip(cases, arrays, strict=True)
        return [getattr(module, name)(x, **keywords) for (name, _, keywords), x in pairs]

    arrays = [x for _, x, _ in cases]
    results = compile(lambda *arrays: every(jp.fft, *arrays), *arrays)(*arrays)
    expected = every(scipy.fft, *(x.astype(np.float64) for x in arrays))
    for (name, x, keywords), result, wanted in zip(cases, results, expected, strict=True):
        assert_close(result, wanted, (name, x.shape, x.dtype, keywords))


@pytest.mark.parametrize(("name", "type"), KINDS)
def test_simulated(x64, name, type):
    shift = 0 if type != 1 else 1 if name == "dct" else -1
    cases = [
        (name, signal(shape, dtype), {"type": type, "n": n + shift, "axis": 1, "norm": norm})
        for shape, n, dtype, norm in [
            ((59, 8), 8, np.float32, None),
            ((2, 1024), 1024, np.float32, "ortho"),
            ((7, 12, 16), 12, np.float32, "forward"),
            ((2, 13, 3), 14, np.float32, None),
            ((2, 50), 45, np.float32, "ortho"),
            ((3, 48), 48, np.float64, "ortho"),
        ]
    ]
    compare(cases, on_simulated_gpu)


def test_simulated_along_several_axes():
    compare([("dctn", signal((3, 16, 20), np.float32), {"axes": (1, 2)})], on_simulated_gpu)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "type"), KINDS)
def test_random_cases(x64, name, type):
    random = np.random.default_rng(type)
    shift = 0 if type != 1 else 1 if name == "dct" else -1
    cases = []
    for _ in range(25):
        n = max(2, random.choice(SMOOTH) + shift)
        lines = max(1, int(2 ** random.uniform(8, 19)) // n)
        inner = min(lines, random.choice([1, 1, 1, 3, 4, 8, 30, 256]))
        length = n if random.random() < 0.7 else random.integers(1, 2 * n)
        x = signal((lines // inner, length, inner), random.choice([np.float32, np.float64]))
        norm = random.choice(["backward", "ortho", "forward"])
        cases.append((name, x, {"type": type, "n": n, "axis": 1, "norm": norm}))
    compare(cases, lambda f, *_: jax.jit(f))


@pytest.mark.gpu
def test_large_and_unfused_cases(x64):
    cases = [
        ("dct", signal((3, 16384), np.float32), {}),
        ("idst", signal((8192, 9), np.float64), {"axis": 0}),
        ("dct", signal((8192, 300), np.float32), {"axis": 0, "type": 4}),
        ("dctn", signal((9, 256, 256), np.float32), {"axes": (1, 2)}),
        ("idctn", signal((5000, 8, 8), np.float32), {"axes": (1, 2), "norm": "ortho"}),
        ("dstn", signal((30, 17, 64), np.float32), {}),
        ("idct", signal((2, 100003), np.float32), {}),
    ]
    compare(cases, lambda f, *_: jax.jit(f))


def fixed_cases(names, least_lines):
    """One for each of the kernels that Hopper has for a single length. The last tile is partial."""
    shapes = [
        (least_lines * 16 * 400 // max(n, 400) + 1, n) for n in (256, 400, 512, 1024, 2048, 4096)
    ]
    shapes += [(least_lines, n, 36) for n in (256, 512, 1024)]
    return [
        (name, signal(shape, np.float32), {"axis": 1})
        for name, shape in zip(itertools.cycle(names), shapes)
    ]


def test_simulated_fixed_lengths():
    compare(
        fixed_cases(["dct", "idst", "dst", "idct"], 3),
        functools.partial(on_simulated_gpu, gpu=Gpu(sm_count=1)),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_fixed_lengths(name):
    compare(fixed_cases([name], 140), lambda f, *_: jax.jit(f))
