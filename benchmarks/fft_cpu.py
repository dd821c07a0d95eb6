"""`jp.fft` and `jp.fftconvolve` beside JAX and SciPy, and beside pyFFTW and mkl_fft if installed.

All use every core. pyFFTW runs a plan that it has measured beforehand, into a result that it has
already allocated. Each point of a sweep transforms about half a million numbers.
"""

import functools
import importlib
import math
import os
import statistics
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import harness
import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
import scipy.fft
import scipy.signal
from harness import Call, Compare, Measure, Peer, Point, Row

import jaxplug as jp

# MKL's idle threads would otherwise spin for 200 ms, on the cores of whatever is timed next.
os.environ.setdefault("KMP_BLOCKTIME", "1")

Shape = tuple[int, ...]
Options = dict[str, int]

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
DTYPES = {"f32": np.float32, "c64": np.complex64, "c128": np.complex128}
TRANSFORMS: list[tuple[str, str, Shape, Options]] = [
    ("c64", "fft", (4096, 256), {}),
    ("c64", "fft", (1024, 1024), {}),
    ("c64", "fft", (256, 4096), {}),
    ("c64", "fft", (16, 65536), {}),
    ("c64", "fft", (1, 2**20), {}),
    ("c64", "fft", (1024, 1000), {}),
    ("c64", "fft", (256, 1009), {}),
    ("f32", "rfft", (1024, 1024), {}),
    ("f32", "rfft", (64, 16000), {}),
    ("c128", "fft", (512, 1024), {}),
    ("c64", "fft2", (1024, 1024), {}),
    ("c64", "fftn", (128, 128, 128), {}),
    ("c64", "fft", (1024, 1024), {"axis": 0}),
]
# Against jnp.fft. Every other transform is to be no slower.
TARGETS = {"c64 fft (1024, 1024)": 1.3, "c64 fft (16, 65536)": 2.0}
LIBRARY_TARGETS = {"c64 fft (4096, 256)": 1.0}


def optional(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def aligned(shape: Shape, dtype: Any) -> np.ndarray:
    """Uninitialised, and on a cache line, as JAX's arrays are. pyFFTW would copy any other."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    storage = np.empty(size + 64, np.uint8)
    start = -storage.ctypes.data % 64
    return storage[start : start + size].view(dtype).reshape(shape)


def signal(shape: Shape, dtype: str) -> np.ndarray:
    rng = np.random.default_rng(0)
    values = rng.standard_normal(shape)
    if dtype != "f32":
        values = values + 1j * rng.standard_normal(shape)
    result = aligned(shape, DTYPES[dtype])
    result[...] = values
    return result


def library_transforms(name: str, x: np.ndarray, options: Options) -> dict[str, Callable[..., Any]]:
    """Each library's function of this name, ready for arrays like `x`."""
    found = {"SciPy": functools.partial(getattr(scipy.fft, name), workers=THREADS, **options)}
    if pyfftw := optional("pyfftw"):
        build = getattr(pyfftw.builders, name)
        found["pyFFTW"] = build(x, threads=THREADS, planner_effort="FFTW_MEASURE", **options)
    if mkl_fft := optional("mkl_fft"):
        found["mkl_fft"] = functools.partial(getattr(mkl_fft, name), **options)
    return found


def transform(
    dtype: str,
    name: str,
    shape: Shape,
    options: Options,
    *,
    listed: bool = False,
    against_libraries: float | None = None,
    point: Point | None = None,
) -> Compare:
    work = f"{dtype} {name} {shape}" + "".join(f", {key} {options[key]}" for key in options)
    x = signal(shape, dtype)
    on_device = jnp.asarray(x)

    def jitted(module: Any) -> Any:
        return jax.jit(functools.partial(getattr(module, name), **options))

    peers = [
        Peer(
            "jnp.fft", jitted(jnp.fft), on_device, target=TARGETS.get(work, 1.0) if listed else None
        )
    ]
    for library, f in library_transforms(name, x, options).items() if listed else ():
        peers.append(
            Peer(
                library,
                functools.partial(f, x),
                target=LIBRARY_TARGETS.get(work, against_libraries),
            )
        )
    tolerance = 20 * np.finfo(x.dtype).eps
    return Compare(work, Call(jitted(jp.fft), on_device), peers, tolerance, point=point)


def one_at_a_time(
    cases: Callable[[], Iterator[Compare | Measure]],
) -> Callable[[], Iterator[Measure]]:
    """Two of JAX's FFTs at once can take all of XLA's threads, and wait for more without end."""
    lock = threading.Lock()

    def prepare(case: Compare | Measure) -> None:
        with lock:
            case.prepare()

    return lambda: (Measure(c.work, c.measure, functools.partial(prepare, c)) for c in cases())


def with_means(cases: Sequence[Compare], best_library: float) -> Iterator[Measure]:
    """The cases, and then their mean against JAX, the first peer, and against the best other."""
    measured: dict[str, list[Row]] = defaultdict(list)

    def record(case: Compare) -> list[Row]:
        rows = case.measure()
        measured["JAX"].append(rows[0])
        measured["best library"].append(min(rows[1:], key=lambda row: row.peer_time))
        return rows

    def means() -> Iterator[Row]:
        for peer, target in (("JAX", 2.0), ("best library", best_library)):
            if len(rows := measured[peer]) == len(cases):
                ours = statistics.geometric_mean(row.time for row in rows)
                theirs = statistics.geometric_mean(row.peer_time for row in rows)
                yield Row("geometric mean of the above", ours, peer, theirs, target)

    for case in cases:
        yield Measure(case.work, functools.partial(record, case), case.prepare)
    yield Measure("geometric mean", means)


def convolution(x_shape: Shape, k_shape: Shape, target: float | None = None) -> Compare:
    x, k = signal(x_shape, "f32"), signal(k_shape, "f32")
    on_device = jnp.asarray(x), jnp.asarray(k)

    def along_rows(f: Any) -> Any:
        return functools.partial(f, axes=(1,))

    theirs = jax.jit(along_rows(jax.scipy.signal.fftconvolve))
    peers = [
        Peer("jax.scipy.signal", theirs, *on_device, target=target),
        Peer("SciPy oaconvolve", along_rows(scipy.signal.oaconvolve), x, k),
    ]
    ours = Call(jax.jit(along_rows(jp.fftconvolve)), *on_device)
    return Compare(f"f32 fftconvolve {x_shape} with {k_shape}", ours, peers)


def sweep() -> Iterator[Compare]:
    """For each octave a power of two, a smooth length, a prime and an arbitrary length."""
    rng = np.random.default_rng(0)
    for bits in range(4, 20):
        prime = next(n for n in range(5 << (bits - 2), 2 << bits) if is_prime(n))
        arbitrary = int(rng.integers(13 << (bits - 3), 2 << bits))
        for n in (1 << bits, prime, 3 << (bits - 1), arbitrary):
            point = Point("c64 fft of any length", "n", n)
            yield transform("c64", "fft", (max(1, 2**19 // n), n), {}, point=point)


def is_prime(n: int) -> bool:
    return all(n % factor for factor in range(2, int(n**0.5) + 1))


def cpu() -> Iterator[Compare | Measure]:
    jax.config.update("jax_enable_x64", True)
    yield from with_means([transform(*entry, listed=True) for entry in TRANSFORMS], 1.2)
    for shape in ((10240, 1024), (1, 10 * 2**20)):
        yield transform("c64", "fft", shape, {})
    for n in (3375, 11025):
        yield transform("f32", "rfft", (2**20 // n, n), {})
    yield convolution((64, 16384), (64, 1024), target=5.0)
    yield convolution((64, 16384), (64, 16))
    # Results of 65536 and of 65537 samples.
    yield convolution((16, 32769), (16, 32768))
    yield convolution((16, 32769), (16, 32769))
    yield from sweep()


if __name__ == "__main__":
    harness.main("FFT and convolution on the CPU", cpu=one_at_a_time(cpu))
