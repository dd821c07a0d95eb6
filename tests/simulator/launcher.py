"""Runs users' kernels on CPU devices through the CUDA lowering, handler and launcher.

`jp.simulate` has a launcher of its own. Here only the driver is replaced, so that tests can check
the GPU's path with no GPU, and on several devices.
"""

import contextlib
import functools

import jax
import pytest

from jaxplug._code.binary import Image
from jaxplug._code.code import Build
from jaxplug._code.source import Source
from jaxplug._kernel.way import KernelLaunch
from tests.simulator import gpu

_real_build = Source.build


@functools.cache
def register_on_the_cpu():
    gpu.add_kernels("upload")
    for target in ("jaxplug_launch_v1", "jaxplug_launch_direct_v1", "jaxplug_replay_v1"):
        jax.ffi.register_ffi_target(target, gpu.handler(target))


@functools.cache
def _as_ptx(source):
    build = _real_build(source, ("sm_90a",), None)
    (listing,) = build.all_listings().values()
    return Build((Image("compute_90a", listing.ptx.encode()),), build.entries)


@contextlib.contextmanager
def kernels_on_the_cpu():
    register_on_the_cpu()
    with pytest.MonkeyPatch.context() as patch, jax.default_device(jax.devices("cpu")[0]):
        patch.setattr(Source, "build", lambda source, *_: _as_ptx(source))
        patch.setattr(KernelLaunch, "platforms", ("cpu", "cuda"))
        jax.clear_caches()
        try:
            yield
        finally:
            jax.clear_caches()
