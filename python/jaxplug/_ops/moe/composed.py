"""The layer composed of grouped products, for wherever the fused kernels do not apply.

The slots, which are the tokens' choices, are sorted by expert. Rows then move by gathers alone, in
both passes, so nothing is summed in an order that could change from run to run.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxplug._core.dims import is_static
from jaxplug._core.primitive import vary_together
from jaxplug._ops.matmul.plain import ACTIVATIONS, accumulator
from jaxplug._ops.matmul.primitives import ragged_dot_grad_p, ragged_dot_p
from jaxplug._ops.matmul.scaled import Block, Scaled
from jaxplug._ops.moe.primitives import GATES, LAYER_OPERANDS, Layer, count_examples, layer_of

Results = list[jax.Array]


class _Routing:
    """Moves one example's arrays between tokens, slots and rows, and multiplies the rows."""

    def __init__(self, layer: Layer, precision: str | None) -> None:
        self._count = layer.w_in.shape[0]
        self._settings = {"dtype": layer.x.dtype, "precision": precision}
        local, routed = _local_experts(layer)
        keys = jnp.where(routed, local, jnp.asarray(self._count, jnp.int32)).ravel()
        numbers = lax.iota(np.int32, keys.size)
        self._slots = lax.sort_key_val(keys, numbers)[1]
        self._rows = numbers.at[self._slots].set(numbers, unique_indices=True).reshape(routed.shape)
        self._sizes = jnp.zeros(self._count, jnp.int32).at[keys].add(1, mode="drop")
        self.weights = jnp.where(routed, layer.weights, 0).astype(accumulator(layer.x.dtype))

    def rows_of_tokens(self, x: jax.Array) -> jax.Array:
        return _take(x, self._slots // jnp.asarray(self._rows.shape[1], jnp.int32))

    def rows_of_slots(self, x: jax.Array) -> jax.Array:
        return _take(x.reshape(self._slots.size, *x.shape[2:]), self._slots)

    def slots_of_rows(self, rows: jax.Array) -> jax.Array:
        return _take(rows, self._rows)

    def multiply(self, rows: jax.Array, matrices: jax.Array) -> jax.Array:
        """The rows of slots that chose no expert come out as zeros."""
        return ragged_dot_p.bind(*self._operands(rows, matrices), **self._settings)

    def sum_outer_products(self, left: jax.Array, right: jax.Array) -> jax.Array:
        operands = self._operands(left, right)
        return ragged_dot_grad_p.bind(*operands, groups=self._count, **self._settings)

    def _operands(self, *factors: jax.Array) -> list[jax.Array]:
        rounded = (x.astype(self._settings["dtype"]) for x in factors)
        return vary_together(*rounded, self._sizes, jnp.int32(0))


def _local_experts(layer: Layer) -> tuple[jax.Array, jax.Array]:
    """The index of each slot's matrices, and whether they exist."""
    local = layer.experts - layer.offset  # It wraps round to a negative number, if at all.
    count = jnp.asarray(layer.w_in.shape[0], jnp.int32)
    return local, (layer.experts >= layer.offset) & (local >= 0) & (local < count)


def _with_matrices_by_slot(
    layer: Layer, quantized: Sequence[jax.Array], blocks: Sequence[Block | None]
) -> Layer:
    """The same layer with an expert for each slot, so that no others need dequantising."""
    local, routed = _local_experts(layer)
    chosen = jnp.where(routed, local, 0).ravel()
    parts = (_take(x, chosen) for x in quantized)
    w_in, w_out = (
        Scaled(next(parts), next(parts), block).dequantize(w.dtype) if block else _take(w, chosen)
        for w, block in zip((layer.w_in, layer.w_out), blocks, strict=True)
    )
    experts = jnp.where(routed, lax.iota(np.int32, chosen.size).reshape(routed.shape), -1)
    return layer._replace(w_in=w_in, w_out=w_out, experts=experts, offset=jnp.int32(0))


def _take(x: jax.Array, indices: jax.Array) -> jax.Array:
    return x.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _activate(activation: str, pre_activation: jax.Array) -> jax.Array:
    if activation not in GATES:
        return ACTIVATIONS[activation](pre_activation)
    gate, factor = jnp.split(pre_activation, 2, axis=-1)
    return ACTIVATIONS[GATES[activation]](gate) * factor


def _for_each_example(f: Callable[..., Results]) -> Callable[..., Results]:
    @functools.wraps(f)
    def mapped(*operands: jax.Array, **params: Any) -> Results:
        axes = tuple(None if x.shape[0] == 1 else 0 for x in operands)
        arguments = [x[0] if axis is None else x for x, axis in zip(operands, axes, strict=True)]
        with jax.numpy_dtype_promotion("standard"):
            if count_examples(operands) == 1:
                return [result[None] for result in f(*arguments, **params)]
            return jax.vmap(functools.partial(f, **params), axes)(*arguments)

    return mapped


@_for_each_example
def forward(
    *operands: jax.Array,
    activation: str,
    precision: str | None,
    keeps: bool,
    blocks: Sequence[Block | None] = (),
) -> Results:
    layer = layer_of(operands)
    sizes = layer.experts.size, layer.w_in.shape[0]
    if any(blocks) and is_static(sizes) and sizes[0] < sizes[1]:
        layer = _with_matrices_by_slot(layer, operands[LAYER_OPERANDS:], blocks)
    routing = _Routing(layer, precision)
    wide = routing.weights.dtype
    pre_activation = routing.multiply(routing.rows_of_tokens(layer.x), layer.w_in)
    terms = routing.multiply(_activate(activation, pre_activation.astype(wide)), layer.w_out)
    y = jnp.sum(routing.weights[..., None] * routing.slots_of_rows(terms), axis=1)
    return [y.astype(layer.x.dtype), *([routing.slots_of_rows(pre_activation)] if keeps else [])]


@_for_each_example
def gradients(
    *operands: jax.Array, activation: str, precision: str | None, wanted: Sequence[bool], **_: Any
) -> Results:
    layer, (pre_activation, cotangent, *_quantized) = layer_of(operands), operands[LAYER_OPERANDS:]
    routing = _Routing(layer, precision)
    weights = routing.rows_of_slots(routing.weights)[:, None]
    pre_activation = routing.rows_of_slots(pre_activation).astype(weights.dtype)
    hidden, pull_back = jax.vjp(functools.partial(_activate, activation), pre_activation)
    cotangent = routing.rows_of_tokens(cotangent)
    unweighted = routing.multiply(cotangent, layer.w_out.mT).astype(weights.dtype)
    (pre_gradient,) = pull_back(weights * unweighted)

    def of_x() -> jax.Array:
        terms = routing.slots_of_rows(routing.multiply(pre_gradient, layer.w_in.mT))
        return jnp.sum(terms, axis=1, dtype=weights.dtype)

    ways = (
        of_x,
        lambda: routing.sum_outer_products(routing.rows_of_tokens(layer.x), pre_gradient),
        lambda: routing.sum_outer_products(weights * hidden, cotangent),
        lambda: routing.slots_of_rows(jnp.sum(unweighted * hidden, axis=1)),
    )
    pairs = itertools.compress(zip(ways, layer, strict=False), wanted)
    return [compute().astype(operand.dtype) for compute, operand in pairs]


def tangent(*operands: jax.Array, wanted: Sequence[bool], **params: Any) -> Results:
    f = functools.partial(forward, keeps=False, **{**params, "blocks": ()})
    tangents = operands[LAYER_OPERANDS + 1 :][: sum(wanted)]
    return partial_jvp(f, layer_of(operands), wanted, tangents)[1]


def partial_jvp(
    f: Callable[..., Results],
    operands: Sequence[jax.Array],
    moving: Sequence[bool],
    tangents: Sequence[jax.Array],
) -> tuple[Results, Results]:
    """`jax.jvp` for the operands that are `moving`, each of which has a tangent."""
    indices = [index for index, moves in enumerate(moving) if moves]

    def of_moving(*values: jax.Array) -> Results:
        given = dict(zip(indices, values, strict=True))
        return f(*(given.get(index, x) for index, x in enumerate(operands)))

    return jax.jvp(of_moving, [operands[index] for index in indices], list(tangents))
