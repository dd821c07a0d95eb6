"""On a GPU that is too old for our kernels, every operation is plain JAX."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxplug as jp
from jaxplug._code import binary
from jaxplug._core import gpus
from jaxplug._tools.artifact import target_calls
from tests.kernel import sources
from tests.ops.every import OPERATIONS, inputs, with_gradients


def as_on_a_t4(f, *args):
    """Runs on the CPU what a T4 would be given."""
    exported = jp.export(f, *args, platforms="cuda", arch="sm_75")
    assert "custom_call @jaxplug" not in exported.mlir_module()
    with jax.default_device(jax.devices("cpu")[0]):
        return dataclasses.replace(exported, platforms=("cpu",)).call(*args)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_transforms(name):
    real, imaginary = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    x = real if name in ("rfft", "ihfft") else real + 1j * imaginary
    cases = [(1, 0, "backward"), (8, 0, "ortho"), (7, 1, "forward"), (4, 0, "backward")]
    results = as_on_a_t4(lambda x: [getattr(jp.fft, name)(x, *case) for case in cases], x)
    for result, case in zip(results, cases, strict=True):
        np.testing.assert_allclose(result, getattr(np.fft, name)(x, *case), atol=1e-5)


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_and_its_gradient(name):
    ours, plain = map(with_gradients, OPERATIONS[name])
    with jax.default_device(jax.devices("cpu")[0]):  # A GPU would round the products to tf32.
        references = jax.jit(plain)(*inputs())
    for result, expected in zip(as_on_a_t4(ours, *inputs()), references, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4 * np.abs(expected).max())


def test_the_other_operations():
    def results(x, w):
        spectrum = jp.stft(x, 4, 2)
        return (
            jp.fft.rfft2(x),
            jp.fft.dctn(x),
            spectrum,
            jp.istft(spectrum, 4, 2),
            jp.fftconvolve(x, w[:3, :3], "same"),
            jp.matmul(
                jp.quantize(x, (1, 8)), jp.quantize(w, (8, 8)), preferred_element_type=x.dtype
            ),
        )

    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(results)(*inputs())
    for result, wanted in zip(as_on_a_t4(results, *inputs()), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-4)


def test_a_symbolic_length_is_refused():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    with pytest.raises(NotImplementedError, match="Export for one length"):
        jp.export(jp.fft.rfft, spec, platforms="cuda", arch="sm_75")


def test_explain_gives_the_reason():
    with gpus.named_architectures(("sm_75",)):
        report = " ".join(str(jp.explain(jp.fft.rfft, np.ones(8), platform="cuda")).split())
    assert "plain JAX" in report
    assert "sm_80" in report


@sources.needs_compiler
def test_a_users_kernel_still_builds_with_a_traced_scalar():
    kernel = jp.Kernel.from_source("__global__ void k(float* y, float a) { *y = a; }", "k")
    spec = jax.ShapeDtypeStruct((), np.float32)
    fill = jp.export(lambda a: kernel(jp.Out.like(a), a, grid=1, block=1), spec, arch="sm_75")
    (call,) = target_calls(fill)
    assert [image.architecture for image in binary.unpack(call.attributes["binary"])] == ["sm_75"]
