"""The products on an explicit mesh, where XLA shards their inside and we state their result."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from jaxplug._core.primitive import mesh_axes


def spec_of(x: Any) -> tuple[Any, ...]:
    """The mesh axes of an array, or of the values of a `Scaled`."""
    return tuple(jax.typeof(jax.tree.leaves(x)[0]).sharding.spec)


def product_spec(a: Any, b: Any) -> list[Any]:
    """The mesh axes that each axis of `a @ b` inherits."""
    a_spec, b_spec = spec_of(a), spec_of(b)
    rank = max(a.ndim, b.ndim)
    batches = (((None,) * rank + spec)[-rank:-2] for spec in (a_spec, b_spec))
    batch = [of_a or of_b for of_a, of_b in zip(*batches, strict=True)]
    return [*batch, *a_spec[-2:-1], *(b_spec[-1:] if b.ndim > 1 else ())]


def on_automatic_mesh(f: Callable[..., jax.Array], spec: Sequence[Any], *args: Any) -> jax.Array:
    """Calls `f`. Its result follows `spec`, in which only the first use of a mesh axis counts."""
    meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves(args))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return f(*args)
    entries, used = [], set[Any]()
    for entry in spec:
        entries.append(None if mesh_axes(entry) & used else entry)
        used |= mesh_axes(entry)
    sharding = NamedSharding(mesh, PartitionSpec(*entries))
    f = jax.sharding.auto_axes(f, axes=mesh.explicit_axes, out_sharding=sharding)
    if mesh.manual_axes:
        # `shard_map` gives every residual its own mesh, which is wrong for one made inside
        # `auto_axes`. This way the residuals are the arguments, and XLA may merge what is repeated.
        # Each order of derivative uses up one checkpoint.
        f = jax.checkpoint(jax.checkpoint(f, prevent_cse=False), prevent_cse=False)
    return jax.jit(f)(*args)
