"""FP8 values with a scale for each block, and how a derivative gets past them.

JAX gives FP8 values FP8 cotangents, which would underflow. So the result of `quantize` remembers
the array that it came from, its source, and whatever uses it takes the tangent from there.
"""

import dataclasses
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxplug._core.arrays import describe_type
from jaxplug._core.dims import Dim, Shape, cdiv, is_static
from jaxplug._ops.arguments import as_array, as_integer, as_tuple
from jaxplug._ops.matmul.sharding import on_automatic_mesh, spec_of

FORMATS = (np.dtype(jnp.float8_e4m3fn), np.dtype(jnp.float8_e5m2))

# None stands for the whole axis.
Block = tuple[int | None, int | None]


@dataclasses.dataclass(frozen=True, eq=False)
class _Layout:
    """The static part of a `Scaled`.

    Attributes:
        edges: the size of the partial block that ends each axis, by which a shard or slice that
            cuts a block is recognised. None, for a tree of things other than arrays, matches any.
    """

    block: Block
    edges: tuple[int, int] | None

    def __hash__(self) -> int:
        return hash(self.block)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Layout) or self.block != other.block:
            return False
        return None in (self.edges, other.edges) or self.edges == other.edges


class Scaled:
    """FP8 `values` with one float32 scale for each `block` of their last two axes. It is a pytree.

    `jp.matmul`, `jp.ragged_dot` and the weights of `jp.moe` take it in place of an array. Make one
    with `jp.quantize`, or from a checkpoint's arrays.

    Args:
        values: float8_e4m3fn or float8_e5m2, of shape `(..., R, C)`.
        scales: float32, of shape `(..., cdiv(R, block[0]), cdiv(C, block[1]))`.
        block: how many rows and columns share a scale. None stands for the whole axis.

    Example:
        >>> values = jnp.ones((1, 3), jnp.float8_e4m3fn)
        >>> jp.Scaled(values, jnp.array([[0.5, 4.0]]), (1, 2)).dequantize().tolist()
        [[0.5, 0.5, 4.0]]
    """

    values: Any
    scales: Any
    _layout: _Layout
    _source: Any = None
    # Set if the source is a leaf of the tree: the values, cut off from any derivative.
    _constant_values: Any = None

    def __init__(self, values: Any, scales: Any, block: Block) -> None:
        self.values, self.scales = values, scales
        block = as_block("Scaled", block)
        # A tree of partition specs or of axes has the same structure, and nothing to check.
        holds_arrays = hasattr(values, "shape") and hasattr(scales, "shape")
        self._layout = _Layout(block, None)
        if holds_arrays:
            self._check("Scaled")
            self._layout = _Layout(block, _edges(values.shape, block))

    @property
    def block(self) -> Block:
        """How many rows and columns share a scale."""
        return self._layout.block

    @property
    def shape(self) -> Shape:
        """That of the values."""
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        """That of the values."""
        return self.values.dtype

    @property
    def ndim(self) -> int:
        """How many axes the values have."""
        return len(self.values.shape)

    @property
    def mT(self) -> "Scaled":
        """With the last two axes swapped. A product in the same jitted function copies nothing."""
        block, edges = self.block, self._layout.edges
        layout = _Layout((block[1], block[0]), edges and (edges[1], edges[0]))
        swapped = {
            name: jnp.swapaxes(x, -1, -2)
            for name, x in vars(self).items()
            if name != "_layout" and x is not None
        }
        return _assemble(**swapped, _layout=layout)

    @property
    def T(self) -> "Scaled":
        """`mT`, for a single matrix."""
        if self.ndim != 2:
            raise ValueError(f"Scaled.T is for one matrix, not shape {self.shape}; use mT")
        return self.mT

    def dequantize(self, dtype: DTypeLike = jnp.float32) -> jax.Array:
        """Multiplies each value by its scale, in float32.

        Args:
            dtype: the result's.

        Returns:
            An array of the values' shape. Its derivative goes straight through `jp.quantize`.

        Example:
            >>> jp.quantize(jnp.array([[7.0, -3.5]]), (1, 2)).dequantize().tolist()
            [[7.0, -3.5]]
        """
        checked = as_operand("Scaled.dequantize", "self", self)
        return _dequantize(checked, np.dtype(jax.dtypes.canonicalize_dtype(dtype)))

    def __repr__(self) -> str:
        values, scales = (
            describe_type(x) if hasattr(x, "dtype") else repr(x) for x in (self.values, self.scales)
        )
        return f"Scaled({values}, {scales}, block={self.block})"

    def _flatten(self) -> tuple[list[tuple[Any, Any]], _Layout]:
        leaves = {"values": self.values, "scales": self.scales}
        if self._constant_values is not None:
            leaves |= {"values": self._constant_values, "_source": self._source}
        return [(jax.tree_util.GetAttrKey(name), x) for name, x in leaves.items()], self._layout

    @classmethod
    def _unflatten(cls, layout: _Layout, leaves: Any) -> "Scaled":
        values, scales, *source = leaves
        rest = {"_source": source[0], "_constant_values": values} if source else {}
        return _assemble(values=values, scales=scales, _layout=layout, **rest)

    def _check(self, name: str) -> None:
        values, scales, block = self.values, self.scales, self.block
        if values.dtype not in FORMATS:
            raise TypeError(
                f"{name}: values must be float8_e4m3fn or float8_e5m2, not {values.dtype}; "
                "jp.quantize makes them"
            )
        if scales.dtype != np.float32:
            raise TypeError(f"{name}: scales must be float32, not {scales.dtype}; convert them")
        if len(values.shape) < 2:
            raise ValueError(f"{name}: values must have at least 2 axes, not shape {values.shape}")
        if tuple(scales.shape) != (wanted := scales_shape(values.shape, block)):
            raise ValueError(
                f"{name}: values of shape {values.shape} in blocks of {block} need scales of shape "
                f"{wanted}, not {scales.shape}"
            )
        if self._layout != _Layout(block, _edges(values.shape, block)):
            raise ValueError(
                f"{name}: this shard or slice, of shape {values.shape}, cuts a block of {block}; "
                "split the array between blocks, or quantize each part on its own"
            )


jax.tree_util.register_pytree_with_keys(Scaled, Scaled._flatten, Scaled._unflatten)
jax.export.register_pytree_node_serialization(
    Scaled,
    serialized_name="jaxplug.Scaled",
    serialize_auxdata=lambda layout: json.dumps([layout.block, layout.edges]).encode(),
    deserialize_auxdata=lambda text: _Layout(*(x and tuple(x) for x in json.loads(text))),
)


def as_block(function: str, block: Any) -> Block:
    sizes = [
        None if size is None else as_integer(function, "block", size)
        for size in as_tuple(function, "block", block)
    ]
    if len(sizes) != 2 or any(size is not None and size < 1 for size in sizes):
        raise ValueError(
            f"{function}: block must be two positive integers, or None for a whole axis, such as "
            f"(1, 128); got {block!r}"
        )
    return sizes[0], sizes[1]


def as_operand(function: str, name: str, x: Any) -> Any:
    """Checks an array or a `Scaled`, whose derivative may then be passed on as part of the tree."""
    if not isinstance(x, Scaled):
        return as_array(function, name, x)
    values = as_array(function, f"{name}.values", x.values)
    scales = as_array(function, f"{name}.scales", x.scales)
    leaves = [values, scales]
    if x._source is not None:
        leaves = [jax.lax.stop_gradient(values), scales, x._source]
    result = Scaled._unflatten(x._layout, leaves)
    result._check(f"{function}: {name}")
    return result


def with_source(x: Scaled, source: jax.Array, constant_values: jax.Array | None) -> Scaled:
    """`x` as the quantized form of `source`, which is a leaf only given `constant_values`."""
    return _assemble(**vars(x), _source=source, _constant_values=constant_values)


def scales_shape(shape: Shape, block: Block) -> Shape:
    pairs = zip(shape[-2:], block, strict=True)
    return (*shape[:-2], *(1 if each is None else cdiv(size, each) for size, each in pairs))


def block_length(size: Dim, each: int | None) -> Dim:
    """That of the first block on an axis of this size."""
    return size if each is None else min(size, each) if is_static((size,)) else each


def spread(scales: jax.Array, axis: int, each: int | None, size: Dim) -> jax.Array:
    """Repeats the scales along an axis, for `size` values."""
    count, length = scales.shape[axis], block_length(size, each)
    repeated = jnp.repeat(scales, length, axis)
    return repeated if count * length == size else jax.lax.slice_in_dim(repeated, 0, size, 1, axis)


def spread_blocks(scales: jax.Array, block: Block, shape: Shape) -> jax.Array:
    """The scale of each value."""
    return spread(spread(scales, -1, block[1], shape[-1]), -2, block[0], shape[-2])


def _assemble(**attributes: Any) -> Scaled:
    result = object.__new__(Scaled)
    vars(result).update(attributes)
    return result


def _edges(shape: Shape, block: Block) -> tuple[int, int] | None:
    if not is_static(shape[-2:]):
        return None
    rows, columns = (
        0 if each is None or size <= each else size % each
        for size, each in zip(shape[-2:], block, strict=True)
    )
    return rows, columns


@jax.jit(static_argnames="dtype", inline=True)
def _dequantize(x: Scaled, dtype: np.dtype) -> jax.Array:
    def multiply(values: jax.Array, scales: jax.Array) -> jax.Array:
        return (values.astype(np.float32) * spread_blocks(scales, x.block, x.shape)).astype(dtype)

    result = on_automatic_mesh(multiply, spec_of(x), x.values, x.scales)
    return result if x._source is None else _straight_through(result, x._source)


@jax.custom_jvp
def _straight_through(value: jax.Array, source: jax.Array) -> jax.Array:
    return value


@_straight_through.defjvp
def _straight_through_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return _straight_through(*primals), tangents[1].astype(primals[0].dtype)
