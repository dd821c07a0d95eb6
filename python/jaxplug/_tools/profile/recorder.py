"""Records what runs on the GPUs, through CUPTI's activity API.

JAX's profiler uses the same library, but XLA stops using CUDA graphs while that one runs, so it
times a different program. This sees the program as it is, and the kernels of other frameworks too.
"""

import contextlib
import ctypes
import functools
import gc
import threading
from collections.abc import Iterator
from typing import Any

from jaxplug._code.entry import split_symbol
from jaxplug._core import cupti
from jaxplug._tools.profile import activities
from jaxplug._tools.profile.result import Activity, Resources

_COPY_NAMES = {1: "copy to device", 2: "copy to host", 10: "copy to peer"}
# Which of a launch's parameters is the function.
_LAUNCHES = {"cuLaunchKernel": 0, "cuLaunchCooperativeKernel": 0, "cuLaunchKernelEx": 1}
_FEWEST_REGISTERS = 16  # a launch has these, however few its function uses

_lock = threading.Lock()


class Recorder:
    """Gathers the activities that CUPTI reports while `recording`."""

    def __init__(self) -> None:
        cupti.library()
        self._driver = _driver()
        self._activities: list[Activity] = []
        self._spills: dict[tuple[bytes, int], int] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with _lock, cupti.subscription(), contextlib.ExitStack() as cleanup:
            if gc.isenabled():
                # Our callbacks run inside the driver, where freeing a program would call it again.
                gc.disable()
                cleanup.callback(gc.enable)
            with activities.receiving(self._receive):
                yield

    def finding_spills(self) -> contextlib.AbstractContextManager[None]:
        """The records lack the spills, so this asks the driver about each launched function."""
        return cupti.subscription(dict.fromkeys(_LAUNCHES, self._note_launch))

    def synchronize(self) -> None:
        """Waits for all work in this thread's CUDA context, if it has one."""
        self._driver.cuCtxSynchronize()

    def take(self) -> list[Activity]:
        """All that has finished since the last call."""
        activities.flush()
        taken, self._activities = self._activities, []
        # Work that another thread still has in flight comes without its times.
        return [activity for activity in taken if 0 < activity.start <= activity.end]

    def _receive(self, record: activities.Kernel | activities.Transfer) -> None:
        resources = None
        if record.kind == activities.KERNEL:
            name = readable_name((record.name or b"unnamed").decode(errors="replace"))
            resources = Resources(
                tuple(record.grid),
                tuple(record.block),
                record.registers,
                self._spills.get((record.name, max(record.registers, _FEWEST_REGISTERS))),
                record.static_shared_memory + record.dynamic_shared_memory,
            )
        elif record.kind == activities.MEMSET:
            name = "memset"
        else:
            name = _COPY_NAMES.get(record.copy_kind, "copy")
        self._activities.append(Activity(name, record.device, record.start, record.end, resources))

    def _note_launch(self, data: cupti.DriverCall) -> None:
        if not data.is_exit:
            return
        parameters = (ctypes.c_size_t * 2).from_address(data.parameters)
        function = parameters[_LAUNCHES[data.function_name.decode()]]
        ask, attributes = self._driver.cuFuncGetAttribute, self._driver.CUfunction_attribute
        failed, registers = ask(attributes.CU_FUNC_ATTRIBUTE_NUM_REGS, function)
        if not failed:
            _, local = ask(attributes.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function)
            # One source may be compiled with several sets of defines, under one name.
            self._spills[data.symbol_name, max(registers, _FEWEST_REGISTERS)] = local


@functools.lru_cache(maxsize=1024)
def readable_name(symbol: str) -> str:
    """`gemm<128, float>` for the symbol of `void gemm<128, float>(const float*, int)`."""
    return split_symbol(symbol)[0]


def _driver() -> Any:
    from cuda.bindings import driver

    # The first call looks up all of the driver's functions, which must not happen in a callback.
    driver.cuDriverGetVersion()
    return driver
