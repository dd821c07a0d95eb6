"""Batching and derivatives. Those beyond the first are the composed layer's."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxplug._core.dims import Dim
from jaxplug._core.rules import is_zero, sum_to
from jaxplug._ops.matmul.plain import accumulator
from jaxplug._ops.moe import composed
from jaxplug._ops.moe.primitives import (
    DIFFERENTIABLE,
    LAYER_OPERANDS,
    gradient_p,
    layer_of,
    moe_p,
    tangent_p,
    token_axes,
)


def _batch(
    primitive: Primitive,
    axis_data: Any,
    operands: Sequence[jax.Array],
    dims: Sequence[int | None],
    **params: Any,
) -> tuple[list[jax.Array], list[int | None]]:
    if all(dim is None for dim in dims):
        results = primitive.bind(*operands, **params)
        return results, [None] * len(results)
    size = axis_data.size
    # The new axis comes second, between examples and tokens, and joins one of them.
    arrays = [
        x[:, None] if dim is None else jnp.moveaxis(x, dim, 1)
        for x, dim in zip(operands, dims, strict=True)
    ]
    has_tokens, results_have_tokens = token_axes(primitive, params)
    only_tokens_vary = all(has or dim is None for has, dim in zip(has_tokens, dims, strict=True))
    examples = jnp.broadcast_shapes(*(x.shape[:1] for x in arrays))[0]
    if only_tokens_vary and all(results_have_tokens):
        merged = [
            _merge(x, 1, (x.shape[0], size)) if has else x[:, 0]
            for x, has in zip(arrays, has_tokens, strict=True)
        ]
        leading, rest = [examples, size, arrays[0].shape[2]], 2
    else:
        merged = [
            x[:, 0] if x.shape[:2] == (1, 1) else _merge(x, 0, (examples, size)) for x in arrays
        ]
        leading, rest = [examples, size], 1
    results = [x.reshape(*leading, *x.shape[rest:]) for x in primitive.bind(*merged, **params)]
    return results, [1] * len(results)


def _merge(x: jax.Array, axis: int, leading: tuple[Dim, Dim]) -> jax.Array:
    """Broadcasts the first two axes to `leading`, and joins `axis` with the next."""
    return jax.lax.collapse(jnp.broadcast_to(x, (*leading, *x.shape[2:])), axis, axis + 2)


def _jvp_of(
    f: Callable[..., composed.Results],
    primals: Sequence[jax.Array],
    tangents: Sequence[Any],
    **params: Any,
) -> tuple[composed.Results, composed.Results]:
    moving = [not is_zero(x) and x.dtype != jax.dtypes.float0 for x in tangents]
    given = list(itertools.compress(tangents, moving))
    return composed.partial_jvp(functools.partial(f, **params), primals, moving, given)


def _layer_jvp(
    primals: Sequence[jax.Array],
    tangents: Sequence[Any],
    *,
    keeps: bool,
    **params: Any,
) -> tuple[composed.Results, composed.Results]:
    layer = layer_of(primals)
    if keeps:
        params["blocks"] = ()
        return _jvp_of(composed.forward, layer, layer_of(tangents), keeps=True, **params)
    wanted = tuple(not is_zero(x) for x in tangents[:DIFFERENTIABLE])
    y, pre_activation = moe_p.bind(*primals, keeps=True, **params)
    given = *itertools.compress(tangents, wanted), *primals[LAYER_OPERANDS:]
    return [y], tangent_p.bind(*layer, pre_activation, *given, wanted=wanted, **params)


def _tangent_transpose(
    cotangents: Sequence[Any], *operands: Any, wanted: Sequence[bool], **params: Any
) -> list[Any]:
    results: list[Any] = [None] * len(operands)
    known = operands[: LAYER_OPERANDS + 1]
    # The position of each tangent, by the operand that it belongs to.
    positions = dict(
        zip(itertools.compress(itertools.count(), wanted), itertools.count(len(known)))
    )
    positions = {i: at for i, at in positions.items() if ad.is_undefined_primal(operands[at])}
    if is_zero(cotangents[0]) or not positions:
        return results
    quantized = operands[len(known) + sum(wanted) :]
    wanted = tuple(i in positions for i in range(DIFFERENTIABLE))
    gradients = gradient_p.bind(*known, *cotangents, *quantized, wanted=wanted, **params)
    for at, gradient in zip(positions.values(), gradients, strict=True):
        shape = operands[at].aval.shape
        if gradient.shape != shape:
            wide = gradient.astype(accumulator(gradient.dtype))
            gradient = sum_to(wide, shape).astype(gradient.dtype)
        results[at] = gradient
    return results


for _primitive in (moe_p, tangent_p, gradient_p):
    batching.fancy_primitive_batchers[_primitive] = functools.partial(_batch, _primitive)
ad.primitive_jvps[moe_p] = _layer_jvp
ad.primitive_jvps[tangent_p] = functools.partial(_jvp_of, composed.tangent)
ad.primitive_jvps[gradient_p] = functools.partial(_jvp_of, composed.gradients)
ad.primitive_transposes[tangent_p] = _tangent_transpose
