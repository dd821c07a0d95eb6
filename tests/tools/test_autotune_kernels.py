"""Tuning of kernels. They run on the GPU, or else simulated."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from examples import autotune as example
from jaxplug._tools import tracing

SOURCE = """
#include "factor.h"
__global__ void scale(const float* x, float* y, float* work, int n) {
  static_assert(STEP > 0, "the step must be positive");
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float* own = work + i;
  for (int j = i * STEP; j < (i + 1) * STEP && j < n; ++j) {
    *own = x[j];
    y[j] = FACTOR * *own;
  }
}"""


@pytest.fixture(autouse=True)
def kernels_run_with_an_empty_cache(device, tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "runs_kernels", lambda device: True)
    monkeypatch.setenv("JAXPLUG_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def make_scale(tmp_path):
    def make(factor=2, with_fallback=True):
        (tmp_path / "factor.h").write_text(f"#define FACTOR {factor}")

        @functools.cache
        def kernel(step):
            defines = {"STEP": step}
            return jp.Kernel.from_source(SOURCE, "scale", defines=defines, include_dirs=[tmp_path])

        def scale(x, *, step=1, block=32, covered=1.0, excess=0):
            return kernel(step)(
                x,
                jp.Out.like(x),
                jp.Scratch(4 * block, per_block=True),
                x.size + excess,
                grid=jp.cdiv(int(x.size * covered) + excess, block * max(step, 1)),
                block=block,
                fallback=(lambda x, n: factor * x) if with_fallback else None,
            )

        return scale

    return make


X = np.arange(256, dtype=np.float32)


@pytest.mark.parametrize("with_fallback", [True, False])
def test_a_config_that_writes_half_of_the_output_is_rejected(make_scale, with_fallback):
    configs = [{"covered": 0.5}, {"block": 64}]
    g = jp.autotune(make_scale(with_fallback=with_fallback), configs)
    np.testing.assert_array_equal(jax.jit(g)(X), 2 * X)
    (tuning,) = g.results
    assert tuning.best == {"block": 64}
    assert "scale never writes its output `y` (float32[256]) at index 128" in str(tuning)


def test_configs_that_do_not_compile_fit_or_stay_in_bounds_are_dropped(make_scale):
    configs = [{"step": 0}, {"block": 2048}, {"excess": 1}, {"block": 16}]
    tuning = jp.autotune(make_scale(), configs).tune(X)
    no_step, too_wide, stray, right = (trial.dropped for trial in tuning.trials)
    assert no_step.startswith("does not compile") and "the step must be positive" in no_step
    assert "1024" in too_wide
    assert stray == "scale writes past the end of `y` (float32[256]), at flat index 256"
    assert right is None
    assert jp.autotune(make_scale(), configs).tune(X).tried == 0


def test_a_new_config_is_one_trial_and_a_new_header_is_all(make_scale):
    assert jp.autotune(make_scale(), {"block": [32]}).tune(X).tried == 1
    assert jp.autotune(make_scale(), {"block": [64, 32]}).tune(X).tried == 1
    assert jp.autotune(make_scale(factor=2.0), {"block": [64, 32]}).tune(X).tried == 2


def test_tuning_in_place_changes_nothing():
    kernel = jp.Kernel.from_source(
        "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }", "twice"
    )

    def twice(x, *, grid):
        return kernel(jp.InOut(x), grid=grid, block=3, fallback=lambda x: 2 * x)

    x = jnp.array([1, 2, 3])
    g = jp.autotune(twice, {"grid": [1]}, example=(x,))
    np.testing.assert_array_equal(jax.jit(lambda x: g(x) + x)(x), [3, 6, 9])
    g = jp.autotune(twice, {"grid": [(1, 1)]})
    np.testing.assert_array_equal(g(x) + x, [3, 6, 9])


SECOND_PROCESS = """
import jax, jax.numpy as jnp, jaxplug as jp
kernel = jp.Kernel.from_source("__global__ void fill(float* y) { y[threadIdx.x] = 1; }", "fill")
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiled.append("backend_compile" in event or "to_mlir" in event)
)
def f(x, *, block):
    ones = kernel(jp.Out((block,), x.dtype), grid=1, block=block, fallback=lambda: jnp.ones(block))
    return x + ones[0]
tuning = jp.autotune(f, {"block": [1, 2]}).tune(jax.ShapeDtypeStruct((8,), jnp.float32))
print(tuning.tried, any(compiled), tuning.best)
"""


def test_a_second_process_compiles_and_times_nothing():
    command = [sys.executable, "-c", SECOND_PROCESS]
    first, second = (subprocess.check_output(command, text=True).split(" ", 2) for _ in range(2))
    assert (first[:2], second) == (["2", "True"], ["0", "False", first[2]])


@pytest.mark.gpu
def test_every_config_of_the_example_is_right_on_ragged_tiles():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((150, 77), np.float32), rng.standard_normal((77, 201), np.float32)
    tuned = jp.autotune(example.product, example.CONFIGS)
    np.testing.assert_allclose(tuned(a, b), a.astype(np.float64) @ b, atol=1e-4)
    assert [trial.dropped for trial in tuned.results[0].trials] == [None] * 24
