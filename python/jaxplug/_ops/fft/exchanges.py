"""Plans a transform over many devices: which axes each stage transforms, and what it then sends.

A device can transform only an axis that it holds whole. An all-to-all moves mesh axes from one
array axis to another, and so makes the first whole. The plan is the shortest sequence of such
exchanges, found by a breadth-first search, that leaves the spectrum evenly sharded.
"""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxplug._core.dims import cdiv, with_length

Names = tuple[Hashable, ...]
# For each axis of an array, the mesh axes that cut it, major to minor.
Layout = tuple[Names, ...]


class Side(NamedTuple):
    """An array axis that takes part in an exchange, with its lengths on one device.

    Attributes:
        joined: its length while the exchange's mesh axes do not cut it.
        share: its length while they do. The shares may add up to more, and the rest is padding.
    """

    axis: int
    joined: int
    share: int


class Exchange(NamedTuple):
    """Moves the mesh axes `names`, of `devices` in all, from `source` to `target`."""

    names: Names
    devices: int
    source: Side
    target: Side

    def reversed(self) -> "Exchange":
        return self._replace(source=self.target, target=self.source)


class Stage(NamedTuple):
    """Transforms `axes`, and then makes the exchange. The last stage has none."""

    axes: tuple[int, ...]
    exchange: Exchange | None


class Plan(NamedTuple):
    """The way from a signal to its spectrum. An inverse transform goes through it backwards."""

    stages: tuple[Stage, ...]
    spectrum: Layout


class _State(NamedTuple):
    layout: Layout
    shape: tuple[int, ...]  # On one device, with padding.
    pending: frozenset[int]


@dataclasses.dataclass(frozen=True)
class Planner:
    """One transform's sizes.

    Attributes:
        signal, spectrum: the shapes, before the mesh axes that move have cut them.
        real_axis: the axis, if any, that must be transformed before the others.
        sizes: of the mesh axes.
    """

    signal: tuple[int, ...]
    spectrum: tuple[int, ...]
    axes: Sequence[int]
    real_axis: int | None
    sizes: Mapping[Hashable, int]

    def plan(self, layout: Layout, goal: Layout | None = None) -> Plan | None:
        """From the signal's `layout` to the spectrum's, which is `goal` if that is given."""
        if math.prod(self.spectrum) % math.prod(map(self._count, layout)):
            return None
        # The other axes come second, so that a batch's size does not change the layout.
        others = [axis for axis in range(len(layout)) if axis not in self.axes]
        plan = self._search(layout, goal, sorted(self.axes))
        if plan is None and others:
            return self._search(layout, goal, sorted(self.axes) + others)
        return plan

    def _search(self, layout: Layout, goal: Layout | None, targets: list[int]) -> Plan | None:
        shape = tuple(n // self._count(names) for n, names in zip(self.signal, layout, strict=True))
        # For each state, the numbers that a device has sent and the stages that led there.
        frontier: dict[_State, tuple[int, tuple[Stage, ...]]] = {
            _State(layout, shape, frozenset(self.axes)): (0, ())
        }
        seen = set(frontier)
        for _ in range(len(self.axes) + 3):
            following: dict[_State, tuple[int, tuple[Stage, ...]]] = {}
            for start, (sent, stages) in sorted(frontier.items(), key=lambda item: item[1][0]):
                axes, state = self._transform(start)
                if self._is_finished(state) and goal in (None, state.layout):
                    return Plan((*stages, Stage(axes, None)), state.layout)
                for exchange, after in self._exchanges(state, targets):
                    whole = math.prod(after.shape)
                    total = sent + whole - whole // exchange.devices
                    if after not in seen or total < following.get(after, (0,))[0]:
                        seen.add(after)
                        following[after] = total, (*stages, Stage(axes, exchange))
            frontier = following
        return None

    def _transform(self, state: _State) -> tuple[tuple[int, ...], _State]:
        """Transforms all that it can."""
        whole = [axis for axis in self.axes if axis in state.pending and not state.layout[axis]]
        if self.real_axis in state.pending and self.real_axis not in whole:
            return (), state
        shape = tuple(self.spectrum[a] if a in whole else n for a, n in enumerate(state.shape))
        return tuple(whole), _State(state.layout, shape, state.pending - set(whole))

    def _is_finished(self, state: _State) -> bool:
        shards = zip(state.shape, state.layout, strict=True)
        unpadded = tuple(n * self._count(names) for n, names in shards) == self.spectrum
        return unpadded and not state.pending

    def _exchanges(self, state: _State, targets: list[int]) -> Iterator[tuple[Exchange, _State]]:
        layout, shape, pending = state
        for source in reversed(range(len(layout))):
            # Only the minor mesh axes of an axis can leave it.
            for kept in range(len(layout[source])):
                names = layout[source][kept:]
                devices = self._count(names)
                length = (self.signal if source in pending else self.spectrum)[source]
                joined = Side(source, shape[source] * devices if kept else length, shape[source])
                for target in targets:
                    # Padding a share would leave gaps inside its axis.
                    if target == source or (layout[target] and shape[target] % devices):
                        continue
                    cut = Side(target, shape[target], cdiv(shape[target], devices))
                    moved = list(layout)
                    moved[source], moved[target] = layout[source][:kept], layout[target] + names
                    after = with_length(
                        with_length(shape, source, joined.joined), target, cut.share
                    )
                    yield (
                        Exchange(names, devices, joined, cut),
                        _State(tuple(moved), after, pending),
                    )

    def _count(self, names: Names) -> int:
        return math.prod(self.sizes[name] for name in names)
