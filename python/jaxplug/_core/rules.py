"""Parts of the transformation rules that several operations share."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.experimental import jet
from jax.extend.core import Primitive
from jax.interpreters import ad

from jaxplug._core.dims import Shape


def batch_rule(bind: Callable[..., jax.Array]) -> Callable[..., tuple[jax.Array, int | None]]:
    """The `vmap` rule of a primitive whose operands' leading axes broadcast."""

    def rule(
        axis_data: Any, operands: Sequence[jax.Array], dims: Sequence[int | None], **params: Any
    ) -> tuple[jax.Array, int | None]:
        if all(dim is None for dim in dims):
            return bind(*operands, **params), None
        leading = [
            x[None] if dim is None else jnp.moveaxis(x, dim, 0)
            for x, dim in zip(operands, dims, strict=True)
        ]
        return bind(*leading, **params), 0

    return rule


def is_zero(tangent: Any) -> bool:
    return tangent is None or isinstance(tangent, ad.Zero)


def define_linear(primitive: Primitive, transpose: Callable[..., Any]) -> None:
    """Derivatives of any order, and Taylor series, for a primitive that is a linear map."""
    ad.deflinear2(primitive, transpose)
    jet.deflinear(primitive)


def define_bilinear_jvp(primitive: Primitive, integers: int = 0) -> None:
    """For a primitive that is linear in each of two operands, which integer operands follow."""
    ad.defjvp(
        primitive,
        lambda x_dot, x, y, *rest, **params: primitive.bind(x_dot, y, *rest, **params),
        lambda y_dot, x, y, *rest, **params: primitive.bind(x, y_dot, *rest, **params),
        *[None] * integers,
    )


def with_rank(x: jax.Array, rank: int) -> jax.Array:
    return jnp.expand_dims(x, range(rank - x.ndim))


def sum_to(x: jax.Array, shape: Shape) -> jax.Array:
    """The transpose of broadcasting from `shape`."""
    axes = [axis for axis, size in enumerate(shape) if x.shape[axis] != size]
    return jnp.sum(x, axes, keepdims=True) if axes else x


def sharded_as(x: jax.Array, wanted: ShapedArray) -> jax.Array:
    """On an explicit mesh, a tangent or cotangent must be sharded as its primal is."""
    own = jax.typeof(x).sharding
    if own.spec == wanted.sharding.spec:
        return x
    # A primal that came from NumPy has no mesh.
    mesh = own.mesh if wanted.sharding.mesh.empty else wanted.sharding.mesh
    return jax.sharding.reshard(x, wanted.sharding.update(mesh=mesh))
