"""`jp.parallel`'s transforms on CPU devices, and their schedule for four H100s."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import jaxplug as jp
from jaxplug._ops.fft import stages
from tests import processes
from tests.ops.fft.exchanged import check_gradient, check_round_trip, collectives, sharding_of
from tests.ops.fft.programs import AXIS_TYPES, with_gradients
from tests.ops.fft.signals import assert_close, signal, widen
from tests.ops.matmul import h100
from tests.ops.schedule import letters


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(stages, "_LEAST_PIECE_BYTES", 1)


@AXIS_TYPES
@pytest.mark.parametrize(
    ("mesh", "spec", "spectrum"),
    [((4,), P("a"), P(None, "a")), ((2, 2), P("a", "b"), P(None, "a", "b"))],
    ids=["slabs", "pencils"],
)
def test_a_real_transform_whose_bins_do_not_divide(mesh, spec, spectrum, axis_type):
    sharding = sharding_of(mesh, spec, axis_type)
    result, exchanges = check_round_trip("rfftn", (12, 8, 10), sharding)
    assert result.shape == (12, 8, 6)
    assert result.sharding.is_equivalent_to(NamedSharding(sharding.mesh, spectrum), 3)
    assert exchanges == 2 * len(mesh)


@pytest.mark.parametrize(
    ("name", "shape", "mesh", "spec", "options", "exchanges"),
    [
        ("fftn", (4, 6), (2,), P("a"), {"norm": "ortho"}, 1),
        ("fftn", (8, 16, 3), (8,), P(None, "a"), {"norm": "forward"}, 1),
        ("fftn", (8, 8), (2, 2), P(("b", "a")), {}, 1),
        ("fftn", (8, 8), (2, 2), P("a", "b"), {}, 2),
        ("fftn", (4, 4, 4), (2, 2, 2), P("a", "b", "c"), {}, 3),
        ("fftn", (4, 8), (4,), P(None, "a"), {"axes": (1,)}, 1),
        ("fftn", (4, 6, 6), (4, 2), P("a", "b"), {"axes": (1, 2)}, 1),
        ("fftn", (4, 6, 6), (4,), P("a"), {"axes": (1, 2)}, 0),
        ("fftn", (4, 6), (1, 2), P("a", "b"), {}, 1),
        ("fftn", (4, 6), (2,), P(), {}, 0),
        # No other axis divides, so the spectrum is padded on the way and comes back.
        ("fftn", (8, 5, 3), (4,), P("a"), {}, 2),
        ("rfftn", (8, 16), (8,), P("a"), {}, 2),
        ("rfftn", (8, 7), (4,), P("a"), {"s": (5, 6)}, 1),
        ("rfftn", (8, 8, 8), (2, 2), P("a", "b"), {}, 2),
        ("rfftn", (6, 8), (2,), P(None, "a"), {}, 3),
        ("rfftn", (9, 4, 6), (2,), P(None, "a"), {"axes": (1, 0), "s": (6, 11)}, 1),
    ],
)
def test_layouts(name, shape, mesh, spec, options, exchanges):
    _, found = check_round_trip(name, shape, sharding_of(mesh, spec), **options)
    assert found == 2 * exchanges


@pytest.mark.usefixtures("small_pieces")
def test_random_layouts_in_pieces():
    rng, checked = np.random.default_rng(0), 0
    while checked < 3:
        mesh = [(2,), (8,), (2, 2)][checked]
        spec = [*"ab"[: len(mesh)], None, None][:3]
        rng.shuffle(spec)
        shape = [
            int(rng.integers(1, 8)) * dict(zip("ab", mesh, strict=False)).get(n, 1) for n in spec
        ]
        sharding = sharding_of(mesh, P(*spec), list(AxisType)[checked % 2])
        name = rng.choice(["fftn", "rfftn"])
        try:
            check_round_trip(name, tuple(shape), sharding, axes=tuple(rng.permutation(3)))
            checked += 1
        except ValueError as error:
            assert "evenly sharded spectrum" in str(error)
    check_gradient((6, 3), sharding_of((3,), P("a")))


@AXIS_TYPES
def test_derivatives_under_vmap_and_scan_with_a_sharded_batch(axis_type):
    def program(rfftn, irfftn, batch=None):
        def step(x, _):
            return irfftn(rfftn(x) ** 2) / 20, None

        steps = jax.vmap(lambda x: jax.lax.scan(step, x, length=2)[0], spmd_axis_name=batch)
        return with_gradients(steps)

    x, sharding = signal((2, 4, 6), np.float32), sharding_of((2, 2), P("b"), axis_type)
    ours = (functools.partial(f, sharding=P("b")) for f in (jp.parallel.rfftn, jp.parallel.irfftn))
    with jax.set_mesh(sharding.mesh):
        # On an explicit mesh, XLA gathers a mapped axis around any all-to-all.
        batch = "a" if axis_type is AxisType.Auto else None
        sharded = jax.device_put(x, P(batch, "b"))
        compiled = jax.jit(program(*ours, batch)).lower(sharded).compile()
        actual = compiled(sharded)
    assert set(collectives(compiled.as_text())) == {"all-to-all"}
    expected = jax.jit(program(jnp.fft.rfftn, jnp.fft.irfftn))(x)
    jax.tree.map(assert_close, actual, jax.device_get(expected))


@AXIS_TYPES
def test_eager_calls_take_an_array_from_anywhere(axis_type):
    x, sharding = signal((4, 4, 6), np.complex64), sharding_of((2, 2), P("a", "b"), axis_type)
    assert_close(jp.parallel.fftn(x, sharding), np.fft.fftn(widen(x)))
    sharded = jax.device_put(x, sharding)
    result = jp.parallel.ifftn(sharded, sharding)
    assert_close(result, np.fft.ifftn(widen(x)))
    assert result.sharding.is_equivalent_to(sharding, 3)
    text = jax.jit(lambda x: jp.parallel.ifftn(x, sharding)).lower(sharded).compile().as_text()
    assert "all-gather" not in collectives(text)


def test_one_device_and_other_dtypes():
    x = jnp.arange(16).reshape(4, 4)
    assert_close(jp.parallel.rfftn(x, x.sharding), np.fft.rfftn(x))
    assert_close(
        jp.parallel.rfftn(x.astype(jnp.bfloat16), sharding_of((2,), P("a"))), np.fft.rfftn(x)
    )
    empty = jp.parallel.fftn(jnp.ones((0, 4, 4)), sharding_of((2,), P(None, "a")), axes=(1, 2))
    assert empty.shape == (0, 4, 4)


def test_inside_a_map_over_another_axis():
    x, mesh = signal((2, 4, 6), np.complex64), sharding_of((2, 2), P()).mesh
    f = functools.partial(jp.parallel.fftn, sharding=NamedSharding(mesh, P(None, "b")), axes=(1, 2))
    mapped = jax.shard_map(f, mesh=mesh, in_specs=P("a"), out_specs=P("a"), axis_names={"a"})
    assert_close(jax.jit(mapped)(x), np.fft.fft2(widen(x)))


def test_export_and_explain():
    sharding = sharding_of((4,), P("a"))
    x = jax.device_put(signal((8, 4, 6), np.float32), sharding)
    f = functools.partial(jp.parallel.rfftn, sharding=sharding)
    call = jax.export.deserialize(jp.export(f, x).serialize()).call
    assert_close(call(x), np.fft.rfftn(widen(x)))
    assert "8 points along axis 0" in str(jp.explain(f, x))


def test_two_processes():
    outputs = processes.run_two("tests.ops.fft.exchanged")
    assert [output.count("agrees on 4 devices") for output in outputs] == [2, 2]


def schedule(text):
    """F for each run of transforms, and ( ) X for an exchange's start, end or blocking run."""
    found = letters(text, '"jaxplug_fft', "all-to-all|async", kernel="F", blocking="X")
    return re.sub("F+", "F", found)


@pytest.mark.parametrize(
    ("name", "expected"), [("rfftn", "F(F)(F)(F)XF"), ("irfftn", "FX(F)(F)(F)F")]
)
def test_transforms_run_during_exchanges_on_four_h100s(name, expected):
    mesh = h100.mesh()
    if name == "rfftn":
        x = h100.spec(mesh, (256, 256, 256), P("x"), np.float32)
    else:
        x = h100.spec(mesh, (256, 256, 129), P(None, "x"), np.complex64)
    f = functools.partial(getattr(jp.parallel, name), sharding=NamedSharding(mesh, P("x")))
    text = h100.compile_text(f, x)
    assert collectives(text) == ["all-to-all"] * 4
    assert schedule(text) == expected


@pytest.mark.parametrize(
    ("shape", "sharding", "options", "error", "message"),
    [
        (
            (6, 8),
            P("a"),
            {},
            ValueError,
            r"axis 0 of the signal's shape \(6, 8\).* 4 devices of 'a'",
        ),
        ((8,), P("a"), {}, ValueError, "at least two axes"),
        ((8, 5), P("a"), {"s": (7, 5)}, ValueError, "multiples of 4"),
        ((8, 8), P("a"), {"axes": (0, 0)}, ValueError, "an axis twice"),
        ((8, 8), P("a"), {"norm": "no"}, ValueError, "norm must be"),
        ((8, 8), P("z"), {}, ValueError, "names 'z'"),
        ((8,), P(None, "a"), {}, ValueError, "at most x's 1 axes"),
        ((8, 8), "a", {}, TypeError, "sharding must be a jax.NamedSharding"),
    ],
)
def test_bad_arguments(shape, sharding, options, error, message):
    with jax.set_mesh(sharding_of((4,), P()).mesh), pytest.raises(error, match=message):
        jp.parallel.fftn(np.ones(shape, np.float32), sharding, **options)


def test_calls_that_cannot_be_planned():
    sharding = sharding_of((2,), P("a"))
    f = functools.partial(jp.parallel.fftn, sharding=sharding)
    with pytest.raises(ValueError, match="Call this function on the whole array"):
        jax.shard_map(f, mesh=sharding.mesh, in_specs=P("a"), out_specs=P("a"))(jnp.ones((4, 4)))
    with pytest.raises(ValueError, match="fixed sizes"):
        jax.eval_shape(f, jax.ShapeDtypeStruct(jax.export.symbolic_shape("4, n"), np.float32))
