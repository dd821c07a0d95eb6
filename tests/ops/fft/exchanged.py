"""Checks `jp.parallel`'s transforms against NumPy. As a script, one of two processes."""

import functools
import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding

import jaxplug as jp
from tests import processes
from tests.ops.fft.signals import assert_close, input_dtype, signal, widen


def sharding_of(mesh_shape, spec, axis_type=AxisType.Auto):
    """On a mesh of CPU devices whose axes are "a", "b" and "c"."""
    names, devices = tuple("abc"[: len(mesh_shape)]), jax.devices("cpu")[: np.prod(mesh_shape)]
    mesh = jax.make_mesh(mesh_shape, names, (axis_type,) * len(names), devices=devices)
    return NamedSharding(mesh, spec)


def collectives(text):
    kinds = "all-to-all|all-gather|all-reduce|collective-permute"
    return re.findall(rf" ({kinds})(?:-start)?\(", text)


def assert_shards_close(actual, expected):
    """Compares the shards that this process holds, each to the scale of the whole."""
    assert actual.shape == expected.shape
    mixed = np.array(expected, actual.dtype)
    for shard in actual.addressable_shards:
        mixed[shard.index] = shard.data
    assert_close(mixed, expected)


def check_round_trip(name, shape, sharding, s=None, axes=None, norm=None):
    """There and back, with no other collective. Returns the spectrum and the count of exchanges."""
    x = signal(shape, input_dtype(name))
    axes = range(len(shape)) if axes is None else axes
    lengths = [shape[axis] for axis in axes]
    there, back = (
        functools.partial(getattr(jp.parallel, prefix + name), sharding=sharding, axes=axes)
        for prefix in ("", "i")
    )

    def both(x):
        spectrum = there(x, s=s, norm=norm)
        return spectrum, back(spectrum, s=lengths, norm=norm)

    sharded = jax.make_array_from_callback(shape, sharding, x.__getitem__)
    compiled = jax.jit(both).lower(sharded).compile()
    spectrum, again = compiled(sharded)
    expected = getattr(np.fft, name)(widen(x), s, axes, norm)
    assert_shards_close(spectrum, expected)
    assert_shards_close(again, getattr(np.fft, "i" + name)(expected, lengths, axes, norm))
    assert again.sharding.is_equivalent_to(sharding, len(shape))
    assert np.prod(spectrum.sharding.shard_shape(spectrum.shape)) * np.prod(shape) == (
        np.prod(sharding.shard_shape(shape)) * spectrum.size
    ), "each device holds the same part of the spectrum as of the signal"
    found = collectives(compiled.as_text())
    assert set(found) <= {"all-to-all"}
    return spectrum, len(found)


def check_gradient(shape, sharding):
    """By Parseval's theorem, the spectrum's energy has twice the signal as its gradient."""
    x = signal(shape, np.float32)
    energy = jax.grad(lambda x: (abs(jp.parallel.fftn(x, sharding, norm="ortho")) ** 2).sum())
    gradient = jax.jit(energy)(jax.make_array_from_callback(shape, sharding, x.__getitem__))
    assert_shards_close(gradient, 2 * x)


if __name__ == "__main__":
    processes.join(*sys.argv[1:])
    for layout in (sharding_of((4,), jax.P("a")), sharding_of((2, 2), jax.P("a", "b"))):
        check_round_trip("rfftn", (12, 8, 8), layout)
        print(layout.spec, "agrees on", jax.device_count(), "devices")
    check_gradient((4, 8, 6), layout)
