"""The transforms of `jaxplug.parallel`, whose transformed axes are spread over devices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jax.typing import ArrayLike

from jaxplug._core.dims import is_static
from jaxplug._ops.fft import api, stages
from jaxplug._ops.fft.dtypes import working_dtype
from jaxplug._ops.fft.exchanges import Layout, Plan, Planner
from jaxplug._ops.fft.primitives import Kind, in_turn
from jaxplug._ops.fft.sharded import shard_count
from jaxplug._ops.staging import staged

Sizes = Sequence[int] | None


def fftn(
    x: ArrayLike,
    sharding: Sharding | PartitionSpec,
    *,
    s: Sizes = None,
    axes: Sizes = None,
    norm: str | None = None,
) -> jax.Array:
    """`jaxplug.fft.fftn` of a whole array whose transformed axes are spread over devices.

    Args:
        x: the signal, real or complex. Call this outside `jax.shard_map`.
        sharding: the signal's, as a `NamedSharding`, or a `PartitionSpec` of the current mesh.
        s, axes, norm: as for `jaxplug.fft.fftn`.

    Returns:
        The complex spectrum in NumPy's order of axes, sharded as the last exchange left it.

    Example:
        >>> slabs = jax.NamedSharding(jax.make_mesh((1,), ("x",)), jax.P("x"))
        >>> abs(jp.parallel.fftn(jnp.ones((2, 2)), slabs)).tolist()
        [[4.0, 0.0], [0.0, 0.0]]
    """
    return _transform("fftn", x, sharding, s, axes, norm, Kind.COMPLEX, backward=False)


def ifftn(
    x: ArrayLike,
    sharding: Sharding | PartitionSpec,
    *,
    s: Sizes = None,
    axes: Sizes = None,
    norm: str | None = None,
) -> jax.Array:
    """The inverse of `fftn`.

    Args:
        x: the spectrum, at best sharded as `fftn` leaves it.
        sharding: the signal's, which is the result's.
        s, axes, norm: as for `jaxplug.fft.ifftn`.

    Returns:
        The complex signal.

    Example:
        >>> slabs = jax.NamedSharding(jax.make_mesh((1,), ("x",)), jax.P("x"))
        >>> abs(jp.parallel.ifftn(jnp.ones((2, 2)), slabs)).tolist()
        [[1.0, 0.0], [0.0, 0.0]]
    """
    return _transform("ifftn", x, sharding, s, axes, norm, Kind.COMPLEX, backward=True)


def rfftn(
    x: ArrayLike,
    sharding: Sharding | PartitionSpec,
    *,
    s: Sizes = None,
    axes: Sizes = None,
    norm: str | None = None,
) -> jax.Array:
    """`fftn` of a real signal, without the mirrored half.

    Args:
        x: the real signal.
        sharding: the signal's. It is fastest to leave the last of `axes` whole.
        s, axes, norm: as for `jaxplug.fft.rfftn`.

    Returns:
        The complex spectrum, with `s[-1] // 2 + 1` bins along the last of `axes`.

    Example:
        >>> slabs = jax.NamedSharding(jax.make_mesh((1,), ("x",)), jax.P("x"))
        >>> jp.parallel.rfftn(jnp.ones((12, 8, 10)), slabs).shape
        (12, 8, 6)
    """
    return _transform("rfftn", x, sharding, s, axes, norm, Kind.FROM_REAL, backward=False)


def irfftn(
    x: ArrayLike,
    sharding: Sharding | PartitionSpec,
    *,
    s: Sizes = None,
    axes: Sizes = None,
    norm: str | None = None,
) -> jax.Array:
    """The inverse of `rfftn`.

    Args:
        x: the spectrum, at best sharded as `rfftn` leaves it.
        sharding: the signal's, which is the result's.
        s, axes, norm: as for `jaxplug.fft.irfftn`.

    Returns:
        The real signal.

    Example:
        >>> slabs = jax.NamedSharding(jax.make_mesh((1,), ("x",)), jax.P("x"))
        >>> jp.parallel.irfftn(jnp.ones((12, 8, 6)), slabs).shape
        (12, 8, 10)
    """
    return _transform("irfftn", x, sharding, s, axes, norm, Kind.TO_REAL, backward=True)


class _Job(NamedTuple):
    """All that is static in a call."""

    source: NamedSharding
    target: NamedSharding
    plan: Plan
    steps: api.Steps
    kind: Kind
    backward: bool
    scale: str


def _transform(
    name: str,
    a: ArrayLike,
    sharding: Any,
    s: Sizes,
    axes: Sizes,
    norm: str | None,
    kind: Kind,
    *,
    backward: bool,
) -> jax.Array:
    function = f"parallel.{name}"
    x = api.as_input(function, "x", a, kind)
    steps = api.as_steps(function, x, s, axes, kind)
    scale = api.as_scale(function, norm, backward)
    is_plain = isinstance(sharding, Sharding) and not isinstance(sharding, NamedSharding)
    if is_plain and sharding.num_devices == 1:
        return api.chain(function, jax.device_put(x, sharding), steps, kind, backward, scale)
    signal = _as_sharding(function, sharding, x.ndim)
    result_shape = _result_shape(function, x.shape, steps, kind)
    shapes = (result_shape, x.shape) if backward else (x.shape, result_shape)
    transformed = [axis for axis, _ in steps]
    found = _known_layout(x, signal) if backward else None
    plan, spectrum = _plan(function, signal, *shapes, transformed, kind, found)
    source, target = (spectrum, signal) if backward else (signal, spectrum)
    if not isinstance(x, jax.core.Tracer) and isinstance(source.mesh, jax.sharding.Mesh):
        x = jax.device_put(x, source)
    return _run(function, x, _Job(source, target, plan, steps, kind, backward, scale))


def _as_sharding(function: str, sharding: Any, rank: int) -> NamedSharding:
    """With an entry for each axis."""
    current = jax.sharding.get_abstract_mesh()
    if isinstance(sharding, NamedSharding):
        mesh, spec = current if current.manual_axes else sharding.mesh, sharding.spec
    elif isinstance(sharding, PartitionSpec) and not current.empty:
        mesh, spec = current, sharding
    else:
        raise TypeError(
            f"{function}: sharding must be a jax.NamedSharding, or a PartitionSpec under "
            f"jax.set_mesh, not {sharding!r}"
        )
    if len(spec) > rank or any(entry is PartitionSpec.UNCONSTRAINED for entry in spec):
        raise ValueError(
            f"{function}: sharding is {spec}; give mesh axes or None for at most x's {rank} axes"
        )
    for names in _layout(spec, rank):
        for name in names:
            if name not in mesh.axis_names or name in mesh.manual_axes:
                raise ValueError(
                    f"{function}: sharding names {name!r}, which is not in the mesh or is mapped "
                    "by an enclosing jax.shard_map. Call this function on the whole array."
                )
    return NamedSharding(mesh, PartitionSpec(*spec, *[None] * (rank - len(spec))))


def _result_shape(
    function: str, shape: Sequence[int], steps: api.Steps, kind: Kind
) -> tuple[int, ...]:
    lengths = dict(steps)
    if len(lengths) < len(steps):
        raise ValueError(f"{function}: axes names an axis twice; list each once")
    if not is_static(tuple(shape), tuple(lengths.values())):
        raise ValueError(f"{function}: x and s must have fixed sizes, and x has shape {shape}")
    if steps and kind is Kind.FROM_REAL:
        lengths[steps[-1][0]] = steps[-1][1] // 2 + 1
    return tuple(lengths.get(axis, size) for axis, size in enumerate(shape))


def _layout(spec: PartitionSpec, rank: int) -> Layout:
    entries = [*spec, *[None] * (rank - len(spec))]
    return tuple(e if isinstance(e, tuple) else () if e is None else (e,) for e in entries)


def _known_layout(x: jax.Array, signal: NamedSharding) -> Layout | None:
    """Where a spectrum lies now. A tracer on an automatic mesh seems to lie everywhere."""
    sharding = jax.typeof(x).sharding if isinstance(x, jax.core.Tracer) else x.sharding
    if isinstance(sharding, NamedSharding) and sharding.mesh.shape == signal.mesh.shape:
        return _layout(sharding.spec, x.ndim)
    return None


def _plan(
    function: str,
    signal: NamedSharding,
    signal_shape: tuple[int, ...],
    spectrum_shape: tuple[int, ...],
    axes: Sequence[int],
    kind: Kind,
    found: Layout | None,
) -> tuple[Plan, NamedSharding]:
    """The plan and the spectrum's sharding, which is `found` if a plan can end there."""
    mesh, layout = signal.mesh, _layout(signal.spec, len(signal_shape))
    for axis, names in enumerate(layout):
        if signal_shape[axis] % (devices := shard_count(mesh, names)):
            raise ValueError(
                f"{function}: axis {axis} of the signal's shape {signal_shape} does not divide "
                f"evenly over the {devices} devices of {signal.spec[axis]!r}. Shard another "
                f"axis, or make its length a multiple of {devices}."
            )
    moving = {name for axis in axes for name in layout[axis] if mesh.shape[name] > 1}
    staying = [tuple(name for name in names if name not in moving) for names in layout]

    def moving_part(whole: Layout) -> Layout:
        return tuple(tuple(name for name in names if name in moving) for names in whole)

    def within(shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(n // shard_count(mesh, names) for n, names in zip(shape, staying, strict=True))

    real_axis = axes[-1] if axes and kind is not Kind.COMPLEX else None
    planner = Planner(within(signal_shape), within(spectrum_shape), axes, real_axis, mesh.shape)
    plan = None
    if found is not None and moving <= {name for names in found for name in names}:
        plan = planner.plan(moving_part(layout), moving_part(found))
    plan = plan or planner.plan(moving_part(layout))
    if plan is None:
        devices = shard_count(mesh, tuple(moving))
        raise ValueError(
            f"{function}: a signal of shape {signal_shape} sharded as {signal.spec} cannot be "
            f"exchanged into an evenly sharded spectrum of shape {spectrum_shape}. It takes at "
            f"least two axes; make the lengths multiples of {devices}, the number of devices."
        )
    spec = [a + b or None for a, b in zip(staying, plan.spectrum, strict=True)]
    return plan, NamedSharding(mesh, PartitionSpec(*spec))


@staged("job")
def _run(x: jax.Array, job: _Job) -> jax.Array:
    lengths, mesh = dict(job.steps), job.source.mesh

    def transform(shard: jax.Array, axes: Sequence[int]) -> jax.Array:
        kind = job.kind if axes and axes[-1] == job.steps[-1][0] else Kind.COMPLEX
        groups = api.adjacent_groups([(axis, lengths[axis]) for axis in axes], kind)
        return in_turn(
            shard, groups, kind=kind, inverse=job.backward, scale=job.scale, overwrite=False
        )

    def on_shard(shard: jax.Array) -> jax.Array:
        run = stages.to_signal if job.backward else stages.to_spectrum
        return run(shard, job.plan.stages, transform)

    x = x.astype(working_dtype(x, complex_valued=job.kind is not Kind.FROM_REAL))
    layout = _layout(job.source.spec, x.ndim)
    explicit = tuple(tuple(n for n in names if n in mesh.explicit_axes) for names in layout)
    if explicit != _layout(jax.typeof(x).sharding.spec, x.ndim):
        spec = PartitionSpec(*[names or None for names in explicit])
        x = jax.sharding.reshard(x, NamedSharding(mesh, spec))
    if not any(layout):
        return on_shard(x)
    # Every mesh axis is mapped, since XLA would gather those left to it around an all-to-all.
    before, after = job.source.spec, job.target.spec
    return jax.shard_map(on_shard, mesh=mesh, in_specs=before, out_specs=after)(x)
