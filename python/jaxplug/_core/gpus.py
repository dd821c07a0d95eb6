"""Which GPUs are here, and which ones a program is being built for."""

import contextlib
import contextvars
import dataclasses
import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.interpreters import mlir

# Set by `jaxplug.export(arch=...)`. JAX keys its caches on it, as it would not on a contextvar.
named_architectures = jax.make_user_context(None)

_lowering = contextvars.ContextVar[mlir.LoweringRuleContext | None]("lowering", default=None)

_H100_SM_COUNT = 132
OLDEST_FOR_OUR_KERNELS = 80


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 for sm_90
    sm_count: int

    @property
    def architecture(self) -> str:
        """The target that allows every instruction of this GPU."""
        return f"sm_{self.capability}{'a' if self.capability >= 90 else ''}"


# cuda/device.cc has the same, with their shared memory.
_IMPOSABLE = {
    gpu.name: gpu
    for gpu in (
        Gpu("T4", 75, 40),
        Gpu("A100", 80, 108),
        Gpu("L4", 89, 58),
        Gpu("B200", 100, 148),
        Gpu("RTX5090", 120, 170),
    )
}


def present() -> tuple[Gpu, ...]:
    """The NVIDIA GPUs that JAX can use in this process."""
    return tuple(by_device().values())


def by_device() -> dict[Any, Gpu]:
    try:
        devices = jax.local_devices(backend="cuda")
    except RuntimeError:
        return {}
    return {
        d: Gpu(d.device_kind, int(d.compute_capability.replace(".", "")), d.core_count)
        for d in devices
    }


def imposed() -> Gpu | None:
    """The GPU whose limits JAXPLUG_GPU_LIMITS imposes."""
    value = os.environ.get("JAXPLUG_GPU_LIMITS")
    if not value:
        return None
    if value not in _IMPOSABLE:
        raise ValueError(
            f"JAXPLUG_GPU_LIMITS is {value!r}. Set it to one of {', '.join(_IMPOSABLE)}."
        )
    return _IMPOSABLE[value]


def platform_of(device: Any) -> str:
    """The name under which lowerings know the device: "cuda" where it calls itself "gpu"."""
    if device.platform == "gpu":
        return "cuda" if "cuda" in device.client.platform_version.lower() else "rocm"
    return device.platform


def sm_count() -> int:
    """The number of multiprocessors of this machine's GPU, or an H100's 132 where there is none.

    It is a plain integer, so an exported program keeps the exporting machine's value. Use
    `grid=Resident()` for a grid that follows the GPU on which the program runs.

    Returns:
        The count. Among unequal GPUs, the smallest.

    Example:
        >>> blocks = min(jp.cdiv(1000, 256), jp.sm_count())
        >>> blocks
        4
    """
    return min((gpu.sm_count for gpu in (*present(), imposed()) if gpu), default=_H100_SM_COUNT)


def parse_architectures(arch: str | Sequence[str] | None) -> tuple[str, ...] | None:
    """Checks an `arch` argument. `sm_90a` asks for machine code, `compute_90` for PTX."""
    if arch is None:
        return None
    names = tuple(arch) if isinstance(arch, list | tuple) else (arch,)
    valid = [
        n for n in names if isinstance(n, str) and re.fullmatch(r"(sm|compute)_\d{2,3}[af]?", n)
    ]
    if not names or len(valid) != len(names):
        raise ValueError(
            f"arch={arch!r} is not an architecture. Pass a name such as 'sm_80' or 'sm_90a', "
            "'compute_90' for PTX, or a list of them."
        )
    return tuple(sorted(set(valid)))


def is_export(ctx: mlir.LoweringRuleContext) -> bool:
    return ctx.module_context.lowering_parameters.for_export


@functools.cache
def are_unequal() -> bool:
    return len({gpu.capability for gpu in present()}) > 1


@contextlib.contextmanager
def lowering(ctx: mlir.LoweringRuleContext) -> Iterator[None]:
    """Inside it, `architectures` answers for that program."""
    token = _lowering.set(ctx)
    try:
        yield
    finally:
        _lowering.reset(token)


def architectures(for_export: bool = False) -> tuple[str, ...] | None:
    """What a CUDA program will run on: those named, else its GPUs. None means any GPU.

    Outside a lowering, where only a kernel's signature matters, the newest GPU stands for all.
    """
    if named_architectures.value is not None:
        return named_architectures.value
    if for_export:
        return None
    ctx = _lowering.get()
    chosen = _running(ctx) if ctx else sorted(present(), key=lambda gpu: gpu.capability)[-1:]
    return tuple(sorted({gpu.architecture for gpu in chosen})) or None


def kernel_obstacle(ctx: mlir.LoweringRuleContext, *, hopper: bool = False) -> str | None:
    """Why our own kernels, or those for Hopper alone, cannot run this CUDA program, if so."""
    names = named_architectures.value
    if names is None and not is_export(ctx):
        limits = imposed()
        names = sorted({gpu.architecture for gpu in ([limits] if limits else _running(ctx))})
    described = ", ".join(names or ["any GPU"])
    if hopper and described != "sm_90a":
        return f"the kernels are for sm_90a alone, and this is for {described}"
    if any(int(number) < OLDEST_FOR_OUR_KERNELS for number in re.findall(r"\d+", described)):
        return f"the kernels need sm_{OLDEST_FOR_OUR_KERNELS} or later, and this is for {described}"
    return None


def _running(ctx: mlir.LoweringRuleContext) -> Sequence[Gpu]:
    """The GPUs that may run the program."""
    if not are_unequal():
        return present()
    known = by_device()
    devices = getattr(ctx.module_context.axis_context, "device_assignment", None) or ()
    meshes = [getattr(ctx.module_context.axis_context, "mesh", None)]
    meshes += [
        aval.sharding.mesh for aval in (*ctx.avals_in, *ctx.avals_out) if hasattr(aval, "sharding")
    ]
    described = (
        getattr(getattr(mesh, "abstract_mesh", mesh), "abstract_device", None) for mesh in meshes
    )
    kinds = {device.device_kind for device in described if device is not None}
    assigned = [known[device] for device in devices if device in known]
    return assigned or [gpu for gpu in known.values() if gpu.name in kinds] or present()
