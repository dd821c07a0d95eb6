"""Runs a call outside any transformation, by a program that was compiled for an earlier one.

A scalar that may change has a slot, from which the code reads it in its parameter's type. A
transfer to a GPU takes longer than all the rest of a call. So a device keeps an array for each
value of a byte, and a call passes those that spell its scalars, unless there are too many.
"""

import contextlib
import dataclasses
import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.extend.backend
import jax.extend.core
import numpy as np

from jaxplug._call import interception, refs, scalars
from jaxplug._call.batching import Batching
from jaxplug._call.call import (
    Argument,
    Buffer,
    Call,
    Items,
    Numbers,
    Pointer,
    Record,
    Role,
    Scalar,
    Slot,
)
from jaxplug._call.flatten import LONGEST_VECTOR, NUMBERS, Flattened, UnusualError
from jaxplug._call.primitive import call_p, device_of, platform_of
from jaxplug._call.views import row_major_strides
from jaxplug._call.way import Way
from jaxplug._code.c_types import CType, Kind
from jaxplug._core import debugging
from jaxplug._core.errors import ArgumentError, CompileError

_SLOT_BYTES = 8
_MOST_SPREAD_BYTES = 64  # each is an operand, and about this many cost as much as one transfer
_MOST_SITES, _MOST_PROGRAMS_OF_A_SITE = 1024, 64
_CODES = {np.dtype(code): code for code in "bBhHiIqQfd"}

with jax.core.eval_context():
    _NO_TRACE = type(jax.extend.core.find_top_trace(()))


class _Program:
    """`types` has the type of each number that gets a slot, by its index."""

    def __init__(self, call: Call, types: Mapping[int, CType], device: Any) -> None:
        sizes = {index: ctype.size or 0 for index, ctype in types.items()}
        is_spread = device is not None and 0 < sum(sizes.values()) <= _MOST_SPREAD_BYTES
        self._bytes = _bytes_on(device) if is_spread else None
        self._jitted = _jitted(_with_slots(call, sizes, is_spread))
        self._packers = [(index, _packer(ctype)) for index, ctype in types.items()]

    def __call__(self, operands: Sequence[Any], numbers: Sequence[Any]) -> list[jax.Array] | None:
        """None if a number does not fit its parameter."""
        try:
            packed = [pack(numbers[index]) for index, pack in self._packers]
        except (ArgumentError, struct.error, OverflowError):
            return None
        if self._bytes is not None:
            return self._jitted(*operands, *map(self._bytes.__getitem__, b"".join(packed)))
        if not packed:
            return self._jitted(*operands)
        slots = b"".join([data.ljust(_SLOT_BYTES, b"\0") for data in packed])
        return self._jitted(*operands, np.frombuffer(slots, np.uint8))


@dataclasses.dataclass(frozen=True)
class _Site:
    """The programs of calls that differ in their numbers alone."""

    first: Sequence[Any]  # the numbers of the first call
    in_slots: Sequence[int]
    compiled_in: Sequence[int]
    programs: dict[tuple[Any, ...], _Program] = dataclasses.field(default_factory=dict)

    def key(self, numbers: Sequence[Any]) -> tuple[Any, ...]:
        """It tells 0.0 from -0.0, and takes NaN for itself."""
        fixed = map(numbers.__getitem__, self.compiled_in)
        return tuple([n if type(n) is int else repr(np.array(n).item()) for n in fixed])


@functools.cache
def _sites() -> dict[tuple[Any, ...], _Site | None]:
    """None stands where the code itself does not run. `jax.clear_caches` empties it."""
    return {}


def run(
    way: Way,
    arguments: Sequence[Any],
    constants: Mapping[str, Any] | None,
    side_effect: bool,
    fallback: Any,
    check: Callable[[], tuple[Call, list[Any], Any, Any]],
) -> list[jax.Array] | None:
    """Returns None for a call that must bind the primitive. `check` describes one that is new."""
    if not _is_plain():
        return None
    try:
        flat = Flattened(arguments, constants)
        # The fallback does not run here, so it is checked once for its code, whatever its closure.
        function = getattr(fallback, "func", fallback)
        settings = jax.enable_x64.value, jax.default_device.value
        key = way, side_effect, getattr(function, "__code__", function), settings, *flat.key
        sites = _sites()
        site = sites.get(key)
    except (UnusualError, TypeError, ValueError):
        return None
    if site is None and key in sites:
        return None
    if site and (program := site.programs.get(site.key(flat.numbers))):
        return program(flat.operands, flat.numbers)
    call, operands, *_ = check()
    if len(sites) >= _MOST_SITES:
        sites.clear()
    arrays = list(map(refs.read, operands))
    if platform_of(arrays) not in way.platforms:
        sites[key] = None
        return None
    results, sites[key] = _run_anew(call, flat, site, _only_device(arrays))
    return results


def _is_plain() -> bool:
    return (
        type(jax.extend.core.find_top_trace(())) is _NO_TRACE
        and not interception.is_active()
        and not debugging.is_on()
        and jax.config.jax_transfer_guard_host_to_device in (None, "allow")  # type: ignore[attr-defined]
    )


def _only_device(arrays: Sequence[jax.Array]) -> Any:
    """None if the call may span several."""
    is_whole = all(len(x.sharding.device_set) == 1 for x in arrays)
    return device_of(arrays) if is_whole and jax.sharding.get_abstract_mesh().empty else None


def _run_anew(
    call: Call, flat: Flattened, site: _Site | None, device: Any
) -> tuple[list[jax.Array] | None, _Site]:
    numbers = flat.numbers
    first, changing = (site.first, set(site.in_slots)) if site else (numbers, set())
    # A size changes along with a shape, and is cheaper to the code as an ordinary parameter.
    sizes = set(_sizes(call))
    changing |= {
        index
        for index, number in enumerate(numbers)
        if not (isinstance(number, int | np.integer) and number in sizes and number == first[index])
    }
    trial = _with_slots(call, dict.fromkeys(sorted(changing), _SLOT_BYTES), is_spread=False)
    types = call.way.slot_types(trial) if changing else {}
    slots = zip(sorted(changing), itertools.count(0, _SLOT_BYTES), strict=False)
    kept, results = {index: types[at] for index, at in slots if at in types}, None
    if kept:
        program = _Program(call, kept, device)
        # Either the code cannot be adapted, or it will fail in the same way as it is.
        with contextlib.suppress(ArgumentError, CompileError, ImportError):
            results = program(flat.operands, numbers)
    if results is None:
        kept, program = {}, _Program(call, {}, None)
        results = program(flat.operands, numbers)
    if (
        site is None
        or site.in_slots != list(kept)
        or len(site.programs) >= _MOST_PROGRAMS_OF_A_SITE
    ):
        site = _Site(first, list(kept), [i for i in range(len(numbers)) if i not in kept])
    site.programs[site.key(numbers)] = program
    return results, site


def _sizes(call: Call) -> Iterator[int]:
    for buffer in call.buffers:
        yield from (*buffer.shape, *row_major_strides((1, *buffer.shape))[:-1])


def _with_slots(call: Call, sizes: Mapping[int, int], is_spread: bool) -> Call:
    """The call with a slot for each number that has a size, in one more operand or one a byte."""
    if not sizes:
        return call
    first, indices = len(call.buffers), itertools.count()
    if is_spread:
        starts = itertools.accumulate(sizes.values(), initial=first)
        sources = [Pointer(start, 0, (1,), (1,)) for start in starts]
        lengths = [1] * sum(sizes.values())
    else:
        sources = [Pointer(first, i * _SLOT_BYTES, (_SLOT_BYTES,), (1,)) for i in range(len(sizes))]
        lengths = [_SLOT_BYTES * len(sizes)]
    source_of = dict(zip(sizes, sources, strict=False))

    def replaced(argument: Any) -> Argument:
        match argument:
            case Scalar() if type(argument.value) in NUMBERS and (index := next(indices)) in sizes:
                return Slot(argument.value, source_of[index], is_spread)
            case Record():
                return Record(argument.layout, tuple((n, replaced(f)) for n, f in argument.fields))
            case Items():
                return Items(tuple(map(replaced, argument.items)))
            case Numbers() if len(argument.items) <= LONGEST_VECTOR:
                return Items(tuple(replaced(Scalar(item)) for item in argument.items))
        return argument

    slots = [Buffer(Role.IN, (n,), np.dtype(np.uint8), False, None) for n in lengths]
    arguments = tuple(map(replaced, call.arguments))
    return dataclasses.replace(call, buffers=(*call.buffers, *slots), arguments=arguments)


@functools.lru_cache(maxsize=_MOST_SITES)
def _jitted(call: Call) -> Callable[..., list[jax.Array]]:
    def bind(values: list[jax.Array]) -> Sequence[jax.Array]:
        return call_p.bind(*values, call=call, fallback=None, batching=Batching())

    def jaxplug_kernel(*operands: Any) -> list[jax.Array]:
        return refs.updating(call, operands, bind)

    return jax.jit(jaxplug_kernel)


class _Bytes(dict[int, jax.Array]):
    """An array for each value that a call has passed.

    They are not committed, so they change nothing about where a call runs.
    """

    def __init__(self, device: Any) -> None:
        self._device = device

    def __missing__(self, value: int) -> jax.Array:
        with jax.set_mesh(None), jax.default_device(self._device):
            return self.setdefault(value, jax.device_put(np.array([value], np.uint8)))


_bytes_on = functools.cache(_Bytes)


for _cache in (_sites, _jitted, _bytes_on):
    jax.extend.backend.register_backend_cache(_cache, "jaxplug's eager calls")


def _packer(ctype: CType) -> Callable[[Any], bytes]:
    """`struct` refuses all that `scalars.pack` does, given a number of a type that it has taken."""
    if ctype.kind is Kind.SCALAR and (code := _CODES.get(ctype.dtype)):
        return struct.Struct(f"<{code}").pack
    return functools.partial(scalars.pack, ctype=ctype)
