"""`jp.linear_recurrence` beside `jax.lax.associative_scan`, and beside an elementwise pass over the
same bytes: `a * b` forward, and three arrays in and two out backward.
"""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import harness
import jax
import jax.numpy as jnp
import numpy as np
from harness import Call, Compare, Measure, Peer, Row

import jaxplug as jp

Shape = tuple[int, ...]
LEAST_A = 0.5


def associative_scan(a: jax.Array, b: jax.Array, axis: int) -> jax.Array:
    def combine(earlier: Any, later: Any) -> tuple[jax.Array, jax.Array]:
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    return jax.lax.associative_scan(combine, (a, b), axis=axis)[1]


@functools.cache
def inputs(shape: Shape, dtype: str, least_a: float) -> tuple[jax.Array, jax.Array]:
    rng = np.random.default_rng(0)
    a = 1 - rng.random(shape, np.float32) * (1 - least_a)
    b = rng.random(shape, np.float32) * 2 - 1
    if dtype == "complex64":
        a, b = a * (0.6 + 0.8j), b + 1j * b[::-1]
    return jnp.asarray(a, dtype), jnp.asarray(b, dtype)


def on_host(a: jax.Array, b: jax.Array, axis: int, reverse: bool = False) -> np.ndarray:
    """The plain loop, which compiles much sooner than `associative_scan`."""

    def loop(a: jax.Array, b: jax.Array) -> jax.Array:
        wide = jnp.promote_types(b.dtype, np.float32)
        a, b = (jnp.moveaxis(x.astype(wide), axis, 0) for x in (a, b))
        h = jax.lax.scan(lambda h, x: (x[0] * h + x[1],) * 2, 0 * b[0], (a, b), reverse=reverse)[1]
        return jnp.moveaxis(h, 0, axis)

    return np.asarray(jax.jit(loop)(*jax.device_put((a, b), jax.devices("cpu")[0])))


def forward(
    shape: Shape,
    axis: int,
    dtype: str = "float32",
    *,
    floor_target: float | None = None,
    scan_target: float | None = None,
    with_scan: bool = True,
    least_a: float = LEAST_A,
) -> Compare:
    a, b = inputs(shape, dtype, least_a)
    peers = [Peer("a * b", jax.jit(jnp.multiply), a, b, target=floor_target, same_result=False)]
    if with_scan:
        scan = jax.jit(functools.partial(associative_scan, axis=axis))
        peers.insert(0, Peer("associative_scan", scan, a, b, target=scan_target))
    return Compare(
        f"{dtype} {shape}, axis {axis}" + ("" if least_a == LEAST_A else f", a above {least_a}"),
        Call(jax.jit(functools.partial(jp.linear_recurrence, axis=axis)), a, b),
        peers,
        reference=None if with_scan else lambda: on_host(a, b, axis),
        tolerance=4e-3 if dtype == "bfloat16" else 1e-5,
    )


def mixed(shape: Shape, axis: int, target: float | None = None) -> Compare:
    a, b = inputs(shape, "float32", LEAST_A)
    b = b.astype(jnp.bfloat16)
    ours = functools.partial(jp.linear_recurrence, axis=axis, preferred_element_type=b.dtype)
    floor = jax.jit(lambda a, b: (a * b.astype(a.dtype)).astype(b.dtype))
    return Compare(
        f"float32 a with bfloat16 b and h {shape}, axis {axis}",
        Call(jax.jit(ours), a, b),
        [Peer("a * b", floor, a, b, target=target, same_result=False)],
        reference=lambda: on_host(a, b, axis),
        tolerance=4e-3,
    )


def backward(shape: Shape, axis: int, target: float | None = None) -> Compare:
    a, b = inputs(shape, "float32", LEAST_A)
    h, pull_back = jax.vjp(functools.partial(jp.linear_recurrence, axis=axis), a, b)

    def reference() -> tuple[np.ndarray, np.ndarray]:
        b_grad = on_host(jnp.roll(a, -1, axis), b, axis, reverse=True)
        before = np.roll(on_host(a, b, axis), 1, axis)
        np.moveaxis(before, axis, 0)[0] = 0
        return b_grad * before, b_grad

    floor = jax.jit(lambda a, g, h: (a * g * h, a * g))
    return Compare(
        f"backward, float32 {shape}, axis {axis}",
        Call(jax.jit(lambda pull_back, g: pull_back(g)), pull_back, b),
        [Peer("elementwise", floor, a, b, h, target=target, same_result=False)],
        reference=reference,
    )


def chain(length: int, target: float, calls: int = 8) -> Compare:
    """A long sequence takes three launches, and this counts the gaps between them too."""
    a, b = inputs((length,), "float32", LEAST_A)

    def repeated(f: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        return lambda a, b: functools.reduce(lambda h, _: f(a, h), range(calls), b)

    ours = jax.jit(repeated(functools.partial(jp.linear_recurrence, axis=0)))
    floor = jax.jit(repeated(lambda a, b: jax.lax.optimization_barrier(a * b)))
    return Compare(
        f"float32 ({length},), one of {calls} calls in a row, gaps included",
        Call(ours, a, b),
        [Peer("a * b", floor, a, b, target=target, same_result=False)],
        reference=lambda: repeated(functools.partial(on_host, axis=0))(a, b),
        metric="span",
        per=calls,
    )


def gradient_compile_time(shape: Shape) -> Measure:
    def seconds(recurrence: Callable[..., jax.Array]) -> float:
        x = jax.ShapeDtypeStruct(shape, np.float32)
        gradient = jax.grad(lambda a, b: recurrence(a, b, 0).sum(), (0, 1))
        start = time.perf_counter()
        jax.jit(gradient).lower(x, x).compile()
        return time.perf_counter() - start

    work = f"compiling the gradient at {shape}"
    return Measure(work, lambda: [Row(work, seconds(jp.linear_recurrence), "limit", 1.0, target=1)])


def cpu() -> Iterator[Compare | Measure]:
    for shape in (8, 4096, 256), (2048, 4096):
        yield forward(shape, 1, scan_target=5)
        yield backward(shape, 1)
    yield forward((2**22,), 0, with_scan=False)
    yield forward((8, 4096, 256), 1, "bfloat16", with_scan=False)
    yield mixed((8, 4096, 256), 1)
    yield forward((8, 4096, 128), 1, "complex64", with_scan=False)
    yield gradient_compile_time((50_000, 32))


def cuda() -> Iterator[Compare | Measure]:
    for shape, axis, target in (
        ((8, 4096, 1536), 1, 0.85),
        ((8, 1536, 4096), 2, 0.85),
        ((2**26,), 0, 0.7),
    ):
        yield forward(shape, axis, floor_target=target)
        yield backward(shape, axis, target=0.75)
    yield chain(2**26, target=0.7)
    yield forward((2**26,), 0, with_scan=False, least_a=0.999)  # Too slow for a tile to forget.
    yield forward((1, 32768, 1536), 1, with_scan=False)
    yield forward((8, 1536, 4097), 2, with_scan=False, floor_target=0.85)
    yield forward((8, 1536, 4097), 2, "bfloat16", with_scan=False, floor_target=0.85)
    yield forward((8, 4096, 1536), 1, "bfloat16", with_scan=False, floor_target=0.85)
    yield mixed((8, 4096, 1024), 1, target=0.85)
    yield forward((8, 1536, 4096), 2, "bfloat16", with_scan=False)
    yield forward((4, 4096, 1536), 1, "complex64", with_scan=False)
    yield gradient_compile_time((50_000, 32))


if __name__ == "__main__":
    harness.main("Linear recurrence", cpu=cpu, cuda=cuda)
