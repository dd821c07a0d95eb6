"""What all of our primitives share: a name for users, eager execution, and result types."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.sharding import ManualAxisType, NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from jaxplug._core.debugging import run_as
from jaxplug._core.dims import Shape
from jaxplug._core.placement import ask_for_devices

_operations: dict[Primitive, str | Callable[..., str]] = {}


class _Placed(Primitive):
    def bind(self, *operands: Any, **params: Any) -> Any:
        ask_for_devices(operands)
        return super().bind(*operands, **params)


def define_primitive(
    name: str,
    operation: str | Callable[..., str],
    *,
    multiple_results: bool = False,
    eagerly: Callable[..., Any] | None = None,
) -> Primitive:
    """A primitive that runs eagerly by compiling itself. Its parameters must be hashable.

    Args:
        operation: what users know it as, or a function of its parameters that gives that.
        eagerly: `eagerly(compile_and_run, *operands, **params)` takes over the eager calls.
    """
    primitive = _Placed(name)
    primitive.multiple_results = multiple_results
    _operations[primitive] = operation

    def bind(params: tuple[tuple[str, Any], ...], *operands: jax.Array) -> Any:
        return primitive.bind(*operands, **dict(params))

    bind.__name__ = name
    compiled = jax.jit(bind, static_argnums=0)

    def compile_and_run(*operands: jax.Array, **params: Any) -> Any:
        return compiled(tuple(params.items()), *operands)

    run = functools.partial(eagerly, compile_and_run) if eagerly else compile_and_run

    def impl(*operands: jax.Array, **params: Any) -> Any:
        # With a debugging switch on inside, JAX would call this function again without end.
        return run_as(operation_name(primitive, params), run, *operands, **params)

    primitive.def_impl(impl)
    return primitive


def operation_name(primitive: Primitive, params: Mapping[str, Any]) -> str:
    operation = _operations[primitive]
    return operation if isinstance(operation, str) else operation(**params)


def vary_together(*operands: Any) -> list[Any]:
    """Inside `shard_map`, marks each operand as varying over every axis that any of them does.

    Call it before binding a primitive, so that the gradient of a replicated operand is summed.
    """
    varying = [jax.typeof(operand).mat.varying for operand in operands]
    union = frozenset().union(*varying)

    def vary(x: Any, axes: frozenset[Any]) -> Any:
        varied = jax.lax.pcast(summable(x), tuple(sorted(axes, key=str)), to="varying")
        return varied.astype(x.dtype)

    pairs = zip(operands, varying, strict=True)
    return [x if own == union else vary(x, union - own) for x, own in pairs]


def summable(x: jax.Array) -> jax.Array:
    """`x` in a dtype that `psum` can take here.

    Before jax 0.12, XLA's CPU compiler aborts on a bfloat16 one in a partly manual `shard_map`.
    """
    is_affected = jax.__version_info__ < (0, 12) and x.dtype == jnp.bfloat16
    mesh = jax.sharding.get_abstract_mesh()
    if not is_affected or mesh.are_all_axes_manual:
        return x
    device = mesh.abstract_device  # A mesh of CPU devices may be used beside a GPU.
    kind = jax.default_backend() if device is None else device.device_kind
    return x.astype(jnp.float32) if kind == "cpu" else x


def mesh_axes(entry: Any) -> set[Any]:
    """The names in one entry of a `PartitionSpec`."""
    return set(entry) if isinstance(entry, tuple) else {entry} - {None}


def result_type(
    operands: Sequence[ShapedArray], shape: Shape, dtype: DTypeLike, num_batch_dims: int = 0
) -> ShapedArray:
    """The type of a result, given its operands' types.

    It varies over every `shard_map` axis that an operand does. On an explicit mesh its leading
    `num_batch_dims` axes are sharded as the operands' are, and the others are replicated.
    """
    meshes = [operand.sharding.mesh for operand in operands if not operand.sharding.mesh.empty]
    mesh = meshes[0] if meshes else jax.sharding.get_abstract_mesh()
    spec: list[Any] = [None] * len(shape)
    used: set[Any] = set()
    for axis in range(num_batch_dims):
        for operand in operands:
            entry = operand.sharding.spec[axis] if axis < len(operand.sharding.spec) else None
            names = mesh_axes(entry)
            if names and not names & used and operand.shape[axis] == shape[axis]:
                spec[axis] = entry
                used |= names
                break
    varying = frozenset().union(*(operand.mat.varying for operand in operands))
    return ShapedArray(
        tuple(shape),
        jax.dtypes.canonicalize_dtype(dtype),
        sharding=NamedSharding(mesh, PartitionSpec(*spec)),
        manual_axis_type=ManualAxisType(varying=varying),
    )
