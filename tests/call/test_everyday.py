"""Arguments by name, refs and eager calls, for kernels and functions alike."""

import contextlib
import functools
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import jaxplug as jp
from jaxplug._call import eager, scalars
from jaxplug._code import c_types
from tests.kernel.sources import SCALE, compile_with_nvrtc, needs_compiler, scale

pytestmark = needs_compiler

SOURCE = """
__global__ void affine(const float* x, float* y, int* count, float a = 2, float b = 1) {
  for (int i = 0; i < 4; ++i) y[i] = a * x[i] + b;
  *count = 4;
}
__global__ void update(float* x, float a, short b) {
  for (int i = 0; i < 4; ++i) x[i] = a * x[i] + b;
}
struct Rates { float first; double second; };
__global__ void rates(Rates r, const float* table, float* y) {
  y[0] = r.first, y[1] = 1 / r.second, y[2] = table[1];
}
__global__ void launch(float* y, int side_effect) { *y = side_effect; }
__global__ void wide(unsigned* y, unsigned long long n) { y[0] = n, y[1] = n >> 32; }
"""
X = np.float32([1, 2, 3, 4])


@functools.cache
def code(kind, name):
    if kind == "function":
        return jp.Function.from_source(SOURCE.replace("__global__", ""), name)
    return functools.partial(jp.Kernel.from_source(SOURCE, name), grid=1, block=1)


@pytest.fixture(params=["kernel", "function"])
def get(request):
    if request.param == "kernel":
        request.getfixturevalue("device")
    on_cpu = jax.default_device(jax.devices("cpu")[0])
    with on_cpu if request.param == "function" else contextlib.nullcontext():
        yield functools.partial(code, request.param)


@pytest.fixture
def compilations():
    """The programs of kernels and functions that XLA has compiled in this test."""
    seen = []

    def listen(event, _, fun_name="", **__):
        if event.endswith("backend_compile_duration") and "jaxplug_kernel" in fun_name:
            seen.append(fun_name)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_results_and_the_fallbacks_inputs_keep_the_parameters_order(get):
    def f(x, b):
        return get("affine")(
            b=b,
            count=jp.Out((), "i4"),
            y=jp.Out.like(x),
            x=x,
            fallback=lambda x, b: (2 * x + b, jnp.int32(4)),
        )

    for run in (f, jax.jit(f)):
        y, count = run(X, 5.0)
        assert (y.tolist(), count.tolist()) == ([7, 9, 11, 13], 4)
    assert jax.grad(lambda b: f(X, b)[0].sum())(5.0) == 4


@pytest.mark.parametrize(
    ("count", "named", "message"),
    [
        (3, {"c": 1.0}, r"c is neither a parameter \(x, y, count, a, b\) nor a keyword"),
        (3, {"x": X}, "x is given twice"),
        (2, {"b": 1.0}, r"argument 2 \(int\* count\) is missing"),
        (3, {"b": X}, r"argument 4 \(b\) is a buffer"),
    ],
)
def test_a_wrong_name_is_refused(get, count, named, message):
    with pytest.raises(jp.ArgumentError, match=f"affine: .*{message}"):
        get("affine")(*[X, jp.Out.like(X), jp.Out((), "i4")][:count], **named)


def test_a_keyword_of_the_call_is_never_a_parameter(get):
    with pytest.raises(jp.ArgumentError, match=r"side_effect.* is missing.*by position"):
        get("launch")(y=jp.Out(1, "f4"), side_effect=3)
    assert get("launch")(jp.Out(1, "f4"), 3).tolist() == [3]


def test_names_choose_among_overloads(device):
    source = """
    __global__ void k(float* y, float a) { *y = a; }
    __global__ void k(float* y, const float* x, int a) { *y = x[a]; }
    __global__ void k(int a, float* y) { *y = -a; }"""
    k = functools.partial(jp.Kernel.from_source(source, "k"), grid=1, block=1)
    assert k(a=2, x=X, y=jp.Out(1, "f4")).tolist() == [3]
    with pytest.raises(jp.ArgumentError, match="in different orders"):
        k(a=2, y=jp.Out(1, "f4"))


def test_a_binary_has_no_names():
    kernel = jp.Kernel.from_ptx(compile_with_nvrtc(SCALE)[0], "scale")
    with pytest.raises(jp.ArgumentError, match=r"names are not known. Pass its arguments by pos"):
        kernel(2.0, X, jp.Out.like(X), n=4, grid=1, block=4)


def update(get, ref, a=2.0, b=1):
    return get("update")(jp.InOut(ref), a, b, fallback=lambda x, a, b: a * x + b)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_a_ref_is_updated_in_order(get, transform):
    def f(ref):
        before = ref[...]
        assert update(get, ref) == ()
        between = ref[...]
        ref[0] = 100.0
        update(get, ref, 3.0, 0)
        return before, between

    ref = jax.new_ref(jnp.asarray(X))
    before, between = transform(f)(ref)
    assert_array_equal([before, between, ref[...]], [X, 2 * X + 1, [300, 15, 21, 27]])


def test_a_ref_keeps_its_memory(get):
    ref = jax.new_ref(jnp.asarray(X))
    address = ref.unsafe_buffer_pointer()
    for f in (functools.partial(update, get), jax.jit(functools.partial(update, get))):
        f(ref), f(ref)
        assert ref.unsafe_buffer_pointer() == address
    assert_array_equal(ref[...], 16 * X + 15)


def test_other_results_are_returned_beside_a_ref(get):
    ref = jax.new_ref(jnp.zeros(4))
    assert get("affine")(X, jp.InOut(ref), jp.Out((), "i4")) == 4
    assert_array_equal(ref[...], 2 * X + 1)


def test_a_ref_under_scan_vmap_and_grad(get):
    def f(x):
        ref = jax.new_ref(x)
        jax.lax.scan(lambda _, a: (update(get, ref, a), None), (), jnp.float32([2, 3]))
        return ref[...]

    assert_array_equal(jax.jit(jax.vmap(f))(np.stack([X, -X])), [6 * X + 4, 4 - 6 * X])
    assert_array_equal(jax.jit(jax.grad(lambda x: f(x).sum()))(X), [6] * 4)


def test_a_ref_is_updated_by_the_fallback_too():
    kernel = jp.Kernel.from_ptx(compile_with_nvrtc(SOURCE)[0], "update")
    with jax.default_device(jax.devices("cpu")[0]), pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxplug._kernel.way.KernelLaunch.platforms", ("cuda",))
        ref = jax.new_ref(jnp.asarray(X))
        update(lambda _: functools.partial(kernel, grid=1, block=1), ref)
    assert_array_equal(ref[...], 2 * X + 1)


def test_a_ref_needs_one_in_out(get):
    ref = jax.new_ref(jnp.zeros(4))
    with pytest.raises(jp.ArgumentError, match=r"InOut\(ref\) to update a Ref, or ref\[...\]"):
        get("affine")(ref, jp.Out.like(ref), jp.Out((), "i4"))
    with pytest.raises(jp.ArgumentError, match="same Ref is in two InOuts"):
        get("affine")(jp.InOut(ref), jp.InOut(ref), jp.Out((), "i4"))


@pytest.mark.parametrize("has_fallback", [False, True])
def test_new_scalars_compile_once(get, compilations, has_fallback):
    for step in (7, 8, 8, 8, -9, 4):
        fallback = (lambda x, a, b: a * x + b) if has_fallback else None
        y = get("update")(jp.InOut(jnp.asarray(X)), 1 / step, step, fallback=fallback)
        np.testing.assert_allclose(y, X / step + step, rtol=1e-6)
    assert len(compilations) == 1


def test_an_integer_that_looked_like_a_size_compiles_twice(get, compilations):
    for step in (4, 4, 5, 6, 4):
        assert_array_equal(get("update")(jp.InOut(X), 1.0, step), X + step)
    assert len(compilations) == 2


def test_fields_change_freely_and_tables_are_compiled_in(get, compilations):
    def f(first, second, item):
        fields = jp.Struct(first=first, second=second)
        return get("rates")(fields, [0.0, item], jp.Out(3, "f4")).tolist()

    assert f(1.0, 0.0, 2.0) == [1, np.inf, 2]
    assert f(3.0, -0.0, 2.0) == [3, -np.inf, 2]
    assert len(compilations) == 1
    assert f(3.0, 1e-30, 5.0) == [3, np.float32(1e30), 5]
    assert np.signbit([f(3.0, 1.0, zero)[2] for zero in (0.0, -0.0)]).tolist() == [False, True]


def test_a_64_bit_integer_needs_no_x64(get):
    for n in (7, 2**63 + 5, 2**40):
        assert get("wide")(jp.Out(2, "u4"), n).tolist() == [n % 2**32, n >> 32]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (2.0, 40_000, "outside the range of short"),
        (1e39, 7, "too large for float32"),
        (2.0, 7.0, "takes an integer"),
        (2.0, None, "no pointer"),
        (1j, 7, "takes a real number"),
    ],
)
def test_a_later_scalar_is_checked_like_the_first(get, a, b, message):
    get("update")(jp.InOut(X), 2.0, 7)
    with pytest.raises(jp.ArgumentError, match=message):
        get("update")(jp.InOut(X), a, b)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from([*"bBhHiIlLefd", "bfloat16"]),
    st.integers(-(2**65), 2**65) | st.integers(-300, 300) | st.just(10**400) | st.floats(),
)
def test_a_slot_holds_what_a_parameter_would(dtype, number):
    ctype = c_types.scalar(jnp.dtype(dtype))

    def packed(pack):
        with contextlib.suppress(jp.ArgumentError, struct.error, OverflowError):
            return pack(number)

    expected = packed(lambda number: scalars.pack(number, ctype))
    assert packed(eager._packer(ctype)) == expected or number != number


def test_more_scalars_than_are_passed_byte_by_byte(device, compilations):
    listed = ", ".join(f"double a{i}" for i in range(9))
    source = f"__global__ void k(float* y, {listed}) {{ y[0] = a0, y[1] = a4, y[2] = a8; }}"
    kernel = jp.Kernel.from_source(source, "k")
    for start in (0.5, -7.0):
        values = [start + i for i in range(9)]
        assert kernel(jp.Out(3, "f4"), *values, grid=1, block=1).tolist() == values[::4]
    assert len(compilations) == 1


def test_eager_scalars_follow_the_arrays_to_their_devices():
    devices = jax.devices("cpu")
    mesh = jax.sharding.Mesh(np.array(devices[:4]), ("data",))
    for place in (devices[0], devices[2], jax.NamedSharding(mesh, jax.P())):
        x = jax.device_put(X, place)
        for a in (2.0, 3.0):
            y = code("function", "update")(jp.InOut(x), a, 7)
            assert (y.tolist(), y.devices()) == ((a * X + 7).tolist(), x.devices())


def test_calls_that_differ_in_more_than_a_scalar_are_told_apart(get):
    whole = jnp.arange(8.0)
    for offset in (0, 4):
        y, _ = get("affine")(jp.View(whole, offset), jp.Out.like(X), jp.Out((), "i4"), 1.0, 0.0)
        assert_array_equal(y, whole[offset : offset + 4])
    with pytest.raises(jp.ArgumentError, match="holds int32"):
        get("affine")(jp.View(jnp.arange(8), 4), jp.Out.like(X), jp.Out((), "i4"), 1.0, 0.0)
    get("update")(jp.InOut(X), 2.0, 7, fallback=lambda x, a, b: x)
    with pytest.raises(jp.ArgumentError, match="fallback takes"):
        get("update")(jp.InOut(X), 2.0, 7, fallback=lambda x: x)


def test_a_fallback_may_close_over_a_tracer_after_eager_calls(device):
    def f(w):
        return scale(X, 2.0, fallback=lambda a, x, n: w * x).sum()

    assert f(2.0) == f(2.0) == 20
    assert jax.grad(f)(2.0) == 10


def test_the_transfer_guard_is_not_tripped(get):
    x = jnp.asarray(X)
    with jax.transfer_guard_host_to_device("disallow"):
        results = [get("update")(jp.InOut(x), a, 0) for a in (2.0, 3.0)]
    assert_array_equal(results, [2 * X, 3 * X])


def test_eager_kernels_still_share_their_variables(device):
    source = """
    __device__ float stash;
    __global__ void swap(float a, float* y) { *y = stash, stash = a; }"""
    swap = functools.partial(jp.Kernel.from_source(source, "swap"), grid=1, block=1)
    assert swap(5.0, jp.Out((), "f4")) == 0
    assert jax.jit(lambda: swap(6.0, jp.Out((), "f4")))() == 5
    assert swap(7.0, jp.Out((), "f4")) == 6


def test_a_kernel_that_cannot_be_adapted_compiles_for_each_scalar(
    device, compilations, monkeypatch
):
    def fail(*_):
        raise ImportError("no ptxas")

    monkeypatch.setattr("jaxplug._kernel.traced_scalars.with_loads", fail)
    for a in (2.0, 3.0, 2.0):
        assert_array_equal(scale(X, a), a * X)
    assert len(compilations) == 2


@pytest.mark.gpu
@pytest.mark.hopper
def test_a_cubin_compiles_for_each_scalar():
    kernel = jp.Kernel.from_cubin(compile_with_nvrtc(SCALE)[1], "scale")
    for a in (2.0, 3.0, 2.0):
        assert_array_equal(scale(X, a, kernel), a * X)
