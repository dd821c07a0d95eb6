"""NVIDIA's profiling interface, and this process's one subscription to it.

It uses the copy of CUPTI that JAX or PyTorch has already loaded, whether that is CUDA 12's or 13's.
NVIDIA's `cupti-python` cannot: each release pins a `cuda-bindings` that some PyTorch refuses.
"""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Listener = Callable[[Any], None]

MODULE_PROFILED = "MODULE_PROFILED"

_DRIVER_DOMAIN, _RESOURCE_DOMAIN = 1, 3
_MODULE_PROFILED_ID = 8
_MOST_DRIVER_FUNCTIONS = 2048

_lock = threading.Lock()
_subscriber = ctypes.c_void_p()
_users = 0
_listeners: dict[tuple[int, int], tuple[Listener, ...]] = {}


class UnavailableError(RuntimeError):
    """CUPTI cannot be used from this process, or not now."""


class DriverCall(ctypes.Structure):
    """The start of CUpti_CallbackData."""

    _fields_ = (
        ("is_exit", ctypes.c_int),
        ("function_name", ctypes.c_char_p),
        ("parameters", ctypes.c_size_t),
        ("result", ctypes.c_size_t),
        ("symbol_name", ctypes.c_char_p),
    )


class Module(ctypes.Structure):
    """CUpti_ModuleResourceData."""

    _fields_ = (("id", ctypes.c_uint32), ("size", ctypes.c_size_t), ("cubin", ctypes.c_size_t))


class _Resource(ctypes.Structure):
    """CUpti_ResourceData."""

    _fields_ = (
        ("context", ctypes.c_size_t),
        ("stream", ctypes.c_size_t),
        ("module", ctypes.POINTER(Module)),
    )


@functools.cache
def library() -> Any:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("cupti").abs_path)
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(
            "Recording what a GPU runs needs CUPTI: pip install 'jaxplug[cuda13]', or "
            "'jaxplug[cuda12]'"
        ) from error


def call(function: str, *args: Any) -> None:
    """Calls one of the library's functions. Whatever keeps it from working is one kind of error."""
    if status := getattr(library(), function)(*args):
        name = ctypes.c_char_p(f"error {status}".encode())
        library().cuptiGetResultString(status, ctypes.pointer(name))
        raise UnavailableError(
            f"CUPTI cannot record the GPU: {function} gave {(name.value or b'').decode()}. Only "
            "one profiler can run at a time, so call this outside jax.profiler.trace, Nsight and "
            "compute-sanitizer."
        )


@functools.cache
def driver_functions() -> Mapping[str, int]:
    """CUPTI's number for each function of the driver, by a name such as `cuMemcpyHtoD_v2`."""
    name = ctypes.c_char_p()
    call("cuptiGetCallbackName", _DRIVER_DOMAIN, 1, ctypes.pointer(name))
    return {
        (name.value or b"").decode(): number
        for number in range(1, _MOST_DRIVER_FUNCTIONS)
        if library().cuptiGetCallbackName(_DRIVER_DOMAIN, number, ctypes.pointer(name)) == 0
    }


@contextlib.contextmanager
def subscription(listeners: Mapping[str, Listener] | None = None) -> Iterator[None]:
    """Holds CUPTI, which serves one tool at a time. Any number of these may overlap.

    Args:
        listeners: by a driver function, such as "cuLaunchKernel", each to get a `DriverCall`; or by
            `MODULE_PROFILED`, to get a `Module`. They run inside the driver, on the calling thread.
    """
    global _users
    with _lock:
        if not _users:
            call("cuptiSubscribe", ctypes.pointer(_subscriber), _dispatch, None)
        _users += 1
    try:
        with contextlib.ExitStack() as stack:
            for event, listener in (listeners or {}).items():
                stack.enter_context(_listening(event, listener))
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                call("cuptiUnsubscribe", _subscriber)


@contextlib.contextmanager
def _listening(event: str, listener: Listener) -> Iterator[None]:
    if event == MODULE_PROFILED:
        key = _RESOURCE_DOMAIN, _MODULE_PROFILED_ID
    else:
        key = _DRIVER_DOMAIN, driver_functions()[event]
    with _lock:
        call("cuptiEnableCallback", 1, _subscriber, *key)
        _listeners[key] = (*_listeners.get(key, ()), listener)
    try:
        yield
    finally:
        with _lock:
            remaining = list(_listeners[key])
            remaining.remove(listener)
            _listeners[key] = tuple(remaining)
            call("cuptiEnableCallback", int(bool(remaining)), _subscriber, *key)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.c_size_t)
def _dispatch(user_data: None, domain: int, event: int, address: int) -> None:
    for listener in _listeners.get((domain, event), ()):
        if domain == _DRIVER_DOMAIN:
            listener(DriverCall.from_address(address))
        else:
            listener(_Resource.from_address(address).module.contents)
