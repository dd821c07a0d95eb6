"""Chooses between our kernels and plain JAX."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxplug._core import gpus, paths
from jaxplug._core.custom_call import device_count
from jaxplug._core.dims import exceeds
from jaxplug._core.primitive import define_primitive, operation_name
from jaxplug._ops.arguments import HALVES
from jaxplug._ops.matmul import hopper, plain, plain_grouped, primitives
from jaxplug._ops.matmul.transposes import as_stored


def register(primitive: Primitive, choose: Callable[..., paths.Path], **transposable: int) -> None:
    """`choose` and its rule get the operands in `transposable` as they are stored, with a flag for
    each, and the primitive's own types as `operands` and `result`."""
    # Only a rule that is not cached sees where its operands come from, and JAX cannot choose among
    # such rules by platform. So that one hands over to a second primitive, with ordinary rules.
    stored_p = define_primitive(f"{primitive.name}_stored", operation_name(primitive, {}))
    stored_p.def_abstract_eval(lambda *_, result, **__: result)

    def hand_over(ctx: mlir.LoweringRuleContext, *values: Any, **params: Any) -> Any:
        params.update(operands=tuple(ctx.avals_in), result=ctx.avals_out[0])
        for flag, index in transposable.items():
            ctx, values, params[flag] = as_stored(ctx, values, index)
        return paths.traced(stored_p.bind, **params)(ctx, *values)

    mlir.register_lowering(primitive, hand_over, cacheable=False)
    paths.register(stored_p, choose, portable=True)


def _register(
    primitive: Primitive,
    by_kernel: Callable[..., jax.Array],
    in_plain_jax: Callable[..., jax.Array],
    **transposable: int,
) -> None:
    def choose(platform: str, ctx: Any, *, operands: Any, result: Any, **params: Any) -> paths.Path:
        if obstacle := _obstacle(platform, ctx, params):
            params.pop("overlapped", None)
            return paths.Path("plain JAX", obstacle, rule(in_plain_jax, params), operands)
        reason = f"{operands[0].dtype} on sm_90a"
        if any(x.shape[-1] % hopper.ROW_MULTIPLE != 0 for x in (*ctx.avals_in[:2], result)):
            reason += (
                f"; rows that are not multiples of {hopper.ROW_MULTIPLE} are padded, by a copy"
            )
        del params["precision"]
        params["devices"] = device_count(ctx)
        return paths.Path("Hopper kernel", reason, rule(by_kernel, params), operands)

    register(primitive, choose, **transposable)


def gpu_obstacle(platform: str, ctx: Any) -> str | None:
    """Why the device rules our kernels out, if it does."""
    if platform != "cuda":
        return f"the kernels are for Hopper GPUs, and this is {platform}"
    return gpus.kernel_obstacle(ctx, hopper=True)


def size_obstacle(operands: Sequence[Any], result: Any) -> str | None:
    if any(0 in x.shape for x in operands):
        return "an operand is empty"
    counts = (n for x in (*operands, result) for n in (*x.shape, math.prod(x.shape[:-2])))
    if any(exceeds(count, hopper.MAX_COUNT) for count in counts):
        return f"the kernels take at most {hopper.MAX_COUNT:,} rows, columns or matrices"
    return None


def _obstacle(platform: str, ctx: Any, params: Mapping[str, Any]) -> str | None:
    """Why our kernels cannot serve, if they cannot."""
    if obstacle := gpu_obstacle(platform, ctx):
        return obstacle
    dtype, (result,) = ctx.avals_in[0].dtype, ctx.avals_out
    if dtype not in HALVES:
        return f"the kernels take bfloat16 or float16, not {dtype}"
    if result.dtype not in (dtype, jnp.float32):
        return f"the kernels give {dtype} or float32, not {result.dtype}"
    if obstacle := size_obstacle(ctx.avals_in, result):
        return obstacle
    if params.get("transpose_a") and hopper.splits_rows(result.ndim, device_count(ctx)):
        return "a is transposed, as in a weight gradient, and only XLA's dot can shard that sum"
    return None


def rule(f: Callable[..., jax.Array], params: Mapping[str, Any]) -> Callable[..., Any]:
    """Lowers `f` with these parameters. On an explicit mesh, XLA shards its inside."""

    def lower(ctx: Any, *values: Any, **_: Any) -> Any:
        bound, sharding = functools.partial(f, **params), ctx.avals_out[0].sharding
        if axes := sharding.mesh.explicit_axes:
            bound = jax.sharding.auto_axes(bound, axes=axes, out_sharding=sharding)
        return paths.traced(bound)(ctx, *values)

    return lower


_register(primitives.matmul_p, hopper.dense, plain.dense, transpose_a=0, transpose_b=1)
_register(primitives.ragged_dot_p, hopper.grouped, plain_grouped.product, transposed=1)
_register(primitives.ragged_dot_grad_p, hopper.weight_gradient, plain_grouped.weight_gradient)
