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
from typing import NamedTuple

import jax

import jaxplug as jp
from jaxplug._code import nvcc
from jaxplug._core import targets
from tests.build_tree import NATIVE, ROOT, native_program

_OURS, _SIMULATED = "jaxplug_", "sim_gpu_"  # of one length, so that bytecode can be patched


class Gpu(NamedTuple):
    """What the planners are told. With little shared memory, small arrays plan as large ones."""

    capability: int = 90
    shared_memory: int = 227 << 10
    sm_count: int = 3


HOPPER = Gpu()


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


@functools.cache
def _add_built_kernels():
    for path in (NATIVE.parents[1] / "generated").glob("*.ptx"):
        _library().add_listing(path.stem.encode(), path.read_bytes())


def simulated_target(name):
    """The target for XLA's CPU that runs the CUDA handler of target `name`."""
    _register_renamed()
    _add_built_kernels()
    return name.replace(_OURS, _SIMULATED)


def on_simulated_gpu(f, *args, kernels=(), gpu=HOPPER):
    """`f` for arguments like these. Reports can name source lines in the .cu files `kernels`."""
    _register_renamed()
    _add_built_kernels()
    for name in kernels:
        add_kernels(name)
    exported = jp.export(f, *args, platforms="cuda", arch="sm_90a")
    module = exported.mlir_module_serialized
    assert _OURS.encode() in module
    module = module.replace(_OURS.encode(), _SIMULATED.encode())
    call = jax.jit(
        dataclasses.replace(exported, platforms=("cpu",), mlir_module_serialized=module).call
    )

    def run(*args):
        _library().describe_gpu(*gpu)
        try:
            return jax.block_until_ready(call(*jax.device_put(args, jax.devices("cpu")[0])))
        finally:
            _library().describe_gpu(*HOPPER)

    return run
