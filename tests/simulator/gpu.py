"""Runs an operation's CUDA program on the CPU: its own lowering, handler, planner and kernels.

Only the driver is replaced, by one that hands each kernel's PTX to the simulator.
"""

import ctypes
import dataclasses
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import jax

import jaxplug as jp
from jaxplug._code import nvcc
from jaxplug._core import targets
from tests.build_tree import NATIVE, ROOT, native_program

_OURS, _SIMULATED = "jaxplug_", "sim_gpu_"  # of one length, so that bytecode can be patched


@functools.cache
def _library():
    library = ctypes.CDLL(native_program("libsimulated_gpu.so"))
    library.simulated_handler.restype = ctypes.CFUNCTYPE(None)
    return library


def handler(target):
    return jax.ffi.pycapsule(_library().simulated_handler(target.encode()))


@functools.cache
def _register_renamed():
    for name in (target.name for target in targets.targets() if "cuda" in target.platforms):
        jax.ffi.register_ffi_target(name.replace(_OURS, _SIMULATED), handler(name))


@functools.cache
def add_kernels(name):
    if os.environ.get("JAXPLUG_TEST_LINEINFO"):  # Slow, but reports then name the source line.
        (source,) = ROOT.glob(f"xla_plugin/**/kernels/{name}.cu")
        arch = "compute_90a" if name.endswith("_sm90a") else "compute_80"
        options = f"-ptx -std=c++20 -arch={arch} --expt-relaxed-constexpr -lineinfo"
        includes = f"-I{ROOT}", f"-I{ROOT}/python/jaxplug/include"
        with tempfile.TemporaryDirectory() as folder:
            subprocess.check_call(
                [nvcc._program(), *options.split(), *includes, source], cwd=folder
            )
            ptx = Path(folder, f"{name}.ptx").read_bytes()
    else:
        ptx = (NATIVE.parents[1] / "generated" / f"{name}.ptx").read_bytes()
    _library().add_listing(name.encode(), ptx)


def on_simulated_gpu(f, *args, kernels):
    """`f` for arguments like these. `kernels` names the .cu files that it launches from."""
    _register_renamed()
    for name in kernels:
        add_kernels(name)
    exported = jp.export(f, *args, platforms="cuda", arch="sm_90a")
    module = exported.mlir_module_serialized
    assert _OURS.encode() in module
    module = module.replace(_OURS.encode(), _SIMULATED.encode())
    call = jax.jit(
        dataclasses.replace(exported, platforms=("cpu",), mlir_module_serialized=module).call
    )
    return lambda *args: call(*jax.device_put(args, jax.devices("cpu")[0]))
