"""The layer and its derivatives as primitives.

Every operand and result has one leading axis of examples. An operand that they share has one entry.

    moe_p(*layer, *quantized) = y, and with `keeps` the pre-activation
    tangent_p(*layer, pre-activation, *tangents, *quantized) = the tangent of y
    gradient_p(*layer, pre-activation, cotangent, *quantized) = each example's gradients

`wanted` says which of the layer's first four operands have a tangent or a gradient. `quantized` is
the values and scales of each matrix that has an entry in `blocks`. The layer still holds that
matrix dequantised, for derivatives to pass through; XLA drops the copy wherever nothing reads it.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.core import ShapedArray

from jaxplug._core.dims import Dim
from jaxplug._core.primitive import define_primitive, result_type

moe_p = define_primitive("jaxplug_moe", "moe", multiple_results=True)
tangent_p = define_primitive("jaxplug_moe_tangent", "moe (tangent)", multiple_results=True)
gradient_p = define_primitive("jaxplug_moe_grad", "moe (gradient)", multiple_results=True)

# The gated activations, and the function that each applies to its gate.
GATES = {"swiglu": "silu", "geglu": "gelu"}


class Layer(NamedTuple):
    """The operands that all three begin with, or something about each."""

    x: Any  # (tokens, d)
    w_in: Any  # (experts, d, n), or 2 n for a gated activation
    w_out: Any  # (experts, n, d)
    weights: Any  # (tokens, top_k), like the next
    experts: Any
    offset: Any  # ()


LAYER_OPERANDS = len(Layer._fields)
DIFFERENTIABLE = 4
HAS_TOKENS = Layer(x=True, w_in=False, w_out=False, weights=True, experts=True, offset=False)


def layer_of(operands: Sequence[Any]) -> Layer:
    return Layer(*operands[:LAYER_OPERANDS])


def count_quantized(blocks: Sequence[Any]) -> int:
    """How many operands, the last ones, are values and scales."""
    return 2 * sum(block is not None for block in blocks)


def count_examples(operands: Sequence[Any]) -> Dim:
    return jnp.broadcast_shapes(*(x.shape[:1] for x in operands))[0]


def token_axes(primitive: Any, params: dict[str, Any]) -> tuple[list[bool], list[bool]]:
    """For each operand and for each result, whether an axis of tokens follows that of examples."""
    quantized = [False] * count_quantized(params["blocks"])
    if primitive is moe_p:
        return [*HAS_TOKENS, *quantized], [True] * (1 + params["keeps"])
    derivatives = list(itertools.compress(HAS_TOKENS, params["wanted"]))
    if primitive is tangent_p:
        return [*HAS_TOKENS, True, *derivatives, *quantized], [True]
    return [*HAS_TOKENS, True, True, *quantized], derivatives


def _type(operands: Sequence[ShapedArray], example: Sequence[Dim], dtype: Any) -> ShapedArray:
    return result_type(operands, (count_examples(operands), *example), dtype, 1)


@moe_p.def_abstract_eval
def _layer_types(*operands: ShapedArray, keeps: bool, **_: Any) -> list[ShapedArray]:
    layer = layer_of(operands)
    shapes = [layer.x.shape[1:], (*layer.experts.shape[1:], layer.w_in.shape[-1])]
    return [_type(operands, shape, layer.x.dtype) for shape in shapes[: 1 + keeps]]


@tangent_p.def_abstract_eval
def _tangent_type(*operands: ShapedArray, **_: Any) -> list[ShapedArray]:
    return _layer_types(*operands, keeps=False)


@gradient_p.def_abstract_eval
def _gradient_types(*operands: ShapedArray, wanted: Sequence[bool], **_: Any) -> list[ShapedArray]:
    return [_type(operands, x.shape[1:], x.dtype) for x in itertools.compress(operands, wanted)]
