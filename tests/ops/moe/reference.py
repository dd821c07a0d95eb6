"""The layer and its gradients in NumPy's float64, one expert at a time, and cases to try it on."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxplug as jp

GATED = ("swiglu", "geglu")
ACTIVATIONS = (*GATED, "relu", "gelu", "silu")
# In the 2-norm. Half precision rounds the pre-activation, the hidden values, the terms and the sum.
TOLERANCES = {"bfloat16": 8e-3, "float16": 1.5e-3, "float32": 2e-6, "float64": 1e-14}


def _function(activation, x):
    """Also of complex numbers near the real axis, from which a derivative can be read."""
    if activation == "relu":
        return np.where(x.real > 0, x, 0)
    inner = np.sqrt(2 / np.pi) * (x + 0.044715 * x**3) if "ge" in activation else x / 2
    return x * (1 + np.tanh(inner)) / 2


def expected(x, w_in, w_out, experts, weights, cotangent, activation="swiglu", offset=0):
    """The result, then the gradients of x, w_in, w_out and weights."""
    x, w_in, w_out, weights, cotangent = (
        np.asarray(a).astype(np.float64) for a in (x, w_in, w_out, weights, cotangent)
    )
    y, dx, dw_in, dw_out, dweights = results = [
        np.zeros(a.shape) for a in (x, x, w_in, w_out, weights)
    ]
    local = np.asarray(experts).astype(object) - offset
    for e in set(local.ravel()) & set(range(len(w_in))):
        tokens, choices = np.nonzero(local == e)
        rows, dy, weight = x[tokens], cotangent[tokens], weights[tokens, choices][:, None]
        pre = rows @ w_in[e]
        gate, factor = np.split(pre, 2, axis=1) if activation in GATED else (pre, 1)
        probe = _function(activation, gate + 1e-30j)
        value, slope = probe.real, probe.imag * 1e30
        terms = (value * factor) @ w_out[e]
        dhidden = (weight * dy) @ w_out[e].T
        dpre = np.hstack([dhidden * factor * slope, dhidden * value][: 1 + (activation in GATED)])
        np.add.at(y, tokens, weight * terms)
        np.add.at(dx, tokens, dpre @ w_in[e].T)
        dw_in[e], dw_out[e] = rows.T @ dpre, (value * factor).T @ (weight * dy)
        dweights[tokens, choices] = np.sum(terms * dy, axis=1)
    return results


def in_plain_jax(x, w_in, w_out, experts, weights):
    """The SwiGLU layer with every expert applied to every token."""
    gate, factor = jnp.split(jnp.einsum("...d,edm->...em", x, w_in), 2, axis=-1)
    shares = jnp.einsum(
        "...k,...ke->...e", weights, jax.nn.one_hot(experts, len(w_in), dtype=x.dtype)
    )
    return jnp.einsum("...e,...en,end->...d", shares, jax.nn.silu(gate) * factor, w_out)


def case(tokens, d, n, count, top_k, activation="swiglu", dtype=np.float32, seed=0, strays=1):
    """Arguments and a cotangent. Experts repeat, and lie up to `strays` outside the range."""
    rng = np.random.default_rng(seed)

    def normal(*shape, scale=1):
        return (scale * rng.standard_normal(shape, np.float32)).astype(dtype)

    return [
        normal(tokens, d),
        normal(count, d, 2 * n if activation in GATED else n, scale=max(d, 1) ** -0.5),
        normal(count, n, d, scale=max(n, 1) ** -0.5),
        rng.integers(-strays, count + strays, (tokens, top_k), np.int32),
        rng.uniform(0.1, 1, (tokens, top_k)).astype(np.float32),
        normal(tokens, d),
    ]


def with_gradients(layer=jp.moe, **options):
    """A function of a `case` with the results of `expected`."""

    def both(x, w_in, w_out, experts, weights, cotangent):
        def f(x, w_in, w_out, weights):
            return layer(x, w_in, w_out, experts, weights, **options)

        y, pull_back = jax.vjp(f, x, w_in, w_out, weights)
        return y, *pull_back(cotangent)

    return both


def stored_transposed(x, w_in, w_out, experts, weights, cotangent, **options):
    """`with_gradients` for matrices that lie in memory as (out, in)."""
    w_in, w_out = jax.lax.optimization_barrier((w_in.mT, w_out.mT))
    return with_gradients(**options)(x, w_in.mT, w_out.mT, experts, weights, cotangent)


def fp8_case(shape, blocks, dtype, fp8, transposed, activation="swiglu"):
    """A function like `with_gradients`, its arguments with FP8 matrices, and what it should give.

    The matrices have no gradients, and one without a block stays as it is.
    """
    exact = case(*shape, activation, dtype, strays=0)
    given = list(exact)
    for index, block in enumerate(blocks, 1):
        if block:
            given[index], exact[index] = block_scaled(exact[index], block, fp8)
        if transposed:
            given[index] = given[index].mT

    def both(x, w_in, w_out, experts, weights, cotangent):
        def f(x, weights):
            matrices = (w.mT if transposed else w for w in (w_in, w_out))
            return jp.moe(x, *matrices, experts, weights, activation=activation)

        y, pull_back = jax.vjp(f, x, weights)
        return y, *pull_back(cotangent)

    if shape[0] == 1:  # Its few routing gradients could be sums that nearly cancel.
        given[5] = exact[5] = expected(*exact, activation)[0].astype(dtype)
    y, dx, _, _, dweights = expected(*exact, activation)
    return both, given, (y, dx, dweights)


def assert_close(results, wanted, dtype=None):
    """Checks each array as a whole, and each value, since one wrong row hides in a large norm."""
    results, wanted = jax.tree.leaves(results), jax.tree.leaves(wanted)
    tolerance = TOLERANCES[np.dtype(dtype or results[0].dtype).name]
    for index, (result, right) in enumerate(zip(results, wanted, strict=True)):
        result, right = (np.asarray(a).astype(np.float64) for a in (result, right))
        assert result.shape == right.shape, f"result {index}"
        error = np.abs(result - right)
        assert np.linalg.norm(error) <= tolerance * np.linalg.norm(right), f"result {index}"
        assert error.max(initial=0) <= 2 * tolerance * np.abs(right).max(initial=0), (
            f"result {index}"
        )


def with_absent_experts(tokens=2):
    """Only the first slot chooses an expert. All that the others hold, or lead to, is NaN."""
    x, w_in, w_out, experts, weights, cotangent = args = case(
        tokens, 16, 8, 2, 2, dtype=jnp.bfloat16
    )
    experts[:], experts[0, 0], experts[1, 0] = -1, 0, 2
    x[1:] = cotangent[1:] = w_in[1] = w_out[1] = weights[1:] = weights[0, 1] = np.nan
    return args


def block_scaled(matrices, block, dtype=jnp.float8_e4m3fn):
    """Near `matrices`, with scales that are no powers of two. Also gives their exact values."""
    rng = np.random.default_rng(0)
    rows, columns = (each or size for each, size in zip(block, matrices.shape[1:], strict=True))
    shape = len(matrices), jp.cdiv(matrices.shape[1], rows), jp.cdiv(matrices.shape[2], columns)
    scales = rng.uniform(0.005, 0.04, shape).astype(np.float32)
    values = (50 * matrices.astype(np.float32)).astype(dtype)
    down, across = np.indices(matrices.shape[1:])
    exact = values.astype(np.float64) * scales[:, down // rows, across // columns]
    return jp.Scaled(values, scales, block), exact
