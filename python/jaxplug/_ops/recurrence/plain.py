"""The recurrence in plain JAX, for GPUs that are too old for our kernels."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxplug._core.dims import with_length
from jaxplug._ops.recurrence.operands import delay, state_dtype

_ROUNDINGS = 128


def forward(a: Any, b: Any, initial: Any, *, axis: int, reverse: bool, **_: Any) -> jax.Array:
    """A parallel scan, or the loop if that scan's products have overflowed or cancelled."""
    wide = state_dtype(b)
    start = jnp.zeros_like(b, wide, with_length(b.shape, axis, 1))
    if initial is not None:
        start = initial.astype(wide)
    a, b = jnp.broadcast_to(a.astype(wide), b.shape), b.astype(wide)

    def in_parallel(a: jax.Array, b: jax.Array, start: jax.Array) -> jax.Array:
        def compose(earlier: Any, later: Any) -> tuple[jax.Array, jax.Array]:
            return later[0] * earlier[0], later[0] * earlier[1] + later[1]

        gain, offset = lax.associative_scan(compose, (a, b), reverse, axis)
        return gain * start + offset

    def in_order() -> jax.Array:
        steps = jnp.moveaxis(a, axis, 0), jnp.moveaxis(b, axis, 0)
        _, h = lax.scan(
            lambda h, x: (x[0] * h + x[1],) * 2, start.squeeze(axis), steps, reverse=reverse
        )
        return jnp.moveaxis(h, 0, axis)

    if jax.export.is_symbolic_dim(b.shape[axis]):
        return in_order()
    h = in_parallel(a, b, start)
    scale = jnp.maximum(in_parallel(jnp.minimum(abs(a), 1), abs(b), abs(start)), abs(h))
    error = abs(a * delay(h, start, axis, reverse) + b - h)
    fits = jnp.isfinite(error) & (error <= _ROUNDINGS * jnp.finfo(wide).eps * scale)
    return lax.cond(fits.all(), lambda: h, in_order)
