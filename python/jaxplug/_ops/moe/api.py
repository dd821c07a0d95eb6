"""The public function, which checks its arguments and brings them into the primitive's form."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxplug._core.dims import exceeds
from jaxplug._core.primitive import vary_together
from jaxplug._ops.arguments import as_array, to_int32
from jaxplug._ops.matmul.plain import ACTIVATIONS, accumulator
from jaxplug._ops.matmul.primitives import current_precision
from jaxplug._ops.matmul.scaled import Scaled, as_operand
from jaxplug._ops.matmul.sharding import on_automatic_mesh, spec_of
from jaxplug._ops.moe.primitives import GATES, moe_p
from jaxplug._ops.staging import INLINE_EARLY, staged

_MAX_SLOTS = 2**31 - 1


def moe(
    x: ArrayLike,
    w_in: ArrayLike | Scaled,
    w_out: ArrayLike | Scaled,
    experts: ArrayLike,
    weights: ArrayLike,
    *,
    activation: str = "swiglu",
    expert_offset: ArrayLike | None = None,
) -> jax.Array:
    """A mixture-of-experts layer: each token's weighted sum over the experts that it chose.

    `y[t]` is the sum over `k` of `weights[t, k] * activation(x[t] @ w_in[e]) @ w_out[e]`, where
    `e = experts[t, k]`. No token is dropped, and the host never reads the choices.

    Args:
        x: the tokens, of shape `(..., d)`.
        w_in: of shape `(E, d, n)`, or `(E, d, 2 * n)` for a gated activation, with the gate's
            columns first. It may be a `jp.Scaled`, and so may `w_out`.
        w_out: of shape `(E, n, d)`.
        experts: integers of shape `(..., top_k)`. One that names no expert here, such as -1, adds
            nothing.
        weights: the routing weights, of the shape of `experts`.
        activation: the gated "swiglu" or "geglu", or "relu", "gelu" or "silu". GELU is the tanh
            form, which is `jax.nn.gelu`'s default.
        expert_offset: the number in `experts` that stands for `w_in[0]`, where the matrices are a
            shard of all the experts. It may be traced.

    Returns:
        An array of the shape of `x`, in the common dtype of `x` and the matrices that are arrays.

    Example:
        >>> w_in, w_out = jnp.ones((2, 1, 1)), jnp.array([[[1.0]], [[10.0]]])
        >>> experts, weights = jnp.array([[0, 1], [1, -1]]), jnp.full((2, 2), 0.5)
        >>> jp.moe(jnp.ones((2, 1)), w_in, w_out, experts, weights, activation="relu").tolist()
        [[5.5], [5.0]]
    """
    names = [*GATES, *ACTIVATIONS]
    if not isinstance(activation, str) or activation not in names:
        raise ValueError(f"moe: activation must be one of {names}, not {activation!r}")
    x, weights = as_array("moe", "x", x), as_array("moe", "weights", weights)
    matrices = as_operand("moe", "w_in", w_in), as_operand("moe", "w_out", w_out)
    experts = as_array("moe", "experts", experts)
    offset = None if expert_offset is None else as_array("moe", "expert_offset", expert_offset)
    _check_shapes(x, *matrices, experts, weights, activation)
    for name, array in (("experts", experts), ("expert_offset", offset)):
        if array is not None and not jnp.issubdtype(array.dtype, jnp.integer):
            raise TypeError(f"moe: {name} must have an integer dtype, not {array.dtype}")
    if offset is not None and offset.shape not in ((), (1,)):
        raise ValueError(f"moe: expert_offset must be one integer, not of shape {offset.shape}")
    if jnp.iscomplexobj(weights):
        raise TypeError(f"moe: weights must be real, not {weights.dtype}")
    return _moe("moe", x, *matrices, experts, weights, offset, activation, _dtype(x, *matrices))


def _check_shapes(
    x: jax.Array, w_in: Any, w_out: Any, experts: jax.Array, weights: jax.Array, activation: str
) -> None:
    if x.ndim < 1 or w_out.ndim != 3 or w_out.shape[2] != x.shape[-1]:
        raise ValueError(
            f"moe: x and w_out must have shapes (..., d) and (E, n, d), not {x.shape} and "
            f"{w_out.shape}. For matrices stored as (out, in), pass their `.mT`."
        )
    count, n, d = w_out.shape
    columns = "2 * n" if activation in GATES else "n"
    if w_in.shape != (wanted := (count, d, 2 * n if activation in GATES else n)):
        raise ValueError(
            f"moe: with activation={activation!r} and w_out of shape {w_out.shape}, w_in must have "
            f"shape (E, d, {columns}) = {wanted}, not {w_in.shape}"
        )
    if experts.ndim != x.ndim or experts.shape[:-1] != x.shape[:-1]:
        raise ValueError(
            f"moe: experts must have the leading axes {x.shape[:-1]} of x and then one of top_k "
            f"choices, not shape {experts.shape}"
        )
    if weights.shape != experts.shape:
        raise ValueError(
            f"moe: weights must have the shape {experts.shape} of experts, not {weights.shape}"
        )
    if exceeds(experts.size, _MAX_SLOTS):
        raise ValueError(f"moe: experts may hold {_MAX_SLOTS} choices, not {experts.size}; split x")


def _dtype(*operands: Any) -> np.dtype:
    arrays = dict(zip(("x", "w_in", "w_out"), operands, strict=True))
    arrays = {name: x for name, x in arrays.items() if not isinstance(x, Scaled)}
    for name, x in arrays.items():
        if jnp.iscomplexobj(x):
            raise TypeError(f"moe: {name} must be real, not {x.dtype}")
        if jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 2:
            fix = "convert it" if name == "x" else "wrap it in jp.Scaled with its scales"
            raise TypeError(f"moe: {name} is {x.dtype}; {fix}")
    return jnp.result_type(*arrays.values(), float)


@staged("activation", "dtype", inline=INLINE_EARLY)
def _moe(
    x: jax.Array,
    w_in: Any,
    w_out: Any,
    experts: jax.Array,
    weights: jax.Array,
    offset: jax.Array | None,
    activation: str,
    dtype: np.dtype,
) -> jax.Array:
    blocks = tuple(w.block if isinstance(w, Scaled) else None for w in (w_in, w_out))
    offset = jnp.int32(0) if offset is None else offset

    def compute(x: Any, w_in: Any, w_out: Any, experts: Any, weights: Any, offset: Any) -> Any:
        def by_token(array: jax.Array) -> jax.Array:
            return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])

        matrices = (w_in, w_out)
        quantized = [
            leaf for w in matrices if isinstance(w, Scaled) for leaf in (w.values, w.scales)
        ]
        operands = (
            by_token(x).astype(dtype),
            *(w.dequantize(dtype) if isinstance(w, Scaled) else w.astype(dtype) for w in matrices),
            by_token(weights if weights.dtype == dtype else weights.astype(accumulator(dtype))),
            by_token(to_int32(experts)),
            to_int32(offset).reshape(()),
            *jax.lax.stop_gradient(quantized),
        )
        (y,) = moe_p.bind(
            *vary_together(*(operand[None] for operand in operands)),
            activation=activation,
            precision=current_precision(),
            blocks=blocks,
            keeps=False,
        )
        return y.reshape(x.shape)

    spec = [*spec_of(x)[:-1], None]
    return on_automatic_mesh(compute, spec, x, w_in, w_out, experts, weights, offset)
