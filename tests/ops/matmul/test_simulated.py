"""The Hopper kernels in the simulator, with every kind of tiling forced on small problems.

The operands are small whole numbers and the scales are powers of two, so the results are exact.
"""

import contextlib
import ctypes
import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxplug as jp
from jaxplug._ops.matmul import primitives
from tests.build_tree import native_program
from tests.ops.matmul import reference
from tests.ops.matmul.reference import E4M3, E5M2, dequantized, integers, whole_scaled, wide
from tests.simulator.gpu import on_simulated_gpu

BF16, F16, F32 = jnp.bfloat16, jnp.float16, jnp.float32
KERNELS = [f"product_{kind}_sm90a" for kind in ("bf16", "f16", "fp8", "single_tile", "merge")]
KERNELS += ["quantize_sm90a"]


def tiling(tile_n=64, cluster=(1, 1), band=8, splits=1, tile_m=128, single_tile=False):
    """The fields of `Tiling` in xla_plugin/ops/matmul/kernels/params.h."""
    return tile_m, tile_n, *cluster, band, splits, single_tile


@contextlib.contextmanager
def forced(fields):
    library = ctypes.CDLL(native_program("libsimulated_gpu.so"))
    library.force_tiling(fields and (ctypes.c_int32 * len(fields))(*fields))
    try:
        yield
    finally:
        library.force_tiling(None)


def run(f, *args, tiles=None):
    with forced(tiles):
        return jax.tree.map(np.asarray, on_simulated_gpu(f, *args, kernels=KERNELS)(*args))


def assert_exact(actual, expected):
    assert_array_equal(wide(actual), wide(expected.astype(actual.dtype)))


def case(name, *values, **options):
    return pytest.param(*values, options, id=name)


def check_dense(m, n, k, tiles, layout="nn", dtype=BF16, result=None, relu=True, add=False, side=1):
    """The batch is (side, side): `a` varies along its first axis, and `b` along the second."""
    result = result or dtype
    a, b = integers(0, (side, 1, m, k), dtype), integers(1, (1, side, k, n), dtype)
    bias, addend = integers(2, (1, side, 1, n), result), integers(3, (side, side, m, n), result)
    sums = wide(a) @ wide(b) + wide(bias)
    expected = np.maximum(sums, 0) if relu else sums

    def as_stored(*factors):
        return (x.mT if order == "t" else x for x, order in zip(factors, layout, strict=True))

    def f(a, b, bias, addend):
        options = {"dtype": result, "activation": "relu" if relu else None}
        return primitives.dense(*as_stored(a, b), bias, addend if add else None, **options)

    assert_exact(run(f, *as_stored(a, b), bias, addend, tiles=tiles), expected + add * wide(addend))


@pytest.mark.parametrize(
    ("shape", "tiles", "options"),
    [
        case("nn", (24, 264, 136), tiling(256, (1, 2)), side=2),
        case("nt", (136, 200, 8), tiling(192, (2, 1)), layout="nt", dtype=F16),
        case("tt", (136, 136, 72), tiling(128, (2, 2)), layout="tt", result=F32),
        case("tn in bands", (392, 136, 8), tiling(band=3), layout="tn", side=2),
        case("first tiles", (648, 136, 8), tiling(64, (2, 1), band=2)),
        case("piece by piece", (3, 1800, 328), tiling(256)),
        case("warpgroups take turns", (136, 8, 320), tiling(256, (2, 1))),
        case("last tile at once", (136, 264, 72), tiling(256, (2, 1)), relu=False),
        case("floats at once", (136, 264, 328), tiling(256, (2, 1)), relu=False, result=F32),
        case("added at once", (8, 584, 8), tiling(256), relu=False, add=True),
        case("narrow", (72, 440, 72), tiling(208, (1, 2)), relu=False, side=2),
        case("narrow nt", (136, 296, 8), tiling(144, (2, 1)), layout="nt", add=True),
        case("narrow floats", (8, 1240, 8), tiling(176), result=F32),
        case("low tiles", (200, 296, 72), tiling(160, (4, 2), tile_m=64), relu=False),
        case("two loaders", (136, 168, 456), tiling(80, (2, 2), tile_m=64)),
        case("split", (8, 72, 776), tiling(splits=3), side=2),
        case("parts that share lines", (3, 72, 776), tiling(splits=3)),
        case("many parts", (4, 40, 2816), tiling(splits=11)),
        case(
            "split nt",
            (8, 136, 520),
            tiling(64, (1, 2), splits=2),
            layout="nt",
            result=F32,
            add=True,
        ),
        case("few rows", (3, 72, 904), tiling(tile_m=16, single_tile=True), side=2),
        case(
            "few rows split",
            (23, 8, 264),
            tiling(splits=4, tile_m=32, single_tile=True),
            layout="nt",
            dtype=F16,
        ),
        case("96 rows", (90, 72, 264), tiling(splits=2, tile_m=96, single_tile=True), layout="nt"),
        case("128 rows", (125, 8, 648), tiling(tile_m=128, single_tile=True), dtype=F16),
        case(
            "64 rows",
            (83, 72, 136),
            tiling(splits=2, tile_m=64, single_tile=True),
            result=F32,
            add=True,
        ),
        case("two panels", (200, 136, 648), tiling(128, tile_m=192, single_tile=True), relu=False),
        case(
            "plain floats",
            (200, 520, 72),
            tiling(128, tile_m=48, single_tile=True),
            relu=False,
            result=F32,
        ),
        case("going down", (40, 200, 648), tiling(64, (4, 2), tile_m=16, single_tile=True), side=2),
        case(
            "going across",
            (136, 72, 648),
            tiling(64, (2, 4), tile_m=128, single_tile=True),
            layout="tn",
            add=True,
        ),
    ],
)
def test_dense(shape, tiles, options):
    check_dense(*shape, tiles, **options)


@pytest.mark.parametrize("seed", range(int(os.environ.get("JAXPLUG_FUZZ_RUNS", 8))))
def test_random_tilings(seed):
    draw = random.Random(seed).choice
    width, cluster = (
        draw(range(64, 257, 16)),
        draw([(1, 1), (2, 1), (1, 2), (2, 2), (1, 4)]),
    )
    layout = draw(["nn", "nt", "tn", "tt"])
    height = draw([64, 128]) if layout[0] == "n" else 128
    splits = draw([1, 2])
    shape = (
        draw([8, 16, 72, 136]),
        draw([8, 200, 280, 520]),
        520 if splits > 1 else draw([8, 136, 392]),
    )
    tiles = tiling(width, cluster, draw([1, 8]), splits, height)
    check_dense(*shape, tiles, layout, result=draw([BF16, F32]), relu=draw([False, True]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("JAXPLUG_FUZZ_RUNS", 12))))
def test_random_single_tiles(seed):
    draw = random.Random(seed).choice
    layout = draw(["nn", "nt", "tn", "tt"])
    height = draw(range(16, 193, 16) if layout[0] == "n" else [64, 128, 192])
    splits = draw([1, 1, 2, 4])
    cluster = draw([(1, 1), (2, 1), (1, 2), (2, 2), (4, 2)]) if splits == 1 else (1, 1)
    shape = draw([8, 40, 72, 200]), draw([8, 72, 136, 200]), draw([8, 136, 648])
    tiles = tiling(draw([64, 128]), cluster, splits=splits, tile_m=height, single_tile=True)
    check_dense(*shape, tiles, layout, result=draw([BF16, BF16, F32]), relu=draw([False, True]))


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_smooth_activations(activation):
    a, b = np.ones((8, 8), BF16), np.zeros((8, 64), BF16)
    bias = np.arange(-32, 32, dtype=F32) / 4

    def f(a, b, bias):
        return jp.matmul(a, b, bias=bias, activation=activation, preferred_element_type=F32)

    expected = np.tile(reference.ACTIVATIONS[activation](wide(bias)), (8, 1))
    assert_allclose(run(f, a, b, bias, tiles=tiling()), expected, rtol=1e-6, atol=1e-6)


INT32 = np.iinfo(np.int32)


@pytest.mark.parametrize(
    ("sizes", "offsets", "groups", "m", "tiles"),
    [
        ([1, 0, 130, 64, 20], [0], 5, 230, tiling(64, (2, 1))),
        ([30, -5, 70, INT32.max, INT32.max], [2], 3, 150, tiling(64, (1, 2))),
        ([70, 3, 100], [0], 3, 180, tiling(128, tile_m=64)),
        ([9, 9], [INT32.min, -1, 1, INT32.max], 2, 20, tiling()),
        # More groups than a warp reads at once, or a block has tensor maps for.
        (1 + np.arange(100) % 3, [33], 60, 200, tiling(64, (1, 2))),
    ],
)
def test_groups(sizes, offsets, groups, m, tiles):
    """The rows that meet no matrix hold NaN."""
    sizes = np.array(sizes, np.int32)
    rhs, cotangent = integers(1, (groups, 8, 72)), integers(2, (m, 72))

    def f(lhs, rhs, sizes, offset, cotangent):
        result, pull_back = jax.vjp(
            lambda w: jp.ragged_dot(lhs, w, sizes, group_offset=offset), rhs
        )
        return result, *pull_back(cotangent)

    for offset in np.array(offsets, np.int32):
        lhs = np.full((m, 8), np.nan, BF16)
        for rows in reference.group_rows(sizes, groups, m, offset):
            lhs[rows] = integers(0, lhs.shape)[rows]
        product, gradient = run(f, lhs, rhs, sizes, offset, cotangent, tiles=tiles)
        assert_exact(product, reference.ragged_dot(lhs, rhs, sizes, offset))
        assert_exact(
            gradient, reference.ragged_dot_gradients(lhs, rhs, sizes, cotangent, offset)[1]
        )


@pytest.mark.parametrize(
    ("a", "b", "tiles", "options"),
    [
        case("blocks", ((72, 656), (1, 128)), ((264, 656), (128, 128)), tiling(256, (1, 2))),
        case(
            "rows", ((2, 9, 144), (1, None), E5M2), ((139, 144), (1, None)), tiling(256), dtype=F16
        ),
        case("tensor", ((9, 40), (None, None)), ((2, 8, 40), (None, None), E5M2), None, dtype=F32),
        case(
            "columns",
            ((136, 272), (128, 128), E5M2),
            ((136, 272), (1, 128), E5M2),
            tiling(128, (2, 1)),
        ),
        case("odd, split", ((9, 784), (3, 384)), ((264, 784), (256, 256)), tiling(128, splits=3)),
        case("stored transposed", ((9, 272), (1, 128)), ((136, 272), (64, 128)), None, flip=True),
    ],
)
def test_scaled(a, b, tiles, options):
    a, b = whole_scaled(0, *a), whole_scaled(1, *b)
    bias = integers(2, b.shape[-2], F32)
    expected = np.maximum(dequantized(a) @ dequantized(b).mT + bias, 0)

    def f(a, b, bias):
        a, b = (a.mT, b) if options.get("flip") else (a, b.mT)
        dtype = options.get("dtype", BF16)
        return jp.matmul(a, b, bias=bias, activation="relu", preferred_element_type=dtype)

    stored = (a.mT, b.mT) if options.get("flip") else (a, b)
    assert_exact(run(f, *stored, bias, tiles=tiles), expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "b", "tiles"),
    [
        ((3, 1296), BF16, ((136, 1296), (128, 128)), None),
        (
            (2, 19, 264),
            F16,
            ((2, 9, 264), (2, 128), E5M2),
            tiling(tile_m=32, splits=4, single_tile=True),
        ),
        (
            (40, 1296),
            BF16,
            ((200, 1296), (1, 128)),
            tiling(128, (2, 2), tile_m=32, single_tile=True),
        ),
        ((70, 144), BF16, ((67, 144), (1, None), E5M2), None),
    ],
)
def test_few_rows_and_scaled_weights(shape, dtype, b, tiles):
    a, b = integers(0, shape, dtype), whole_scaled(1, *b)
    result = run(lambda a, b: jp.matmul(a, b.mT), a, b, tiles=tiles)
    assert_exact(result, wide(a) @ dequantized(b).mT)


@pytest.mark.parametrize("block", [(128, 128), (1, None)])
def test_scaled_groups(block):
    lhs, rhs = whole_scaled(0, (200, 144), (1, 128)), whole_scaled(1, (4, 136, 144), block)
    sizes = np.array([10, 150, 0, 35], np.int32)
    result = run(lambda x, w, sizes: jp.ragged_dot(x, w.mT, sizes), lhs, rhs, sizes)
    assert_exact(result, reference.ragged_dot(dequantized(lhs), dequantized(rhs).mT, sizes))


@pytest.mark.parametrize(
    ("shape", "block", "dtype", "target"),
    [
        ((2, 35, 264), (1, 128), BF16, E4M3),
        ((2, 130, 136), (128, 128), F16, E5M2),
        ((3, 1000), (1, None), F32, E4M3),
        ((7, 600), (3, 512), BF16, E4M3),
        (None, (1, 128), F32, E4M3),
        (None, (1, 128), F32, E5M2),
    ],
)
def test_quantize(shape, block, dtype, target):
    x = reference.normal(0, shape, dtype) if shape else reference.extreme_rows()
    reference.assert_quantized(run(lambda x: jp.quantize(x, block, target), x), x, block, target)
