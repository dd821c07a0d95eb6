"""Runs the stages of a transform over many devices, on each device's shard."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxplug._ops.fft.exchanges import Exchange, Side, Stage
from jaxplug._ops.padding import resized

# Transforms some axes of a shard.
Transform = Callable[[jax.Array, Sequence[int]], jax.Array]

# A stage is cut into pieces, so that one can travel while another is transformed. A smaller piece
# would lose more to the start of its collective than it gains.
_MOST_PIECES = 4
_LEAST_PIECE_BYTES = 1 << 20


def to_spectrum(x: jax.Array, stages: Sequence[Stage], transform: Transform) -> jax.Array:
    for stage in stages:
        if stage.exchange is None:
            x = transform(x, stage.axes)
            continue
        # Each piece is some of this device's share of the source axis.
        axis, devices = stage.exchange.source.axis, stage.exchange.devices
        first, *others = jnp.array_split(x, _count_pieces(x, stage), axis)
        ready, received = transform(first, stage.axes), []
        for piece in others:
            arrived, ready = _together(_send(ready, stage.exchange), transform(piece, stage.axes))
            received.append(arrived)
        received.append(_send(ready, stage.exchange))
        x = jnp.concatenate([_unfold(piece, axis, devices) for piece in received], axis + 1)
        x = _trim(lax.collapse(x, axis, axis + 2), stage.exchange.source)
    return x


def to_signal(x: jax.Array, stages: Sequence[Stage], transform: Transform) -> jax.Array:
    """Undoes the stages, with a `transform` that undoes each one's."""
    for stage in reversed(stages):
        if stage.exchange is None:
            x = transform(x, stage.axes)
            continue
        back, side = stage.exchange.reversed(), stage.exchange.source
        shares = _unfold(_pad(x, side, back.devices), side.axis, back.devices)
        first, *others = (
            lax.collapse(piece, side.axis, side.axis + 2)
            for piece in jnp.array_split(shares, _count_pieces(x, stage), side.axis + 1)
        )
        arrived, done = _all_to_all(first, back), []
        for piece in others:
            arrived, piece = _together(arrived, piece)
            ready = transform(_trim(arrived, back.source), stage.axes)
            ready, arrived = _together(ready, _all_to_all(piece, back))
            done.append(ready)
        x = jnp.concatenate([*done, transform(_trim(arrived, back.source), stage.axes)], side.axis)
    return x


def _count_pieces(x: jax.Array, stage: Stage) -> int:
    if not stage.axes or stage.exchange is None:
        return 1
    by_size = x.size * x.dtype.itemsize // _LEAST_PIECE_BYTES
    return max(1, min(_MOST_PIECES, stage.exchange.source.share, by_size))


def _together(*values: jax.Array) -> tuple[jax.Array, ...]:
    """Starts or ends a step, in which one transfer runs beside one transform."""
    return lax.optimization_barrier(values)


def _send(x: jax.Array, exchange: Exchange) -> jax.Array:
    return _all_to_all(_pad(x, exchange.target, exchange.devices), exchange)


def _all_to_all(x: jax.Array, exchange: Exchange) -> jax.Array:
    return lax.all_to_all(x, exchange.names, exchange.target.axis, exchange.source.axis, tiled=True)


def _unfold(x: jax.Array, axis: int, devices: int) -> jax.Array:
    """Makes two axes of one: the devices, and the share of each."""
    return x.reshape(*x.shape[:axis], devices, x.shape[axis] // devices, *x.shape[axis + 1 :])


def _pad(x: jax.Array, side: Side, devices: int) -> jax.Array:
    return resized(x, side.axis, devices * side.share)


def _trim(x: jax.Array, side: Side) -> jax.Array:
    return resized(x, side.axis, side.joined)
