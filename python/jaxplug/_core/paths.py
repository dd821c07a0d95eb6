"""How a call runs on a platform. One choice serves both the lowering and `jaxplug.explain`."""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxplug._core import gpus
from jaxplug._core.arrays import describe_type
from jaxplug._core.primitive import operation_name

# The platform that `jaxplug.explain` is lowering for. Each call then becomes a custom call to
# `NOTE_TARGET`, whose attribute `note` holds its row of the table as JSON.
explaining = jax.make_user_context(None)
NOTE_TARGET = "jaxplug_note"

_NATIVE_PLATFORMS = ("cpu", "cuda")
_in_plain_jax: dict[Primitive, Callable[..., Any]] = {}


@dataclasses.dataclass(frozen=True)
class Path:
    """One way to run a call.

    Attributes:
        rule: its lowering rule, which also gets the primitive's parameters.
        operands: the types that `explain` shows, if they are not the primitive's.
        has_inner_calls: whether `explain` must look inside for further calls.
    """

    name: str
    reason: str
    rule: Callable[..., Any]
    operands: Sequence[Any] | None = None
    has_inner_calls: bool = False


def register(primitive: Primitive, choose: Callable[..., Path], *, portable: bool = False) -> None:
    """Lowers `primitive` by the path that `choose(platform, ctx, **params)` returns.

    Unless it is `portable`, any platform but the CPU and CUDA is an error.
    """

    def lower(own: str | None, ctx: mlir.LoweringRuleContext, *values: Any, **params: Any) -> Any:
        platform = explaining.value or own or _other_platforms(ctx)
        operation = operation_name(primitive, params)
        has_plain = platform == "cuda" and primitive in _in_plain_jax
        if has_plain and (obstacle := gpus.kernel_obstacle(ctx)):
            path = Path("plain JAX", obstacle, functools.partial(_lower_plain, primitive))
        elif portable or platform in _NATIVE_PLATFORMS:
            path = choose(platform, ctx, **params)
        else:
            reason = f"it runs on cpu and cuda, not on {platform}"
            path = Path("error", reason, functools.partial(_refuse, f"{operation}: {reason}"))
        if not explaining.value:
            return path.rule(ctx, *values, **params)
        operands = map(describe_type, ctx.avals_in if path.operands is None else path.operands)
        note = json.dumps([operation, list(operands), path.name, path.reason])
        results = jax.ffi.ffi_lowering(NOTE_TARGET)(ctx, *values, note=note)
        return path.rule(ctx, *values, **params) if path.has_inner_calls else results

    def rule(own: str | None, ctx: mlir.LoweringRuleContext, *values: Any, **params: Any) -> Any:
        with gpus.lowering(ctx):
            return lower(own, ctx, *values, **params)

    for platform in (None, *_NATIVE_PLATFORMS):
        mlir.register_lowering(primitive, functools.partial(rule, platform), platform=platform)


def register_plain(primitive: Primitive, f: Callable[..., Any]) -> None:
    """On a GPU too old for our kernels, `f(*operands, **params)` takes the place of every path."""
    _in_plain_jax[primitive] = f


def _lower_plain(
    primitive: Primitive, ctx: mlir.LoweringRuleContext, *values: Any, **params: Any
) -> Any:
    def f(*operands: jax.Array) -> list[jax.Array]:
        results = jax.tree.leaves(_in_plain_jax[primitive](*operands, **params))
        return [y.astype(aval.dtype) for y, aval in zip(results, ctx.avals_out, strict=True)]

    shardings = [aval.sharding for aval in ctx.avals_out]
    if axes := shardings[0].mesh.explicit_axes:  # XLA shards the inside
        return mlir.lower_fun(jax.sharding.auto_axes(f, axes=axes, out_sharding=shardings))(
            ctx, *values
        )
    return mlir.lower_fun(f)(ctx, *values)


def traced(f: Callable[..., jax.Array], **keywords: Any) -> Callable[..., Any]:
    """The lowering rule for a JAX function with one result."""
    return mlir.lower_fun(functools.partial(f, **keywords), multiple_results=False)


def _other_platforms(ctx: mlir.LoweringRuleContext) -> str:
    platforms = ctx.platforms or ctx.module_context.platforms
    return ", ".join(name for name in platforms if name not in _NATIVE_PLATFORMS)


def _refuse(message: str, /, *_: Any, **__: Any) -> None:
    raise NotImplementedError(message)
