"""Each kind of bug is planted in a kernel, on the line marked HERE, and must be found there."""

import os
import re
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxplug as jp
from examples import tma_transpose
from tests.kernel import sources

pytestmark = [sources.needs_compiler, pytest.mark.usefixtures("simulated")]

HEAD = """#include <cassert>
#define ADDRESS(p) "r"((unsigned)__cvta_generic_to_shared(p))
#define DISCARD(p) asm volatile("discard.L2 [%0], 128;" ::"l"(p) : "memory")
#define T ((int)threadIdx.x)
#define I ((int)(blockIdx.x * blockDim.x) + T)
"""
X = np.arange(128, dtype=np.int32)

# The body of a kernel of 2 blocks of 64 threads, the kind of its fault, and what else is said.
BUGS = {
    "reads_past_the_end": (
        "y[I] = x[I + 1];  // HERE",
        "out of bounds",
        r"thread \(63, 0, 0\) of block \(1, 0, 0\) reads 4 bytes at x\[128\], and it has 128 el",
    ),
    "writes_before_the_start": (
        "y[I - 1] = 1;  // HERE",
        "out of bounds",
        r"thread \(0, 0, 0\) of block \(0, 0, 0\) writes 4 bytes at y\[-1\]",
    ),
    "strays_far": ("y[I] = x[1 << 30];  // HERE", "out of bounds", r"x\[1073741824\]"),
    "follows_null": ("y[I] = *(int*)(long)x[0];  // HERE", "out of bounds", "address 0x0, which"),
    "strays_while_the_rest_wait": (
        """int v = 0;
        if (I == 17) v = x[-5];  // HERE
        __syncthreads();
        y[I] = v;""",
        "out of bounds",
        r"thread \(17, 0, 0\) of block \(0, 0, 0\) reads 4 bytes at x\[-5\]",
    ),
    "overruns_shared_memory": (
        """__shared__ int tile[63], next[64];
        next[T] = 1;
        tile[T] = x[I];  // HERE
        __syncthreads();
        y[I] = tile[x[0]] + next[x[1]];""",
        "out of bounds",
        r"byte 252 of the shared variable tile \(252 bytes\)",
    ),
    "lacks_dynamic_shared_memory": (
        """extern __shared__ int given[];
        given[T] = 1;  // HERE
        y[I] = given[x[0]];""",
        "out of bounds",
        "byte 0 of the 0 bytes of dynamic shared memory",
    ),
    "overruns_a_local_array": (
        """int own[8];
        for (int i = 0; i < 8; ++i) own[i] = x[i];
        y[I] = own[x[8]];  // HERE""",
        "out of bounds",
        "byte 32 of its local memory",
    ),
    "is_misaligned": (
        """int4 v = *(const int4*)(x + 1);  // HERE
        y[I] = v.x + v.y + v.z + v.w;""",
        "misaligned access",
        r"reads 16 bytes at x\[1\]",
    ),
    "writes_its_input": ("if (I == 3) ((int*)x)[I] = 0;  // HERE", "write to an input", r"x\[3\]"),
    "returns_scratch": (
        """int v = scratch[I];
        y[I] = 2 * v + 1;  // HERE""",
        "undefined value",
        r"byte \d+ of scratch, which was read at \S+ before .*, and writes it to y\[",
    ),
    "returns_what_it_discarded": (
        """scratch[I] = x[I];
        __syncthreads();
        if (T == 0) DISCARD(scratch + I);
        __syncthreads();
        y[I] = scratch[I];  // HERE""",
        "undefined value",
        r"byte \d+ of scratch, which was read at",
    ),
    "discards_across_lines": (
        "if (I == 0) DISCARD(scratch + 4);  // HERE",
        "misaligned access",
        "discards a line at byte 16 of scratch",
    ),
    "adds_to_its_output": ("atomicAdd(y + I, 1);  // HERE", "undefined value", r"from y\["),
    "indexes_by_scratch": ("y[I] = x[scratch[0]];  // HERE", "undefined value", "as an address"),
    "branches_on_shared_memory": (
        """__shared__ int flags[64];
        if (T > 0) flags[T] = 1;
        __syncthreads();
        if (flags[x[0]]) y[I] = x[I];  // HERE""",
        "undefined value",
        "byte 0 of the shared variable flags.* the condition of a branch",
    ),
    "shuffles_from_an_absent_lane": (
        """int v = x[I];
        if (T % 32 < 16) v = __shfl_down_sync(0xffff, v, 8);
        y[I] = v;  // HERE""",
        "undefined value",
        r"thread \(8, 0, 0\).* a lane that took no part in the shuffle",
    ),
    "lacks_a_barrier": (
        """__shared__ int tile[64];
        tile[T] = x[I];
        __syncthreads();
        y[I] = tile[63 - T]; tile[T] = -1;  // HERE
        __syncthreads();
        scratch[I] = tile[x[0]];""",
        "race",
        "shared variable tile .* with no barrier",
    ),
    "overwrites_what_another_read": (
        """__shared__ int cell;
        if (T == 0) cell = x[1];
        __syncthreads();
        y[I] = cell;
        __syncwarp();
        if (T == 0) ((int*)&cell)[x[0]] = 5;  // HERE
        __syncthreads();
        scratch[I] = cell;""",
        "race",
        r"thread \(0, 0, 0\) .* writes .* which thread \(32, 0, 0\) .* read at",
    ),
    "races_within_a_warp": (
        """__shared__ int tile[64];
        tile[T] = x[I];
        y[I] = tile[T ^ 1];  // HERE""",
        "race",
        r"thread \(0, 0, 0\) .* which thread \(1, 0, 0\) of block \(\d, 0, 0\) wrote",
    ),
    "races_between_blocks": (
        "y[T] = x[I];  // HERE",
        "race",
        r"of block \((\d), 0, 0\) writes y\[\d+\], which thread .* of block \((?!\1)",
    ),
    "signals_with_no_fence": (
        """y[I] = 0;
        if (T > 0) return;
        scratch[blockIdx.x] = x[I];
        static __device__ int count;
        if (atomicAdd(&count, 1) == 1) y[I] = scratch[1 - blockIdx.x];  // HERE""",
        "race",
        r"reads byte \d of scratch, which .* wrote",
    ),
    "waits_at_different_barriers": (
        """if (T < 32) { y[I] = 1; __syncthreads(); scratch[I] = x[I]; }
        else { scratch[I] = 2; __syncthreads(); y[I] = x[0]; }  // HERE""",
        "divergent barrier",
        r"thread \(32, 0, 0\) .* while thread \(0, 0, 0\) .* waits at the barrier at",
    ),
    "skips_a_barrier": (
        """if (T < 40) __syncthreads();  // HERE
        y[I] = 1;""",
        "divergent barrier",
        r"thread \(40, 0, 0\) .* without arriving",
    ),
    "is_outside_its_mask": (
        "y[I] = __shfl_sync(0xffff, x[I], 0);  // HERE",
        "divergent warp",
        r"thread \(16, 0, 0\) .* is not in the mask",
    ),
    "waits_for_too_many": (
        """asm volatile("bar.sync 1, 96;");  // HERE""",
        "deadlock",
        r"thread \(0, 0, 0\) .* waits at",
    ),
    "waits_for_an_mbarrier": (
        """__shared__ long long b;
        if (T == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::ADDRESS(&b));
        __syncthreads();
        #define WAIT "{ .reg .pred p; L: mbarrier.try_wait.shared.b64 p, [%0], 0; @!p bra L; }"
        asm volatile(WAIT ::ADDRESS(&b));  // HERE""",
        "deadlock",
        "loops at",
    ),
    "waits_for_a_flag": (
        """static __device__ volatile int flag;
        while (!flag) {}  // HERE""",
        "deadlock",
        "loops at",
    ),
    "never_ends": (
        'for (unsigned i = 0; i != x[1]; i += 2) asm volatile("");  // HERE',
        "endless loop",
        "max_steps",
    ),
    "reads_a_copy_early": (
        """__shared__ int tile[64];
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::ADDRESS(tile + T), "l"(x + I));
        asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
        __syncthreads();
        y[I] = tile[T];  // HERE""",
        "missing wait",
        "still being written by the asynchronous operation",
    ),
    "reads_a_bulk_copy_early": (
        """__shared__ alignas(16) int tile[64];
        __shared__ long long b;
        if (T == 0) {
          asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::ADDRESS(&b));
          asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;" ::ADDRESS(&b));
          asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                       " [%0], [%1], 256, [%2];" ::ADDRESS(tile), "l"(x), ADDRESS(&b) : "memory");
        }
        __syncthreads();
        y[I] = tile[T];  // HERE""",
        "missing wait",
        "still being written",
    ),
    "fails_an_assertion": (
        "assert(x[I] != 70);  // HERE",
        "failed assertion",
        r"thread \(6, 0, 0\) of block \(1, 0, 0\) finds that `x\[.*\] != 70` is false",
    ),
}


def launch(source, name, block=64):
    kernel = jp.Kernel.from_source(source, name)
    out, scratch = jp.Out.like(X), jp.Scratch(X.nbytes)
    return np.asarray(kernel(X, out, scratch, grid=128 // block, block=block))


def marked_line(source):
    return source[: source.index("HERE")].count("\n") + 1


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_found_at_its_line(name):
    body, kind, detail = BUGS[name]
    source = f"{HEAD}__global__ void {name}(const int* x, int* y, int* scratch) {{\n{body}\n}}"
    with pytest.raises(jax.errors.JaxRuntimeError) as raised, jp.simulate(max_steps=300_000):
        launch(source, name)
    message = str(raised.value)
    assert f"jaxplug: {name}: {kind} at " in message
    assert re.search(detail, message), message
    assert f"<source>:{marked_line(source)}" in message.partition(": thread")[0], message


def test_an_unwritten_result_is_reported_unless_it_is_zeroed():
    kernel = jp.Kernel.from_source("__global__ void k(int* y) { y[threadIdx.x] = 1; }", "k")
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"no thread wrote y\[3\].*zeroed=True"):
        np.asarray(kernel(jp.Out(4, jnp.int32), grid=1, block=3))
    assert_array_equal(kernel(jp.Out(4, jnp.int32, zeroed=True), grid=1, block=3), [1, 1, 1, 0])


PRODUCT = """#include <jaxplug/wgmma.cuh>
__global__ void product(const int* x, int* y, int* scratch) {
  __shared__ alignas(1024) int tile[2048];
  for (int i = threadIdx.x; i < 2048; i += 128) tile[i] = 0x3f803f80;
  __syncthreads();
  float sums[4] = {};
  const auto operand = jaxplug::wgmma_operand<128>(tile);
  jaxplug::wgmma_fence(sums);
  jaxplug::wgmma<jaxplug::ElementType::kBfloat16>(sums, operand, operand);
  jaxplug::wgmma_commit();
  EARLY;  // HERE
  jaxplug::wgmma_wait<0>(sums);
  y[threadIdx.x] = sums[0];
}"""


@pytest.mark.parametrize(
    ("early", "detail"),
    [
        ("scratch[threadIdx.x] = sums[1]", "result of a wgmma before its wait"),
        ("tile[threadIdx.x] = 0", "still being read by the asynchronous operation"),
    ],
)
def test_a_product_is_used_before_its_wait(early, detail):
    place = f"missing wait at <source>:{marked_line(PRODUCT)}"
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"{place}.*{detail}"):
        launch(PRODUCT.replace("EARLY", early), "product", block=128)
    assert_array_equal(launch(PRODUCT.replace("EARLY", ""), "product", block=128), 16)


@pytest.mark.parametrize(
    ("statement", "lacked"),
    [
        ('asm volatile("pmevent 1;");', r"instruction pmevent, from <source>:2"),
        ("*y = (long)malloc(4);", "function malloc"),
    ],
)
def test_what_is_lacking_is_refused_before_anything_runs(statement, lacked):
    source = (
        f"__global__ void k(int* y) {{\n{statement} }}\n__global__ void fine(int* y) {{ *y = 1; }}"
    )

    def run(name):
        return jp.Kernel.from_source(source, name)(jp.Out(1, jnp.int32), grid=1, block=1)

    with pytest.raises(NotImplementedError, match=rf"k cannot be simulated: line \d+ .*{lacked}"):
        jax.jit(run, static_argnums=0).lower("k")
    assert_array_equal(run("fine"), [1])


ENDLESS = """
import jax.numpy as jnp, jaxplug as jp
kernel = jp.Kernel.from_source('''__global__ void k(int* y) {
  printf("running\\\\n");
  for (*y = 0;;) atomicAdd(y, 1);
}''', "k")
try:
    with jp.simulate(max_steps=2**62):
        kernel(jp.Out(1, jnp.int32), grid=1, block=1).block_until_ready()
except KeyboardInterrupt:
    print("went on", jnp.arange(3).sum())
"""


def test_ctrl_c_ends_a_simulation_and_the_process_goes_on():
    # A shell's background jobs inherit an ignored SIGINT.
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{ENDLESS}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) as child:
        try:
            assert child.stdout.readline() == "running\n"
            child.send_signal(signal.SIGINT)
            out, errors = child.communicate(timeout=120)
        finally:
            child.kill()
    assert (out, child.returncode) == ("went on 3\n", 0), errors
    assert errors.count("simulating CUDA kernels on the CPU") == 1


def test_a_tensor_map_that_the_driver_would_refuse():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, n"), jnp.float32)
    exported = jp.export(tma_transpose.transpose, spec)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"28-byte stride.*multiples of 16"):
        np.asarray(exported.call(np.ones((4, 7), np.float32)))
