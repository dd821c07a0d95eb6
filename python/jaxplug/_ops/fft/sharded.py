"""What a transform on one device does about a sharded array: it warns, and keeps the type."""

import math
import re
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from jaxplug._core.dims import Dim, is_static
from jaxplug._core.errors import warn
from jaxplug._core.primitive import mesh_axes
from jaxplug._core.rules import define_linear

# XLA shards the results of these as it does their operands.
_ELEMENTWISE = re.compile(
    r"stablehlo\.(abs|add|complex|convert|cosine|divide|exponential|imag|log|maximum|minimum"
    r"|multiply|negate|power|real|select|sine|sqrt|subtract|tanh)"
)
_MOST_VALUES_FOLLOWED = 64

# The identity. On an automatic mesh no type tells the sharding, so this looks for it when it runs
# eagerly or is lowered.
_notice_p = Primitive("jaxplug_warn_if_gathered")


def warn_if_gathered(function: str, x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """Warns if one of `axes` is known to be spread over devices. Go on with the `x` it returns."""
    if not isinstance(x, jax.core.Tracer):
        return _check_array(x, function=function, axes=axes)
    sharding = jax.typeof(x).sharding
    mesh = sharding.mesh
    spread = [axis for axis in axes if shard_count(mesh, sharding.spec[axis]) > 1]
    _warn(function, spread)
    if spread or shard_count(mesh, mesh.auto_axes) == 1:
        return x
    return _notice_p.bind(x, function=function, axes=tuple(axes))


def shard_count(mesh: Any, entry: Any) -> int:
    """Into how many parts one entry of a `PartitionSpec` cuts its axis."""
    return math.prod(mesh.shape[name] for name in mesh_axes(entry))


def where_it_divides(mesh: Any, spec: Sequence[Any], shape: Sequence[Dim]) -> NamedSharding:
    """A sharding like `spec`, but whole along the axes that it would cut unevenly."""
    entries = [
        entry if is_static((size,)) and size % shard_count(mesh, entry) == 0 else None
        for entry, size in zip(spec, shape, strict=True)
    ]
    return NamedSharding(mesh, PartitionSpec(*entries))


def sharded_like(y: jax.Array, x: jax.Array) -> jax.Array:
    """On an explicit mesh, a transform's result has the sharding of its input, as in `jnp.fft`."""
    wanted = jax.typeof(x).sharding
    if jax.typeof(y).sharding.spec == wanted.spec:
        return y
    return jax.sharding.reshard(y, where_it_divides(wanted.mesh, wanted.spec, y.shape))


def whole_along(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """Gathers `axes` on an explicit mesh, where a sharded axis cannot be padded to any length."""
    sharding = jax.typeof(x).sharding
    spec = list(sharding.spec)
    if all(spec[axis] is None for axis in axes):
        return x
    for axis in axes:
        spec[axis] = None
    return jax.sharding.reshard(x, NamedSharding(sharding.mesh, PartitionSpec(*spec)))


def _warn(function: str, spread: Sequence[int]) -> None:
    if not spread:
        return
    whole = function.removesuffix("2").removesuffix("n") + "n"
    has_parallel_form = whole in ("fftn", "ifftn", "rfftn", "irfftn")
    warn(
        f"{function}: axis {spread[0]} is transformed and also sharded, so each device gathers "
        "all of it and repeats the work. "
        + (
            f"Call jaxplug.parallel.{whole}(x, sharding), or shard"
            if has_parallel_form
            else "Shard"
        )
        + " only the axes before the transformed ones."
    )


def _check_array(x: Any, *, function: str, axes: Sequence[int]) -> jax.Array:
    if isinstance(x, jax.Array) and not x.sharding.is_fully_replicated:
        shard = x.sharding.shard_shape(x.shape)
        _warn(function, [axis for axis in axes if shard[axis] != x.shape[axis]])
    return x


def _stated_sharding(value: Any) -> str | None:
    """Of the argument or the constraint from which `value` comes by elementwise steps alone."""
    ir, pending = mlir.ir, [value]
    for _, source in zip(range(_MOST_VALUES_FOLLOWED), pending, strict=False):
        if isinstance(source.owner, ir.Block):
            attributes = source.owner.owner.attributes
            if "arg_attrs" in attributes:
                own = attributes["arg_attrs"][ir.BlockArgument(source).arg_number]
                if "sdy.sharding" in own:
                    return str(own["sdy.sharding"])
        elif source.owner.operation.name == "sdy.sharding_constraint":
            return str(source.owner.attributes["sharding"])
        elif _ELEMENTWISE.fullmatch(source.owner.operation.name):
            pending += [x for x in source.owner.operands if x.type.shape == value.type.shape]
    return None


def _lower(ctx: mlir.LoweringRuleContext, x: Any, *, function: str, axes: Sequence[int]) -> Any:
    # As in `#sdy.sharding<@mesh, [{"a", "b"}, {}]>`.
    if stated := re.search(r"\[(\{.*?\})\]", _stated_sharding(x) or ""):
        sizes = ctx.avals_in[0].sharding.mesh.shape  # type: ignore[attr-defined]
        names = [re.findall(r'"(.*?)"', entry) for entry in re.findall(r"\{.*?\}", stated[1])]
        _warn(function, [a for a in axes if any(sizes.get(name, 1) > 1 for name in names[a])])
    return [x]


def _batch(
    _: Any, operands: Sequence[jax.Array], dims: Sequence[Any], *, function: str, axes: Any
) -> tuple[jax.Array, int | None]:
    (x,), (dim,) = operands, dims
    moved = tuple(axis + (dim is not None and axis >= dim) for axis in axes)
    return _notice_p.bind(x, function=function, axes=moved), dim


_notice_p.def_impl(_check_array)
_notice_p.def_abstract_eval(lambda x, **_: x)
# A cached rule is lowered inside a function of its own, and cannot see where its operand came from.
mlir.register_lowering(_notice_p, _lower, cacheable=False)
batching.fancy_primitive_batchers[_notice_p] = _batch
define_linear(_notice_p, lambda cotangent, *_, **__: [cotangent])
