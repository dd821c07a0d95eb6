"""Chooses between the fused kernels and the composed layer, and lets XLA shard the tokens."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxplug._core import gpus, paths
from jaxplug._core.custom_call import device_count
from jaxplug._core.dims import is_static
from jaxplug._core.primitive import define_primitive, operation_name
from jaxplug._ops.arguments import HALVES
from jaxplug._ops.matmul.hopper import ROW_MULTIPLE
from jaxplug._ops.matmul.plain import accumulator
from jaxplug._ops.matmul.transposes import as_stored
from jaxplug._ops.moe import composed, hopper, primitives
from jaxplug._ops.moe.primitives import LAYER_OPERANDS, layer_of

Body = Callable[..., list[jax.Array]]


def _register(primitive: Primitive, fused: Body | None, of_products: Body) -> None:
    # As with `matmul`, only a rule that is not cached sees which matrices are transposed.
    name = operation_name(primitive, {})
    stored_p = define_primitive(f"{primitive.name}_stored", name, multiple_results=True)
    stored_p.def_abstract_eval(lambda *_, results, **__: results)

    def hand_over(ctx: mlir.LoweringRuleContext, *values: Any, **params: Any) -> Any:
        params.update(operands=tuple(ctx.avals_in), results=tuple(ctx.avals_out))
        has_tokens, _ = primitives.token_axes(primitive, params)
        transposed = [False] * len(values)
        for index, aval in enumerate(params["operands"]):
            if aval.ndim == 4 and not has_tokens[index]:
                ctx, values, transposed[index] = as_stored(ctx, values, index)
        bind = functools.partial(stored_p.bind, transposed=tuple(transposed), **params)
        return mlir.lower_fun(bind)(ctx, *values)

    def choose(
        platform: str, ctx: Any, *, operands: Any, results: Any, transposed: Any, **params: Any
    ) -> paths.Path:
        layer = layer_of(operands)
        obstacle = _obstacle(platform, ctx, layer) if fused else "the kernels have no forward mode"
        reason = obstacle or f"{layer.x.dtype} on sm_90a"
        axes = primitives.token_axes(primitive, params)
        if any(params["blocks"]):
            is_forward = primitive is primitives.moe_p
            if obstacle:
                reason += "; FP8 matrices are dequantised"
            elif why := hopper.fp8_obstacle(layer, transposed, is_forward, **params):
                params["blocks"] = (None, None)
                reason += f"; FP8 matrices are dequantised, as {why}"
            else:
                reason += "; FP8 matrices are read in place"
        if fused and not obstacle:
            name, f = "Hopper kernels", functools.partial(fused, transposed=transposed, **params)
            if any(size % ROW_MULTIPLE != 0 for size in layer.w_out.shape[-2:]):
                reason += f"; widths that are not multiples of {ROW_MULTIPLE} are padded, by a copy"
        else:
            name, f = "grouped products", functools.partial(of_products, **params)
        f = functools.partial(_by_shards, f, device_count(ctx), *axes)
        return paths.Path(name, reason, _rule(f, transposed), _as_given(layer), bool(obstacle))

    mlir.register_lowering(primitive, hand_over, cacheable=False)
    paths.register(stored_p, choose, portable=True)


def _as_given(layer: primitives.Layer) -> list[Any]:
    """The types of the arguments, in the order of the public function's."""
    arguments = layer.x, layer.w_in, layer.w_out, layer.experts, layer.weights
    return [jax.core.ShapedArray(x.shape[x.shape[0] == 1 :], x.dtype) for x in arguments]


def _obstacle(platform: str, ctx: Any, layer: primitives.Layer) -> str | None:
    """Why the fused kernels cannot serve, if they cannot."""
    if platform != "cuda":
        return f"the kernels are for Hopper GPUs, and this is {platform}"
    if obstacle := gpus.kernel_obstacle(ctx, hopper=True):
        return obstacle
    if layer.x.dtype not in HALVES:
        return f"the kernels take bfloat16 or float16, not {layer.x.dtype}"
    return hopper.size_obstacle(layer)


def _rule(f: Body, transposed: Sequence[bool]) -> Callable[..., Any]:
    """Lowers `f`, from operands as they are stored. On an explicit mesh, XLA shards its inside."""

    def rule(ctx: Any, *values: Any, **_: Any) -> Any:
        def of_stored(*operands: jax.Array) -> list[jax.Array]:
            if any(0 in x.shape for x in operands[:LAYER_OPERANDS]):
                return [jnp.zeros(x.shape, x.dtype) for x in ctx.avals_out]
            return f(*(x.mT if flag else x for x, flag in zip(operands, transposed, strict=True)))

        shardings = [x.sharding for x in ctx.avals_out]
        if axes := shardings[0].mesh.explicit_axes:
            of_stored = jax.sharding.auto_axes(of_stored, axes=axes, out_sharding=shardings)
        return mlir.lower_fun(of_stored)(ctx, *values)

    return rule


def _by_shards(
    f: Body,
    devices: int,
    has_tokens: Sequence[bool],
    results_have_tokens: Sequence[bool],
    *operands: jax.Array,
) -> list[jax.Array]:
    """Makes each device's share of the tokens an example, which XLA can leave where it is."""
    tokens = operands[0].shape[1]
    is_whole = primitives.count_examples(operands) == 1 and is_static((tokens,))
    if devices == 1 or not is_whole or tokens % devices:
        return f(*operands)
    shares = (
        x.reshape(devices, tokens // devices, *x.shape[2:]) if has else x
        for x, has in zip(operands, has_tokens, strict=True)
    )
    return [
        x.reshape(1, tokens, *x.shape[2:])
        if has
        else x.sum(0, accumulator(x.dtype), keepdims=True).astype(x.dtype)
        for x, has in zip(f(*shares), results_have_tokens, strict=True)
    ]


_register(primitives.moe_p, hopper.forward, composed.forward)
_register(primitives.tangent_p, None, composed.tangent)
_register(primitives.gradient_p, hopper.gradients, composed.gradients)
