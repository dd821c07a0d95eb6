"""Runs a kernel on the CPU, by interpreting its PTX."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator

import jax
import numpy as np

import jaxplug_plugin
from jaxplug._call import plan, simulation
from jaxplug._call.batching import Batching
from jaxplug._call.call import Call
from jaxplug._call.invoke import errors_of
from jaxplug._call.plan import Launch
from jaxplug._call.way import CodeWay, CustomCall
from jaxplug._code.binary import Image
from jaxplug._code.code import Code
from jaxplug._kernel import traced_scalars
from jaxplug._kernel.bind import bind

_MAX_STEPS = 200_000_000
_CAPABILITY = 90  # of the GPU that is simulated


@contextlib.contextmanager
def simulate(*, max_steps: int = _MAX_STEPS) -> Iterator[None]:
    """Inside it, kernels are simulated on the CPU, even where there is a fallback or a GPU.

    Every access to memory is checked. A fault raises a `jax.errors.JaxRuntimeError` that gives its
    source line, its thread and the argument. With no GPU, a kernel that has no fallback is
    simulated anyway.

    Args:
        max_steps: how many instructions the warps of one block may run, before it counts as an
            endless loop.

    Returns:
        A context manager, which also makes the CPU the default device.

    Example:
        >>> kernel = jp.Kernel.from_source("__global__ void k(int* y) { y[threadIdx.x] = 7; }", "k")
        >>> with jp.simulate():
        ...     print(kernel(jp.Out(2, jnp.int32), grid=1, block=2))
        [7 7]
    """
    if not isinstance(max_steps, int) or not 0 < max_steps < 2**63:
        raise ValueError(f"max_steps must be a positive integer below 2**63, not {max_steps!r}")
    with simulation.asked(max_steps), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


@dataclasses.dataclass(frozen=True)
class SimulatedLaunch(CodeWay):
    code: Code  # one that builds to PTX
    launch: Launch

    kind = "simulator"
    platforms = ("cpu",)

    def lower(self, call: Call, batching: Batching, for_export: bool) -> CustomCall:
        build = self.code.build(None, None)
        entry, bound = bind(call, self.launch, batching, self.code, build)
        with errors_of(self.name):
            bound, build = traced_scalars.adapt(bound, build, batching)
            written = plan.write(bound, batching)
        text = min(build.images, key=_distance).code.decode()
        try:
            jaxplug_plugin.native().load_for_simulator(text, entry.symbol)
        except RuntimeError as error:
            raise NotImplementedError(f"{self.name} {error}") from None
        _announce()
        names = [p.name or f"argument {i}" for i, p in enumerate(entry.signature.parameters)]
        attributes = {
            "name": self.name,
            "plan": written.encoded,
            "ptx": text,
            "parameters": "\n".join(names),
            "max_steps": np.int64(simulation.asked.value or _MAX_STEPS),
        }
        return CustomCall(
            "jaxplug_simulate_v1", attributes, written.variables, written.scratch_bytes
        )

    def outline(self) -> list[str | bytes]:
        return [*self.code.authored(), self.name, repr(self.launch)]


def _distance(image: Image) -> tuple[bool, int]:
    return image.capability > _CAPABILITY, abs(image.capability - _CAPABILITY)


@functools.cache
def _announce() -> None:
    logging.getLogger("jaxplug").warning(
        "jaxplug: simulating CUDA kernels on the CPU. That is far slower than a GPU, and checks "
        "every access to memory."
    )
