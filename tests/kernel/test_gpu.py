"""What only a GPU shows: binaries, launch modes, CUDA graphs and very large arrays."""

import subprocess
import sys
import uuid

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxplug as jp
from jaxplug._core import gpus
from tests.kernel import sources
from tests.kernel.sources import SCALE, scale, with_graphs

pytestmark = pytest.mark.gpu

X = np.arange(1001, dtype=np.float32)


@pytest.fixture(params=["source", "nvcc", "ptx", "cubin", "fatbin"])
def kernel(request):
    ptx, cubin = sources.compile_with_nvrtc(SCALE, f"sm_{gpus.present()[0].capability}")
    return {
        "source": lambda: jp.Kernel.from_source(SCALE, "scale"),
        "nvcc": lambda: jp.Kernel.from_source(SCALE + "int main() {}", "scale", compiler="nvcc"),
        "ptx": lambda: jp.Kernel.from_ptx(ptx, "scale"),
        "cubin": lambda: jp.Kernel.from_cubin(cubin, "scale"),
        "fatbin": lambda: jp.Kernel.from_cubin(sources.compile_fatbin(SCALE), "scale"),
    }[request.param]()


@pytest.mark.parametrize("recorded", sources.RECORDINGS)
def test_each_form_eagerly_and_in_control_flow(kernel, recorded):
    def negate(x):
        for _ in range(5):
            x = scale(x, -1.0, kernel, None)
        return x

    def f(x, n):
        scanned, _ = jax.lax.scan(lambda x, _: (negate(x), None), x, length=3)
        _, looped = jax.lax.while_loop(
            lambda s: s[0] < n, lambda s: (s[0] + 1, negate(s[1])), (0, x)
        )
        return negate(x), scanned, looped, jax.lax.cond(n == 1, negate, jnp.abs, x)

    assert_array_equal(scale(X, 2.0, kernel, None), 2 * X)
    compiled = with_graphs(f, recorded)
    assert_array_equal(compiled(X, 1), [-X] * 4)
    assert_array_equal(compiled(X + 1, 2), [-X - 1, -X - 1, X + 1, X + 1])


def test_the_first_launch_of_a_binary_is_inside_a_graph():
    fresh = jp.Kernel.from_source(SCALE.replace("scale", name := f"k{uuid.uuid4().hex}"), name)

    def step(_, x):
        for _ in range(5):
            x = scale(x, -1.0, fresh, None)
        return x

    looped = with_graphs(lambda x: jax.lax.fori_loop(0, 7, step, x))
    assert_array_equal(looped(X), -X)


def test_dynamic_shared_memory_above_48_kb():
    kernel = jp.Kernel.from_source(
        """template <int N> struct Storage { float values[N]; };
        __global__ void reverse(const float* x, float* y, int n) {
          extern __shared__ float values[];
          for (int i = threadIdx.x; i < n; i += blockDim.x) values[i] = x[i];
          __syncthreads();
          for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = values[n - 1 - i];
        }""",
        "reverse",
    )
    x = np.arange(16_000, dtype=np.float32)
    for size in (x.nbytes, "sizeof(Storage<16000>)"):
        assert_array_equal(
            kernel(x, jp.Out.like(x), x.size, grid=1, block=256, shared_memory=size), x[::-1]
        )


GRID_SYNC = """
#include <cooperative_groups.h>
__global__ void count(int* arrived, int* missing) {
  if (threadIdx.x == 0) atomicAdd(arrived, 1);
  cooperative_groups::this_grid().sync();
  if (threadIdx.x == 0) atomicAdd(missing, gridDim.x - *(volatile int*)arrived);
}"""


def test_cooperative_launch():
    def count(missing, grid):
        kernel = jp.Kernel.from_source(GRID_SYNC, "count")
        return kernel(
            jp.Scratch(4, zeroed=True), jp.InOut(missing), grid=grid, block=128, cooperative=True
        )

    looped = with_graphs(lambda x: jax.lax.fori_loop(0, 9, lambda _, x: count(x, jp.Resident()), x))
    assert [looped(jnp.int32(i)) for i in range(3)] == [0, 1, 2]
    with pytest.raises(
        Exception, match=r"jaxplug: count: .*COOPERATIVE_LAUNCH_TOO_LARGE.*Resident"
    ):
        count(jnp.int32(0), 10**6).block_until_ready()
    assert count(jnp.int32(5), jp.sm_count()) == 5


@pytest.mark.hopper
def test_clusters_compiled_in_or_given():
    source = """#include <jaxplug/cluster.cuh>
    __device__ void report(int* out) { out[0] = jaxplug::cluster_size(); out[1] = gridDim.x % 4; }
    __global__ void __cluster_dims__(4) fixed(int* out) { report(out); }
    __global__ void open(int* out) { report(out); }"""
    fixed, open_ = (jp.Kernel.from_source(source, name) for name in ("fixed", "open"))
    for grid in (8, jp.Resident()):
        assert_array_equal(fixed(jp.Out(2, "i4"), grid=grid, block=32), [4, 0])
        assert_array_equal(open_(jp.Out(2, "i4"), grid=grid, block=32, cluster=4), [4, 0])
    with pytest.raises(Exception, match=r"fixed: grid=\(6, 1, 1\).*multiple of the cluster"):
        fixed(jp.Out(2, "i4"), grid=6, block=32).block_until_ready()


@pytest.mark.hopper
@pytest.mark.parametrize("recorded", ["nothing", "loops"])
def test_dependent_launch(recorded):
    kernel = jp.Kernel.from_source(
        """#include <jaxplug/cluster.cuh>
        __global__ void flip(const float* x, float* y, int n) {
          jaxplug::dependent_launch_trigger();
          jaxplug::dependent_launch_wait();
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          y[i] = x[n - 1 - i] + 1;
        }""",
        "flip",
    )

    def chain(x):
        for _ in range(20):
            x = kernel(
                x, jp.Out.like(x), x.size, grid=x.size // 256, block=256, dependent_launch=True
            )
        return x

    x = np.arange(2**20, dtype=np.float32)
    assert_array_equal(with_graphs(chain, recorded)(x), x + 20)


def test_library_headers_under_nvrtc():
    kernel = jp.Kernel.from_source(
        """#include <cub/block/block_reduce.cuh>
        #include <cuda_bf16.h>
        __global__ void sum(const __nv_bfloat16* x, __nv_bfloat16 scale, float* y) {
          float total = cub::BlockReduce<float, 128>().Sum((float)x[threadIdx.x]);
          if (threadIdx.x == 0) *y = total * (float)scale;
        }""",
        "sum",
    )
    assert_allclose(
        kernel(X[:128].astype(jnp.bfloat16), 0.5, jp.Out((), "f4"), grid=1, block=128), 4064
    )


def test_a_struct_layout_and_constants_for_a_cubin():
    source = """struct P { int n; const float* x; float* y; char pad[5000]; };
    __constant__ float w[2];
    extern "C" __global__ void k(P p) { p.y[threadIdx.x] = p.x[threadIdx.x] * w[1] + p.n; }"""
    _, cubin = sources.compile_with_nvrtc(source, f"sm_{gpus.present()[0].capability}")
    layout = np.dtype([("n", "i4"), ("x", np.uintp), ("y", np.uintp), ("pad", "V5000")], align=True)
    p = jp.Struct(layout, n=3, x=X, y=jp.Out(4, "f4"), pad=np.void(bytes(5000)))
    assert_array_equal(
        jp.Kernel.from_cubin(cubin, "k")(p, grid=1, block=4, constants={"w": X[1:3]}), 2 * X[:4] + 3
    )


def test_arrays_past_two_to_the_31_elements():
    kernel = jp.Kernel.from_source(
        """__global__ void mark(signed char* x, int64_t n) {
          int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
          if (i < n) x[i] += i == n - 1 ? 2 : 1;
        }""",
        "mark",
    )

    def mark(x):
        return kernel(jp.InOut(x), x.size, grid=jp.cdiv(x.size, 1024), block=1024)

    def corners(f):
        return jax.jit(lambda v: f(jnp.full((3, 2**15, 2**15), v, jnp.int8))[:, -1, -2:])(0)

    assert_array_equal(corners(mark), [[1, 1], [1, 1], [1, 2]])
    assert_array_equal(corners(jax.vmap(mark)), [[1, 2]] * 3)


def test_bad_ptx_and_the_wrong_architecture_are_errors():
    ptx, _ = sources.compile_with_nvrtc(SCALE, "sm_80")
    with pytest.raises(Exception, match=r"(?s)jaxplug: scale: could not load.*nonsense"):
        scale(
            X, 2.0, jp.Kernel.from_ptx(ptx.replace("ret;", "nonsense;"), "scale")
        ).block_until_ready()
    other = jp.Kernel.from_source(SCALE, "scale", arch="sm_75")
    with pytest.raises(
        Exception, match=r"scale: the program holds code for sm_75, and this GPU is sm_\d+"
    ):
        scale(X, 2.0, other).block_until_ready()
    assert_array_equal(scale(X), 2 * X)


def test_a_second_process_hits_jaxs_compilation_cache(tmp_path):
    script = f"""
import jax, numpy as np
from tests.kernel.sources import scale
jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
assert np.asarray(jax.jit(jax.vmap(scale))(np.ones((2, 3), np.float32))).sum() == 12
print("/jax/compilation_cache/cache_hits" in events)
"""
    runs = [
        subprocess.check_output([sys.executable, "-c", script], text=True, cwd=sources.ROOT)
        for _ in range(2)
    ]
    assert [run.strip() for run in runs] == ["False", "True"]
