"""Data and float64 references for the matrix products."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxplug as jp

E4M3, E5M2 = jnp.float8_e4m3fn, jnp.float8_e5m2

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


def normal(seed, shape, dtype=jnp.bfloat16, scale=1.0):
    values = np.random.default_rng(seed).standard_normal(shape, np.float32) * scale
    return np.asarray(values).astype(dtype)


def wide(x):
    return np.asarray(x).astype(np.float64)


def assert_close(actual, expected, roundings=1):
    """Each element is within a few roundings of its own size, or of the typical one."""
    expected = wide(expected)
    assert actual.shape == expected.shape
    # float32 results carry the error of a long float32 sum, which is more than one rounding.
    epsilon = roundings * max(float(jnp.finfo(actual.dtype).eps), 2e-5)
    typical = np.sqrt(np.mean(expected**2)) if expected.size else 0
    np.testing.assert_allclose(wide(actual), expected, rtol=epsilon, atol=epsilon * typical)


def group_rows(sizes, groups, rows, offset=0):
    """The rows that meet each of `groups` matrices."""
    edges = np.minimum(np.cumsum([0, *(max(int(size), 0) for size in sizes)]), rows)
    inside = lambda g: 0 <= g < len(sizes)  # noqa: E731
    indices = range(int(offset), int(offset) + groups)
    return [slice(edges[g], edges[g + 1]) if inside(g) else slice(0, 0) for g in indices]


def ragged_dot(lhs, rhs, sizes, offset=0):
    result = np.zeros((len(lhs), rhs.shape[2]))
    for matrix, rows in zip(rhs, group_rows(sizes, len(rhs), len(lhs), offset), strict=True):
        result[rows] = wide(lhs[rows]) @ wide(matrix)
    return result


def ragged_dot_gradients(lhs, rhs, sizes, cotangent, offset=0):
    groups = group_rows(sizes, len(rhs), len(lhs), offset)
    weights = np.stack([wide(lhs[rows]).T @ wide(cotangent[rows]) for rows in groups])
    return ragged_dot(cotangent, rhs.swapaxes(1, 2), sizes, offset), weights


def value_and_cotangents(f, cotangent, *args):
    def both(cotangent, *args):
        result, pull_back = jax.vjp(f, *args)
        return result, *pull_back(cotangent)

    return jax.jit(both)(cotangent, *args)


def assert_same_derivatives(ours, plain, *args):
    """Compares the first two derivatives, in forward and in reverse mode."""

    def derivatives(f):
        gradient = jax.grad(lambda args: jnp.sin(f(*args)).sum())
        direction = tuple(np.cos(x) for x in args)

        def all_of(args):
            first, pull_back = jax.vjp(gradient, args)
            forward = jax.jvp(f, args, direction), jax.jvp(gradient, (args,), (direction,))[1]
            return first, pull_back(direction), forward

        return jax.tree.leaves(jax.jit(all_of)(args))

    for actual, expected in zip(derivatives(ours), derivatives(plain), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


def _spread(scales, block, shape):
    rows, columns = (
        np.arange(n) // (each or n + 1) for n, each in zip(shape[-2:], block, strict=True)
    )
    return np.asarray(scales)[..., rows[:, None], columns]


def dequantized(x):
    return wide(x.values) * _spread(x.scales, x.block, x.shape)


def random_scaled(seed, shape, block, dtype=E4M3):
    """Each block has its own scale, which is no power of two."""
    counts = [-(-n // each) if each else 1 for n, each in zip(shape[-2:], block, strict=True)]
    scales = np.random.default_rng(seed).uniform(0.1, 1, (*shape[:-2], *counts))
    return jp.Scaled(normal(seed, shape, dtype), scales.astype(np.float32), block)


def extreme_rows():
    """Zeros, tiny values, huge ones, and ordinary ones beside infinities and NaN."""
    x = normal(0, (6, 128), np.float32)
    x[0], x[1], x[2, 0], x[3, 0] = 0, 1e-37, 3e38, -np.finfo(np.float32).max
    x[4, 5:7], x[5, 9] = (np.inf, -np.inf), np.nan
    return x


def assert_quantized(q, x, block, dtype):
    """Each scale fits its block's largest finite value, and each value is a nearest one."""
    assert (q.shape, q.block, q.dtype, q.scales.dtype) == (x.shape, block, dtype, np.float32)
    x = wide(x)
    owners = _spread(np.arange(q.scales.size).reshape(q.scales.shape), block, x.shape)
    largest = np.zeros(q.scales.size)
    np.maximum.at(largest, owners.ravel(), np.where(np.isfinite(x), abs(x), 0).ravel())
    scales = np.maximum(largest / float(jnp.finfo(dtype).max), np.finfo(np.float32).tiny)
    np.testing.assert_allclose(np.ravel(q.scales), scales, rtol=2e-7)
    exact = np.where(np.isfinite(x), x, np.nan) / _spread(q.scales, block, x.shape)
    np.testing.assert_array_equal(np.isnan(wide(q.values)), np.isnan(exact))
    excess = abs(wide(q.values) - exact) - abs(wide(exact.astype(dtype)) - exact)
    assert not (excess > 1e-6 * abs(exact)).any()


def integers(seed, shape, dtype=jnp.bfloat16):
    """Small enough that float32 sums are exact in any order, so results can be compared exactly."""
    return np.random.default_rng(seed).integers(-3, 4, shape, np.int8).astype(dtype)


def whole_scaled(seed, shape, block, dtype=E4M3):
    """Like `integers`, with scales that are powers of two."""
    scales = 2 ** np.round(np.log2(random_scaled(seed, shape, block).scales))
    return jp.Scaled(integers(seed, shape, dtype), scales, block)
