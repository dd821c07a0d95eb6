"""Convolution over two or more axes against SciPy in double precision, by tiles and by spectra."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from jax.sharding import NamedSharding, PartitionSpec

import jaxplug as jp
from tests.ops.test_old_gpu import as_on_a_t4

BF16, F16, F32, C64 = jnp.bfloat16, np.float16, np.float32, np.complex64
TARGET = "jaxplug_convolve_2d_v1"
MODES = ("full", "same", "valid", "causal")


def normal(rng, shape, dtype=F32):
    x = rng.standard_normal(shape)
    return (x + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def wide(x):
    return np.asarray(x).astype(complex if np.iscomplexobj(x) else float)


def window(mode, n, m):
    start, length = {
        "full": (0, n + m - 1),
        "same": ((m - 1) // 2, n),
        "valid": (min(n, m) - 1, abs(n - m) + 1),
        "causal": (0, n),
    }[mode]
    return slice(start, start + length)


def reference(x, k, mode, axes, convolve=scipy.signal.fftconvolve):
    index = [slice(None)] * x.ndim
    for axis in axes:
        index[axis] = window(mode, x.shape[axis], k.shape[axis])
    return convolve(x, k, axes=axes)[tuple(index)]


def assert_close(result, expected):
    assert result.shape == expected.shape
    eps = float(jnp.finfo(result.dtype).eps)
    bound = (0.6 if eps > 1e-4 else 8) * eps * np.abs(expected).max()
    np.testing.assert_allclose(wide(result), expected, rtol=0, atol=bound)


def check(x, k, mode="same", axes=(-2, -1), types=(F32,) * 3, run=jax.jit):
    rng = np.random.default_rng(0)
    x, k = normal(rng, x, types[0]), normal(rng, k, types[1])
    f = functools.partial(jp.fftconvolve, mode=mode, axes=axes, preferred_element_type=types[2])
    y = run(f)(x, k)
    assert y.dtype == types[2]
    assert_close(y, reference(wide(x), wide(k), mode, axes))


def random_case(seed, largest):
    rng = np.random.default_rng(seed)
    taps = [int(2 ** rng.uniform(1, 6.6)) for _ in range(2)]
    sizes = [max(m, int(2 ** rng.uniform(3, np.log2(largest)))) for m in taps]
    batch = rng.integers(1, 4, rng.integers(0, 3))
    x, k = ([int(n) if rng.random() < 0.6 else 1 for n in batch] + s for s in (sizes, taps))
    types = (
        (C64,) * 3 if seed % 5 == 4 else [(F32, F32, BF16, F16)[i] for i in rng.integers(0, 4, 3)]
    )
    return (*((k, x) if seed % 3 == 2 else (x, k)), MODES[seed % 4], (-2, -1), types)


@pytest.mark.parametrize("seed", range(20))
def test_random_images(seed):
    check(*random_case(seed, 400))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(20, 50))
def test_larger_random_images(seed):
    check(*random_case(seed, 1200))


@pytest.mark.parametrize(
    ("x", "k", "mode", "axes", "dtype"),
    [
        ((2, 150, 130), (1, 97, 40), "same", (1, 2), F32),
        ((2, 50, 60, 3), (1, 5, 7, 3), "valid", (1, 2), F32),
        ((2, 40, 30), (2, 9, 5), "full", (1, 2), np.float64),
        ((20, 21, 22), (5, 4, 3), "same", (0, 1, 2), F32),
        ((10, 60, 50), (12, 50, 4), "full", (0, 1, 2), F32),
        ((10, 30, 2, 40), (3, 4, 1, 5), "valid", (0, 1, 3), C64),
        ((9, 2, 10, 11), (12, 1, 4, 3), "causal", (0, 2, 3), np.complex128),
        ((6, 5, 4, 7), (2, 3, 4, 5), "full", (0, 1, 2, 3), F32),
    ],
)
def test_other_problems(x64, x, k, mode, axes, dtype):
    check(x, k, mode, axes, (dtype,) * 3)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_an_image_takes_one_call_and_no_copy(platform):
    x, k = jnp.ones((2, 300, 300), BF16), jnp.ones((1, 65, 65))
    f = functools.partial(jp.fftconvolve, mode="same", axes=(1, 2), preferred_element_type=BF16)
    (call,) = jp.explain(f, x, k, platform=platform).calls
    assert TARGET in call.path
    assert "stablehlo.convert" not in jp.export(f, x, k, platforms=platform).mlir_module()


def test_no_product_of_spectra_is_stored():
    text = jax.jit(jp.fftconvolve).lower(np.ones((20, 20, 20)), np.ones((5, 5, 5))).as_text()
    assert "stablehlo.multiply" not in text


@pytest.mark.parametrize(
    ("x", "k", "mode", "dtype"),
    [
        ((2, 40, 50), (1, 6, 9), "same", F32),
        ((1, 30, 20), (3, 5, 4), "valid", C64),
        ((2, 4, 5), (2, 30, 40), "same", F32),
        ((1, 30, 4), (1, 3, 20), "causal", F32),
    ],
)
def test_derivatives(x, k, mode, dtype):
    def derivatives(convolve, x, k):
        y, pull_back = jax.vjp(convolve, x, k)
        second = jax.grad(lambda x: abs(jax.vjp(convolve, x, k)[1](y)[1] ** 2).sum())(x)
        return *pull_back(y), jax.jvp(convolve, (x, k), (x, k))[1], second

    def plain(x, k):
        def by_spectra(x, k, axes):
            full = np.add(x.shape[1:], k.shape[1:]) - 1
            return jnp.fft.ifft2(jnp.fft.fft2(x, full) * jnp.fft.fft2(k, full))

        y = reference(x, k, mode, (1, 2), by_spectra)
        return y if dtype == C64 else y.real

    rng = np.random.default_rng(0)
    x, k = normal(rng, x, dtype), normal(rng, k, dtype)
    ours = functools.partial(jp.fftconvolve, mode=mode, axes=(1, 2))
    results = jax.jit(functools.partial(derivatives, ours))(x, k)
    with jax.enable_x64(True):
        expected = jax.device_get(jax.jit(functools.partial(derivatives, plain))(wide(x), wide(k)))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)


def test_gradients_have_their_operands_types():
    x, k = jnp.ones((2, 20, 20), BF16), jnp.ones((1, 3, 3), F16)
    f = functools.partial(jp.fftconvolve, mode="valid", axes=(1, 2), preferred_element_type=BF16)
    x_grad, k_grad = jax.jit(jax.grad(lambda x, k: f(x, k).sum(), (0, 1)))(x, k)
    assert (x_grad.dtype, x_grad[0, 5, 5], k_grad.dtype, k_grad[0, 1, 1]) == (BF16, 9, F16, 648)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_vmap(in_axes):
    rng = np.random.default_rng(0)
    x, k = normal(rng, (3, 30, 40)), normal(rng, (3, 5, 6))
    operands = [a if axis == 0 else a[:1] for a, axis in zip((x, k), in_axes, strict=True)]
    y = jax.vmap(jp.fftconvolve, in_axes)(*(a if len(a) > 1 else a[0] for a in operands))
    assert_close(y, reference(*map(wide, operands), "full", (1, 2)))


@pytest.mark.parametrize("filters", [1, 8])
def test_a_sharded_batch_is_not_gathered(filters):
    devices = jax.devices("cpu")[:4]
    sharding = NamedSharding(jax.sharding.Mesh(devices, ("batch",)), PartitionSpec("batch"))
    rng = np.random.default_rng(0)
    x, k = normal(rng, (8, 30, 40)), normal(rng, (filters, 5, 6))
    f = jax.jit(functools.partial(jp.fftconvolve, mode="same", axes=(1, 2)))
    compiled = f.lower(sharded := jax.device_put(x, sharding), k).compile()
    assert len(devices) > 1 and "all-gather" not in compiled.as_text()
    assert_close(compiled(sharded, k), reference(wide(x), wide(k), "same", (1, 2)))


@pytest.mark.parametrize("manual", [False, True])
@pytest.mark.parametrize(("x", "k"), [((4, 30, 40), (1, 5, 6)), ((4, 6, 20, 20), (1, 3, 3, 3))])
def test_gradients_on_an_explicit_mesh_and_in_shard_map(manual, x, k):
    rng = np.random.default_rng(0)
    x, k = normal(rng, x), normal(rng, k)
    f = functools.partial(jp.fftconvolve, mode="same", axes=range(1, x.ndim))

    def gradients(f):
        return jax.jit(jax.grad(lambda x, k: (f(x, k) ** 2).sum(), (0, 1)))

    expected = jax.device_get(gradients(f)(x, k))
    explicit = (jax.sharding.AxisType.Explicit,)
    with jax.set_mesh(jax.make_mesh((4,), ("batch",), explicit, devices=jax.devices("cpu")[:4])):
        split, whole = PartitionSpec("batch"), PartitionSpec()
        f = jax.shard_map(f, in_specs=(split, whole), out_specs=split) if manual else f
        results = gradients(f)(jax.device_put(x, split), jax.device_put(k, whole))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)


@pytest.mark.parametrize(
    ("x", "k", "dtype"),
    [((8, 16), (2, 4), C64), ((8, 12, 8), (6, 4, 2), F32), ((104, 8), (102, 2), C64)],
)
def test_convolved_axes_may_be_sharded_on_an_explicit_mesh(x, k, dtype):
    rng = np.random.default_rng(0)
    x, k = normal(rng, x, dtype), normal(rng, k, dtype)

    @jax.jit
    def with_gradients(x, k):
        y, pull_back = jax.vjp(jp.fftconvolve, x, k)
        return y, *pull_back(y)

    expected = scipy.signal.fftconvolve(wide(x), wide(k)), *jax.device_get(with_gradients(x, k))[1:]
    explicit = (jax.sharding.AxisType.Explicit,) * 2
    with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"), explicit, devices=jax.devices("cpu")[:4])):
        results = with_gradients(*jax.device_put((x, k), PartitionSpec("a", "b")))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)


@pytest.mark.parametrize("shape", ["b, 30, 40", "b, h + 5, w + 6"])
def test_export_with_symbolic_sizes(shape):
    rng = np.random.default_rng(0)
    x, k = normal(rng, (3, 30, 40)), normal(rng, (1, 5, 6))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), F32)
    exported = jp.export(functools.partial(jp.fftconvolve, mode="same", axes=(1, 2)), spec, k)
    assert_close(exported.call(x, k), reference(wide(x), wide(k), "same", (1, 2)))


def test_on_a_gpu_too_old_for_our_kernels():
    check((2, 30, 40), (1, 5, 6), run=lambda f: functools.partial(as_on_a_t4, f))


def test_a_nan_stays_in_its_image():
    x = np.ones((3, 20, 20), F32)
    x[1, 3, 4] = np.nan
    y = jp.fftconvolve(x, np.ones((1, 3, 3), F32), "valid", (1, 2))
    np.testing.assert_allclose(y[::2], 9, rtol=1e-5)
    assert np.isnan(y[1, 2, 3])


def call_target(x, k, y, starts=(0, 0), scratch=96 << 10):
    jp.fftconvolve(np.ones((8, 8)), np.ones((2, 2)))  # Registers the target.
    results = [jax.ShapeDtypeStruct(y.shape, y.dtype), jax.ShapeDtypeStruct((scratch,), np.uint8)]
    attributes = {"row_start": np.int64(starts[0]), "column_start": np.int64(starts[1])}
    return jax.ffi.ffi_call(TARGET, results)(x, k, **attributes)[0]


@pytest.mark.parametrize("starts", [(-7, 3), (25, -60), (40, 0)])
def test_the_target_gives_zeros_outside_the_full_result(starts):
    rng = np.random.default_rng(0)
    x, k = normal(rng, (30, 40)), normal(rng, (5, 6))
    full = np.pad(scipy.signal.fftconvolve(wide(x), wide(k)), 100)
    expected = full[100 + starts[0] :, 100 + starts[1] :][:50, :90]
    np.testing.assert_allclose(call_target(x, k, expected.astype(F32), starts), expected, atol=2e-5)


IMAGE = np.ones((2, 8, 8), F32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": IMAGE.astype(C64)}, "x must be float16, bfloat16 or float32"),
        ({"y": IMAGE.astype(C64)}, "or else all arrays complex64"),
        ({"k": IMAGE[0]}, "k has rank 2 but y has rank 3"),
        ({"y": IMAGE[0, 0]}, "y must have from 2 to 10 axes"),
        ({"k": IMAGE[:, :0]}, "its last two sizes must be from 1"),
        ({"k": IMAGE[:0]}, "k is empty on axis 0"),
        ({"k": np.ones((1, 2, 97), F32)}, "may be at most 96"),
        ({"starts": (0, 2**40)}, "a start of"),
    ],
)
def test_the_target_checks_its_buffers(changes, message):
    with pytest.raises(Exception, match=f"jaxplug: fftconvolve: .*{message}"):
        call_target(**{"x": IMAGE, "k": IMAGE, "y": IMAGE, **changes}).block_until_ready()
