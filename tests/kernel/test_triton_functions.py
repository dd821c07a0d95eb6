"""Decorated Triton functions. With no GPU, they are simulated."""

import copy
import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxplug as jp
from jaxplug._call.primitive import call_p
from jaxplug._code import binary
from jaxplug._core import gpus
from jaxplug._kernel.triton_function import TritonFunction
from tests.kernel.sources import lower_for_cuda, with_graphs

if sys.platform != "linux":
    pytest.skip("Triton needs Linux", allow_module_level=True)

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

X = np.arange(64 * 128, dtype=np.float32).reshape(64, 128)
NEEDS_TMA = pytest.mark.skipif(
    any(gpu.capability != 90 for gpu in gpus.present()), reason="needs Hopper, or the simulator"
)
# Later releases of Triton have shorter names for these.
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@triton.jit
def shift(x, y, s, BLOCK: tl.constexpr = 4):
    i = tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i) + s)


@triton.jit
def shift_by_half(x, y, s: tl.float16):
    tl.store(y + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)) + s)


@triton.jit
def total(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(y, tl.sum(tl.load(x + i, i < n, 0)))


@triton.jit
def double_tiles(x, y, ROWS: tl.constexpr):
    at = [tl.program_id(0) * ROWS, 0]
    y.store(at, 2 * x.load(at))


@triton.jit
def double_on_device(x, y, rows):
    at = [tl.program_id(0) * 32, 0]
    tiles = tl.make_tensor_descriptor(x, [rows, 128], [128, 1], [32, 128])
    tl.make_tensor_descriptor(y, [rows, 128], [128, 1], [32, 128]).store(at, 2 * tiles.load(at))


@triton.jit
def combine(terms, y, unused, ACTIVATION: tl.constexpr):
    i = tl.arange(0, 4)
    tl.store(y + i, ACTIVATION(tl.load(terms[0] + i * terms[2]) * terms[1]))


@triton.jit
def negated(x):
    return -x


@gluon.jit
def gluon_shift(x, y, s):
    i = gl.arange(0, 128, layout=gl.BlockedLayout([1], [32], [4], [0]))
    gl.store(y + i, gl.load(x + i) + s)


@gluon.jit
def gluon_copy(x, y):
    tile = gl.allocate_shared_memory(x.dtype, x.block_type.shape, x.layout)
    arrived = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(arrived, count=1)
    mbarrier.expect(arrived, x.block_type.nbytes)
    tma_load(x, [0, 0], arrived, tile)
    mbarrier.wait(arrived, phase=0)
    tma_store(y, [0, 0], tile)
    tma.store_wait(0)


def shifted(s, function=shift, x=np.zeros(4, np.float32), **options):  # noqa: B008
    return jp.Kernel.from_triton(function)(x, jp.Out.like(x), s, grid=1, **options)


def compiled(f, *arguments, arch=("sm_90a",)):
    """The one call in `f`, as the machine code gets it."""
    (call,) = [
        e.params["call"] for e in jax.make_jaxpr(f)(*arguments).eqns if e.primitive is call_p
    ]
    with gpus.named_architectures(arch):
        return call.way.compiled(call, for_export=True)


def types_of(call):
    return [p.type.text for p in call.way.code.known_signatures()[0].parameters[:-2]]


def expect(f, arguments, expected):
    assert "jaxplug_launch_v1" in lower_for_cuda(f, *arguments)
    assert_array_equal(f(*arguments), expected)
    assert_array_equal(with_graphs(f)(*arguments), expected)


def summed(function, x, y=None, **keywords):
    kernel = function if isinstance(function, jp.Kernel) else jp.Kernel.from_triton(function)

    def grid(meta):
        return (jp.cdiv(meta["n"], meta["BLOCK"]),)

    return kernel(x, y or jp.Out((), x.dtype), x.size, grid=grid, **keywords)


def tuned_total(**keywords):
    sizes = [(32, 1), (32, 2), (64, 1)]
    configs = [triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in sizes]
    return triton.autotune(configs, **{"key": ["n"], "reset_to_zero": ["y"], **keywords})(total)


@pytest.fixture(autouse=True)
def the_simulator_stands_for_a_gpu(monkeypatch):
    monkeypatch.setattr("jaxplug._tools.tracing.runs_kernels", lambda device: True)
    monkeypatch.setattr("jaxplug._call.eager.platform_of", lambda operands: "cuda")
    yield
    jax.clear_caches()


@pytest.fixture
def tuner(monkeypatch):
    """Chooses the last config, and keeps the call that each one makes."""
    searches = []

    def choose(f, configs, arrays):
        specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
        searches.append([compiled(lambda *a, c=c: f(*a, **c), *specs) for c in configs])
        return configs[-1]

    monkeypatch.setattr(TritonFunction, "tuner", choose)
    return searches


def test_what_triton_assumes_of_a_scalar_follows_its_value():
    calls = {s: compiled(lambda s=s: shifted(s)) for s in (1, 5, 16, 17, 2**31, 0.125)}
    calls["traced"] = compiled(shifted, 16)
    scalar_types = [types_of(call)[2:] for call in calls.values()]
    assert scalar_types == [[], ["int"], ["int"], ["int"], ["long long"], ["float"], ["int"]]
    assert calls[5].way == calls[17].way == calls["traced"].way
    assert jax.make_jaxpr(lambda: shifted(16))().eqns[-1].params["call"].way != (
        jax.make_jaxpr(lambda: shifted(17))().eqns[-1].params["call"].way
    )
    assert types_of(compiled(lambda: shifted(0.125, shift_by_half)))[2] == "__half"
    with jax.enable_x64(True):
        assert types_of(compiled(shifted, 0.125))[2] == "float"


def test_each_scalar_gives_its_own_value():
    kernel, x = jp.Kernel.from_triton(shift), jnp.zeros(4)

    def f(s):
        return kernel(x, jp.Out.like(x), s, grid=1)

    for s in (1, 5, 16, 17, 32, 2**31, 1, 0.125, 0.25):
        assert f(s).tolist() == jax.jit(f, static_argnums=0)(s).tolist() == [s] * 4
    for s in (16, 1, 5, 0.125):
        assert jax.jit(f)(s).tolist() == [s] * 4


def test_a_scalar_that_is_declared_float16():
    expect(lambda: shifted(0.125, shift_by_half), (), [0.125] * 4)
    expect(lambda s: shifted(s, shift_by_half), (0.125,), [0.125] * 4)


def test_tuples_none_a_function_as_a_constant_and_names():
    def f(x, a):
        kernel = jp.Kernel.from_triton(combine)
        terms = jp.View(x, 1), a, 1
        return kernel(ACTIVATION=negated, unused=None, y=jp.Out(4, "f4"), terms=terms, grid=(1,))

    expect(f, (X, 2.0), [-2, -4, -6, -8])


def test_the_fallback_gets_all_but_the_constants_and_gives_the_gradient():
    def f(s):
        return shifted(s, x=X[0, :8], BLOCK=8, num_warps=1, fallback=lambda x, s: x + s).sum()

    assert jax.value_and_grad(f)(2.0) == (44, 8)


def test_vmap():
    expect(jax.vmap(shifted), (np.float32([1, 2]),), [[1] * 4, [2] * 4])


def test_gluon():
    expect(lambda x, s: shifted(s, gluon_shift, x), (X[0], 3.0), X[0] + 3)


@NEEDS_TMA
def test_a_gluon_descriptor_has_the_swizzle_of_its_tensor_map():
    def f(x):
        maps = [jp.TensorMap(buffer, x.shape, swizzle=128) for buffer in (x, jp.Out.like(x))]
        return jp.Kernel.from_triton(gluon_copy)(*maps, grid=1)

    assert compiled(f, X[:, :32]).arguments[0].codes[1] == 3
    expect(f, (X[:, :32],), X[:, :32])


def double(x, function):
    maps = [jp.TensorMap(buffer, (1, 1)) for buffer in (x, jp.Out.like(x))]
    return jp.Kernel.from_triton(function)(
        *maps, grid=lambda meta: (jp.cdiv(len(x), meta["ROWS"]),)
    )


def set_boxes(arguments):
    arguments["x"].block_shape = arguments["y"].block_shape = [arguments["ROWS"], 128]


def tuned_double():
    configs = [triton.Config({"ROWS": rows}, pre_hook=set_boxes) for rows in (8, 32)]
    return triton.autotune(configs, key=[])(double_tiles)


def test_a_pre_hook_sets_the_boxes_of_each_config(tuner):
    call = compiled(lambda x: double(x, tuned_double()), X)
    assert [(c.arguments[0].box[0], c.way.launch.grid[0]) for c in [*tuner[0], call]] == [
        (8, 8),
        (32, 2),
        (32, 2),
    ]


@NEEDS_TMA
def test_host_descriptors():
    function = tuned_double()
    expect(lambda x: double(x, function), (X[:50],), 2 * X[:50])


@NEEDS_TMA
def test_descriptors_that_are_made_on_the_device_get_their_scratch():
    def f(x):
        return jp.Kernel.from_triton(double_on_device)(x, jp.Out.like(x), 64, grid=2)

    assert compiled(f, X).buffers[-1].shape == (2 * 2 * 128,)
    expect(f, (X,), 2 * X)
    assert jp.check(f, jnp.asarray(X)).kernels


@pytest.mark.parametrize(
    ("f", "arch", "expected"),
    [
        (lambda x: shifted(2.0, x=x), None, ["sm_90a", "sm_80", "compute_80", "sm_100", "sm_120"]),
        (lambda x: shifted(x[0, 0], x=x), ("sm_80", "sm_90a"), ["sm_80", "sm_90a"]),
        (lambda x: double(x, tuned_double()), None, ["sm_90a"]),
        (lambda x: double(x, tuned_double()), ("sm_80",), ["sm_80"]),
    ],
)
def test_the_architecture_is_chosen_at_lowering(f, arch, expected, tuner):
    built = compiled(f, X, arch=arch).way.code.build(arch, None)
    assert [image.architecture for image in binary.unpack(built.binary)] == expected
    assert jp.export(f, X, arch=arch).platforms == ("cuda",)


def test_architectures_that_are_launched_differently_are_refused(tuner):
    with pytest.raises(jp.CompileError, match="launched differently on sm_80 and sm_90a"):
        jp.export(lambda x: double(x, tuned_double()), X, arch=("sm_80", "sm_90a"))


@pytest.mark.parametrize(("shape", "divisor"), [("n", 1), ("16*n", 16)])
def test_a_symbolic_size_is_assumed_to_be_what_it_provably_is(shape, divisor):
    def f(x):
        return summed(total, x, jp.Out((), "f4", zeroed=True), BLOCK=64)

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), jnp.float32)
    (call,) = [e.params["call"] for e in jax.make_jaxpr(f)(spec).eqns]
    assert call.way.specialization.build(("sm_90a",)).variable_formals[2].divisor == divisor
    assert jp.export(f, spec, arch="sm_90a").platforms == ("cuda",)


def test_each_config_has_its_binary_and_its_grid_and_a_zeroed_sum(tuner):
    jax.eval_shape(lambda x: summed(tuned_total(), x), jnp.ones(120))
    (calls,) = tuner
    assert len({call.way.code for call in calls}) == 3
    launches = [(call.way.launch.grid[0], call.way.launch.block[0]) for call in calls]
    assert launches == [(4, 32), (4, 64), (2, 32)]
    assert all(call.buffers[1].zeroed for call in calls)


def test_only_the_key_and_the_dtypes_ask_for_a_new_tuning(tuner):
    by_size, once = (jp.Kernel.from_triton(tuned_total(key=key)) for key in (["n"], []))
    for kernel, searches in ((by_size, 3), (once, 2)):
        tuner.clear()
        for x in (jnp.ones(120), jnp.ones((2, 60)), jnp.ones(100), jnp.ones(120, "i4")):
            jax.eval_shape(lambda x, kernel=kernel: summed(kernel, x), x)
        assert len(tuner) == searches


def test_configs_are_pruned(tuner):
    def early(configs, arguments, **_):
        return [c for c in configs if c.kwargs["BLOCK"] <= arguments["x"].numel() / 2]

    for prune, searches in (
        ({"early_config_prune": early}, [2]),
        ({"perf_model": lambda n, num_warps, **_: n / num_warps, "top_k": 1}, []),
    ):
        tuner.clear()
        function = tuned_total(prune_configs_by=prune)
        jax.eval_shape(lambda x, f=function: summed(f, x), jnp.ones(120))
        assert list(map(len, tuner)) == searches
        assert function.best_config.num_warps == 2


def test_heuristics_and_a_hook_that_zeroes():
    config = triton.Config({}, pre_hook=lambda arguments: arguments["y"].zero_())
    block = {"BLOCK": lambda a: triton.next_power_of_2(a["x"].size(0) * a["x"].stride(0)) // 2}
    function = triton.autotune([config], key=[])(triton.heuristics(block)(total))
    call = compiled(lambda x: summed(function, x), jnp.ones(120))
    assert call.buffers[1].zeroed and call.way.launch.grid[0] == 2


def test_an_autotuned_sum_is_right_on_a_cold_and_on_a_warm_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXPLUG_CACHE_DIR", str(tmp_path))
    x, entries = jnp.ones(120), []
    for transform in (jax.jit, lambda f: f):
        kernel = jp.Kernel.from_triton(tuned_total())
        f = transform(lambda x, kernel=kernel: summed(kernel, x))
        assert [f(x).item() for _ in range(3)] == [120] * 3
        entries.append(sorted(tmp_path.glob("tuning-*")))
    assert len(entries[0]) == 3 and entries[0] == entries[1]


def test_trials_leave_a_restored_value_alone():
    function = tuned_total(reset_to_zero=None, restore_value=["y"])
    ref = jax.new_ref(jnp.float32(5))
    summed(function, jnp.ones(120), jp.InOut(ref))
    assert ref[...] == 125


def test_where_nothing_can_be_timed_the_first_config_is_used(monkeypatch):
    monkeypatch.setattr("jaxplug._tools.tracing.runs_kernels", lambda device: False)
    assert compiled(lambda x: summed(tuned_total(), x), jnp.ones(120)).way.launch.grid[0] == 4
    monkeypatch.setattr("jaxplug._tools.tracing.runs_kernels", lambda device: True)
    with pytest.warns(UserWarning, match=r"first config.*traced integers.*outside jit"):
        jax.eval_shape(lambda x: summed(tuned_total(), x), jnp.ones(120, "i4"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: shifted(1, BLOKC=4), r"BLOKC is neither a parameter \(x, y, s, BLOCK\) nor"),
        (lambda: shifted(1, num_warps=3), "num_warps"),
        (lambda: shifted("1"), "type: str"),
        (lambda: shifted(1, block=32), "takes no block"),
        (lambda: shifted(1, BLOCK=jnp.int32(4)), "BLOCK is a constexpr"),
        (lambda: shifted(1, x=np.zeros(4, np.complex64)), "complex64"),
        (lambda: jp.Kernel.from_triton(shift)(X, jp.Out.like(X), grid=1), "missing.*'s'"),
        (lambda: summed(tuned_total(), X, BLOCK=8), "BLOCK is set by the autotuner"),
        (lambda: summed(tuned_total(reset_to_zero=["x"]), X), "writes x, which is an input"),
    ],
)
def test_a_wrong_call_is_refused(call, message):
    with pytest.raises(jp.ArgumentError, match=message):
        call()


def test_a_compilers_error_names_the_kernel():
    with pytest.raises(jp.CompileError, match=r"(?s)shift does not compile for sm_90a.*power of 2"):
        lower_for_cuda(lambda: shifted(1, BLOCK=3))
    with pytest.raises(jp.CompileError, match=r"0-d array is passed by value.*View"):
        lower_for_cuda(lambda x: shifted(1, x=x), 2.0)


def test_a_kernel_is_copied_and_pickled_by_its_functions_name():
    kernel = jp.Kernel.from_triton(shift)
    for other in (copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel))):
        assert repr(other) == "<jaxplug.Kernel shift(x, y, s, BLOCK)>"
    with pytest.raises(pickle.PicklingError, match="by name"):
        pickle.dumps(jp.Kernel.from_triton(tuned_total()))
