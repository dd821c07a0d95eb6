"""python -m jaxplug info"""

import collections
import contextlib
import ctypes
import importlib.metadata
import platform
from collections.abc import Callable
from pathlib import Path

import jaxplug
import jaxplug_plugin
from jaxplug._code import installations, nvcc, nvrtc
from jaxplug._code.extras import import_extra
from jaxplug._core import cache, cupti, gpus, targets
from jaxplug._tools.table import Table

_OLDEST_DRIVER, _CUDA_13 = 12040, 13000

# How far each kind of machine has been tested, as in the table of docs/machines.md.
_HARDWARE, _EMULATED, _NEVER = "on real hardware", "only in emulation", "not at all"
_SYSTEMS = {("Linux", "x86_64"): _HARDWARE, ("Linux", "aarch64"): _EMULATED}
_CAPABILITIES = {90: _HARDWARE} | dict.fromkeys((75, 80, 86, 89, 100, 103, 120, 121), _EMULATED)


def report() -> Table:
    """Each row is found on its own, so that a broken part shows its fix and hides no other."""
    probes: dict[str, Callable[[], object]] = {
        "jaxplug": lambda: jaxplug.__version__,
        "Python": platform.python_version,
        "jax": lambda: importlib.metadata.version("jax"),
        "jaxlib": _jaxlib,
        "targets": _registered_targets,
        "SIMD level": lambda: jaxplug_plugin.native().simd_level(),
        "NVIDIA driver": _driver,
        "GPUs": _present_gpus,
        "our kernels": _our_kernels,
        "tested": _tested,
        "compiler": nvrtc.version,
        "compiler for host code": nvcc.version,
        "profiler": lambda: Path(cupti.library()._name).name,
        "cubin reader": lambda: (
            f"pyelftools {import_extra('elftools', 'Reading a cubin').__version__}"
        ),
        "cache": cache.directory,
    }
    return Table(
        "jaxplug", ("part", "state"), [(name, _state(probe)) for name, probe in probes.items()]
    )


def _state(probe: Callable[[], object]) -> str:
    try:
        return str(probe())
    except Exception as error:
        return f"missing: {error}"


def _jaxlib() -> str:
    untested = jaxplug_plugin.jaxlib_version() > jaxplug_plugin.NEWEST_TESTED_JAXLIB
    return importlib.metadata.version("jaxlib") + (
        ", newer than this release was tested with" if untested else ""
    )


def _registered_targets() -> str:
    jaxplug_plugin.register()
    plans = ", ".join(str(plan.version) for plan in targets.plan_versions())
    return f"{len(targets.targets())} registered; launch plan versions: {plans}"


def _driver_version() -> int:
    """0 if there is no driver."""
    version = ctypes.c_int()
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def _driver() -> str:
    version = _driver_version()
    if not version:
        raise RuntimeError("a GPU needs NVIDIA's driver, release 550 or later")
    found = f"CUDA {version // 1000}.{version % 1000 // 10}"
    if version < _OLDEST_DRIVER:
        return f"{found}, and jaxplug needs 12.4: install release 550 or later"
    if version < _CUDA_13 and installations.major() == 13:
        return f"{found}, and the packages here are CUDA 13's: pip install 'jaxplug[cuda12]'"
    return found


def _present_gpus() -> str:
    if not gpus.present():
        extra = "cuda12" if 0 < _driver_version() < _CUDA_13 else "cuda13"
        raise RuntimeError(
            f"JAX sees none, so all runs on the CPU. With a GPU: pip install 'jaxplug[{extra}]'"
        )
    counts = collections.Counter(gpus.present())
    lines = [
        f"{n} x {gpu.name}, {gpu.architecture}, {gpu.sm_count} SMs" for gpu, n in counts.items()
    ]
    if limits := gpus.imposed():
        lines.append(f"JAXPLUG_GPU_LIMITS imposes the limits of {limits.name}")
    return "\n".join(lines)


def _our_kernels() -> str:
    built = [int(name) for name in getattr(jaxplug_plugin.native(), "architectures", "").split()]
    if not built:
        return "for the CPU alone"
    lines = [f"machine code for {', '.join(f'sm_{each}' for each in built)}, and PTX"]
    for capability in dict.fromkeys(gpu.capability for gpu in gpus.present()):
        if capability < gpus.OLDEST_FOR_OUR_KERNELS:
            lines.append(f"sm_{capability} is too old for them: operations run as plain JAX")
        elif not any(each // 10 == capability // 10 and each <= capability for each in built):
            lines.append(f"on sm_{capability} the driver compiles the PTX, at the first call")
    return "\n".join(lines)


def _tested() -> str:
    system = platform.system(), platform.machine()
    states = {" on ".join(system): _SYSTEMS.get(system, _NEVER)}
    for gpu in gpus.present():
        states[f"sm_{gpu.capability}"] = _CAPABILITIES.get(gpu.capability, _NEVER)
    if len(gpus.present()) > 1:
        states["several GPUs"] = _EMULATED
    if version := _driver_version():
        states[f"a CUDA {version // 1000} driver"] = {13: _HARDWARE, 12: _EMULATED}.get(
            version // 1000, _NEVER
        )
    return "\n".join(f"{part}: {state}" for part, state in states.items())
