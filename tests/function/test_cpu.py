"""Host functions on the CPU: signatures, errors, threads and JAX's transformations."""

import copy
import pickle
import platform

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxplug as jp

X = np.arange(8, dtype=np.float32)

SOURCE = """
void axpy(float a, const float* x, float* y, long n) { while (n--) y[n] += a * x[n]; }
namespace lib {
template <class T, int kStep> void ramp(T* y, int n) { while (n--) y[n] = T(kStep) * n; }
static inline void fill(float* y, float value = 2.5f) noexcept { *y = value; }
}
void pick(const float* x, int* y) { *y = 1; }
void pick(const int* x, int* y) { *y = 2; }
enum class Mode { kAdd, kSubtract };
struct Job { const float* const* sources; float* sum; Mode mode; alignas(16) double scale[2]; };
void by_value(char, Job job) {
  *job.sum = job.scale[1] * (*job.sources[0] + (job.mode == Mode::kAdd ? 1 : -1) * *job.sources[1]);
}
void by_reference(char c, const Job& job) { by_value(c, job); }
extern "C" void by_pointer(char c, const Job* job) { by_value(c, *job); }
void count(const float* x, long stride, int* scratch, long* y, int n) {
  *y = stride + n + (*scratch)++;
}
"""


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def function(name, source=SOURCE, **keywords):
    return jp.Function.from_source(source, name, **keywords)


def axpy(x, y, fallback=lambda a, x, y, n: a * x + y, **keywords):
    return function("axpy")(2.0, x, jp.InOut(y), x.size, fallback=fallback, **keywords)


def test_the_function_runs_and_not_its_fallback():
    def wrong(a, x, y, n):
        return -x

    assert_array_equal(axpy(X, X, wrong), 3 * X)
    y = jnp.asarray(X)
    assert_array_equal(jax.jit(lambda y: (axpy(X, y, wrong), y))(y), [3 * X, X])


def test_names_templates_and_defaults():
    assert_array_equal(function("ramp<float, 3>")(jp.Out(8, "f4"), 8), 3 * X)
    assert_array_equal(function("lib::ramp<int, 2>")(jp.Out(8, "i4"), 8), 2 * X)
    assert function("fill")(jp.Out((), "f4")) == 2.5


def test_overloads():
    assert [function("pick")(X.astype(t), jp.Out((), "i4")) for t in ("f4", "i4")] == [1, 2]
    assert function("pick(const int*, int*)")(X.astype("i4"), jp.Out((), "i4")) == 2
    with pytest.raises(jp.ArgumentError, match="no overload of pick"):
        function("pick")(X.astype("f2"), jp.Out((), "i4"))


@pytest.mark.parametrize("name", ["by_value", "by_reference", "by_pointer"])
def test_structs_and_tables(name):
    fields = {"sources": [X[3:], X[1:]], "sum": jp.Out((), "f4"), "scale": [0, 10]}
    assert function(name)(7, jp.Struct(mode=1, **fields)) == 20
    with pytest.raises(jp.ArgumentError, match="more fields than"):
        function(name)(7, jp.Struct(**fields))


@pytest.mark.parametrize(
    ("arguments", "keywords", "expected"),
    [
        ((2.0, X.astype("f2"), jp.InOut(X), 8), {}, r"\(x\) holds float16, and the function takes"),
        ((2.0, X, jp.InOut(X), 2**63), {}, r"\(n\) .* outside the range"),
        ((2.0, X, jp.InOut(X)), {}, "takes 4 arguments"),
        ((2.0, jp.Stream(), jp.InOut(X), 8), {}, "Stream, which a CPU function does not get"),
        ((2.0, X, jp.Scratch(4, per_block=True), 8), {}, "has no blocks"),
        ((2.0, X, jp.InOut(X), 8), {"capturable": True}, "only a CUDA function"),
    ],
)
def test_bad_calls(arguments, keywords, expected):
    with pytest.raises(jp.ArgumentError, match=expected):
        function("axpy")(*arguments, **keywords)


def test_types_that_only_the_compiler_knows():
    source = "#if 1\ntypedef double real;\n#endif\nvoid f(real* y) {}"
    with pytest.raises(
        jp.ArgumentError, match=r"\(y\) holds float32, and the function takes float64"
    ):
        function("f", source)(jp.Out(1, "f4"))


def test_the_types_that_only_c_has():
    # For Arm, GCC has _Float16 in C++ only from release 13.
    half = "__fp16" if platform.machine() == "aarch64" else "_Float16"
    f = function("f", f"void f(const {half}* x, float _Complex* y) {{ *y = *x; }}")
    assert f(np.array([1.5], "f2"), jp.Out((), "c8")) == 1.5
    with pytest.raises(jp.ArgumentError, match="holds float32, and the function takes float16"):
        f(X, jp.Out((), "c8"))
    with pytest.raises(jp.ArgumentError, match=r"holds complex64.*complex<double>"):
        function("f", "void f(double _Complex* y) {}")(jp.Out((), "c8"))


FAILING = """
#include <stdexcept>
#include <vector>
enum Status { kOk, kBad = 7 };
int status(int code, int* y) { *y = 1; return code; }
Status named(int code, int* y) { *y = 1; return Status(code); }
void throws(int code, int* y) { *y = 1; if (code) throw std::out_of_range("row %s 7"); }
void throws_int(int code, int* y) { *y = 1; if (code) throw code; }
bool flag(int code, int* y) { *y = 1; return code; }
void owns(std::vector<int> v, int* y) {}
"""


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("status", "returned the status 7"),
        ("named", "returned the status 7"),
        ("throws", "threw an exception: row %s 7"),
        ("throws_int", "threw something that is no std::exception"),
    ],
)
def test_a_failure_becomes_an_error_and_the_process_goes_on(name, expected):
    with pytest.raises(Exception, match=f"jaxplug: {name}: it {expected}"):
        function(name, FAILING)(7, jp.Out((), "i4")).block_until_ready()
    assert function(name, FAILING)(0, jp.Out((), "i4")) == 1


def test_results_and_parameters_that_cannot_cross():
    with pytest.warns(UserWarning, match="flag returns a bool, which is dropped"):
        assert function("flag", FAILING)(1, jp.Out((), "i4")) == 1
    with pytest.raises(jp.CompileError, match=r"takes a std::vector<int.*owns more than its bytes"):
        function("owns", FAILING)([1], jp.Out((), "i4"))


@pytest.mark.parametrize("reentrant", [False, True])
def test_vmap(reentrant):
    xs = np.arange(2 * 3 * 5, dtype="f4").reshape(2, 3, 5)
    f = jax.vmap(jax.vmap(lambda x, y: axpy(x, y, None, reentrant=reentrant), (0, None)), (1, None))
    assert_array_equal(f(xs, X[:5]), 2 * xs.swapaxes(0, 1) + X[:5])
    assert f(xs[:, :0], X[:5]).shape == (0, 2, 5)


def test_each_example_has_its_own_call_and_scratch(x64):
    def f(x):
        scratch = jp.Scratch(4, zeroed=True)
        return function("count")(x, jp.BatchStride(0), scratch, jp.Out((), "i8"), 5)

    assert_array_equal(jax.vmap(f)(np.ones((3, 4), "f4")), [5, 5, 5])


OVERLAPS = """
#include <atomic>
#include <chrono>
#include <thread>
std::atomic<int> inside;
// Waits for company, and tells whether any came.
void overlaps(const float*, int milliseconds, int* y) {
  *y = ++inside > 1;
  for (int i = 0; i < milliseconds && !*y; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    *y = inside > 1;
  }
  if (*y) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  --inside;
}"""


def test_calls_overlap_only_if_the_caller_allows_it():
    def overlaps(x, milliseconds=30, reentrant=False):
        f = function("overlaps", OVERLAPS)
        return f(x, milliseconds, jp.Out((), "i4"), reentrant=reentrant)

    xs = np.ones((4, 4), "f4")
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:4]), ("x",))
    assert not jax.vmap(overlaps)(xs).any()
    assert not jax.jit(jax.vmap(overlaps))(
        jax.device_put(xs, jax.NamedSharding(mesh, jax.P("x")))
    ).any()
    assert jax.vmap(lambda x: overlaps(x, 5000, True))(xs[:2]).all()


def test_openmp():
    source = """#include <omp.h>
    void threads(int* y) {
    #pragma omp parallel num_threads(3)
      y[omp_get_thread_num()] = omp_get_num_threads();
    }"""
    assert_array_equal(function("threads", source)(jp.Out(3, "i4")), [3, 3, 3])


def test_control_flow_and_derivatives():
    def looped(x):
        return jax.lax.scan(lambda y, _: (axpy(x, y), None), x, length=3)[0].sum()

    assert_allclose(jax.jit(jax.value_and_grad(looped))(X)[1], np.full(8, 7))
    assert jax.jit(looped)(X) == 7 * X.sum()


@pytest.mark.parametrize("rows", [8, 4])
def test_a_sharded_batch_is_not_gathered(rows):
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:4]), ("data",))
    xs = np.arange(rows * 8, dtype="f4").reshape(rows, 8)
    sharded = jax.device_put(xs, jax.NamedSharding(mesh, jax.P("data")))
    f = jax.jit(jax.vmap(lambda x, y: axpy(x, y, None), (None, 0)))
    assert_array_equal(f(X, sharded), 2 * X + xs)
    assert "all-gather" not in f.lower(X, sharded).compile().as_text()
    mapped = jax.shard_map(
        lambda y: axpy(y, y, None), mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P("data")
    )
    assert_array_equal(jax.jit(mapped)(sharded), 3 * xs)


def test_another_platform_gets_the_fallback_or_a_plain_error():
    def lowered(fallback):
        traced = jax.jit(lambda x: axpy(x, x, fallback)).trace(X)
        return traced.lower(lowering_platforms=("cuda",)).as_text()

    assert "jaxplug" not in lowered(lambda a, x, y, n: a * x + y)
    with pytest.raises(NotImplementedError, match=r"CPU function with no fallback.*device_put"):
        lowered(None)
    paths = [jp.explain(axpy, X, X, platform=p).calls[0].path for p in ("cpu", "cuda")]
    assert paths == ["CPU function", "fallback"]


def test_copies():
    original = function("axpy")
    for twin in (pickle.loads(pickle.dumps(original)), copy.deepcopy(original)):
        assert_array_equal(twin(1.0, X, jp.InOut(X), 8), 2 * X)


SUM = """
template <int kStep> void sum(const float* x, float* y, int n) {
  *y = 0;
  for (int i = 0; i < n; i += kStep) *y += x[i];
}
void past_the_end(const float* x, float* y, int n) { sum<1>(x, y, n); y[1] = 0; }"""


def total(x, name="sum<1>"):
    return function(name, SUM)(x, jp.Out((), "f4"), x.size, fallback=lambda x, n: x.sum())


def test_check():
    x = jnp.asarray(X)
    assert [k.name for k in jp.check(total, x).kernels] == ["sum<1>"]
    for name, kind in [("past_the_end", "write past"), ("sum<2>", "differs from fallback")]:
        with pytest.raises(jp.CheckError) as caught:
            jp.check(lambda x, name=name: total(x, name), x)
        assert [(fault.argument, fault.kind) for fault in caught.value.faults] == [("y", kind)]


def test_autotune_and_profile():
    tuned = jp.autotune(total, [{"name": n} for n in ("sum<2>", "past_the_end", "sum<1>")])
    x = jnp.asarray(X)
    assert tuned(x) == X.sum()
    assert [trial.dropped is None for trial in tuned.tune(x).trials] == [False, False, True]
    assert jp.profile(total, x).time > 0
