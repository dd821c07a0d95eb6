"""Derivatives, batching, sharding and export of the short-time transforms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P

import jaxplug as jp
from tests.ops.fft import programs
from tests.ops.fft.signals import assert_close, signal
from tests.ops.stft import reference
from tests.ops.stft.reference import hann
from tests.ops.test_old_gpu import as_on_a_t4


def ours_and_plain(name, *framing, **keywords):
    """Both as functions of the array and the window."""
    pair = getattr(jp, name), functools.partial(getattr(reference, name), xp=jnp)
    return [lambda x, w, f=f: f(x, *framing, window=w, **keywords) for f in pair]


def round_trip(x, window, module=jp):
    z = module.stft(x, 8, 3, window=window)
    return module.istft(z * z, 8, 3, window=window, length=x.shape[-1])


def test_first_and_second_derivatives_with_the_windows(x64):
    window = hann(4, np.float64) + 0.5
    stfts = ours_and_plain("stft", 4, 3, power=1.5)
    programs.assert_same_derivatives(*stfts, signal((2, 9), np.float64), window)
    istfts = ours_and_plain("istft", 4, 3, length=12)
    programs.assert_same_derivatives(*istfts, signal((2, 3, 3), np.complex128), window)


@pytest.mark.parametrize(
    ("name", "n_fft", "hop", "keywords"),
    [
        ("stft", 8, 3, {"power": 2}),
        ("stft", 7, 2, {"pad_mode": "constant"}),
        ("stft", 6, 7, {"pad_mode": "replicate", "power": 1}),
        ("stft", 8, 2, {"pad_mode": "circular"}),
        ("stft", 8, 5, {"center": False}),
        ("istft", 7, 2, {"length": 3}),
        ("istft", 6, 8, {"center": False}),
    ],
)
def test_the_gradient_of_the_signal(x64, name, n_fft, hop, keywords):
    shape, dtype = ((2, 15), "f8") if name == "stft" else ((2, 4, n_fft // 2 + 1), "c16")
    x, window = signal(shape, np.dtype(dtype)), hann(n_fft, np.float64) + 0.5

    def gradient(f):
        y, pull_back = jax.vjp(lambda x: f(x, window), x)
        return pull_back(signal(y.shape, y.dtype, 1))[0]

    pair = ours_and_plain(name, n_fft, hop, **keywords)
    ours, plain = jax.jit(lambda: [gradient(f) for f in pair])()
    assert_close(ours, np.asarray(plain))


@pytest.mark.parametrize("power", [1, 2, 0.5])
def test_the_gradient_of_silence_is_zero(power):
    gradient = jax.grad(lambda x: jp.stft(x, 16, 4, power=power).sum())(jnp.zeros(64))
    np.testing.assert_array_equal(gradient, np.zeros(64))


def test_the_gradient_is_finite_where_no_window_covers():
    def total(z, window):
        return jp.istft(z, 8, 2, window=window, center=False, length=20).sum()

    gradients = jax.jit(jax.grad(total, (0, 1)))(signal((3, 5), np.complex64), hann(8))
    assert all(np.isfinite(gradient).all() and gradient.any() for gradient in gradients)


@pytest.mark.parametrize("axes", [(1, None), (None, 0), (1, 0)])
def test_vmap(axes):
    x, windows = signal((20, 2), np.float32), np.stack([hann(8), hann(8) + 1])
    result = jax.jit(jax.vmap(round_trip, axes))(
        x if axes[0] else x[:, 0], windows[0] if axes[1] is None else windows
    )
    for i, row in enumerate(result):
        operands = x[:, i * (axes[0] is not None)], windows[i * (axes[1] is not None)]
        assert_close(row, round_trip(*operands, reference))


@programs.AXIS_TYPES
def test_a_sharded_batch(axis_type):
    x, mesh = signal((8, 4, 20), np.float32), programs.make_mesh(axis_type)
    programs.assert_same_as_on_one_device(round_trip, mesh, (x, P("a", "b")), (hann(8), P()))


def test_samples_and_frames_may_be_sharded_on_an_explicit_mesh():
    """34 points are not fused on a GPU, and the window's gradient is fused nowhere."""
    mesh = programs.make_mesh(jax.sharding.AxisType.Explicit)
    cases = [
        (lambda x, w: jp.stft(x, 34, 6, window=w), signal((8, 40), np.float32)),
        (lambda z, w: jp.istft(z, 34, 6, window=w), signal((8, 6, 18), np.complex64)),
        (lambda x, w: jp.fft.dct(x * w[None], n=17), signal((8, 34), np.float32)),
    ]
    for f, x in cases:
        f = programs.with_gradients(f)
        actual = programs.run_sharded(f, mesh, (x, P("a", "b")), (hann(34), P()), gathers=True)
        jax.tree.map(assert_close, actual, jax.device_get(jax.jit(f)(x, hann(34))))
        with jax.set_mesh(mesh):
            sharded = jax.device_put((x, hann(34)), (P("a", "b"), P()))
            assert jp.export(f, *sharded, platforms="cuda").platforms == ("cuda",)


def test_inside_shard_map():
    x, mesh = signal((8, 20), np.float32), programs.make_mesh()
    mapped = jax.shard_map(round_trip, mesh=mesh, in_specs=(P("a"), P()), out_specs=P("a"))
    actual = programs.run_sharded(
        programs.with_gradients(mapped), mesh, (x, P("a")), (hann(8), P())
    )
    expected = jax.jit(programs.with_gradients(round_trip))(x, hann(8))
    jax.tree.map(assert_close, actual, jax.device_get(expected))


@pytest.mark.parametrize("n_fft", [8, 34], ids=["fused", "not fused on a GPU"])
def test_one_artifact_serves_every_length_and_its_gradient(n_fft):
    def identity(x):
        z = jp.stft(x, n_fft, 3, window=hann(n_fft))
        return jp.istft(z, n_fft, 3, window=hann(n_fft), length=x.shape[-1])

    call = programs.export(identity, ["b, n + 17"], np.float32, vjp_order=1)
    for shape in [(1, 18), (3, 41)]:
        x, cotangent = signal(shape, np.float32), signal(shape, np.float32, 1)
        result, pull_back = jax.vjp(call, x)
        assert_close(result, x)
        assert_close(pull_back(cotangent)[0], cotangent)


def test_a_symbolic_length_that_may_be_too_short():
    with pytest.raises(ValueError, match="the constraint 'n >= 5'"):
        programs.export(lambda x: jp.stft(x, 8, 2), ["n"], np.float32)


def test_a_gpu_that_is_too_old():
    x = signal((2, 20), np.float32)
    assert_close(as_on_a_t4(round_trip, x, hann(8)), round_trip(x, hann(8), reference))


def test_frames_are_not_stored():
    def spectrogram(x):
        return jp.stft(x, 400, 160, window=hann(400), power=2)

    with jax.default_device(jax.devices("cpu")[0]):
        assert programs.temporary_bytes(spectrogram, (4, 16000)) < 16000
