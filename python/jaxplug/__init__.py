"""Any CUDA kernel as a JAX primitive, and fast operations on the same runtime."""

import jaxplug_plugin
from jaxplug import _moved, fft, parallel
from jaxplug._call.roles import (
    BatchStride,
    InOut,
    Out,
    Resident,
    Scratch,
    Stream,
    Struct,
    TensorMap,
    View,
)
from jaxplug._core.dims import cdiv
from jaxplug._core.errors import ArgumentError, CompileError
from jaxplug._core.gpus import sm_count
from jaxplug._function.function import Function
from jaxplug._kernel.kernel import Kernel
from jaxplug._kernel.simulate import simulate
from jaxplug._kernel.triton_function import TritonFunction as _TritonFunction
from jaxplug._ops.convolve import fftconvolve
from jaxplug._ops.matmul import Scaled, matmul, quantize, ragged_dot
from jaxplug._ops.moe import moe
from jaxplug._ops.recurrence import linear_recurrence
from jaxplug._ops.stft import istft, stft
from jaxplug._tools.autotune import Autotuned, Trial, Tuning, autotune
from jaxplug._tools.autotune.decorated import fastest as _fastest
from jaxplug._tools.check import CheckedKernel, CheckError, CheckReport, Fault, check
from jaxplug._tools.explain import ExplainedCall, Explanations, explain
from jaxplug._tools.export import export, export_checks
from jaxplug._tools.profile import KernelProfile, Profile, profile
from jaxplug._tools.trust import trust
from jaxplug._torch import from_torch

__all__ = [
    "ArgumentError",
    "Autotuned",
    "BatchStride",
    "CheckError",
    "CheckReport",
    "CheckedKernel",
    "CompileError",
    "ExplainedCall",
    "Explanations",
    "Fault",
    "Function",
    "InOut",
    "Kernel",
    "KernelProfile",
    "Out",
    "Profile",
    "Resident",
    "Scaled",
    "Scratch",
    "Stream",
    "Struct",
    "TensorMap",
    "Trial",
    "Tuning",
    "View",
    "autotune",
    "cdiv",
    "check",
    "explain",
    "export",
    "export_checks",
    "fft",
    "fftconvolve",
    "from_torch",
    "istft",
    "linear_recurrence",
    "matmul",
    "moe",
    "parallel",
    "profile",
    "quantize",
    "ragged_dot",
    "simulate",
    "sm_count",
    "stft",
    "trust",
]

__version__ = "0.2.0"

_moved.install()
_TritonFunction.tuner = _fastest

# JAX has done this already if it has started and the wheel's entry point is installed.
jaxplug_plugin.initialize()
