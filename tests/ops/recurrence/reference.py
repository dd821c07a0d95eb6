"""The recurrence as a plain loop, and inputs to try it on."""

import jax
import jax.numpy as jnp
import numpy as np


def loop(a, b, axis=0, *, initial=None, reverse=False):
    """`jp.linear_recurrence` by `lax.scan`."""
    shape = jnp.broadcast_shapes(jnp.shape(a), jnp.shape(b))
    a, b = (jnp.moveaxis(jnp.broadcast_to(x, shape), axis, 0) for x in (a, b))
    state = jnp.zeros_like(b[0]) if initial is None else jnp.broadcast_to(initial, b.shape[1:])

    def step(h, inputs):
        h = inputs[0] * h + inputs[1]
        return h, h

    return jnp.moveaxis(jax.lax.scan(step, state, (a, b), reverse=reverse)[1], 0, axis)


def on_cpu(f, *args):
    """`f(*args)` as NumPy arrays. A GPU would launch kernels for each step of `loop`."""
    return jax.device_get(jax.jit(f)(*jax.device_put(args, jax.devices("cpu")[0])))


def in_double(f, *args):
    """`f(*args)` in double precision."""
    wide = jax.tree.map(lambda x: np.asarray(x, complex if np.iscomplexobj(x) else float), args)
    with jax.enable_x64(True):
        return on_cpu(f, *wide)


def with_gradients(recurrence, **options):
    """(a, b, initial, cotangent) -> (h, a_grad, b_grad, initial_grad)"""

    def f(a, b, initial, cotangent):
        h, backward = jax.vjp(
            lambda a, b, h0: recurrence(a, b, initial=h0, **options), a, b, initial
        )
        return h, *backward(cotangent)

    return f


def uniform(rng, shape, dtype=np.float32, low=-1.0, high=1.0):
    """Complex numbers get these as their moduli."""
    values = rng.uniform(low, high, shape)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        values = values * np.exp(1j * rng.uniform(0, 2 * np.pi, shape))
    return np.asarray(values).astype(dtype)


def inputs(shape, axis, dtype=np.float32, a_shape=None, a_range=(-1.0, 1.0), seed=0):
    """Random (a, b, initial, cotangent)."""
    rng = np.random.default_rng(seed)
    return (
        uniform(rng, shape if a_shape is None else a_shape, dtype, *a_range),
        uniform(rng, shape, dtype),
        uniform(rng, tuple(np.delete(shape, axis)), dtype),
        uniform(rng, shape, dtype),
    )


def typed_inputs(shape, axis, types, **options):
    """`inputs` for a recurrence whose a, b and h have these types. `initial` has that of b."""
    a, b, h = types
    values = inputs(shape, axis, complex if np.dtype(h).kind == "c" else float, **options)
    return [x.astype(dtype) for x, dtype in zip(values, (a, b, b, h), strict=True)]


def assert_close(actual, expected, ulps=32):
    """Each element is within `ulps` roundings of the largest expected one."""
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert x.shape == y.shape
        bound = ulps * float(jnp.finfo(x.dtype).eps) * np.abs(y).max(initial=0)
        wide = np.asarray(x).astype(complex if np.iscomplexobj(x) else float)
        np.testing.assert_allclose(wide, y, rtol=0, atol=bound, equal_nan=False)


def assert_close_in_types(actual, expected, types):
    """Holds what `with_gradients` gave for `typed_inputs`, each to the precision of its type."""
    a, b, h = types
    assert [x.dtype for x in actual] == [h, a, b, b]
    states, a_grad, *rest = map(np.asarray, actual)
    if states.itemsize == 2 and a != jnp.bfloat16:
        a_grad = a_grad.astype(h)  # It is no more exact than the states in it.
    for result, wanted in zip((states, a_grad, *rest), expected, strict=True):
        assert_close(result, wanted, ulps=2 if result.itemsize == 2 else 32)
