"""Watches one thread's calls of the driver, through CUPTI."""

import contextlib
import ctypes
import dataclasses
import functools
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jaxplug._core import cupti
from jaxplug._torch import graph
from jaxplug._torch.refusal import Lines, RefusalError, running_lines

# Where a call's stream lies among its parameters, by CUPTI's generated_cuda_meta.h.
# cuLaunchKernelEx has it in the configuration to which its first parameter points.
_STREAM_OFFSETS = {
    r"cuLaunch(Cooperative)?Kernel": 40,
    r"cuLaunchKernelEx": 32,
    r"cuMemsetD(8|16|32)Async": 24,
    r"cuMemsetD2D(8|16|32)Async": 40,
    r"cuMemcpy(DtoD)?Async": 24,
    r"cuMemcpy[23]DAsync": 8,
}
_REFUSED = {
    r"cuMemcpy(HtoD|DtoH)\w*": "it copies between the host and the GPU",
    r"cu(Ctx|Stream|Event)Synchronize": "it waits for the GPU",
    r"cuMemFree\w*": "it frees GPU memory that is not PyTorch's",
    r"cuGraphLaunch": "it launches a CUDA graph of its own",
    r"cu(Memcpy|Memset|Launch|Stream(Write|Wait)Value|StreamBatch|MemAlloc(FromPool)?Async)\w*": (
        "it calls {}, which cannot be replayed"
    ),
}


class _Watch:
    failure: Exception | None = None  # the first, which cannot be raised through the driver

    @contextlib.contextmanager
    def _listening(self, listeners: Mapping[str, cupti.Listener]) -> Iterator[None]:
        thread = threading.get_ident()

        def listen(listener: cupti.Listener, data: Any) -> None:
            try:
                if threading.get_ident() == thread:
                    listener(data)
            except Exception as error:
                self.failure = self.failure or error

        with cupti.subscription({k: functools.partial(listen, v) for k, v in listeners.items()}):
            yield
        if self.failure:
            raise self.failure


class RunWatch(_Watch):
    """Sees work that really runs, and keeps the cubin of each kernel.

    CUPTI shows a kernel's module at every launch, however long ago it was loaded. It shows none
    under capture.
    """

    def __init__(self) -> None:
        self.cubins: dict[int, bytes] = {}  # by the kernel's handle
        self.streams: set[int] = set()
        self._modules: dict[int, bytes] = {}
        self._function = 0

    def watching(self) -> contextlib.AbstractContextManager[None]:
        listeners: dict[str, cupti.Listener] = {
            name: functools.partial(self._note_call, name, offset)
            for name, (offset, _) in _watched().items()
            if offset is not None
        }
        return self._listening(listeners | {cupti.MODULE_PROFILED: self._note_module})

    def _note_call(self, name: str, offset: int, data: cupti.DriverCall) -> None:
        function, stream = _function_and_stream(name, offset, data)
        self._function = 0 if data.is_exit else function
        self.streams.add(stream.value)

    def _note_module(self, module: cupti.Module) -> None:
        if self._function and module.cubin:
            if module.id not in self._modules:
                self._modules[module.id] = ctypes.string_at(module.cubin, module.size)
            self.cubins[self._function] = self._modules[module.id]


@dataclasses.dataclass(frozen=True)
class Request:
    """One call that asked the GPU for work."""

    function: int  # the kernel's handle, if it is a launch
    lines: Lines
    time: int


class CaptureWatch(_Watch):
    """Moves each launch, fill and copy onto the captured stream, in the order of the calls.

    Otherwise one on the default stream would run at once, and be missing from the graph.
    """

    def __init__(self, stream: int, captured: Any, clock: Callable[[], int]) -> None:
        self.requests: dict[int, Request] = {}  # by the position of the node that each became
        self._stream, self._graph, self._clock = stream, captured, clock
        self._pending: tuple[Request, int, int] | None = None

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return self._listening(
            {
                name: functools.partial(self._refuse, reason)
                if offset is None
                else functools.partial(self._redirect, name, offset)
                for name, (offset, reason) in _watched().items()
            }
        )

    def _refuse(self, reason: str, data: cupti.DriverCall) -> None:
        raise RefusalError(reason, running_lines())

    def _redirect(self, name: str, offset: int, data: cupti.DriverCall) -> None:
        function, stream = _function_and_stream(name, offset, data)
        if not data.is_exit:
            request = Request(function, running_lines(), self._clock())
            self._pending = request, stream.value, graph.count(self._graph)
            stream.value = self._stream
        elif self._pending:
            (request, stream.value, before), self._pending = self._pending, None
            added = range(before, graph.count(self._graph))
            if function and not added:
                raise RefusalError("one of its launches fails under capture", request.lines)
            self.requests |= dict.fromkeys(added, request)


def _function_and_stream(
    name: str, offset: int, data: cupti.DriverCall
) -> tuple[int, ctypes.c_size_t]:
    """The stream is the call's own parameter, which the driver has yet to read on entry."""
    word = ctypes.c_size_t.from_address
    parameters = data.parameters
    if name.startswith("cuLaunchKernelEx"):
        return word(parameters + 8).value, word(word(parameters).value + offset)
    return word(parameters).value if name.startswith("cuLaunch") else 0, word(parameters + offset)


@functools.cache
def _watched() -> dict[str, tuple[int | None, str]]:
    """For each driver function that matters, its stream's offset or why it is refused."""
    watched: dict[str, tuple[int | None, str]] = {}
    for name in cupti.driver_functions():
        plain = re.sub(r"(_v\d)?(_pt(sz|ds))?$", "", name)
        offsets = [at for pattern, at in _STREAM_OFFSETS.items() if re.fullmatch(pattern, plain)]
        reasons = [why for pattern, why in _REFUSED.items() if re.fullmatch(pattern, plain)]
        if offsets or reasons:
            watched[name] = (offsets[0], "") if offsets else (None, reasons[0].format(plain))
    return watched
