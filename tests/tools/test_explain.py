import jax
import jax.numpy as jnp
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import jaxplug as jp
from jaxplug._core import gpus
from tests.ops import every

COPY = jp.Kernel.from_source(
    "__global__ void copy(const float* x, float* y, int n) { *y = *x; }", "copy"
)
X = jax.ShapeDtypeStruct((8,), jnp.float32)


def copy(x, fallback=lambda x, n: x):
    return COPY(x, jp.Out.like(x), x.size, grid=1, block=1, fallback=fallback)


def paths(f, *args, platform):
    calls = jp.explain(f, *args, platform=platform).calls
    return [(call.operands, call.path, call.count) for call in calls]


def test_lists_each_call_with_its_path_and_reason():
    def f(x, n):
        return copy(copy(x)), copy(x[:n], fallback=None)

    alone = "error" if gpus.present() else "simulator"
    on_cpu = [(("float32[8]",), "fallback", 2), (("float32[3]",), alone, 1)]
    assert paths(f, X, 3, platform="cpu") == on_cpu
    assert {path for _, path, _ in paths(f, X, 3, platform="cuda")} == {"CUDA kernel"}
    title, _, _, first, _ = str(jp.explain(f, X, 3, platform="cpu")).splitlines()
    assert title == "jaxplug calls on cpu"
    assert " ".join(first.split()) == "copy float32[8] 2 fallback cpu is not a CUDA device"


def test_looks_inside_jit_loops_branches_and_derivatives():
    twice = jax.custom_vjp(lambda x: 2 * x)
    twice.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * copy(g),))

    @jax.jit
    def f(x):
        x, _ = jax.lax.scan(lambda x, _: (copy(x), None), x, length=5)
        x = jax.lax.cond(x[0] > 0, copy, jnp.sin, x)
        return x, jax.grad(lambda x: twice(x).sum())(x)

    assert paths(f, X, platform="cuda") == [(("float32[8]",), "CUDA kernel", 3)]


def test_lists_only_what_runs_on_the_platform():
    def f(x):
        x = copy(x, fallback=lambda x, n: copy(x[:1]) + x)
        return jax.lax.platform_dependent(x, cuda=lambda x: copy(x[:2])[0], default=jnp.sum)

    for platform, inner in (("cpu", "float32[1]"), ("cuda", "float32[2]")):
        assert [row[0] for row in paths(f, X, platform=platform)] == [("float32[8]",), (inner,)]


def test_the_platform_follows_the_arguments():
    x = jax.device_put(jnp.ones(8), jax.devices("cpu")[0])
    assert repr(jp.explain(jnp.sin, x)) == "No jaxplug calls on cpu"
    assert jp.explain(copy, X).platform == {"gpu": "cuda", "cpu": "cpu"}[jax.default_backend()]
    with pytest.raises(ValueError, match="platform must be one of cpu, cuda"):
        jp.explain(copy, X, platform="gpu")


def test_a_call_whose_result_is_not_used_is_left_out():
    assert paths(lambda x: (copy(x[:2]), copy(x))[1], X, platform="cuda") == [
        (("float32[8]",), "CUDA kernel", 1)
    ]


def test_the_calls_in_a_batched_fallback_are_batched():
    f = jax.vmap(lambda x: copy(x, fallback=lambda x, n: jp.linear_recurrence(x, x)))
    _, inner = paths(f, jnp.ones((3, 8)), platform="cpu")
    assert inner == (("float32[3,8]", "float32[3,8]"), "SIMD scan", 1)


@pytest.mark.parametrize(
    ("platform", "path"), [("cpu", "SIMD scan"), ("cuda", "CUDA scan"), ("tpu", "error")]
)
def test_callbacks_and_symbolic_sizes_on_any_platform(platform, path):
    def f(x):
        jax.debug.print("{}", x[0])
        return jp.linear_recurrence(x, x)

    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
    assert paths(f, x, platform=platform) == [(("float32[n]",) * 2, path, 1)]


def test_explaining_leaves_no_trace_in_later_calls():
    f = jax.jit(lambda x: jp.linear_recurrence(0.5, x))
    assert len(jp.explain(f, jnp.ones(3)).calls) == 1
    assert f(jnp.ones(3)).tolist() == [1, 1.5, 1.75]
    assert len(jp.explain(f, jnp.ones(3)).calls) == 1


TRANSFORMS = {
    "plain": lambda f: f,
    "grad": every.with_gradients,
    "jvp": lambda f: lambda *args: jax.jvp(f, args, args),
    "vmap": every.batched,
}
FUNCTIONS = {
    **{name: ours for name, (ours, _) in every.OPERATIONS.items()},
    "transposed": lambda x, w: jp.matmul(x.T, x),
}


@pytest.mark.parametrize("sharding", ["none", "Auto", "Explicit", "shard_map"])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_agrees_with_the_lowered_program(name, transform, sharding):
    f, args = FUNCTIONS[name], every.inputs(jnp.bfloat16)
    kind = AxisType.Explicit if sharding == "Explicit" else AxisType.Auto
    mesh = jax.make_mesh((2,), ("x",), (kind,), devices=jax.devices("cpu")[:2])
    if sharding != "none":
        args = jax.device_put(args, (NamedSharding(mesh, P("x")), NamedSharding(mesh, P())))
    if sharding == "shard_map":
        f = jax.shard_map(f, mesh=mesh, in_specs=(P("x"), P()), out_specs=P("x"))
    f = TRANSFORMS[transform](f)

    with gpus.named_architectures(("sm_90a",)), jax.set_mesh(None if sharding == "none" else mesh):
        calls = jp.explain(f, *args, platform="cuda").calls
        text = jax.jit(f).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
    # The calls that these are made of have rows of their own.
    composed = {"grouped products", "two convolutions", "a correlation for each gradient"}
    calls = [call for call in calls if call.path not in composed]
    plain = sum(call.count for call in calls if call.path == "plain JAX")
    assert plain == text.count("stablehlo.dot_general")
    assert sum(call.count for call in calls) - plain == text.count("custom_call @jaxplug_")
    if name == "transposed" and transform == "plain":
        on_hopper = sharding != "Auto"
        assert [call.path for call in calls] == ["Hopper kernel" if on_hopper else "plain JAX"]
