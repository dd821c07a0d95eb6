"""Code that imports `jp.fft` in place of `jnp.fft` gets the same results, of the same types."""

import inspect
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, jet

import jaxplug as jp
from tests.ops.fft.signals import assert_close, input_dtype, signal

NAMES = [name for name in dir(jnp.fft) if not name.startswith("_")]
TRANSFORMS = [name for name in NAMES if not name.endswith(("freq", "shift"))]
NORMS = [None, "backward", "ortho", "forward"]


def argument_forms(name):
    """Every combination of these, some of which JAX refuses."""
    if name.endswith(("2", "n")):
        sizes = [None, (3,), [4, 7], np.array([5, 2]), (2, np.int8(6), 3), jnp.array([3, 4])]
        axes = [None, (), (1,), [2, 0], (-2, -1), np.array([0, 1]), range(3), (2, 0, 1), (1, 0)]
    else:
        sizes = [None, 1, 4, np.int16(9), jnp.array(6)]
        axes = [None, 0, -1, np.int64(1), jnp.array(-2), True]
    return list(itertools.product(sizes, axes))


def jax_type(name, *args):
    """The type of JAX's result, or None if it refuses."""
    x, *rest = args
    try:
        return jax.eval_shape(lambda x: getattr(jnp.fft, name)(x, *rest), x)
    except (TypeError, ValueError):
        return None


@pytest.mark.parametrize("name", NAMES)
def test_names_and_parameters(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in found]

    assert name in jp.fft.__all__
    assert parameters(jp.fft) == parameters(jnp.fft)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_argument_forms(name):
    x = signal((3, 4, 5), input_dtype(name))
    with jax.numpy_dtype_promotion("standard"):
        forms = [(*form, norm) for form, norm in zip(argument_forms(name), itertools.cycle(NORMS))]
        types = [(form, found) for form in forms if (found := jax_type(name, x, *form))]
        assert len(types) >= 12
        ours = jax.eval_shape(lambda: [getattr(jp.fft, name)(x, *form) for form, _ in types])
        assert ours == [found for _, found in types]

        # Compiling takes time, so only some values are compared. The first form names no axis.
        chosen = [form for form, _ in (types[0], types[5], types[-1])]
        both = jax.jit(
            lambda x: [[getattr(m, name)(x, *form) for m in (jp.fft, jnp.fft)] for form in chosen]
        )
        for form, (actual, expected) in zip(chosen, both(x), strict=True):
            assert_close(actual, expected, form)


@pytest.mark.parametrize("wide", [False, True])
def test_result_types(wide):
    dtypes = [bool, np.uint8, np.int32, np.int64, np.uint64, np.float16, jnp.bfloat16]
    dtypes += [jnp.float8_e4m3fn, jnp.int4, np.float32, np.float64, np.complex64, np.complex128]
    with jax.enable_x64(wide), jax.numpy_dtype_promotion("standard"):
        inputs = [np.ones((2, 4), dtype) for dtype in dtypes]
        inputs += [jnp.full((2, 4), weak) for weak in (1, 1.0, 1j)]
        for name, x in itertools.product(["fft", "irfft", "hfft", "ihfft", "rfft2"], inputs):
            if expected := jax_type(name, x):
                assert jax.eval_shape(getattr(jp.fft, name), x) == expected, (name, x.dtype)


@pytest.mark.parametrize("name", ["fftn", "rfftn", "irfftn"])
def test_a_scalar_has_no_axes_to_transform(name):
    ours, theirs = getattr(jp.fft, name)(2.0), getattr(jnp.fft, name)(2.0)
    assert (ours, jax.typeof(ours)) == (theirs, jax.typeof(theirs))


@pytest.mark.parametrize(
    ("name", "shape"), [("fft", (0,)), ("ifftn", (3, 0)), ("rfft2", (0, 8)), ("irfft2", (2, 0, 5))]
)
def test_an_empty_axis(name, shape):
    x = np.ones(shape, input_dtype(name))
    result, expected = getattr(jp.fft, name)(x), jax_type(name, x)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)


def test_taylor_series():
    def series(fft):
        def f(x):
            spectrum = fft.ifft(fft.rfft2(jnp.sin(x)), axis=0, norm="ortho")
            return fft.irfft(spectrum * spectrum, 5)

        return jax.jit(lambda x: jet.jet(f, [x], [[x + 1, 2 * x]]))(x)

    x = jnp.asarray(signal((4, 6), np.float32))
    with jax.numpy_dtype_promotion("standard"):
        jax.tree.map(assert_close, series(jp.fft), series(jnp.fft))


def test_checkify():
    x = signal((4, 6), np.float32)
    error, result = checkify.checkify(jp.fft.rfft2, checkify.float_checks)(x)
    assert error.get() is None
    assert_close(result, np.fft.rfft2(x))
