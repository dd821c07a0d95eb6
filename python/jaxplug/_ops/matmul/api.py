"""The public functions, which check their arguments and bring them into the primitives' form."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxplug._core.dims import exceeds
from jaxplug._core.rules import with_rank
from jaxplug._ops.arguments import (
    as_array,
    as_preferred_dtype,
    half_would_round,
    result_dtype,
    to_int32,
)
from jaxplug._ops.matmul import plain, primitives, scaled_primitives
from jaxplug._ops.matmul.scaled import Scaled, as_operand
from jaxplug._ops.matmul.scaled_primitives import Operand
from jaxplug._ops.matmul.sharding import on_automatic_mesh, product_spec, spec_of
from jaxplug._ops.staging import INLINE_EARLY, staged

# Group sizes are int32.
_MAX_ROWS = 2**31 - 1


def matmul(
    a: ArrayLike | Scaled,
    b: ArrayLike | Scaled,
    *,
    bias: ArrayLike | None = None,
    activation: str | None = None,
    preferred_element_type: DTypeLike | None = None,
) -> jax.Array:
    """`activation(jnp.matmul(a, b) + bias)`, in one kernel for 16-bit and FP8 operands on Hopper.

    Either operand may be a `jp.Scaled`. It takes on the other's dtype, and two give bfloat16.

    Args:
        a: of shape `(..., M, K)`, or `(K,)`. A transposed operand, such as `x.T`, is not copied.
        b: of shape `(..., K, N)`, or `(K,)`. The leading axes of the two broadcast.
        bias: broadcasts to the product's shape. It is fused if all rows share it, as with `(N,)`.
        activation: "relu", "gelu" (the tanh form, which is `jax.nn.gelu`'s default) or "silu".
        preferred_element_type: the result's dtype. By default that of the plain expression.

    Returns:
        An array of shape `(..., M, N)`, without the axis that a vector operand lacks.

    Example:
        >>> x, w = jnp.ones((1, 4), jnp.bfloat16), jnp.ones((4, 2), jnp.bfloat16)
        >>> jp.matmul(x, w, bias=jnp.array([1, -5], jnp.bfloat16), activation="relu").tolist()
        [[5.0, 0.0]]
    """
    if activation not in (None, *plain.ACTIVATIONS):
        raise ValueError(f"activation must be None, 'relu', 'gelu' or 'silu', got {activation!r}")
    a, b = as_operand("matmul", "a", a), as_operand("matmul", "b", b)
    bias = None if bias is None else as_array("matmul", "bias", bias)
    preferred = as_preferred_dtype("matmul", preferred_element_type)
    return _matmul("matmul", a, b, bias, activation, preferred)


def ragged_dot(
    lhs: ArrayLike | Scaled,
    rhs: ArrayLike | Scaled,
    group_sizes: ArrayLike,
    *,
    group_offset: ArrayLike | None = None,
    preferred_element_type: DTypeLike | None = None,
) -> jax.Array:
    """Multiplies each group of consecutive rows by its own matrix, as `jax.lax.ragged_dot` does.

    Rows that meet no matrix give zeros, and reach no gradient. The sizes are never read by the
    host: a negative one counts as 0, and groups end at row M at the latest. Either operand may
    be a `jp.Scaled`, as in `jp.matmul`.

    Args:
        lhs: of shape `(M, K)`.
        rhs: of shape `(G, K, N)`.
        group_sizes: the number of rows in each group: G integers, or more with `group_offset`.
        group_offset: the index in `group_sizes` of the group that meets `rhs[0]`. It may be traced.
        preferred_element_type: the result's dtype. By default that of the operands.

    Returns:
        An array of shape `(M, N)`.

    Example:
        >>> experts = jnp.array([2.0, 3.0]).reshape(2, 1, 1)
        >>> jp.ragged_dot(jnp.ones((4, 1)), experts, jnp.array([1, 2])).ravel().tolist()
        [2.0, 3.0, 3.0, 0.0]
    """
    lhs, rhs = as_operand("ragged_dot", "lhs", lhs), as_operand("ragged_dot", "rhs", rhs)
    sizes = as_array("ragged_dot", "group_sizes", group_sizes)
    offset = None if group_offset is None else as_array("ragged_dot", "group_offset", group_offset)
    if lhs.ndim != 2 or rhs.ndim != 3 or lhs.shape[1] != rhs.shape[1]:
        raise ValueError(
            f"lhs and rhs must have shapes (M, K) and (G, K, N), got {lhs.shape} and {rhs.shape}. "
            "Use jax.vmap for a batch."
        )
    for name, x in (("group_sizes", sizes), ("group_offset", offset)):
        if x is not None and not jnp.issubdtype(x.dtype, jnp.integer):
            raise TypeError(f"{name} must have an integer dtype, got {x.dtype}")
    if exceeds(lhs.shape[0], _MAX_ROWS):
        raise ValueError(f"lhs has {lhs.shape[0]} rows, and may have {_MAX_ROWS}; split it")
    if offset is not None and offset.shape not in ((), (1,)):
        raise ValueError(f"group_offset must be one integer, got shape {offset.shape}")
    if sizes.ndim != 1 or (group_offset is None and sizes.shape != rhs.shape[:1]):
        raise ValueError(
            f"group_sizes must have one entry for each of the {rhs.shape[0]} matrices of rhs, got "
            f"shape {sizes.shape}. If rhs holds only some of the groups, pass group_offset."
        )
    if isinstance(group_offset, int | np.integer):
        first, groups = int(group_offset), rhs.shape[0]
        if first < 0 or exceeds(first + groups - sizes.shape[0], 0):
            raise ValueError(
                f"group_offset={first} puts the {groups} matrices of rhs outside the "
                f"{sizes.shape[0]} entries of group_sizes"
            )
    preferred = as_preferred_dtype("ragged_dot", preferred_element_type)
    return _ragged_dot("ragged_dot", lhs, rhs, sizes, offset, preferred)


def _typed(*operands: Operand) -> list[Any]:
    """What decides the result's dtype. A `Scaled` is floating, and yields to any array that is."""
    arrays = [x for x in operands if not isinstance(x, Scaled)]
    if len(arrays) == len(operands):
        return arrays
    wide = [x for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact) and x.dtype.itemsize > 1]
    return wide or [jnp.float32 if arrays else jnp.bfloat16]


def _prepare(a: Operand, b: Operand, result: np.dtype) -> tuple[Any, Any, Any]:
    """The module whose primitives multiply these operands, and the operands as it takes them."""
    if isinstance(a, Scaled) or isinstance(b, Scaled):
        return scaled_primitives, a, b
    dtype = _operand_dtype(a, b, result)
    return primitives, a.astype(dtype), b.astype(dtype)


def _operand_dtype(a: jax.Array, b: jax.Array, result: np.dtype) -> np.dtype:
    """The common dtype, unless that would round an operand more coarsely than the result."""
    common = jnp.result_type(a, b)
    is_wider = jnp.issubdtype(result, jnp.inexact) and result.itemsize > common.itemsize
    return np.dtype(np.float32) if is_wider and half_would_round(common, a, b) else common


@staged("activation", "preferred", inline=INLINE_EARLY)
def _matmul(
    a: Operand,
    b: Operand,
    bias: jax.Array | None,
    activation: str | None,
    preferred: np.dtype | None,
) -> jax.Array:
    shape = _product_shape(a.shape, b.shape)
    natural = jnp.result_type(*_typed(a, b))
    if bias is not None:
        trailing = zip(bias.shape[::-1], shape[::-1], strict=False)
        if bias.ndim > len(shape) or any(size not in (1, whole) for size, whole in trailing):
            raise ValueError(f"bias of shape {bias.shape} must broadcast to the product's {shape}")
        bias = with_rank(bias, len(shape))
        # With the result's dtype named, a float32 bias promotes nothing.
        natural = jnp.result_type(*_typed(a, b), bias) if preferred is None else natural
    dtype = result_dtype("matmul", natural, preferred)
    if bias is not None and jnp.iscomplexobj(bias):
        dtype = result_dtype("matmul", bias.dtype, dtype)
    if activation and not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"activation={activation!r} needs a real floating result, got {dtype}")

    def compute(a: Any, b: Any, bias: jax.Array | None) -> jax.Array:
        products, a, b = _prepare(a, b, dtype)
        # A vector is a matrix of one row, or of one column.
        lost = [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1)
        rank = len(shape) + len(lost)
        a, b = jax.tree.map(lambda x: with_rank(x, rank), (a, b[:, None] if b.ndim == 1 else b))
        bias = None if bias is None else jnp.expand_dims(bias, lost)
        if bias is None or bias.shape[-2] == 1:
            return jnp.squeeze(products.dense(a, b, bias, activation=activation, dtype=dtype), lost)
        sums = products.dense(a, b, dtype=plain.accumulator(dtype))
        return jnp.squeeze(plain.finish(sums, bias, activation, dtype), lost)

    return on_automatic_mesh(compute, product_spec(a, b), a, b, bias)


def _product_shape(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    if not a or not b or a[-1] != b[-min(2, len(b))]:
        raise ValueError(f"a and b must have shapes (..., M, K) and (..., K, N), got {a} and {b}")
    rank = max(len(a), len(b))
    try:
        batch = jnp.broadcast_shapes(*(((1,) * rank + shape)[-rank:-2] for shape in (a, b)))
    except ValueError as error:
        raise ValueError(f"the leading axes of a {a} and b {b} must broadcast") from error
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@staged("preferred", inline=INLINE_EARLY)
def _ragged_dot(
    lhs: Operand,
    rhs: Operand,
    sizes: jax.Array,
    offset: jax.Array | None,
    preferred: np.dtype | None,
) -> jax.Array:
    dtype = result_dtype("ragged_dot", jnp.result_type(*_typed(lhs, rhs)), preferred)
    offset = jnp.int32(0) if offset is None else offset

    def compute(lhs: Any, rhs: Any, sizes: jax.Array, offset: jax.Array) -> jax.Array:
        products, lhs, rhs = _prepare(lhs, rhs, dtype)
        return products.grouped(lhs, rhs, to_int32(sizes), to_int32(offset).reshape(()), dtype)

    spec = [spec_of(lhs)[0], spec_of(rhs)[2]]
    return on_automatic_mesh(compute, spec, lhs, rhs, sizes, offset)
