"""Tries an installed jaxplug as a user would: `python tests/installed.py`, with or without a GPU.

The release workflow and build_wheel.py run it on each wheel, so it needs nothing of the checkout.
"""

import importlib.util
import sys

import jax
import numpy as np
from numpy.testing import assert_allclose

import jaxplug as jp

X = np.linspace(-1, 1, 96, dtype=np.float32)


def operation():
    assert_allclose(jax.jit(jp.fft.rfft)(X), np.fft.rfft(X), atol=1e-4)


def kernel():
    source = (
        "__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"
    )
    twice = jp.Kernel.from_source(source, "twice")
    assert_allclose(twice(X, jp.Out.like(X), grid=1, block=X.size), 2 * X)


def host_function():
    source = "void negate(const float* x, float* y, long n) { while (n--) y[n] = -x[n]; }"
    with jax.default_device(jax.devices("cpu")[0]):
        assert_allclose(jp.Function.from_source(source, "negate")(X, jp.Out.like(X), X.size), -X)


def pytorch_function():
    import torch

    gradient = jax.grad(lambda x: jp.from_torch(torch.sin)(x).sum())(X)
    assert_allclose(gradient, np.cos(X), atol=1e-6)


def main():
    trials = [operation, host_function]
    trials += [kernel] if sys.platform == "linux" else []  # NVIDIA has no compiler for macOS
    trials += [pytorch_function] if importlib.util.find_spec("torch") else []
    for trial in trials:
        trial()
        print(f"{trial.__name__}: right")


if __name__ == "__main__":
    main()
