"""CUPTI's activity records. Each new version of one has kept the fields that are read here."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from ctypes import c_int32, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64

from jaxplug._core import cupti

COPY, MEMSET, KERNEL, PEER_COPY = 1, 2, 10, 22

_BUFFER_WORDS = 1 << 15
_FLUSH_FORCED = 1


class Kernel(ctypes.Structure):
    """The start of CUpti_ActivityKernel9, and of its successors."""

    _fields_ = (
        ("kind", c_uint32),
        ("_cache", c_uint16),
        ("registers", c_uint16),
        ("_partitioning", c_uint32 * 2),
        ("start", c_uint64),
        ("end", c_uint64),
        ("_completed", c_uint64),
        ("device", c_uint32),
        ("_context_and_stream", c_uint32 * 2),
        ("grid", c_int32 * 3),
        ("block", c_int32 * 3),
        ("static_shared_memory", c_int32),
        ("dynamic_shared_memory", c_int32),
        ("_local_memory_and_ids", c_uint32 * 5),
        ("name", ctypes.c_char_p),
    )


class Transfer(ctypes.Structure):
    """The start of the records of copies and of memsets."""

    _fields_ = (
        ("kind", c_uint32),
        ("copy_kind", c_uint8),
        ("_bytes", c_uint64),
        ("start", c_uint64),
        ("end", c_uint64),
        ("device", c_uint32),
    )


_LAYOUTS: dict[int, type[Kernel | Transfer]] = {
    KERNEL: Kernel,
    MEMSET: Transfer,
    COPY: Transfer,
    PEER_COPY: Transfer,
}

_receivers: list[Callable[[Kernel | Transfer], None]] = []
_lent: dict[int, ctypes.Array[c_uint64]] = {}  # the buffers that CUPTI holds, by their addresses


@contextlib.contextmanager
def receiving(receive: Callable[[Kernel | Transfer], None]) -> Iterator[None]:
    """Hands over each record by the next `flush`. A record is valid only during that call."""
    with contextlib.ExitStack() as cleanup:
        cupti.call("cuptiActivityRegisterCallbacks", _lend_buffer, _read_buffer)
        _receivers.append(receive)
        cleanup.callback(_receivers.remove, receive)
        cleanup.callback(flush)
        for kind in _LAYOUTS:
            cupti.call("cuptiActivityEnable", kind)
            cleanup.callback(cupti.call, "cuptiActivityDisable", kind)
        yield


def flush() -> None:
    cupti.call("cuptiActivityFlushAll", _FLUSH_FORCED)


@ctypes.CFUNCTYPE(None, *[ctypes.POINTER(c_size_t)] * 3)
def _lend_buffer(address: ctypes.Array, size: ctypes.Array, most_records: ctypes.Array) -> None:
    buffer = (c_uint64 * _BUFFER_WORDS)()
    _lent[ctypes.addressof(buffer)] = buffer
    address[0], size[0], most_records[0] = ctypes.addressof(buffer), ctypes.sizeof(buffer), 0


@ctypes.CFUNCTYPE(None, c_size_t, c_uint32, c_size_t, c_size_t, c_size_t)
def _read_buffer(context: int, stream: int, address: int, size: int, filled: int) -> None:
    buffer, record = _lent.pop(address), c_size_t()
    advance = cupti.library().cuptiActivityGetNextRecord
    while advance(buffer, c_size_t(filled), ctypes.pointer(record)) == 0:
        if layout := _LAYOUTS.get(c_uint32.from_address(record.value).value):
            for receive in _receivers:
                receive(layout.from_address(record.value))
