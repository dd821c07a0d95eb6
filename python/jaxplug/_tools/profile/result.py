"""What `profile` returns, and how it is worked out from the recorded activities."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxplug._tools.table import Table, Tabular, format_time

_NANOSECOND = 1e-9
_MAX_NAME_LENGTH = 72


class Resources(NamedTuple):
    grid: tuple[int, ...]
    block: tuple[int, ...]
    registers: int
    spills: int | None
    shared_memory: int


class Activity(NamedTuple):
    """One kernel, copy or memset, with its times in nanoseconds."""

    name: str
    device: int
    start: int
    end: int
    resources: Resources | None = None


@dataclasses.dataclass(frozen=True)
class KernelProfile:
    """The launches of one kernel with one grid and block. Times are in seconds.

    Attributes:
        name: the kernel's name.
        count: its launches in one call, on all devices together.
        time: the median time of a launch.
        minimum: the shortest.
        spread: the interquartile range.
        grid: blocks along x, y and z. This and the rest are None for copies and on the CPU.
        block: threads along x, y and z.
        registers: registers per thread.
        spills: bytes of local memory per thread, which holds spilled registers and stack arrays.
            It may be None for a kernel that is not launched by jaxplug.
        shared_memory: bytes per block, static and dynamic together.

    Example:
        >>> (kernel,) = jp.profile(jax.jit(jnp.sin), jnp.ones(1024), repeats=5).kernels
        >>> kernel.count, kernel.minimum <= kernel.time
        (1, True)
    """

    name: str
    count: int
    time: float
    minimum: float
    spread: float
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    registers: int | None = None
    spills: int | None = None
    shared_memory: int | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class Profile(Tabular):
    """Where the time of one call goes. Times are in seconds.

    Attributes:
        device: the kind of device that ran the calls.
        repeats: how many calls were timed.
        time: the median time for which a call keeps the device busy (the busiest, of several).
        minimum: the shortest such time.
        spread: its interquartile range.
        span: the median time from the start of the first kernel to the end of the last.
        kernels: a `KernelProfile` for each kernel, in the order of their first launches.
        gb_per_s: `bytes` over `time`, if it was given.
        tflop_per_s: `flops` over `time`, if it was given.
        devices: for each GPU that worked, by CUDA's number for it, the median time for which a call
            keeps it busy. On the CPU it has one entry.

    Example:
        >>> profile = jp.profile(jax.jit(jnp.sin), jnp.ones(1024), repeats=5)
        >>> 0 < profile.minimum <= profile.time <= profile.span
        True
    """

    device: str
    repeats: int
    time: float
    minimum: float
    spread: float
    span: float
    kernels: tuple[KernelProfile, ...]
    gb_per_s: float | None = None
    tflop_per_s: float | None = None
    devices: Mapping[int, float] = dataclasses.field(default_factory=dict, hash=False)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({"devices": {}} | state)  # an earlier release's pickle has none

    def _table(self) -> Table:
        title = f"{format_time(self.time)} a call on {self.device} (median of {self.repeats})"
        if self.span > 1.01 * self.time:
            title += f", {format_time(self.span)} with the gaps"
        if self.gb_per_s is not None:
            title += f", {self.gb_per_s:.4g} GB/s"
        if self.tflop_per_s is not None:
            title += f", {self.tflop_per_s:.4g} TFLOP/s"
        if len(self.devices) > 1:
            times = (f"GPU {index} {format_time(time)}" for index, time in self.devices.items())
            title += "\n" + ", ".join(times)
        numeric = "count", "median", "min", "spread", "grid", "block", "regs", "spills", "shared"
        rows = [_row(kernel) for kernel in self.kernels]
        return Table(title, ("kernel", *numeric), rows, numeric).without_empty_columns()


def summarize(
    device: str, calls: Sequence[Sequence[Activity]], bytes: float | None, flops: float | None
) -> Profile:
    """The profile of a function, given the activities of each of its calls."""
    launches = collections.defaultdict(list)
    busy, spans = [], []
    indices = sorted({activity.device for activities in calls for activity in activities})
    by_device: dict[int, list[int]] = {index: [] for index in indices}
    for activities in calls:
        timelines = collections.defaultdict(list)
        for activity in sorted(activities, key=lambda a: a.start):
            launches[activity.name, activity.resources].append(activity.end - activity.start)
            timelines[activity.device].append(activity)
        for index, times in by_device.items():
            times.append(_busy_time(timelines.get(index, ())))
        busy.append(max((times[-1] for times in by_device.values()), default=0))
        spans.append(max(map(_span, timelines.values()), default=0))

    kernels = tuple(
        KernelProfile(
            name, max(1, round(len(times) / len(calls))), *_statistics(times), *(resources or ())
        )
        for (name, resources), times in launches.items()
    )
    time, minimum, spread = _statistics(busy)
    return Profile(
        device,
        len(calls),
        time,
        minimum,
        spread,
        span=_statistics(spans)[0],
        kernels=kernels,
        gb_per_s=bytes / time / 1e9 if bytes is not None and time else None,
        tflop_per_s=flops / time / 1e12 if flops is not None and time else None,
        devices={index: _statistics(times)[0] for index, times in by_device.items()},
    )


def _busy_time(timeline: Sequence[Activity]) -> int:
    """Kernels overlap on separate streams and in dependent launches; that time counts once."""
    total = covered = 0
    for activity in timeline:
        total += max(0, activity.end - max(activity.start, covered))
        covered = max(covered, activity.end)
    return total


def _span(timeline: Sequence[Activity]) -> int:
    return max(activity.end for activity in timeline) - timeline[0].start


def _statistics(nanoseconds: Sequence[int]) -> tuple[float, float, float]:
    minimum, low, median, high = np.percentile(nanoseconds, (0, 25, 50, 75)) * _NANOSECOND
    return float(median), float(minimum), float(high - low)


def _row(kernel: KernelProfile) -> list[str]:
    name = kernel.name
    return [
        name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…",
        str(kernel.count),
        *map(format_time, (kernel.time, kernel.minimum, kernel.spread)),
        *map(_format_extent, (kernel.grid, kernel.block)),
        "" if kernel.registers is None else str(kernel.registers),
        *("" if size is None else f"{size} B" for size in (kernel.spills, kernel.shared_memory)),
    ]


def _format_extent(extent: tuple[int, ...] | None) -> str:
    return "x".join(map(str, extent or ())).removesuffix("x1").removesuffix("x1")
