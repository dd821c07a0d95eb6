"""The scratch that Python asks for, against what the C++ planners need on several GPUs."""

import ctypes
import functools
import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.core import ShapedArray

from jaxplug._ops.fft import cuda_scratch
from jaxplug._ops.matmul import hopper
from jaxplug._ops.recurrence import lowering as recurrence
from tests.build_tree import native_program

# Shared memory a block, multiprocessors, and whether our cluster kernel runs there.
GPUS = {
    "A100": (163 << 10, 108, False),
    "L4": (99 << 10, 58, False),
    "H100": (227 << 10, 132, True),
    "B200": (227 << 10, 148, False),
}
# In the order of xla_plugin/core/dtype.h.
DTYPES = [jnp.dtype(name) for name in ("bfloat16", "f2", "f4", "f8", "c8", "c16")]
PLENTY = 1 << 50

every_gpu = pytest.mark.parametrize("gpu", GPUS)


@functools.cache
def planners():
    return ctypes.CDLL(native_program("libplanners.so"))


def ask(name, gpu, *arguments):
    """Calls a function of tests/native/planners.cc."""

    def convert(x):
        if isinstance(x, ShapedArray):
            return (ctypes.c_int64 * 6)(DTYPES.index(x.dtype), x.ndim, *x.shape)
        return ctypes.c_int64(x)

    function = planners()[name]
    function.restype = ctypes.c_char_p if name.endswith("refusal") else ctypes.c_int64
    return function((ctypes.c_int64 * 3)(*GPUS[gpu]), *map(convert, arguments))


def size(rng, bits):
    return int(2 ** rng.uniform(0, bits))


def length(rng, bits):
    """Any length, a smooth one, or one beside a power of two, where paths change."""
    smooth = 1
    for _ in range(rng.randrange(bits)):
        smooth *= rng.choice([p for p in (1, 2, 2, 2, 3, 5, 7, 11, 13) if smooth * p <= 2**bits])
    return rng.choice([size(rng, bits), smooth, 2 ** rng.randint(2, bits) + rng.randint(-2, 2)])


def evaluate(dim, **values):
    names = {"floordiv": lambda a, b: a // b, "mod": lambda a, b: a % b}
    return eval(str(dim).replace("^", "**"), names | values)


def shard(rng, examples):
    """What Python is told of the devices, and the examples that one of them then gets."""
    devices = rng.choice([d for d in (1, 2, 4, examples) if examples % d == 0])
    return rng.choice([devices, None]), examples // devices


def fft_arrays(kind, precision, outer, n, inner):
    real, complex_ = (np.float32, np.complex64) if precision == 32 else (np.float64, np.complex128)
    signal = ShapedArray((outer, n, inner), complex_ if kind == "fft" else real)
    bins = ShapedArray((outer, n if kind == "fft" else n // 2 + 1, inner), complex_)
    return (bins, signal) if kind == "irfft" else (signal, bins)


@every_gpu
@pytest.mark.usefixtures("x64")
def test_every_transform_fits(gpu):
    rng = random.Random(gpu)
    (symbol,) = jax.export.symbolic_shape("n")
    needed = 0
    for trial in range(1500):
        kind = rng.choice(["fft", "rfft", "irfft"])
        arrays = functools.partial(fft_arrays, kind, rng.choice([32, 64]))
        outer, n, inner = size(rng, 5), length(rng, 24), rng.choice([1, size(rng, 5)])
        shards, local = shard(rng, outer)
        given = symbol if trial % 10 == 0 else n
        x, y = arrays(outer, given, inner)
        each = evaluate(cuda_scratch.fft_bytes(x, y, 1, given, shards), n=n)
        in_place = kind == "fft" and cuda_scratch.may_alias(x, 1, given) and rng.random() < 0.5
        call = (*arrays(local, n, inner), n, in_place)
        assert ask("fft_refusal", gpu, *call, each * local) is None, (call, given, shards)
        needed += ask("fft_refusal", gpu, *call, 0) is not None
    assert needed > 100


@every_gpu
@pytest.mark.usefixtures("x64")
def test_every_transform_of_several_axes_fits(gpu):
    rng = random.Random(gpu)
    called = 0
    for _ in range(200):
        kind, precision, outer = (
            rng.choice(["fft", "rfft", "irfft"]),
            rng.choice([32, 64]),
            size(rng, 5),
        )
        lengths = [length(rng, 14) for _ in range(rng.choice([2, 2, 3]))]
        x, y = (
            array.update(shape=(outer, *lengths[:-1], array.shape[1]))
            for array in fft_arrays(kind, precision, outer, lengths[-1], 1)
        )
        if not cuda_scratch.fits_one_call(x, y, 1, lengths):
            continue
        called += 1
        in_place = kind == "fft" and cuda_scratch.may_alias(x, x.ndim - 1, lengths[-1])
        least = x.size * x.dtype.itemsize if kind == "irfft" else 0
        assert least <= cuda_scratch.fftn_bytes(x, y, 1) * outer <= least * 9 / 8
        assert ask("fftn_refusal", gpu, x, y, in_place, least) is None, (x, y)
        if least:
            assert b"scratch has" in ask("fftn_refusal", gpu, x, y, False, least - 1)
    assert called > 80


@every_gpu
@pytest.mark.usefixtures("x64")
def test_every_convolution_fits(gpu):
    rng = random.Random(gpu)
    a, b = jax.export.symbolic_shape("a, b")
    needed = 0
    for trial in range(600):
        dtype, rows = rng.choice(DTYPES[2:]), size(rng, 5)
        shards, local = shard(rng, rows)
        is_shared = rng.choice([(False, False), (True, False), (False, True)])
        lengths = length(rng, 22), length(rng, rng.choice([8, 14, 22]))
        mode = rng.choice(["full", "causal", "same", "filter gradient"])

        def call(rows, m, n, mode=mode, is_shared=is_shared, dtype=dtype):
            start, count, correlate = {
                "full": (0, m + n - 1, False),
                "causal": (0, m, False),
                "same": ((n - 1) // 2, m, False),
                "filter gradient": ((n - 1) // 2, n, True),
            }[mode]
            shapes = zip((*is_shared, False), (m, n, count), strict=True)
            arrays = [ShapedArray((1 if shared else rows, s), dtype) for shared, s in shapes]
            return *arrays, start, correlate

        given = {0: (a, b), 1: (a, lengths[1])}.get(trial % 30, lengths)
        each = cuda_scratch.convolve_bytes(*call(rows, *given), shards)
        scratch = evaluate(each, a=lengths[0], b=lengths[1]) * local
        concrete = call(local, *lengths)
        assert ask("convolve_refusal", gpu, *concrete, scratch) is None, (concrete, given, shards)
        needed += ask("convolve_refusal", gpu, *concrete, 0) is not None
    assert needed > 500


@every_gpu
@pytest.mark.usefixtures("x64")
def test_a_recurrence_has_room_for_its_fastest_plan(gpu):
    rng = random.Random(gpu)
    needed = 0
    for _ in range(3000):
        shape = size(rng, 8), length(rng, 20), rng.choice([1, size(rng, 10)])
        x = ShapedArray(shape, rng.choice(DTYPES))
        scratch = recurrence._scratch_per_sequence(shape, x.dtype, 1, 1) * shape[0] * shape[2]
        wanted = ask("recurrence_scratch", gpu, x, PLENTY)
        assert wanted <= scratch, x
        needed += wanted > 0
    assert needed > 300


def test_a_product_has_room_for_its_fastest_plan():
    """For sums of whole steps. With part of one left over, there may be room for one split less."""
    rng = random.Random(0)
    needed = 0
    for _ in range(4000):
        batch, m, n, k = size(rng, 3), size(rng, 11), 8 * size(rng, 9), 64 * size(rng, 11)
        arrays = [ShapedArray((batch, *shape), jnp.bfloat16) for shape in ((m, k), (k, n), (m, n))]
        wanted = ask("matmul_scratch", "H100", *arrays, PLENTY)
        assert wanted <= batch * hopper.split_scratch(batch, m * n, k, 1), arrays
        needed += wanted > 0
    assert needed > 300


@pytest.mark.parametrize("devices", [1, 2, 8])
def test_a_grouped_product_has_room_for_every_multiprocessor(devices):
    for examples in (devices * math.factorial(i) for i in range(1, 9)):
        each = hopper.grouped_scratch(examples, devices)
        assert each >= ask("least_grouped_scratch", "H100")
        assert each * examples // devices >= ask("grouped_scratch", "H100")
