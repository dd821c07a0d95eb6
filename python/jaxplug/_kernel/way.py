"""One launch of a CUDA kernel, as the way to run a call."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxplug._call import binding, plan
from jaxplug._call.batching import Batching
from jaxplug._call.call import Call
from jaxplug._call.invoke import errors_of
from jaxplug._call.plan import Launch
from jaxplug._call.roles import Resident
from jaxplug._call.way import CodeWay, CustomCall, Way
from jaxplug._code import variables
from jaxplug._code.c_types import TENSOR_MAP_BYTES, CType
from jaxplug._code.code import Code
from jaxplug._code.reflection import Reflection
from jaxplug._core import gpus
from jaxplug._core.dims import Dim
from jaxplug._kernel import hazards, limits, traced_scalars
from jaxplug._kernel.bind import bind
from jaxplug._kernel.launch import describe_launch, with_bounded_grid
from jaxplug._kernel.simulate import SimulatedLaunch

_PLAIN = frozenset({int, bool, str, type(None)})
_MOST_REMEMBERED = 1024


@dataclasses.dataclass(frozen=True)
class KernelLaunch(CodeWay):
    code: Code
    launch: Launch

    kind = "CUDA kernel"
    platforms = ("cuda",)

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.code, self.launch))

    def lower(self, call: Call, batching: Batching, for_export: bool) -> CustomCall:
        build = self.code.build(gpus.named_architectures.value, gpus.architectures(for_export))
        entry, bound = bind(call, self.launch, batching, self.code, build)
        with errors_of(self.name):
            if for_export:
                limits.check_architectures(bound.launch, build)
            if not hazards.may_start_early(bound, entry):
                launch = dataclasses.replace(bound.launch, dependent_launch=False)
                bound = dataclasses.replace(bound, launch=launch)
            bound, adapted = traced_scalars.adapt(bound, build, batching)
            written = plan.write(bound, batching)
        hazards.warn_of_faults(bound, entry)
        use, names = self.code.variables_used(build, entry), frozenset(dict(bound.constants))
        self.code.check_variables(
            build, variables.Launch(self.name, adapted.digest, names, use, adapted is not build)
        )
        recordable = hazards.may_be_recorded(bound, entry)
        return CustomCall(
            "jaxplug_launch_v1" if recordable else "jaxplug_launch_direct_v1",
            {"name": self.name, "plan": written.encoded, "binary": adapted.binary},
            written.variables,
            written.scratch_bytes,
        )

    def outline(self) -> Sequence[str | bytes]:
        launch = self.launch
        grid = ["resident"] if isinstance(launch.grid, Resident) else launch.grid
        sizes = grid, launch.block, launch.cluster, [launch.shared_memory]
        return [*self.code.authored(), self.name, *(" ".join(map(str, row)) for row in sizes)]

    def why_no_traced_scalar(self) -> str | None:
        return None if self.code.has_ptx else "A cubin cannot be adapted; source and PTX can."

    def slot_types(self, call: Call) -> Mapping[int, CType]:
        build = self.code.build(gpus.named_architectures.value, gpus.architectures())
        # An adapted binary would have variables of its own.
        if len(build.all_listings()) < len(build.images) or any(
            self.code.variables_used(build, entry).named for entry in build.entries
        ):
            return {}
        # Each thread may have to copy the parameter, which a tensor map does not allow.
        return binding.slot_types(call, Reflection(self.code, build), TENSOR_MAP_BYTES)

    def simulated(self) -> Way | None:
        code = self.code.as_ptx
        return None if code is None else SimulatedLaunch(code, self.launch)

    def with_counted_blocks(self) -> tuple[Way, Dim]:
        launch, blocks = with_bounded_grid(self.launch)
        return dataclasses.replace(self, launch=launch), blocks


_remembered: dict[tuple[Any, ...], KernelLaunch] = {}


def launch_of(code: Code, *keywords: Any) -> KernelLaunch:
    """From the keywords of `describe_launch`. Plain ones are checked once, for eager calls."""
    is_plain = _PLAIN.issuperset(map(type, keywords)) or all(map(_is_plain, keywords))
    key = id(code), keywords  # the entry keeps the code, and so its id, alive
    if is_plain and (way := _remembered.get(key)):
        return way
    with errors_of(code.name):
        way = KernelLaunch(code, describe_launch(*keywords))
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    return _remembered.setdefault(key, way) if is_plain else way


def _is_plain(value: Any) -> bool:
    return _PLAIN.issuperset(map(type, value if type(value) is tuple else (value,)))
