"""The primitive of every call, and its rules for JAX's transformations."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import no_effects
from jax.interpreters import ad, mlir
from jax.interpreters import batching as jax_batching

from jaxplug._call import lowering, simulation
from jaxplug._call.batching import Batching
from jaxplug._call.call import Call
from jaxplug._call.fallback import Fallback
from jaxplug._core import gpus, paths
from jaxplug._core.primitive import define_primitive, result_type
from jaxplug._core.rules import sharded_as


def _run_eagerly(
    compile_and_run: Any, *operands: Any, call: Call, fallback: Fallback | None, batching: Batching
) -> Any:
    # Each call traces its fallback anew, so compiling with it would never hit JAX's cache.
    if fallback is not None and not _runs_on(platform_of(operands), call):
        return batching.apply(fallback)(*operands)
    return compile_and_run(*operands, call=call, fallback=None, batching=batching)


# Its operands are the call's, then the fallback's.
call_p = define_primitive(
    "jaxplug_kernel", lambda call, **_: str(call), multiple_results=True, eagerly=_run_eagerly
)


def _runs_on(platform: str, call: Call) -> bool:
    return simulation.is_asked_of(call) or platform in call.way.platforms


def device_of(operands: Sequence[Any]) -> Any:
    """One of the devices on which an eager call runs."""
    committed = [x for x in operands if isinstance(x, jax.Array) and x.committed]
    return next(iter((committed[0] if committed else jnp.zeros(())).devices()))


def platform_of(operands: Sequence[Any]) -> str:
    return gpus.platform_of(device_of(operands))


@call_p.def_effectful_abstract_eval
def _result_types(
    *operands: ShapedArray, call: Call, batching: Batching, **_: Any
) -> tuple[list[ShapedArray], Any]:
    shapes = batching.result_shapes(call, operands)
    types = [result_type(operands, shape, dtype, batching.rank) for shape, dtype in shapes]
    return types, _side_effects() if call.side_effect else no_effects


@functools.cache
def _side_effects() -> Any:
    """The effects of an FFI call, which JAX allows in control flow, under remat and in export."""
    return jax.make_jaxpr(jax.ffi.ffi_call("jaxplug_launch_v1", (), has_side_effect=True))().effects


def _choose(
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *,
    call: Call,
    fallback: Fallback | None,
    batching: Batching,
) -> paths.Path:
    path = functools.partial(paths.Path, operands=ctx.avals_in[: len(call.operands)])
    for_export = gpus.is_export(ctx)
    if obstacle := None if for_export else simulation.obstacle(call, platform):
        return path("error", obstacle, functools.partial(_refuse_to_simulate, obstacle))
    if simulated := simulation.stand_in(
        call, platform, by_default=fallback is None and not for_export
    ):
        reason = "jp.simulate asks for it" if simulation.asked.value else "there is no GPU"
        return path("simulator", reason, functools.partial(_lower_instead, simulated))
    served = " and ".join(call.way.platforms).upper()
    if platform in call.way.platforms:
        batched = ", as one call for the batch" if batching.rank else ""
        return path(call.way.kind, f"it always runs on {served}{batched}", _lower)
    if fallback is None:
        return path("error", f"it has no fallback for {platform}", _refuse)
    rule = mlir.lower_fun(lambda *operands, **_: batching.apply(fallback)(*operands))
    return path("fallback", f"{platform} is not a {served} device", rule, has_inner_calls=True)


def _lower(
    ctx: mlir.LoweringRuleContext, *operands: Any, call: Call, batching: Batching, **_: Any
) -> Any:
    lowered = call.way.lower(call, batching, gpus.is_export(ctx))
    emit = functools.partial(lowering.emit, call=call, batching=batching, lowered=lowered)
    return mlir.lower_fun(emit)(ctx, *operands)


def _lower_instead(simulated: Call, *args: Any, **params: Any) -> Any:
    params["call"] = simulated
    return _lower(*args, **params)


def _refuse_to_simulate(obstacle: str, *_: Any, **__: Any) -> Any:
    raise NotImplementedError(obstacle)


def _refuse(ctx: mlir.LoweringRuleContext, *_: Any, call: Call, **__: Any) -> Any:
    wanted = ctx.platforms or ctx.module_context.platforms
    platforms = [name for name in wanted if name not in call.way.platforms]
    elsewhere = (
        "on an NVIDIA GPU (`python -m jaxplug info` says what is missing)"
        if "cuda" in call.way.platforms
        else "on the CPU, on arrays from jax.device_put(x, jax.devices('cpu')[0])"
    )
    error = NoFallbackError(
        f"{call} is a {call.way.kind} with no fallback, and this program is for "
        f"{', '.join(platforms)}. Pass fallback=, a JAX function of the same inputs, or run it "
        f"{elsewhere}."
    )
    error.platforms = call.way.platforms
    raise error


class NoFallbackError(NotImplementedError):
    """A call was asked to run where only a fallback could."""

    platforms: tuple[str, ...] = ("cuda",)  # where it would run


def _batch(
    axis_data: Any,
    operands: Sequence[Any],
    axes: Sequence[int | None],
    *,
    call: Call,
    fallback: Fallback | None,
    batching: Batching,
) -> tuple[Sequence[jax.Array], list[int | None]]:
    if all(axis is None for axis in axes):
        results = call_p.bind(*operands, call=call, fallback=fallback, batching=batching)
        return results, [None] * len(results)
    # Each example needs a copy of its own of what it updates in place.
    mapped = tuple(axis is not None or i in call.in_place for i, axis in enumerate(axes))
    moved = [
        jax_batching.bdim_at_front(x, axis, axis_data.size, axis_data.explicit_mesh_axis)
        if flag
        else jnp.expand_dims(x, 0)
        for x, axis, flag in zip(operands, axes, mapped, strict=True)
    ]
    results = call_p.bind(
        *moved, call=call, fallback=fallback, batching=Batching((mapped, *batching.mapped))
    )
    return results, [0] * len(results)


def _jvp(
    operands: Sequence[Any],
    tangents: Sequence[Any],
    *,
    call: Call,
    fallback: Fallback | None,
    batching: Batching,
) -> tuple[Sequence[jax.Array], list[Any]]:
    results = call_p.bind(*operands, call=call, fallback=fallback, batching=batching)
    zeros = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results]
    inexact = [jnp.issubdtype(y.dtype, jnp.inexact) for y in results]
    if not any(inexact):
        return results, zeros
    if fallback is None:
        raise NotImplementedError(
            f"{call} is a {call.way.kind}, and JAX cannot differentiate it. Either give a JAX "
            "function of the same inputs, whose derivative is used:\n"
            "    kernel(x, Out.like(x), ..., fallback=lambda x: ...)\n"
            "or give the backward pass yourself:\n"
            "    f = jax.custom_vjp(lambda x: kernel(x, ...)); f.defvjp(forward, backward)"
        )
    active = [
        i
        for i in range(fallback.first_operand, len(operands))
        if not isinstance(tangents[i], ad.Zero)
    ]
    if not active:
        return results, zeros

    def of_active(*values: jax.Array) -> list[jax.Array]:
        replaced = dict(zip(active, values, strict=True))
        return batching.apply(fallback)(*(replaced.get(i, x) for i, x in enumerate(operands)))

    _, derivatives = jax.jvp(
        of_active, [operands[i] for i in active], [tangents[i] for i in active]
    )
    rows = zip(derivatives, results, zeros, inexact, strict=True)
    return results, [_typed_like(d, y) if has_one else zero for d, y, zero, has_one in rows]


def _typed_like(tangent: jax.Array, result: jax.Array) -> jax.Array:
    """Gives a tangent the varying axes and the explicit sharding of its result."""
    own, wanted = jax.typeof(tangent), jax.typeof(result)
    if missing := wanted.mat.varying - own.mat.varying:
        tangent = jax.lax.pcast(tangent, tuple(missing), to="varying")
    return sharded_as(tangent, wanted)


paths.register(call_p, _choose, portable=True)
jax_batching.fancy_primitive_batchers[call_p] = _batch
ad.primitive_jvps[call_p] = _jvp
