"""Checks what a user passed, and splits it into a `Call` and its arrays."""

import hashlib
import math
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxplug._call import refs, tensor_maps
from jaxplug._call.call import (
    MAX_TABLE_BYTES,
    Argument,
    Buffer,
    Call,
    Items,
    Numbers,
    Omitted,
    Pointer,
    Record,
    Role,
    Scalar,
    Size,
    Stride,
    TensorMapSpec,
)
from jaxplug._call.roles import (
    BatchStride,
    InOut,
    Out,
    Scratch,
    Stream,
    Struct,
    TensorMap,
    View,
)
from jaxplug._call.sizes import as_shape, as_size, surely_above
from jaxplug._call.views import locate, row_major_strides
from jaxplug._call.way import Way
from jaxplug._core.arrays import as_device_array
from jaxplug._core.dims import Dim
from jaxplug._core.errors import ArgumentError

_Scalar = bool | int | float | complex | np.generic | None


def describe(
    way: Way, arguments: Sequence[Any], constants: Mapping[str, Any], side_effect: bool
) -> tuple[Call, list[Any]]:
    """Returns the call, and an array or a ref for each of its `operands`."""
    walk = _Walk(way, arguments)
    described = tuple(walk.top_level(position) for position in range(len(arguments)))
    if not isinstance(constants, Mapping):
        raise ArgumentError("constants takes a dict from each symbol's name to an array.")
    symbols = tuple((name, walk.constant(name, constants[name])) for name in sorted(constants))
    linked = tuple(map(walk.link_strides, described))
    call = Call(walk.way, tuple(walk.buffers), linked, symbols, side_effect)
    if not call.results and not side_effect:
        raise ArgumentError(
            "the call has no result, so XLA would drop it. Pass Out(...) or InOut(...) for what "
            "the kernel writes, or side_effect=True."
        )
    tensor_maps.check_stores(call.buffers, walk.views)
    return call, walk.arrays


def _whole_bytes(dtype: Any) -> np.dtype:
    if not any(jnp.issubdtype(dtype, kind) for kind in (jnp.number, jnp.bool_)):
        raise ArgumentError(
            f"a kernel cannot take {dtype}. For a key, pass jax.random.key_data(key)."
        )
    if jax.dtypes.itemsize_bits(dtype) < 8 and dtype != np.bool_:
        raise ArgumentError(f"{dtype} is smaller than a byte. Pack it into uint8 first.")
    return np.dtype(dtype)


def _result_dtype(requested: Any) -> np.dtype:
    """JAX would halve a 64-bit type in silence, and the kernel would write past the end."""
    if isinstance(requested, np.dtype | str) and not np.dtype(requested).isnative:
        requested = np.dtype(requested).newbyteorder("=")
    dtype = _whole_bytes(jax.dtypes.canonicalize_dtype(requested))
    if dtype != requested and not any(requested is kind for kind in (int, float, complex)):
        raise ArgumentError(f"Out has dtype {np.dtype(requested)}, which needs jax_enable_x64.")
    return dtype


def _in_native_order(value: Any) -> Any:
    """Only a record can be a scalar of the other byte order."""
    is_numpy = isinstance(value, np.ndarray | np.generic)
    native = value.dtype.newbyteorder("=") if is_numpy else None
    return np.asarray(value).astype(native)[()] if is_numpy and native != value.dtype else value


def are_numbers(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    return bool(kinds) and all(issubclass(k, _Scalar) and k is not np.void for k in kinds)


def _digest(numbers: tuple[Any, ...]) -> str:
    kinds = set(map(type, numbers))
    if len(kinds) == 1 and isinstance(numbers[0], np.generic):
        data = str(numbers[0].dtype).encode() + np.array(numbers).tobytes()
    else:
        data = (
            pickle.dumps(numbers, protocol=5) if kinds <= {int, float} else repr(numbers).encode()
        )
    return hashlib.sha256(data).hexdigest()


class _Walk:
    """Visits the arguments in order, collecting their buffers."""

    def __init__(self, way: Way, arguments: Sequence[Any]) -> None:
        self.way = way
        self.buffers: list[Buffer] = []
        self.arrays: list[Any] = []
        self.views: list[tensor_maps.Use] = []
        self._arguments = arguments
        self._origin: int | str = 0
        self._known: dict[int, int] = {}  # the id of a role object to its buffer
        self._passed_whole: set[int] = set()
        self._top_level: list[Argument] = []

    def top_level(self, position: int) -> Argument:
        self._origin = position
        try:
            self._top_level.append(self._argument(self._arguments[position]))
        except ArgumentError as error:
            raise ArgumentError(f"argument {position}: {error}") from None
        return self._top_level[-1]

    def constant(self, name: str, value: Any) -> Pointer:
        self._origin = name
        if not isinstance(value, jax.Array | np.ndarray | np.generic | int | float | list | tuple):
            raise ArgumentError(
                f"constants[{name!r}] must be an array, not {type(value).__name__}."
            )
        if isinstance(value, np.ndarray | np.generic) and value.dtype.names:
            value = np.frombuffer(_in_native_order(value).tobytes(), np.uint8)
        return self._whole(
            np.asarray(value)
            if isinstance(value, np.ndarray | np.generic)
            else as_device_array(value)
        )

    def link_strides(self, argument: Any) -> Argument:
        """Replaces each `BatchStride`, which may name a later argument, by that one's buffer."""
        if isinstance(argument, Record):
            fields = tuple((name, self.link_strides(field)) for name, field in argument.fields)
            return Record(argument.layout, fields)
        if isinstance(argument, Items):
            return Items(tuple(map(self.link_strides, argument.items)))
        if not isinstance(argument, BatchStride):
            return argument
        count = len(self._top_level)
        target = self._top_level[argument.index] if argument.index in range(-count, count) else None
        if not isinstance(target, Pointer):
            raise ArgumentError(
                f"{argument} must give the position of an array, Out, InOut, Scratch or View."
            )
        return Stride(target.buffer)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, _Scalar):
            return Scalar(_in_native_order(value))
        if jax.export.is_symbolic_dim(value):
            return Size(value)
        if isinstance(value, BatchStride | Stream | Omitted):
            return value
        if isinstance(value, list | tuple):
            return self._list(tuple(value))
        if isinstance(value, Struct):
            return self._record(value)
        if isinstance(value, TensorMap):
            return self._tensor_map(value)
        if isinstance(value, Out | Scratch):
            self._refuse_repeat(value)
        self.views.append((self._origin, view := self._view(value)))
        return view

    def _list(self, items: tuple[Any, ...]) -> Items | Numbers:
        if len(items) > MAX_TABLE_BYTES:
            raise ArgumentError(
                f"a list of {len(items):,} items is past a table's limit of 16 MiB. Pass an array."
            )
        if are_numbers(items):
            return Numbers(items, _digest(items))
        return Items(tuple(map(self._argument, items)))

    def _refuse_repeat(self, value: Out | Scratch) -> None:
        if id(value) in self._passed_whole:
            kind = type(value).__name__
            raise ArgumentError(
                f"the same {kind} is passed twice. For two buffers, make one {kind} for each. "
                "For two pointers to one buffer, wrap the second in View."
            )
        self._passed_whole.add(id(value))

    def _record(self, struct: Struct) -> Record:
        layout = None if struct.layout is None else np.dtype(struct.layout).newbyteorder("=")
        if layout is not None and layout.names is None:
            raise ArgumentError(f"a Struct's layout must be a NumPy record dtype, not {layout}.")
        return Record(layout, tuple((name, self._argument(v)) for name, v in struct.fields.items()))

    def _tensor_map(self, spec: TensorMap) -> TensorMapSpec:
        view = self._view(spec.buffer)
        described = tensor_maps.describe(spec, view, self.buffers[view.buffer].dtype)
        self.views.append((self._origin, described))
        return described

    def _view(self, value: Any) -> Pointer:
        if not isinstance(value, View):
            return self._whole(value)
        whole = self._whole(value.buffer)
        size = math.prod(whole.shape)
        offset, shape, strides = locate(value, whole.shape)
        view = Pointer(whole.buffer, offset, shape, strides)
        if surely_above(offset + view.extent, size):
            raise ArgumentError(
                f"View(offset={offset}, shape={shape}, strides={strides}) needs "
                f"{offset + view.extent} elements, and its buffer has {size}."
            )
        return view

    def _whole(self, value: Any) -> Pointer:
        is_role = isinstance(value, Out | InOut | Scratch)
        if not is_role or id(value) not in self._known:
            self.buffers.append(self._buffer(value))
            self._known[id(value)] = len(self.buffers) - 1
        index = self._known[id(value)] if is_role else self._known.pop(id(value))
        shape = self.buffers[index].shape
        return Pointer(index, 0, shape, row_major_strides(shape))

    def _buffer(self, value: Any) -> Buffer:
        if isinstance(value, Out):
            dtype = _result_dtype(value.dtype)
            return Buffer(
                Role.OUT,
                as_shape(value.shape, "Out's shape"),
                dtype,
                bool(value.zeroed),
                self._origin,
            )
        if isinstance(value, Scratch):
            nbytes = as_size(value.nbytes, "Scratch's nbytes") * (
                self._count_blocks() if value.per_block else 1
            )
            return Buffer(
                Role.SCRATCH, (nbytes,), np.dtype(np.uint8), bool(value.zeroed), self._origin
            )
        role = Role.INOUT if isinstance(value, InOut) else Role.IN
        array: Any = value.x if role is Role.INOUT else value
        is_ref = refs.is_ref(array)
        if is_ref and role is Role.IN:
            raise ArgumentError("pass InOut(ref) to update a Ref, or ref[...] to read it.")
        if is_ref and any(array is other for other in self.arrays):
            raise ArgumentError("the same Ref is in two InOuts. Use one InOut in both places.")
        if not is_ref and not isinstance(array, jax.Array | np.ndarray):
            raise ArgumentError(
                f"{type(array).__name__} is not something that a kernel takes here. Pass a JAX or "
                "NumPy array, a scalar, None, or one of Out, InOut, Scratch, View, TensorMap and "
                "Struct."
            )
        self.arrays.append(array if is_ref else as_device_array(array))
        dtype = _whole_bytes(self.arrays[-1].dtype)
        return Buffer(
            role,
            array.shape,
            dtype,
            False,
            self._origin,
            narrowed=dtype.itemsize < array.dtype.itemsize,
        )

    def _count_blocks(self) -> Dim:
        self.way, blocks = self.way.with_counted_blocks()
        return blocks
