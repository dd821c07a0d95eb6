"""What the products lower to, and how they shard and export. None of it needs a GPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxplug as jp
from jaxplug._core import gpus
from tests.ops.matmul import h100, reference
from tests.ops.matmul.reference import assert_close, normal, wide

BF16 = jnp.bfloat16
SIZES = np.array([5, 0, 9], np.int32)


def specs(*shapes, dtype=BF16):
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]


def for_hopper(f, *args):
    return jp.export(f, *args, platforms="cuda", arch="sm_90a").mlir_module()


def targets(text):
    return re.findall(r"custom_call @(jaxplug_\w+)", text)


def gradients(f):
    return jax.grad(lambda a, b: jnp.square(f(a, b)).sum(), (0, 1))


@pytest.mark.parametrize(
    ("f", "shapes", "transposed"),
    [
        (lambda a, b: jp.matmul(a.T, b.T), [(16, 24), (8, 16)], ["a", "b"]),
        (lambda a, b: jp.matmul(a, b.T), [(2, 3, 24, 16), (8, 16)], ["b"]),
        (jax.vmap(lambda a, b: jp.matmul(a, b.T)), [(2, 24, 16), (2, 8, 16)], ["b"]),
        (gradients(lambda a, b: jp.matmul(a, b.T)), [(24, 16), (8, 16)], ["a", "b"]),
        (gradients(jp.matmul), [(2, 24, 16), (16, 8)], ["a", "b"]),
        (gradients(lambda a, b: jp.ragged_dot(a, b, SIZES)), [(24, 16), (3, 16, 8)], ["rhs"]),
    ],
)
def test_transposed_operands_reach_the_kernel_as_they_are(f, shapes, transposed):
    text = for_hopper(f, *specs(*shapes))
    assert sorted(re.findall(r"transpose_(\w+) = true", text)) == transposed


def test_a_checkpoints_fp8_weights_reach_the_kernel_as_they_are():
    x, w = normal(0, (2, 24, 256)), reference.random_scaled(1, (3, 576, 256), (128, 128))

    def f(x, w):
        x = jp.quantize(x, (1, 128))
        first, one = (jax.tree.map(lambda leaf: leaf[0], y) for y in (x, w))
        return jp.matmul(x, one.T), jp.ragged_dot(first, w.mT, SIZES)

    text = for_hopper(f, x, w)
    names = "quantize", "scaled_matmul", "scaled_ragged_dot"
    assert sorted(targets(text)) == [f"jaxplug_{name}_v1" for name in names]
    assert "transpose_b_scales = true" not in text
    with gpus.named_architectures(("sm_90a",)):
        calls = jp.explain(f, x, w, platform="cuda").calls
    assert [call.path for call in calls] == ["Hopper kernel"] * 3
    assert not any("copy" in call.reason for call in calls)


@pytest.mark.parametrize(
    ("f", "path", "reason"),
    [
        (lambda x, q: jp.matmul(q, q), "Hopper kernel", "transposed, by a copy"),
        (lambda x, q: jp.matmul(x[:9], q.T), "Hopper kernel", "few rows and FP8 weights"),
        (
            lambda x, q: jp.matmul(x.repeat(4, 0), q.T),
            "dequantised to bfloat16",
            "both operands quantized",
        ),
        (
            lambda x, q: jp.matmul(jp.quantize(x, (1, 32)), q.T),
            "dequantised to bfloat16",
            "span 32",
        ),
        (lambda x, q: jp.quantize(x, (None, None)), "plain JAX", "not 256 x 256"),
    ],
)
def test_explain_gives_the_cost_of_other_scaled_operands(f, path, reason):
    x, q = normal(0, (256, 256)), reference.random_scaled(1, (256, 256), (128, 128))
    with gpus.named_architectures(("sm_90a",)):
        call = jp.explain(f, x, q, platform="cuda").calls[-1]
    assert call.path == path
    assert reason in call.reason
    assert ("jaxplug_matmul_v1" in for_hopper(f, x, q)) == path.startswith("dequantised")


def test_both_grouped_gradients_are_kernels():
    f = gradients(lambda lhs, rhs: jp.ragged_dot(lhs, rhs, SIZES))
    text = for_hopper(f, *specs((24, 13), (3, 13, 5)))
    assert sorted(targets(text)) == ["jaxplug_ragged_dot_grad_v1", *["jaxplug_ragged_dot_v1"] * 2]
    assert "dot_general" not in text


@pytest.mark.parametrize("arch", [None, "sm_80", ("sm_80", "sm_90a"), "sm_90a"])
def test_an_export_uses_the_kernels_only_for_hopper_alone(arch):
    a, b = normal(0, (16, 8)), normal(1, (3, 8, 8))

    def f(a, b):
        return jp.matmul(a, b[0]), jp.ragged_dot(a, b, SIZES)

    exported = jp.export(f, a, b, arch=arch)
    assert len(targets(exported.mlir_module())) == (2 if arch == "sm_90a" else 0)
    product, grouped = exported.call(*jax.device_put((a, b), jax.devices("cpu")[0]))
    assert_close(product, wide(a) @ wide(b[0]))
    assert_close(grouped, reference.ragged_dot(a, b, SIZES))


def test_symbolic_sizes():
    batch, m, k, n, groups = jax.export.symbolic_shape("batch, m, k, n, groups")
    arguments = *specs((batch, m, k), (groups, k, n)), *specs((groups,), dtype=np.int32)

    def f(a, b, sizes):
        grouped, pull_back = jax.vjp(lambda a, b: jp.ragged_dot(a, b, sizes), a[0], b)
        return jp.matmul(a, b[0], bias=b[0, 0]), grouped, *pull_back(grouped)

    exported = jp.export(f, *arguments, arch="sm_90a")
    assert len(targets(exported.mlir_module())) == 4
    for rows in (14, 300):
        a, b, sizes = normal(0, (2, rows, 5)), normal(1, (3, 5, 7)), SIZES * (rows // 14)
        on_cpu = jax.device_put((a, b, sizes), jax.devices("cpu")[0])
        product, grouped, *pulled = exported.call(*on_cpu)
        assert_close(product, wide(a) @ wide(b[0]) + wide(b[0, 0]))
        assert_close(grouped, reference.ragged_dot(a[0], b, sizes))
        expected = reference.ragged_dot_gradients(a[0], b, sizes, np.asarray(grouped))
        for actual, wanted in zip(pulled, expected, strict=True):
            assert_close(actual, wanted)


@pytest.mark.parametrize(
    ("platform", "arch", "dtype", "k", "path", "reason"),
    [
        ("cpu", "sm_90a", BF16, 8, "plain JAX", "this is cpu"),
        ("cuda", "sm_80", BF16, 8, "plain JAX", "this is for sm_80"),
        ("cuda", "sm_90a", np.float32, 8, "plain JAX", "not float32"),
        ("cuda", "sm_90a", BF16, 8, "Hopper kernel", "bfloat16 on sm_90a"),
        ("cuda", "sm_90a", BF16, 511, "Hopper kernel", "padded"),
    ],
)
def test_explain(platform, arch, dtype, k, path, reason):
    def f(a, b):
        return jp.matmul(a, b[0]) + jp.ragged_dot(a, b, SIZES)

    with gpus.named_architectures((arch,)):
        calls = jp.explain(f, *specs((16, k), (3, k, 8), dtype=dtype), platform=platform).calls
    assert [(call.operation, call.path) for call in calls] == [
        ("matmul", path),
        ("ragged_dot", path),
    ]
    assert all(reason in call.reason for call in calls)


def layers(x, w, sizes):
    """Both products over a batch, with shared weights, and their gradients."""

    def f(x, w):
        hidden = jp.matmul(x, w[0], bias=w[1, 0], activation="silu")
        return jax.vmap(jp.ragged_dot, (0, None, 0))(hidden, w, sizes)

    result, pull_back = jax.vjp(f, x, w)
    return result, *pull_back(result)


@pytest.mark.parametrize("mode", ["automatic", "explicit", "shard_map"])
def test_a_sharded_batch(mode):
    kind = AxisType.Explicit if mode == "explicit" else AxisType.Auto
    devices = jax.devices("cpu")
    mesh = jax.make_mesh((4,), ("x",), (kind,), devices=devices[:4])
    sizes = np.random.default_rng(0).integers(0, 6, (8, 3), np.int32)
    args = normal(0, (8, 16, 8), np.float32), normal(1, (3, 8, 8), np.float32), sizes
    expected = jax.jit(layers)(*jax.device_put(args, devices[0]))

    placed = P("x"), P(), P("x")
    f = layers
    if mode == "shard_map":
        f = jax.shard_map(f, mesh=mesh, in_specs=placed, out_specs=(P("x"), P("x"), P()))
    args = [jax.device_put(x, NamedSharding(mesh, p)) for x, p in zip(args, placed, strict=True)]
    with jax.set_mesh(mesh):
        compiled = jax.jit(f).lower(*args).compile()
    assert "all-gather" not in compiled.as_text()
    for actual, wanted in zip(compiled(*args), expected, strict=True):
        assert_close(actual, wanted)


@pytest.mark.parametrize(
    ("a_spec", "b_spec", "result_spec"),
    [(P("x"), P(None, "y"), P("x", "y")), (P(None, "x"), P("x"), P(None, None))],
)
def test_matrices_sharded_on_an_explicit_mesh(a_spec, b_spec, result_spec):
    mesh = jax.make_mesh(
        (2, 2), ("x", "y"), (AxisType.Explicit,) * 2, devices=jax.devices("cpu")[:4]
    )
    a, b = normal(0, (8, 16)), normal(1, (16, 4))
    result = jp.matmul(
        *jax.device_put((a, b), (NamedSharding(mesh, a_spec), NamedSharding(mesh, b_spec)))
    )
    assert jax.typeof(result).sharding.spec == result_spec
    assert_close(result, wide(a) @ wide(b), roundings=2)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_the_kernels_split_over_four_h100s(kind):
    mesh = h100.mesh(kind)
    x, w = h100.spec(mesh, (8, 256, 128), P("x")), h100.spec(mesh, (3, 128, 128), P())
    text = h100.compile_text(layers, x, w, h100.spec(mesh, (8, 3), P("x"), np.int32))
    assert "all-gather" not in text
    assert "all-to-all" not in text
    results = re.findall(r"= \((\w+\[[\d,]+\]).*custom_call_target=\"jaxplug_", text)
    assert set(results) == {"bf16[512,1,128]", "bf16[2,256,128]", "f32[2,3,128,128]"}


@pytest.mark.parametrize("block", [(1, 128), None])
def test_scaled_products_split_over_rows(block):
    mesh = h100.mesh()
    x = h100.spec(mesh, (64, 256), P("x"))
    w = h100.spec(mesh, (136, 256), P(), reference.E4M3), h100.spec(mesh, (2, 2), P(), jnp.float32)

    def f(x, w):
        return jp.matmul(jp.quantize(x, block) if block else x, w.T)

    text = h100.compile_text(f, x, jp.Scaled(*w, (128, 128)))
    assert "all-gather" not in text
    assert re.search(r"bf16\[16,1,136\].*jaxplug_scaled_matmul_v1", text)
