"""Calls a function repeatedly and times it."""

import numbers
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxplug._tools import tracing
from jaxplug._tools.profile import graphs
from jaxplug._tools.profile.recorder import Recorder
from jaxplug._tools.profile.result import Activity, Profile, summarize

# Without `repeats`, calls go on for this long, within these bounds.
_BUDGET_SECONDS = 0.1
_MIN_REPEATS, _MAX_REPEATS = 5, 100

# Several times the last cache level of any current GPU and of most CPUs.
_FLUSH_BYTES = 512 << 20


def profile(
    f: Callable[..., Any],
    *args: Any,
    bytes: float | None = None,
    flops: float | None = None,
    flush_l2: bool = False,
    repeats: int | None = None,
    spills: bool = True,
) -> Profile:
    """Measures the device time of `f(*args)`, kernel by kernel.

    `f` is called as it is, once to warm up and then repeatedly, so pass a jitted function to time
    the compiled program. Arguments that it donates stay valid. On a GPU all kernels count, whoever
    launches them; on the CPU each call is timed as a whole.

    Args:
        f: the function to time.
        *args: its arguments.
        bytes: the bytes that one call reads and writes, to report GB/s.
        flops: the floating-point operations of one call, to report TFLOP/s.
        flush_l2: whether to evict the arguments from each device's cache before each call.
        repeats: how many calls to time. By default 5 to 100, as many as fit in 0.1 s.
        spills: whether to look up each kernel's spills, which takes one more call.

    Returns:
        A value that prints as a table. Its `time` is the median in seconds, `kernels` has the
        figures of each kernel, and `devices` the time of each GPU.

    Example:
        >>> x = jnp.ones(1024)
        >>> profile = jp.profile(jax.jit(jnp.sin), x, bytes=2 * x.nbytes, repeats=5)
        >>> profile.repeats, profile.gb_per_s > 0
        (5, True)
    """
    tracing.require_function("profile", f)
    tracing.require_concrete("profile", args)
    _check_options(bytes, flops, repeats)
    workload = Workload(f, args, flush_l2)
    if tracing.platform_of(workload.device) == "cuda":
        calls = workload.time_on_gpu(repeats, find_spills=spills)
    else:
        calls = workload.time_on_host(repeats)
    return summarize(workload.device.device_kind, calls, bytes, flops)


class Workload:
    """A function that has been warmed up on its arguments."""

    def __init__(self, f: Callable[..., Any], args: Sequence[Any], flush_l2: bool = False) -> None:
        self._f = f
        self._leaves, self._tree = jax.tree.flatten(tuple(args))
        # Only a call shows which arguments `f` donates, so the first one gets copies of them all.
        self._copied = {i for i, x in enumerate(self._leaves) if isinstance(x, jax.Array)}
        copies = self._fresh_leaves()
        result = jax.block_until_ready(f(*jax.tree.unflatten(self._tree, copies)))
        self._copied = {i for i in self._copied if copies[i].is_deleted()}
        results = jax.tree.leaves(result)
        self._returns_jax_arrays = bool(results) and all(isinstance(x, jax.Array) for x in results)
        self._devices = tracing.devices_of((result, args))
        self.device = self._devices[0]
        # The CPU's devices share one cache.
        flushed = self._devices if self.device.platform == "gpu" else [self.device]
        self._fillers = [_filler(device) for device in flushed] if flush_l2 else []

    def time_on_gpu(self, repeats: int | None, find_spills: bool = False) -> list[list[Activity]]:
        recorder = Recorder()

        def timed(args: Sequence[Any]) -> list[Activity]:
            if self._copied or self._fillers:
                recorder.take()
            jax.block_until_ready(self._f(*args))
            # Only for another framework's work: it would break another thread's graph capture.
            if not self._returns_jax_arrays:
                recorder.synchronize()
            return recorder.take()

        with recorder.recording():
            try:
                if find_spills:
                    # A graph that is replayed would hide its launches.
                    graphs.discard_graphs(self.device)
                    with recorder.finding_spills():
                        timed(self._prepare())
                # This call pays for recording the graphs, and for CUPTI's changes to them.
                timed(self._prepare())
                return self._repeat(timed, repeats)
            finally:
                # A graph that CUPTI has changed crashes once any profiler has shut CUPTI down.
                graphs.discard_graphs(self.device)

    def time_on_host(self, repeats: int | None) -> list[list[Activity]]:
        name = getattr(self._f, "__name__", "call")

        def timed(args: Sequence[Any]) -> list[Activity]:
            start = time.perf_counter_ns()
            result = self._f(*args)
            # The result outlives the timing, because freeing it is no part of the call.
            jax.block_until_ready(result)
            return [Activity(name, 0, start, time.perf_counter_ns())]

        return self._repeat(timed, repeats)

    def _repeat(
        self, timed: Callable[[Sequence[Any]], list[Activity]], repeats: int | None
    ) -> list[list[Activity]]:
        calls = [timed(self._prepare()) for _ in range(repeats or 0)]
        deadline = time.perf_counter() + _BUDGET_SECONDS
        while repeats is None and len(calls) < _MAX_REPEATS:
            calls.append(timed(self._prepare()))
            if len(calls) >= _MIN_REPEATS and time.perf_counter() > deadline:
                break
        return calls

    def _prepare(self) -> Sequence[Any]:
        args: Sequence[Any] = jax.tree.unflatten(self._tree, self._fresh_leaves())
        if self._fillers:
            with jax.set_mesh(None):
                jax.block_until_ready([_read_all(filler) for filler in self._fillers])
        return args

    def _fresh_leaves(self) -> list[Any]:
        leaves = list(self._leaves)
        for i in self._copied:
            leaves[i] = jax.device_put(leaves[i], may_alias=False).block_until_ready()
        return leaves


def _check_options(bytes: object, flops: object, repeats: object) -> None:
    for name, amount in (("bytes", bytes), ("flops", flops)):
        if amount is not None and not (isinstance(amount, numbers.Real) and float(amount) >= 0):
            raise ValueError(f"{name} must be a number that is not negative, got {amount!r}")
    if repeats is not None and not (isinstance(repeats, numbers.Integral) and int(repeats) > 0):
        raise ValueError(f"repeats must be a positive integer or None, got {repeats!r}")


def _filler(device: Any) -> jax.Array:
    with jax.set_mesh(None):
        return jnp.ones(_FLUSH_BYTES // 4, jnp.int32, device=device)


# Reading leaves the cache full of clean lines, whereas dirty ones would slow the call that follows.
_read_all = jax.jit(jnp.max)
