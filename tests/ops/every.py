"""Every operation as a function of two (8, 8) arrays, beside the same thing in plain JAX.

Row `i` of a result depends on row `i` of `x` alone, so `x` may be cut into blocks of rows.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxplug as jp
from tests.ops.moe.reference import in_plain_jax
from tests.ops.recurrence.reference import loop

_SCALE = jp.Kernel.from_source(
    "__global__ void scale(const void* x, const void* w, void* y) {}", "scale"
)


def _filtered(fft):
    return lambda x, w: fft.irfft(fft.rfft(x) * fft.rfft(w[:1]))


def _scale(x, w):
    return x * w[:1]


def _experts(x, w):
    return jp.ragged_dot(x, jnp.stack([2 * w, w]), jnp.array([0, 8], jnp.int32))


def _layer(moe):
    def f(x, w):
        experts = (x[:, :2] > 0).astype(jnp.int32)
        return moe(x, jnp.stack([w, -w]), jnp.stack([w[:4], w[4:]]), experts, x[:, 2:4])

    return f


# By the name that messages give.
OPERATIONS = {
    "fft.rfft": (_filtered(jp.fft), _filtered(jnp.fft)),
    "fftconvolve": (
        lambda x, w: jp.fftconvolve(x, w[:1], "causal", -1),
        lambda x, w: jax.scipy.signal.convolve(x, w[:1], method="direct")[:, :8],
    ),
    "linear_recurrence": (
        lambda x, w: jp.linear_recurrence(w[:1], x, 1, initial=w.mean()),
        lambda x, w: loop(w[:1], x, 1, initial=w.mean()),
    ),
    "matmul": (
        lambda x, w: jp.matmul(x, w, bias=w[0], activation="gelu"),
        lambda x, w: jax.nn.gelu(x @ w + w[:1]),
    ),
    "moe": (_layer(jp.moe), _layer(in_plain_jax)),
    "ragged_dot": (_experts, jnp.matmul),
}
# Its code does nothing, so only the fallback gives these values.
KERNEL = (lambda x, w: _SCALE(x, w, jp.Out.like(x), grid=1, block=1, fallback=_scale), _scale)


def inputs(dtype=np.float32):
    x, w = np.random.default_rng(0).uniform(-1, 1, (2, 8, 8)).astype(dtype)
    return x, w


def with_gradients(f):
    def both(x, w):
        result, pull_back = jax.vjp(f, x, w)
        return result, *pull_back(result)

    return both


def batched(f):
    return lambda x, w: jax.vmap(f, (1, None), 1)(jnp.stack([x, 2 * x], 1), w)
