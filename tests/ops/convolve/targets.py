"""Calls the convolution's targets as an artifact would, with any window and any scratch."""

import dataclasses

import jax
import numpy as np
import scipy.signal

from tests.ops.fft.signals import signal, widen

GENERAL = "jaxplug_convolve_v1"
REAL, BACKWARD = "jaxplug_convolve_real_v1", "jaxplug_convolve_grad_v1"


def window(x, k, start, length, correlate):
    """The targets' definition, along the last axis and in double precision."""
    x, k = widen(x), widen(k)
    if correlate:
        k, start = k[..., ::-1], k.shape[-1] - 1 - start
    full = scipy.signal.fftconvolve(x, k, axes=-1)
    before = max(0, -start)
    padded = np.pad(full, [(0, 0)] * (x.ndim - 1) + [(before, max(0, start) + length)])
    return padded[..., start + before :][..., :length]


@dataclasses.dataclass(frozen=True)
class RawCall:
    """Shapes have the samples last. In the call they are on `axis`."""

    target: str
    x_shape: tuple
    k_shape: tuple
    length: int
    start: int = 0
    correlate: bool = False
    axis: int = -1
    dtype: type = np.float32
    scratch: int = 0

    def y_shape(self):
        return (*np.broadcast_shapes(self.x_shape[:-1], self.k_shape[:-1]), self.length)

    def arguments(self):
        shapes = [self.y_shape()] * (self.target == BACKWARD) + [self.x_shape, self.k_shape]
        return [signal(shape, self.dtype, seed) for seed, shape in enumerate(shapes)]

    def __call__(self, *arguments):
        rank = len(self.x_shape)
        operands = [jax.numpy.moveaxis(a, -1, self.axis) for a in arguments]
        shapes = [self.y_shape()]
        attributes = {"correlate": self.correlate}
        if self.target == GENERAL:
            operands.append(np.zeros((0, self.start), np.uint8))
        else:
            attributes["start"], attributes["axis"] = np.int64([self.start, self.axis % rank])
            attributes["layout"] = ",".join(map(str, range(rank)))
        if self.target == BACKWARD:
            shapes = [(*shapes[0][:-1], self.x_shape[-1]), self.k_shape]
        stored = (np.moveaxis(np.broadcast_to(0, shape), -1, self.axis).shape for shape in shapes)
        results = [jax.ShapeDtypeStruct(shape, self.dtype) for shape in stored]
        results.append(jax.ShapeDtypeStruct((self.scratch,), np.uint8))
        *outputs, _ = jax.ffi.ffi_call(self.target, results)(*operands, **attributes)
        return [jax.numpy.moveaxis(output, self.axis, -1) for output in outputs]

    def check(self, results, arguments):
        *y_grad, x, k = arguments
        if y_grad:
            rows = window(*y_grad, x, self.start, k.shape[-1], True)
            shared = tuple(axis for axis, size in enumerate(k.shape[:-1]) if size == 1)
            x_grad = window(*y_grad, k, self.start, x.shape[-1], True)
            expected = [x_grad, rows.sum(shared, keepdims=True)]
        else:
            expected = [window(x, k, self.start, self.length, self.correlate)]
        # A window may hold only the small ends of the result, or nothing of it.
        typical = np.sqrt(min(x.shape[-1], max(k.shape[-1], self.length if y_grad else 0)))
        for result, wanted in zip(results, expected, strict=True):
            scale = max(np.linalg.norm(wanted), typical * np.sqrt(wanted.size))
            assert np.linalg.norm(widen(result) - wanted) <= 8 * np.finfo(self.dtype).eps * scale, (
                self
            )


def random_call(target, seed, bits=12):
    """With the least scratch that the target promises to work in, or a few times that."""
    rng = np.random.default_rng(seed)
    n, m = (int(2 ** rng.uniform(0, most)) for most in (bits, bits - 1))
    batch = rng.integers(1, 4, rng.integers(0, 6))
    while batch.prod() * (n + m) > 2 ** (bits + 2):
        batch = batch[1:]
    shared = rng.integers(3, size=len(batch))
    x_shape, k_shape = ((*np.where(shared == i, 1, batch).tolist(), s) for i, s in ((1, n), (2, m)))
    call = RawCall(
        target,
        x_shape,
        k_shape,
        length=int(rng.choice([n + m - 1, n, rng.integers(1, n + m + 3)])),
        start=int(rng.choice([0, rng.integers(n + m + 3)])),
        correlate=bool(rng.integers(2)),
    )
    if target == GENERAL:
        dtype = [np.float32, np.complex64, np.float64, np.complex128][seed % 4]
        line = 2 * np.dtype(dtype).itemsize * (call.start + 2 * (n + m) + 64)
        return dataclasses.replace(call, dtype=dtype, scratch=int(rng.integers(2, 5)) * line)
    taps = m if target == BACKWARD else min(n, m)
    least = (48 if target == BACKWARD else 24) * max(256, 1 << (taps - 1).bit_length())
    axis, times = rng.integers(len(x_shape)), rng.choice([1, 1, 3, 20])
    return dataclasses.replace(call, axis=int(axis), scratch=int(times * least))
