"""The transforms in plain JAX, for a GPU that is too old for our kernels."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxplug._core import paths
from jaxplug._core.dims import Dim, is_static
from jaxplug._ops.fft.dtypes import working_dtype
from jaxplug._ops.fft.primitives import Kind, axis_by_axis, fft_p, fft_type, fftn_p

# NumPy's `norm` for each scale, in a forward and in an inverse transform.
_NORMS = {
    "1": ("backward", "forward"),
    "1/sqrt(n)": ("ortho", "ortho"),
    "1/n": ("forward", "backward"),
}


def _transform(
    x: jax.Array, *, kind: Kind, axis: int, n: Dim, inverse: bool, scale: str, **_: Any
) -> jax.Array:
    if not is_static((n,)):
        raise NotImplementedError(
            f"a GPU older than sm_80 gets JAX's own FFT, which takes no symbolic length such as "
            f"{n}. Export for one length, or leave that GPU out of arch."
        )
    result = fft_type(jax.typeof(x), kind=kind, axis=axis, n=n)
    if 0 in x.shape:
        return jnp.zeros(result.shape, result.dtype)
    x = x.astype(working_dtype(x, complex_valued=kind is not Kind.FROM_REAL))
    forward_norm, inverse_norm = _NORMS[scale]
    if kind is Kind.FROM_REAL:
        y = jnp.fft.rfft(x, n, axis, forward_norm)
        return y.conj() if inverse else y
    if kind is Kind.TO_REAL:
        # cuFFT does not always ignore the imaginary parts of the bins that must be real.
        index = jax.lax.broadcasted_iota(jnp.int32, x.shape, axis)
        x = jnp.where((index == 0) | (2 * index == n), x.real.astype(x.dtype), x)
        return jnp.fft.irfft(x if inverse else x.conj(), n, axis, inverse_norm)
    if inverse:
        return jnp.fft.ifft(x, n, axis, inverse_norm)
    return jnp.fft.fft(x, n, axis, forward_norm)


paths.register_plain(fft_p, _transform)
paths.register_plain(fftn_p, axis_by_axis)
