"""A recording, as the way to run a call."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxplug._call.batching import Batching
from jaxplug._call.call import Call, Role
from jaxplug._call.way import CustomCall, Way
from jaxplug._core import gpus
from jaxplug._torch.link import LinkedPass
from jaxplug._torch.recording import TARGET, Recording, Use


@dataclasses.dataclass(frozen=True)
class Recorded:
    """The forward pass, and perhaps the backward one. Indices are those of their blocks."""

    passes: Sequence[tuple[LinkedPass, Recording]]
    constants: Mapping[int, np.ndarray]
    addresses: Mapping[int, int]  # from which constants were read
    seed: int


@dataclasses.dataclass(frozen=True)
class _Titled(Way):
    title: str

    platforms = ("cuda",)

    @property
    def name(self) -> str:
        return self.title

    def outline(self) -> Sequence[str | bytes]:
        return [self.title]


@dataclasses.dataclass(frozen=True)
class Replay(_Titled):
    """The call's buffers are the recording's, in order, so the last one is its scratch."""

    digest: str
    recording: Recording = dataclasses.field(compare=False, repr=False)

    kind = "PyTorch recording"

    def lower(self, call: Call, batching: Batching, for_export: bool) -> CustomCall:
        recording, named = self.recording, gpus.named_architectures.value or ()
        own = f"sm_{recording.capability}"
        if any(name.replace("compute", "sm").rstrip("af") != own for name in named):
            raise ValueError(
                f"{self.title} was recorded on an {own} GPU, and arch={list(named)} asks for "
                "another. Export it on each kind of GPU, without arch."
            )
        every_axis = (1 << batching.rank) - 1
        uses = [Use(Role.IN, batching.mask(i)) for i in range(len(call.operands))]
        homes = {index: home for home, index in enumerate(call.operands)}
        scratch = call.with_role(Role.SCRATCH)
        for index in [*call.results, *scratch]:
            uses.append(Use(call.role_of(index), every_axis, homes.get(index, 0)))
            homes[index] = len(uses) - 1
        ordered = [homes[index] for index in range(len(call.buffers))]
        encoded = recording.encode(uses, ordered, call.padding or 0, batching.rank)
        binaries = {f"binary{i}": binary for i, binary in enumerate(recording.binaries)}
        return CustomCall(
            TARGET,
            {"name": self.title, "recording": encoded, **binaries},
            scratch_bytes=recording.buffer_bytes[-1] if scratch else None,
            alignment=recording.alignment,
        )


@dataclasses.dataclass(frozen=True)
class Refused(_Titled):
    """Stands for a function that has no recording. Only a program for CUDA needs one."""

    message: str = dataclasses.field(repr=False)

    kind = "refused PyTorch function"

    def lower(self, call: Call, batching: Batching, for_export: bool) -> CustomCall:
        raise NotImplementedError(self.message)
