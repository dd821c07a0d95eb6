"""Ordinary files compile with no settings, mean the same under each compiler, and fail clearly."""

import sys

import pytest

import jaxplug as jp
from jaxplug._code import declarations, nvcc, nvrtc, toolkit
from jaxplug._code.unit import make_unit
from tests.code.building import STORE_N, build, error_of, value_of_n
from tests.kernel import sources

pytestmark = sources.needs_compiler

KERNEL = STORE_N.replace("(N)", "1")


def n_of(source, **options):
    return value_of_n(jp.Kernel.from_source(source + STORE_N, "k", **options))


def architectures(source):
    images = jp.Kernel.from_source(source, "k")._code.build(None, None).images
    return [image.architecture for image in images]


def test_an_ordinary_file_needs_no_settings():
    headers = "stdbool.h inttypes.h cuda_profiler_api.h nvtx3/nvToolsExt.h curand_kernel.h"
    source = "".join(f"#include <{header}>\n" for header in headers.split())
    source += """
        __device__ float draw(curandState* s, std::size_t i, ulong j) {
          return std::sqrt(curand_uniform(s)) / RAND_MAX;
        }
        __global__ void k(long long*);
        int main() { nvtxRangePushA("a"); cudaProfilerStart(); k<<<1, 1>>>(nullptr); }
        #define N 2"""
    assert n_of(source) == 2


def test_a_small_kernel_does_not_start_nvcc(monkeypatch):
    monkeypatch.setattr(nvcc, "identity", None)
    assert n_of("#include <cuda_fp16.h>\n#include <cstdint>\n#define N 3") == 3


CUDA_12 = """
struct Timer { int rate() const { cudaDeviceProp p; return p.clockRate; } };
namespace old {
void advise(float* p, int device) {
  const char* text = "}";  // }
#define N \\
  4
#ifdef _WIN32
  Sleep(1);
#else
  cudaMemAdvise(p, 4, cudaMemAdviseSetReadMostly, device);
#endif
}
}
"""


def test_host_code_for_cuda_12_is_ignored(tmp_path):
    (tmp_path / "old.h").write_text(CUDA_12)
    main = '#include "old.h"\nint main() { cudaMemPrefetchAsync(nullptr, 4, 0, 0); }'
    assert n_of(main, include_dirs=[tmp_path]) == 4


def test_a_mistake_in_device_code_is_never_ignored():
    hidden = "#define DEVICE __device__\nDEVICE int f() {\n return oops; }\n#define N f()"
    message = error_of(CUDA_12 + "#undef N\n" + hidden + STORE_N, compiler="nvcc")
    assert '(18): error: identifier "oops" is undefined' in message


def test_what_an_ignored_function_does_to_macros_stays(tmp_path):
    (tmp_path / "flag.h").write_text("#define FLAG 1")
    source = """
        #define M 10
        #pragma push_macro("M")
        #undef M
        #define M 20
        void old() {
          oops();
          #pragma pop_macro("M")
          #include "flag.h"
        }
        #if FLAG
        #define N M + 1
        #else
        #define N M
        #endif"""
    assert n_of(source, include_dirs=[tmp_path], compiler="nvcc") == 11


def test_a_kernel_that_reaches_a_host_function_is_refused_and_not_emptied():
    source = """#include <map>
        int unmarked() { return 1; }
        __host__ __device__ int both() { return unmarked(); }"""
    message = error_of(source + STORE_N.replace("(N)", "both()"))
    assert '(3): error: calling a __host__ function("unmarked' in message
    assert n_of(source + "\n#define N 2") == 2


def test_the_mistake_is_shown_and_not_what_nvrtc_lacks():
    source = """int main() { cudaDeviceReset(); }
        int unmarked() { return 1; }
        __host__ __device__ int both() { return unmarked(); }"""
    assert "calling a __host__ function" in error_of(source + STORE_N.replace("(N)", "both()"))


def ptx_from_a_new_worker():
    nvrtc._end_idle_workers()
    return nvrtc.compile_unit(make_unit(KERNEL, "k.cu", {"N": 1}, (), ()), "compute_90", [], "")[0]


def test_a_small_source_needs_no_worker_and_cannot_overflow_the_stack(monkeypatch):
    monkeypatch.setattr(nvrtc, "_in_worker", None)
    deep = "__global__ void k(float* y) {" + "(" * (nvrtc._SMALL_CHARACTERS - 30)
    assert (
        ".entry" in nvrtc.compile_unit(make_unit(KERNEL, "k.cu", None, (), ()), "sm_90", [], "")[0]
    )
    with pytest.raises(jp.CompileError, match="expected"):
        nvrtc.compile_unit(make_unit(deep, "k.cu", None, (), ()), "sm_90", [], "")


@pytest.mark.parametrize("executable", [None, "", "/bin/false"])
def test_nvrtc_runs_in_an_embedded_python(monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert ".entry" in ptx_from_a_new_worker()


def test_a_frozen_program_is_not_started_again(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "exec_prefix", str(tmp_path))
    with pytest.raises(ImportError, match='compiler="nvcc"'):
        ptx_from_a_new_worker()


def test_nvrtc_runs_where_python_prints_as_it_starts(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    assert ".entry" in ptx_from_a_new_worker()


def test_only_the_first_errors_of_one_compiler_are_shown():
    wrong = "".join(f"__device__ int f{i}() {{ return oops{i}; }}\n" for i in range(40))
    message = error_of("#include <vector>\n" + wrong + KERNEL)
    assert '<source>(2): error: identifier "oops0" is undefined' in message
    assert "37 more" in message and "vector" not in message and message.count("\n") < 15


def test_with_no_host_compiler(monkeypatch):
    toolkit.nvcc()
    monkeypatch.setenv("PATH", "/nonexistent")
    assert n_of("#include <cstdint>\n#define N 5") == 5
    assert "needs a C++ compiler" in error_of("#include <map>\n// no g++" + KERNEL)
    assert '"oops" is undefined' in error_of(STORE_N.replace("(N)", "oops"))


def test_a_source_too_large_for_nvrtc_does_not_end_the_process():
    nested = "(" * 300_000 + "1" + ")" * 300_000
    source = f"#define N {nested}" + STORE_N
    try:
        assert value_of_n(jp.Kernel.from_source(source, "k", compiler="nvrtc")) == 1
    except jp.CompileError as error:
        assert len(str(error)) < 2000
    assert n_of("#define N 6") == 6


def test_a_nul_does_not_end_the_source():
    assert n_of("#define N 1\n\0\n#undef N\n#define N 2") == 2


INTEGERS = """
template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
static_assert(same<int64_t, long> && same<uint64_t, unsigned long> && same<uint64_t, size_t>);
static_assert(same<intptr_t, long> && same<uintptr_t, unsigned long>);
__device__ int width(int32_t) { return 32; }
__device__ int width(int64_t) { return 64; }
#define N width(1L)
"""
WITH_HEADERS = """
#include <cstdint>
#include <cuda/std/cstdint>
#include <cuda_pipeline.h>
#include <cuda_awbarrier_primitives.h>
"""
FROM_HEADERS = """
static_assert(same<std::int64_t, long> && same<cuda::std::uint64_t, unsigned long>);
static_assert(same<intmax_t, long> && same<int_least64_t, long> && same<int_fast32_t, long>);
static_assert(same<decltype(INT64_MAX), long> && same<decltype(UINT64_C(1)), unsigned long>);
static_assert(INT_FAST16_MAX == INT64_MAX && same<decltype(SIZE_MAX), size_t>);
"""


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_integers_are_the_same_under_both_compilers(compiler):
    assert n_of(WITH_HEADERS + INTEGERS + FROM_HEADERS, compiler=compiler) == 64


def test_integers_need_no_header():
    assert n_of(INTEGERS, compiler="nvrtc") == 64


def test_code_that_counts_on_nvrtcs_own_integers_still_compiles():
    source = "__global__ void k(uint64_t* y) { atomicAdd(y, 1); }"
    assert b"add.u64" in build(jp.Kernel.from_source(source, "k")).images[0].code


@pytest.mark.parametrize("compiler", [None, "nvcc"])
def test_code_that_needs_a_linker_is_refused(compiler):
    assert "'-dlto'" in error_of(KERNEL, options=["-dlto"], compiler=compiler)
    for declared in ("__device__ int absent();\n#define N absent()", "extern __device__ int N;"):
        message = error_of(
            declared + STORE_N, architectures=("sm_90",), options=["-rdc=true"], compiler=compiler
        )
        assert "does not define" in message and ("absent()" in message or " N," in message)


@pytest.mark.parametrize(
    ("condition", "architecture"),
    [
        ("__CUDA_ARCH__ >= 900", "sm_90a"),
        ("__CUDA_ARCH__ < 900", "sm_80"),
        ("__CUDA_ARCH__ == 900 && !defined(__CUDA_ARCH_FEAT_SM90_ALL)", "compute_90"),
    ],
)
@pytest.mark.parametrize("mistake", ["oops();", 'asm volatile("oops;");'])
def test_an_architecture_is_not_dropped_for_a_mistake(condition, architecture, mistake):
    source = f"__global__ void k() {{\n#if {condition}\n{mistake}\n#endif\n}}"
    message = error_of(source, architectures=None, compiler="nvrtc")
    assert f"does not compile for {architecture}" in message and "oops" in message


@pytest.mark.parametrize(
    "source",
    [
        "__global__ void __cluster_dims__(2) k() {}",
        "__global__ void k(float4* y) { atomicAdd(y, float4{}); }",
        "#if __CUDA_ARCH__ < 900\n#error needs Hopper\n#endif\n__global__ void k() {}",
        "__global__ void k(float4* y) {\n#if __CUDA_ARCH__ > 0\natomicAdd(y, float4{});\n#endif\n}",
    ],
)
def test_an_architecture_is_dropped_for_a_feature(source):
    assert architectures(source) == ["sm_90a", "compute_90", "sm_100", "sm_120"]


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_an_anonymous_kernel_has_one_name_on_every_architecture(compiler):
    kernel = jp.Kernel.from_source(f"namespace {{ {KERNEL} }}", "k", compiler=compiler)
    assert len(kernel._code.build(("sm_80", "sm_90"), None).entries) == 1


def test_each_part_of_a_long_source_is_read_once(monkeypatch):
    read = []
    tokens = declarations._TOKEN

    class Counting:
        def finditer(self, *arguments):
            return (read.append(token) or token for token in tokens.finditer(*arguments))

    monkeypatch.setattr(declarations, "_TOKEN", Counting())
    kernels = "".join(f"__global__ void k{i}(float* y, int n) {{ }}\n" for i in range(5000))
    for name in ("k0", "k4999"):
        assert (
            repr(jp.Kernel.from_source(kernels, name))
            == f"<jaxplug.Kernel {name}(float* y, int n)>"
        )
    assert len(read) < 5000 * 30
