"""What the tools share: tracing a user's function, and finding its way through the result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxplug._call.interception import PendingCall
from jaxplug._core.gpus import platform_of


class Arguments:
    """A call's arguments, split into arrays and the rest, which stays static as scalars must."""

    def __init__(self, args: Sequence[Any], keywords: Mapping[str, Any] | None = None) -> None:
        leaves, self._tree = jax.tree.flatten((tuple(args), dict(keywords or {})))
        self.arrays = [leaf for leaf in leaves if is_array(leaf)]
        # None is never a leaf, so it can mark the places of the arrays.
        self._static = [None if is_array(leaf) else leaf for leaf in leaves]

    def with_arrays(self, arrays: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        remaining = iter(arrays)
        return jax.tree.unflatten(
            self._tree, [next(remaining) if x is None else x for x in self._static]
        )

    def bind(self, f: Callable[..., Any], /, **more: Any) -> Callable[..., Any]:
        """`f` as a function of the arrays alone."""

        def bound(*arrays: Any) -> Any:
            args, keywords = self.with_arrays(arrays)
            return f(*args, **keywords, **more)

        return bound


def is_array(value: object) -> bool:
    return isinstance(value, jax.Array | jax.core.Tracer | np.ndarray | jax.ShapeDtypeStruct)


def require_function(tool: str, f: object) -> None:
    if not callable(f):
        raise TypeError(
            f"jp.{tool} takes a function first, not {type(f).__name__}: pass f itself, not f(x)"
        )


def require_concrete(tool: str, args: Sequence[Any]) -> None:
    if any(isinstance(x, jax.core.Tracer | jax.ShapeDtypeStruct) for x in jax.tree.leaves(args)):
        raise TypeError(
            f"jp.{tool} runs the function, so it needs arrays with values: call it outside jit, "
            "grad and vmap, and put those inside the function"
        )


def devices_of(values: Any) -> list[Any]:
    """The devices that hold the arrays, the GPUs alone if there are any; or the default one."""
    devices: set[Any] = {
        device
        for x in jax.tree.leaves(values)
        if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)
        for device in x.sharding.addressable_devices
    }
    chosen = [device for device in devices if device.platform == "gpu"] or devices
    return sorted(chosen, key=lambda device: device.id) or [_default_device()]


def device_of(values: Any) -> Any:
    return devices_of(values)[0]


def _default_device() -> Any:
    default = jax.default_device.value
    if default is None or isinstance(default, str):
        return jax.local_devices(backend=default)[0]
    return default


def runs_kernels(device: Any) -> bool:
    """Whether users' kernels run on the device, and not their fallbacks."""
    return platform_of(device) == "cuda"


def runs(call: PendingCall, device: Any) -> bool:
    """Whether the call's own code runs on the device, and not its fallback."""
    platforms = call.call.way.platforms
    return runs_kernels(device) if "cuda" in platforms else platform_of(device) in platforms


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """All equations, however deeply they are nested."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)
