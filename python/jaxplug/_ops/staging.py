"""How the body of an operation runs, once its arguments are checked."""

from collections.abc import Callable
from typing import Any

import jax

from jaxplug._core.debugging import run_as

Body = Callable[..., jax.Array]

# Inlined while tracing, so that the lowering still sees a transpose in the caller.
INLINE_EARLY = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True


def staged(*static: str, inline: Any = True) -> Callable[[Body], Body]:
    """Compiles a body, which is then called with the operation's name before its arguments."""

    def decorate(f: Body) -> Body:
        inlined = jax.jit(f, static_argnames=static, inline=inline)
        # Inlined, an eager derivative would run step by step, and send each constant to the device.
        whole = jax.jit(f, static_argnames=static)

        def call(operation: str, *args: Any) -> jax.Array:
            body = whole if any(map(_has_eager_tangent, jax.tree.leaves(args))) else inlined
            return run_as(operation, body, *args)

        return call

    return decorate


def _has_eager_tangent(x: Any) -> bool:
    return isinstance(x, jax.core.Tracer) and x.to_concrete_value() is not None
