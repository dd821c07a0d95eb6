import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxplug as jp
from jaxplug._core import gpus
from tests.ops.moe.reference import (
    assert_close,
    block_scaled,
    case,
    expected,
    fp8_case,
    in_plain_jax,
    with_gradients,
)

BF16 = jnp.bfloat16


def cpu_mesh(size):
    return jax.make_mesh((size,), ("x",), (AxisType.Auto,), devices=jax.devices("cpu")[:size])


def for_hopper(f, *args):
    with gpus.named_architectures(("sm_90a",)):
        return jax.jit(f).trace(*args).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("mapped", [(0, 3, 4, 5), (1, 3)])
def test_gradients_of_each_example(mapped):
    examples = [case(5, 8, 8, 3, 2, dtype=BF16, seed=seed) for seed in range(2)]
    examples[1] = [examples[i in mapped][i] for i in range(6)]
    axes = tuple(-1 if i in mapped else None for i in range(6))
    args = [
        np.stack(a, -1) if i in mapped else a[0] for i, a in enumerate(zip(*examples, strict=True))
    ]
    results = jax.jit(jax.vmap(with_gradients(), axes))(*args)
    for index, example in enumerate(examples):
        assert_close([x[index] for x in results], expected(*example))


def test_the_gradient_of_a_map_over_offsets_sums_what_is_shared():
    def in_halves(x, w_in, w_out, experts, weights):
        def part(w_in, w_out, offset):
            return jp.moe(x, w_in, w_out, experts, weights, expert_offset=offset)

        halves = (w.reshape(2, 2, *w.shape[1:]) for w in (w_in, w_out))
        return jax.vmap(part)(*halves, jnp.array([0, 2])).sum(0)

    args = case(9, 8, 8, 4, 2, dtype=BF16)
    assert_close(jax.jit(with_gradients(in_halves))(*args), expected(*args))


def test_a_map_over_tokens_is_one_layer():
    x, w_in, w_out, experts, weights, _ = case(6, 8, 8, 3, 2, dtype=BF16)
    f = jax.vmap(jp.moe, (0, None, None, 0, 0))
    assert "(tensor<1x6x8xbf16>, tensor<1x3x8x16xbf16>" in for_hopper(
        f, x, w_in, w_out, experts, weights
    )


def test_forward_mode_and_second_derivatives():
    x, w_in, w_out, experts, weights, _ = case(5, 4, 3, 3, 2)
    point = x, w_in, w_out, weights

    def derivatives(layer):
        def loss(*a):
            return jnp.sum(layer(*a[:3], experts, a[3]) ** 2)

        def both(*a):
            curvature = jax.jvp(jax.grad(loss, (0, 1, 2, 3)), a, a)[1]
            return jax.jvp(loss, a, a)[1], curvature

        return jax.jit(both)(*point)

    assert_close(derivatives(jp.moe), derivatives(in_plain_jax))


def test_in_a_checkpointed_scan():
    def twice(layer):
        def f(x, *rest):
            step = jax.checkpoint(lambda x, _: (x + layer(x, *rest), None))
            return jax.lax.scan(step, x, length=2)[0]

        return jax.jit(with_gradients(f))(*case(5, 4, 3, 3, 2))

    assert_close(twice(jp.moe), twice(in_plain_jax))


def test_the_backward_pass_keeps_only_the_arguments_and_the_pre_activation():
    x, w_in, w_out, experts, weights, _ = case(64, 32, 8, 4, 2, dtype=BF16)

    def residuals(x, w_in, w_out, experts, weights):
        return jax.vjp(lambda *a: jp.moe(*a[:3], experts, a[3]), x, w_in, w_out, weights)[1]

    kept = jax.tree.leaves(jax.eval_shape(residuals, x, w_in, w_out, experts, weights))
    wanted = [x.size, w_in.size, w_out.size, experts.size, weights.size, experts.size * 16]
    assert sorted(a.size for a in kept if a.size > 1) == sorted(wanted)


def test_only_the_wanted_gradients_are_computed():
    x, *rest, _ = case(6, 8, 8, 3, 2, dtype=BF16)
    text = for_hopper(jax.grad(lambda x, *rest: jp.moe(x, *rest).sum()), x, *rest)
    assert (
        "-> (tensor<1x6x8xbf16>, tensor<1x0x0xbf16>, tensor<1x0x0xbf16>, tensor<1x0x0xf32>" in text
    )


def test_export_with_any_number_of_tokens():
    shapes = ["t, _", "...", "...", "t, _", "t, _", "t, _"]
    specs = jax.export.symbolic_args_specs(case(2, 12, 8, 3, 2, dtype=BF16), shapes)
    on_hopper = [(gpus.imposed() or gpu).capability for gpu in gpus.present()] == [90]
    exported = jp.export(with_gradients(), *specs, arch="sm_90a" if on_hopper else None)
    args = case(150, 12, 8, 3, 2, dtype=BF16)
    assert_close(exported.call(*args), expected(*args))


def test_experts_sharded_by_offset():
    @jax.shard_map(mesh=cpu_mesh(2), in_specs=(P(), P("x"), P("x"), P(), P()), out_specs=P())
    def sharded(x, w_in, *rest):
        offset = jax.lax.axis_index("x") * len(w_in)
        return jax.lax.psum(jp.moe(x, w_in, *rest, expert_offset=offset), "x")

    args = case(12, 8, 4, 4, 3)
    args[1][..., 4:] *= 2
    assert_close(jax.jit(with_gradients(sharded))(*args), expected(*args))


def test_sharded_tokens_are_not_gathered():
    args, mesh = case(16, 8, 8, 3, 2), cpu_mesh(4)
    specs = [P("x"), P(), P(), P("x"), P("x"), P("x")]
    placed = jax.device_put(args, [NamedSharding(mesh, spec) for spec in specs])
    compiled = jax.jit(with_gradients()).lower(*placed).compile()
    assert "all-gather" not in compiled.as_text()
    assert_close(compiled(*placed), expected(*args))


def test_fp8_matrices_whose_gate_ends_inside_a_block():
    args = case(5, 144, 192, 2, 2, dtype=BF16)
    (w_in, args[1]), (w_out, args[2]) = (block_scaled(w, (128, 128)) for w in args[1:3])

    def of_tokens(x, w_in, w_out, experts, weights, cotangent):
        y, pull_back = jax.vjp(lambda x, w: jp.moe(x, w_in, w_out, experts, w), x, weights)
        return y, *pull_back(cotangent)

    y, dx, _, _, dweights = expected(*args)
    assert_close(jax.jit(of_tokens)(args[0], w_in, w_out, *args[3:]), (y, dx, dweights))


def test_experts_that_no_token_chose_are_not_dequantised():
    args = case(2, 32, 32, 256, 2)
    args[3][0, 0] = -1
    w_in, exact = block_scaled(args[1], (16, 16))
    given = jax.device_put((args[0], w_in, *args[2:5]), jax.devices("cpu")[0])
    compiled = jax.jit(jp.moe).lower(*given).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < w_in.values.size
    assert_close(compiled(*given), expected(args[0], exact, *args[2:])[0])


def test_the_derivative_goes_straight_through_quantize():
    def quantizing(x, w_in, *rest):
        return jp.moe(x, jp.quantize(w_in, (1, 8)), *rest)

    args = case(5, 8, 8, 2, 2)
    rounded = jp.quantize(args[1], (1, 8)).dequantize()
    assert_close(jax.jit(with_gradients(quantizing))(*args), expected(args[0], rounded, *args[2:]))


def test_fp8_matrices_under_further_transformations():
    x, w_in, w_out, experts, weights, cotangent = case(5, 8, 8, 2, 2)
    scaled, exact = zip(*(block_scaled(w, (4, 4)) for w in (w_in, w_out)), strict=True)

    @functools.partial(jax.jit, static_argnums=0)
    def derivatives(layer, w_in, w_out):
        def f(x):
            return layer(x, w_in, w_out, experts, weights)

        gradient = jax.grad(lambda x: jnp.vdot(f(x), cotangent))
        tangent = jax.grad(lambda x: jnp.sum(jax.jvp(f, (x,), (cotangent,))[1] ** 2))
        batch = jnp.stack([x, cotangent])
        return jax.vmap(gradient)(batch), jax.jvp(gradient, (x,), (cotangent,))[1], tangent(x)

    assert_close(derivatives(jp.moe, *scaled), derivatives(in_plain_jax, *exact))


def test_the_backward_pass_reads_a_checkpoint_in_place_for_any_number_of_tokens():
    f, args, _ = fp8_case((3, 128, 64, 2, 2), [(128, 128)] * 2, BF16, jnp.float8_e4m3fn, True)
    (tokens,) = jax.export.symbolic_shape("tokens")
    for index in (0, 3, 4, 5):
        args[index] = jax.ShapeDtypeStruct((tokens, args[index].shape[1]), args[index].dtype)
    text = jp.export(f, *args, platforms="cuda", arch="sm_90a").mlir_module()
    calls = [line for line in text.splitlines() if "custom_call @jaxplug_moe" in line]
    assert len(calls) == 2
    for call in calls:
        assert "tensor<1x2x128x128xf8E4M3FN>, tensor<1x2x128x64xf8E4M3FN>" in call


def test_a_checkpoints_matrices_reach_the_kernels_as_they_are_stored():
    x, w_in, w_out, experts, weights, _ = case(4, 128, 64, 2, 2, dtype=BF16)
    stored = [block_scaled(w.mT, (128, 128))[0] for w in (w_in, w_out)]
    text = for_hopper(lambda a, b: jp.moe(x, a.mT, b.mT, experts, weights), *stored)
    (call,) = (line for line in text.splitlines() if "@jaxplug_moe_v1" in line)
    assert "transpose_w_in = true, transpose_w_out = true" in call
    assert "tensor<1x2x128x128xf8E4M3FN>, tensor<1x2x128x64xf8E4M3FN>" in call


@pytest.mark.parametrize(
    ("shape", "dtype", "block", "path", "reason"),
    [
        ((4, 16, 16, 2, 2), BF16, None, "Hopper kernels", "bfloat16 on sm_90a"),
        ((4, 12, 16, 2, 2), BF16, None, "Hopper kernels", "padded, by a copy"),
        ((4, 16, 16, 2, 2), np.float32, None, "grouped products", "not float32"),
        ((4, 8, 8, 2049, 2), BF16, None, "grouped products", "at most 2048 experts"),
        ((4, 128, 16, 2, 2), BF16, (128, 1), "Hopper kernels", "FP8 matrices are read in place"),
        ((4, 128, 16, 2, 2), BF16, (1, 128), "Hopper kernels", "dequantised, as a block's length"),
        ((999, 128, 16, 2, 2), BF16, (128, 1), "Hopper kernels", "as they are stored as (in, out)"),
        ((999, 128, 96, 2, 2), BF16, (128, 64), "Hopper kernels", "split runs of 64 columns"),
        ((9999, 128, 64, 2, 2), BF16, (128, 64), "Hopper kernels", "are read in place"),
    ],
)
def test_explain(shape, dtype, block, path, reason):
    x, w_in, *rest, _ = case(*shape, dtype=dtype)
    w_in = block_scaled(w_in, block)[0] if block else w_in
    with gpus.named_architectures(("sm_90a",)):
        calls = jp.explain(jp.moe, x, w_in, *rest, platform="cuda").calls
    (call,) = (call for call in calls if call.operation == "moe")
    assert call.path == path and reason in call.reason
