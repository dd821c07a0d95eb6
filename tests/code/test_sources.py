"""Getting from a user's text or file to a binary. None of it needs a GPU."""

import codecs
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxplug as jp
from jaxplug._code import binary, installations, nvrtc
from jaxplug._tools.artifact import target_calls
from tests.kernel import sources
from tests.kernel.sources import SCALE, lower_for_cuda, scale

pytestmark = sources.needs_compiler

X = np.arange(4, dtype=np.float32)


def images(kernel, **options):
    (call,) = target_calls(jp.export(lambda x: scale(x, kernel=kernel), X, **options))
    return {image.architecture: image.code for image in binary.unpack(call.attributes["binary"])}


def machine_code(kernel):
    return images(kernel, arch="sm_90")["sm_90"]


def compile_error(source, name="scale", **options):
    with pytest.raises(ValueError) as caught:
        lower_for_cuda(lambda x: scale(x, kernel=jp.Kernel.from_source(source, name, **options)), X)
    return str(caught.value)


def test_nothing_is_compiled_where_the_fallback_runs(monkeypatch):
    cubin = jp.Kernel.from_cubin(sources.compile_with_nvrtc(SCALE)[1], "scale")
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    monkeypatch.setattr(installations, "nvrtc_library", lambda: None)
    monkeypatch.setattr(nvrtc, "_library", nvrtc._library.__wrapped__)
    kernel = jp.Kernel.from_source(SCALE + " not C++ at all", "scale")
    with jax.default_device(jax.devices("cpu")[0]):
        assert_array_equal(scale(X, kernel=kernel), 2 * X)
        assert_array_equal(jax.jit(jax.vmap(lambda x: scale(x, kernel=kernel)))(X), 2 * X)
        with pytest.raises(
            NotImplementedError, match=r"scale is a CUDA kernel with no fallback.*cpu"
        ):
            scale(X, kernel=cubin, fallback=None)
    with pytest.raises(ImportError, match=r"pip install 'jaxplug\[compiler\]'"):
        machine_code(kernel)


def test_a_fallback_sees_its_closure_as_it_was_at_the_call():
    def f(x):
        for i in range(3):
            x = scale(x, fallback=lambda a, x, n: x + i)  # noqa: B023
        return x

    with jax.default_device(jax.devices("cpu")[0]):
        assert_array_equal(jax.jit(f)(X), X + 3)


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_errors_point_at_the_users_line(compiler):
    message = compile_error(
        SCALE.replace("a * x", "b * x"), defines={"A": 1, "B": 2}, compiler=compiler
    )
    assert '<source>(4): error: identifier "b" is undefined' in message
    assert "y[i] = b * x[i]" in message


def test_a_wrong_name_lists_the_kernels():
    source = SCALE + "namespace ns { __global__ void other(int*) {} }"
    source += "template <int N> __global__ void tile() {}"
    message = compile_error(source, "scael")
    assert all(
        name in message
        for name in ("scale(float, const float*, float*, int)", "ns::other(int*)", "tile<...>")
    )
    assert "tile<...>" in compile_error(source, "tile")
    assert "error" in compile_error("template <int N>" + SCALE, "scale<float>")
    with pytest.raises(ValueError, match=r"(?s)'scael' is not a kernel here.*ns::other"):
        jp.Kernel.from_cubin(sources.compile_with_nvrtc(source)[1], "scael")


HOST_PROGRAM = (
    "#include <iostream>\ntemplate <class T>"
    + SCALE.replace("float", "T")
    + """
int main() { scale<double><<<1, 1>>>(1, nullptr, nullptr, 0); std::cout << "done"; }"""
)


def test_host_code_needs_nvcc():
    for source, name in [
        (HOST_PROGRAM, "scale<float>"),
        (SCALE + "int main() { cudaDeviceSynchronize(); }", "scale"),
        ("#include <stdexcept>\n" + SCALE, "scale"),
    ]:
        assert 'compiler="nvcc"' in compile_error(source, name, compiler="nvrtc")
    assert b"_Z5scaleIfE" in machine_code(jp.Kernel.from_source(HOST_PROGRAM, "scale<float>"))


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_an_error_in_a_header_names_its_real_path(compiler, tmp_path):
    (tmp_path / "broken.h").write_text("\nnonsense x;")
    message = compile_error(
        '#include "broken.h"\n' + SCALE, include_dirs=[tmp_path], compiler=compiler
    )
    assert f"{tmp_path}/broken.h(2)" in message


def test_functions_that_are_not_marked_are_device_code_under_nvrtc():
    helper = "inline int twice(int x) { return 2 * x; }\n"
    kernel = "__global__ void scale(float a, const float* x, float* y, int n) { *y = twice(n); }"
    assert machine_code(jp.Kernel.from_source(helper + kernel, "scale"))
    message = compile_error(helper + kernel.replace("twice", "thrice"))
    assert '"thrice" is undefined' in message and "execution space" not in message


def test_the_usual_headers_work_under_nvrtc():
    headers = (
        "cuda.h cuda_runtime.h cuda_fp16.h cuda_bf16.h cuda_fp8.h stdint.h cstdint stddef.h "
        "stdio.h assert.h math.h cmath float.h limits type_traits utility algorithm mma.h "
        "cooperative_groups.h cooperative_groups/reduce.h cub/block/block_scan.cuh cuda/barrier "
        "jaxplug/tma.cuh"
    )
    uses = """
    static_assert(std::is_same_v<std::uint32_t, uint32_t> && sizeof(CUtensorMap) == 128);
    static_assert(std::numeric_limits<int>::max() == INT32_MAX && FLT_MAX > 1e38);
    __device__ float use(float a) {
      nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> tile;
      assert(cooperative_groups::this_thread_block().size() > 0);
      printf("%f", std::sqrt(std::max(std::move(a), -INFINITY)) + M_PI);
      return NAN;
    }"""
    source = "".join(f"#include <{header}>\n" for header in headers.split()) + uses + SCALE
    assert machine_code(jp.Kernel.from_source(source, "scale")).startswith(b"\x7fELF")


def test_what_nvcc_provides_with_no_include():
    uses = "constexpr float kLowest = -INFINITY; static_assert(kLowest < -3e38f && NAN != NAN);"
    assert machine_code(
        jp.Kernel.from_source(uses + "__device__ int64_t n = M_PI;" + SCALE, "scale")
    )


def test_mathematics_with_and_without_std():
    uses = (
        "using namespace std; __device__ float f(float a) "
        "{ return sqrt(a) + std::exp(a) + INT_MAX; }"
    )
    assert machine_code(jp.Kernel.from_source(f"#include <math.h>\n{uses}{SCALE}", "scale"))


def test_a_source_may_define_its_own_integers():
    assert machine_code(jp.Kernel.from_source("typedef unsigned long uint64_t;" + SCALE, "scale"))


WITH_HEADER = '// café\n#include "factor.h"\n#define TIMES(a) \\\n  FACTOR * a\n' + SCALE.replace(
    "a * x", "TIMES(a) * x"
)
HEADER = "// naïve\n#define FACTOR \\\n  3\n"
SAVED = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "latin-1": lambda text: text.encode("latin-1"),
}


def save(folder, encode):
    folder.mkdir()
    (folder / "factor.h").write_bytes(encode(HEADER))
    (folder / "my kernel.cu").write_bytes(encode(WITH_HEADER))
    return folder / "my kernel.cu"


@pytest.mark.parametrize(
    ("how", "compiler"), [*((how, "nvrtc") for how in SAVED), ("latin-1", "nvcc")]
)
def test_files_as_people_save_them(tmp_path, how, compiler):
    clean = save(tmp_path / "clean", str.encode)
    messy = save(tmp_path / "Mes données $(touch pwned) 'x'", SAVED[how])
    kernels = [jp.Kernel.from_file(path, "scale", compiler=compiler) for path in (clean, messy)]
    assert machine_code(kernels[0]) == machine_code(kernels[1])


def test_utf16_source_and_ptx_from_windows(tmp_path):
    ptx, _ = sources.compile_with_nvrtc(SCALE)
    (tmp_path / "k.ptx").write_bytes(SAVED["bom"](("// é\n" + ptx).replace("\n", "\r\n")))
    assert images(jp.Kernel.from_file(tmp_path / "k.ptx", "scale")) == {
        "compute_90": b"// ?\n" + ptx.encode()
    }
    assert jp.Kernel.from_source(SCALE.encode("utf-16"), "scale") == sources.scale_kernel


def test_headers_in_the_working_directory_are_not_used(tmp_path, monkeypatch):
    monkeypatch.chdir(save(tmp_path / "k", str.encode).parent)
    assert 'cannot open source file "factor.h"' in compile_error(WITH_HEADER)


def test_defines_never_reach_a_shell(tmp_path):
    text = f'"$(touch {tmp_path}/pwned); `touch {tmp_path}/pwned`"'
    source = "static_assert(sizeof(TEXT) > N);" + SCALE
    assert machine_code(
        jp.Kernel.from_source(
            source, "scale", defines={"TEXT": text}, options=["-DN=9"], compiler="nvcc"
        )
    )
    assert "letters, digits" in compile_error(SCALE, options=["-Xptxas=-v;ls"], compiler="nvcc")
    assert not (tmp_path / "pwned").exists()


def test_the_cache_serves_a_second_kernel_until_a_header_changes(tmp_path, monkeypatch):
    path = save(tmp_path / "k", str.encode)
    first = machine_code(jp.Kernel.from_file(path, "scale"))
    with monkeypatch.context() as patch:
        patch.setattr(nvrtc, "compile_unit", None)
        jax.clear_caches()
        assert machine_code(jp.Kernel.from_file(path, "scale")) == first
    (path.parent / "factor.h").write_text("#define FACTOR 4")
    assert machine_code(jp.Kernel.from_file(path, "scale")) != first
    assert machine_code(jp.Kernel.from_file(path, "scale", options=["--use_fast_math"])) != first


def test_the_cache_notices_options_that_nvcc_takes_from_the_environment(monkeypatch):
    source = "static_assert(N == 1);" + SCALE
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DN=1")
    assert machine_code(jp.Kernel.from_source(source, "scale", compiler="nvcc"))
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DN=2")
    jax.clear_caches()
    assert "static assertion failed" in compile_error(source, compiler="nvcc")


def test_default_architectures_leave_out_those_that_do_not_compile():
    from_hopper = ["sm_90a", "compute_90", "sm_100", "sm_120"]
    assert list(images(sources.scale_kernel)) == ["sm_80", *from_hopper, "compute_80"]
    for instruction, expected in [
        ("fence.proxy.async;", from_hopper),
        ("wgmma.fence.sync.aligned;", ["sm_90a", "compute_90a"]),
    ]:
        kernel = jp.Kernel.from_source(
            SCALE.replace("if (", f'asm volatile("{instruction}"); if ('), "scale"
        )
        assert list(images(kernel)) == expected
    with pytest.raises(ValueError, match="does not compile for sm_80"):
        images(kernel, arch=["sm_80", "sm_90a"])
    assert list(images(jp.Kernel.from_source(SCALE, "scale", arch="sm_86"))) == ["sm_86"]


@pytest.mark.parametrize(
    "options",
    [(), ("-Xfatbin=-compress-all",), ("-Xfatbin=-compress-all", "--compress-mode=speed")],
)
def test_fatbins(options, tmp_path):
    (tmp_path / "k.fatbin").write_bytes(sources.compile_fatbin(SCALE, *options))
    kernel = jp.Kernel.from_file(tmp_path / "k.fatbin", "scale")
    assert sorted(images(kernel)) == ["compute_90", "sm_80", "sm_90"]
    with pytest.raises(ValueError, match="cannot run on arch='sm_75'"):
        images(kernel, arch="sm_75")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: jp.Kernel.from_source(SCALE, ""), ValueError, "name="),
        (lambda: jp.Kernel.from_source(sources.ROOT, "k"), TypeError, "use from_file"),
        (lambda: jp.Kernel.from_source(SCALE, "k", arch=90), ValueError, "arch=90"),
        (lambda: jp.Kernel.from_source(SCALE, "k", compiler="clang"), ValueError, "compiler="),
        (
            lambda: jp.Kernel.from_source(SCALE, "k", options="-O3"),
            TypeError,
            "options takes a list",
        ),
        (
            lambda: jp.Kernel.from_source(SCALE, "k", defines=["A"]),
            TypeError,
            "defines takes a dict",
        ),
        (lambda: jp.Kernel.from_source(SCALE, "k", defines={"A B": 1}), ValueError, "defines has"),
        (
            lambda: jp.Kernel.from_source(SCALE, "k", include_dirs=["absent"]),
            OSError,
            "include_dirs",
        ),
        (lambda: jp.Kernel.from_ptx(SCALE, "scale"), ValueError, "use from_source"),
        (lambda: jp.Kernel.from_cubin("k.cubin", "k"), TypeError, "use from_file"),
        (lambda: jp.Kernel.from_cubin(SCALE.encode(), "k"), ValueError, "neither a cubin"),
        (lambda: jp.Kernel.from_file(sys.executable, "k"), ValueError, "code for a CPU"),
    ],
)
def test_bad_constructor_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()
