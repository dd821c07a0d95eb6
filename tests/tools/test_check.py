"""Each kind of fault is planted in a kernel. They run on the GPU, or else simulated."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jaxplug as jp
from examples import tma_transpose
from jaxplug._call.interception import intercept
from jaxplug._tools import tracing
from jaxplug._tools.check import CheckError, compare
from jaxplug._tools.check.checker import Checker
from jaxplug._tools.check.tolerance import default_tolerance

BUGS = [
    "none",
    "before",
    "past",
    "zero_past",
    "past_input",
    "past_scratch",
    "input",
    "unwritten",
    "scratch",
    "scratch_maximum",
    "accumulate",
    "read_past",
    "wrong",
    "chosen_by_the_data",
]

DOUBLE = jp.Kernel.from_source(
    f"enum Bug {{ {', '.join(BUGS)} }};"
    """
__global__ void twice(float* x, float* y, float* work, int n, int bug) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (bug == chosen_by_the_data) bug = x[0];
  if (i >= n || (bug == unwritten && i >= 17)) return;
  float held = work[i], old = y[i];
  work[i] = x[i];
  y[i] = 2 * x[i];
  if (i != 17) return;
  if (bug == before) y[-3] = 1;
  if (bug == past) y[n + 1000] = 1;
  if (bug == zero_past) y[n] = 0;
  if (bug == past_input) x[n + 1] = 1;
  if (bug == past_scratch) work[n] = 1.1f;
  if (bug == input) x[i] = 0;
  if (bug == scratch) y[i] += held;
  if (bug == scratch_maximum && held > y[i]) y[i] = held;
  if (bug == accumulate) y[i] += old > 0 ? old : 0;
  if (bug == read_past) y[i] += x[n];
  if (bug == wrong) y[i] *= 1.002f;
}""",
    "twice",
)

X = np.arange(1, 41, dtype=np.float32).reshape(5, 8)


@pytest.fixture(autouse=True)
def kernels_run(device, monkeypatch):
    monkeypatch.setattr(tracing, "runs_kernels", lambda device: True)


def double(x, bug="none", zeroed=False, fallback=lambda x, n, bug: 2 * x):
    out, work = jp.Out(x.shape, x.dtype, zeroed=zeroed), jp.Scratch(4 * x.size, zeroed=zeroed)
    grid = jp.cdiv(x.size, 32)
    return DOUBLE(x, out, work, x.size, BUGS.index(bug), grid=grid, block=32, fallback=fallback)


def faults_of(f, *args, **options):
    with pytest.raises(CheckError) as info:
        jp.check(f, *args, **options)
    return info.value


def summary(error):
    return [(fault.kind, fault.argument, fault.index) for fault in error.faults]


def test_a_correct_kernel_passes_and_is_listed():
    report = jp.check(lambda x: double(x, fallback=None) + double(x), X)
    assert [(k.name, k.launches, k.has_fallback, k.repeatable) for k in report.kernels] == [
        ("twice", 1, False, True),
        ("twice", 1, True, True),
    ]
    row = str(report).splitlines()[-1]
    assert row.split() == ["twice", "float32[5,8]", "float32[5,8]", "uint8[160]", "1", "agrees"]


@pytest.fixture(scope="module")
def faults_of_bug(device):
    """One checked program serves all bugs, because compiling it takes most of the time."""
    checker, f = Checker(None), functools.partial(double, bug="chosen_by_the_data", fallback=None)
    with intercept(checker):
        program = jax.jit(f).lower(X).compile()

    def run(bug):
        program(jnp.asarray(X).at[0, 0].set(BUGS.index(bug))).block_until_ready()
        return CheckError(checker.collect()[1])

    return run


@pytest.mark.parametrize(
    ("bug", "kind", "argument", "index", "words"),
    [
        ("before", "write before", "y", (-3,), "before the start of `y` (float32[5,8]), at flat"),
        ("past", "write past", "y", (1040,), "past the end of `y` (float32[5,8])"),
        ("zero_past", "write past", "y", (40,), "at flat index 40"),
        ("past_input", "write past", "x", (41,), "past the end of `x`"),
        ("past_scratch", "write past", "work", (160,), "past the end of `work` (uint8[160])"),
        ("input", "write to input", "x", (2, 1), "its input `x` (float32[5,8]) at index (2, 1)"),
        ("unwritten", "unwritten", "y", (2, 1), "never writes its output `y`"),
        ("scratch", "uninitialised read", "work", (2, 1), "depends on what scratch `work`"),
        ("scratch_maximum", "uninitialised read", "work", (2, 1), "`y` at index (2, 1)"),
        ("accumulate", "uninitialised read", "y", (2, 1), "depends on what output `y`"),
        ("read_past", "read outside", "x", (2, 1), "depends on memory outside `x`"),
    ],
)  # fmt: skip
def test_finds_a_planted_bug_without_a_fallback(faults_of_bug, bug, kind, argument, index, words):
    error = faults_of_bug(bug)
    assert summary(error) == [(kind, argument, index)]
    assert str(error).startswith("twice ") and words in str(error)


def test_finds_a_difference_from_the_fallback():
    wrong = functools.partial(double, bug="wrong")
    error = faults_of(wrong, X)
    assert summary(error) == [("differs from fallback", "y", (2, 1))]
    assert "36.072 in place of 36.0, with a tolerance of 0.0003" in str(error)


def test_mask_values_hide_no_difference():
    kernel = jp.Kernel.from_source(
        """__global__ void mask(const float* x, float* y, float sign) {
          int row = blockIdx.x, column = threadIdx.x, i = 8 * row + column;
          y[i] = column <= row ? sign * x[i] : -1e9f;
        }""",
        "mask",
    )

    def f(x, sign):
        expected = jnp.where(jnp.tri(5, 8, dtype=bool), x, -1e9)
        return kernel(x, jp.Out.like(x), sign, grid=5, block=8, fallback=lambda *_: expected)

    assert jp.check(f, X / 80, 1.0).kernels[0].has_fallback
    assert summary(faults_of(f, X / 80, -1.0)) == [("differs from fallback", "y", (0, 0))]


def test_zeroed_buffers_may_be_read_and_left():
    x = np.stack([X, X])
    x[:, 0, 0] = BUGS.index("unwritten"), BUGS.index("scratch")
    f = jax.vmap(lambda x: double(x, "chosen_by_the_data", zeroed=True, fallback=None))
    assert jp.check(f, x).kernels[0].launches == 2


def test_reaches_into_a_warm_jit_and_a_scan_and_leaves_them_as_they_were():
    @jax.jit
    def f(x):
        return jax.lax.scan(lambda x, _: (double(x, "wrong"), None), x, length=3)[0]

    before = f(X)
    assert jp.check(f, X, tolerance=1e-2).kernels[0].launches == 3
    np.testing.assert_array_equal(f(X), before)
    assert "callback" not in f.lower(X).as_text()


def test_reaches_the_backward_pass_of_a_custom_vjp():
    f = jax.custom_vjp(lambda x: double(x, fallback=None))
    f.defvjp(lambda x: (f(x), None), lambda _, g: (double(g, "past", fallback=None),))
    assert summary(faults_of(jax.jit(jax.grad(lambda x: f(x).sum())), X))[0][0] == "write past"


def test_the_function_gets_its_values_and_derivatives():
    seen = []
    jp.check(lambda x: seen.append(jax.grad(lambda x: (jax.jit(double)(x) ** 2).sum())(x)), X)
    np.testing.assert_array_equal(seen[0], 8 * X)


def test_names_the_example_of_a_vmap():
    x = np.zeros((2, 3, 40), np.float32)
    x[1, 2] = 1
    error = faults_of(jax.vmap(jax.vmap(functools.partial(double, bug="wrong"))), x)
    assert summary(error) == [("differs from fallback", "y", (17,))]
    assert str(error).endswith("(example 1, 2 of a vmap)")


def test_checks_each_shard():
    mesh = jax.make_mesh((jax.device_count(),), ("rows",), (AxisType.Auto,))
    f = jax.jit(jax.shard_map(double, mesh=mesh, in_specs=P("rows"), out_specs=P("rows")))
    assert jp.check(f, np.tile(X, (mesh.size, 1))).kernels[0].launches == mesh.size


def test_checks_a_batch_on_an_explicit_mesh():
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("rows",))):
        x = jax.device_put(np.tile(X, (jax.device_count(), 1)), P("rows"))
        assert jp.check(jax.jit(jax.vmap(double)), x).kernels[0].launches == len(x)


@pytest.mark.hopper
def test_a_kernel_with_tensor_maps_passes():
    x = jax.random.normal(jax.random.key(0), (200, 136))
    assert jp.check(tma_transpose.transpose, x).kernels[0].launches == 1


def test_other_types_views_and_updates_in_place():
    kernel = jp.Kernel.from_source(
        """__global__ void mixed(short* counts, const void* pairs, bool* flags, void* copy) {
          int i = threadIdx.x;
          counts[i] += 1;
          flags[i] = i % 2;
          ((long long*)copy)[i] = ((const long long*)pairs)[i];
        }""",
        "mixed",
    )

    def f(counts, pairs, block):
        outputs = jp.Out((3,), bool), jp.Out((3,), jnp.complex64)
        expected = counts + 1, jnp.arange(3) % 2 == 1, pairs[1:]
        return kernel(
            jp.InOut(counts), jp.View(pairs, 1), *outputs,
            grid=1, block=block, fallback=lambda *_: expected,
        )  # fmt: skip

    counts, pairs = jnp.array([-1, 0, 7], jnp.int16), jnp.array([1, 2j, 3, 4j], jnp.complex64)
    assert jp.check(f, counts, pairs, 3).kernels[0].launches == 1
    assert summary(faults_of(f, counts, pairs, 2))[:3] == [
        ("unwritten", "flags", (2,)),
        ("unwritten", "copy", (2,)),
        ("differs from fallback", "counts", (2,)),
    ]


def test_reaches_buffers_in_structs_tables_and_constants():
    kernel = jp.Kernel.from_source(
        """__constant__ float gain[1];
        struct Arguments { float* y; int n; };
        __global__ void add(const float** rows, Arguments a) {
          for (int i = 0; i < a.n; ++i) a.y[i] = gain[0] * (rows[0][i % 8] + rows[1][i % 8]);
        }""",
        "add",
    )

    def f(x, n):
        arguments = jp.Struct(y=jp.Out((8,), x.dtype), n=n)
        return kernel(
            [x[0], x[1]], arguments, grid=1, block=1, constants={"gain": x[2, :1]},
            fallback=lambda *_: x[2, 0] * (x[0] + x[1]),
        )  # fmt: skip

    assert jp.check(f, X, 8).kernels[0].launches == 1
    assert summary(faults_of(f, X, 9)) == [("write past", "a", (8,))]


def test_arguments_stay_as_they_are_even_if_donated_and_written():
    x, f = jnp.asarray(X), functools.partial(double, bug="input")
    assert summary(faults_of(jax.jit(f, donate_argnums=0), x)) == [("write to input", "x", (2, 1))]
    np.testing.assert_array_equal(x, X)


def test_raises_if_nothing_was_checked():
    with pytest.raises(ValueError, match="found no kernel to check"):
        jp.check(jnp.sin, X)
    with pytest.raises(ValueError, match="found no kernel to check"):
        jp.check(jax.jit(lambda x: jax.lax.cond(x[0, 0] < 0, double, jnp.sin, x)), X)


def test_says_so_if_jax_has_no_cpu_backend(monkeypatch):
    def no_backend(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    x = jnp.asarray(X)
    monkeypatch.setattr(jax, "local_devices", no_backend)
    with pytest.raises(RuntimeError, match="JAX_PLATFORMS=cuda,cpu"):
        jp.check(double, x)


def test_bad_arguments():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: jp.check(double, x))(X)
    with pytest.raises(ValueError, match="tolerance must be"):
        jp.check(double, X, tolerance=np.nan)


@pytest.mark.parametrize(
    ("value", "expected", "position"),
    [
        ([1, 1e-5, 1], [1, 0, 1], compare.NOWHERE),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], compare.NOWHERE),
        ([1, np.nan, 1], [1, 1, 1], 1),
        ([1, 1, 1], [1, np.nan, np.inf], 1),
        ([1, 1, -np.inf], [1, 1, np.inf], 2),
        ([-1e30, 1, 2], [-1e30, 1, 1], 2),
        ([0, 1e-20, 0], [0, 0, 0], 1),
    ],
)
def test_where_floats_differ(value, expected, position):
    pair = jnp.array([value, expected], jnp.float32)
    assert compare.first_difference(*pair, 1e-3).position == position


def test_the_tolerance_follows_the_precision():
    def tolerance(result, *inputs, program=""):
        return default_tolerance(np.dtype(result), map(np.dtype, inputs), program)

    assert tolerance("int32", "float32") == 0
    assert tolerance("float64", program="dot_general") < tolerance("complex64", "int8") == 3e-4
    assert tolerance("float32", program="dot_general") == 5e-3
    assert tolerance("float32", jnp.float8_e4m3fn) == tolerance(jnp.bfloat16) == 3e-2
