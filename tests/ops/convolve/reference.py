"""Convolutions with their gradients: ours, and SciPy's in double precision."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import scipy.signal

import jaxplug as jp

BF16, F16, F32 = map(jnp.dtype, ("bfloat16", "float16", "float32"))


@dataclasses.dataclass(frozen=True)
class Case:
    x_shape: tuple
    k_shape: tuple
    axis: int
    mode: str = "causal"
    dtypes: tuple = (F32, F32, F32)  # of x, k and the result
    wrt: tuple = (0, 1)

    def convolve(self, x, k):
        return jp.fftconvolve(x, k, self.mode, self.axis, preferred_element_type=self.dtypes[2])

    def ours(self, x, k, y_grad):
        def f(*free):
            given = dict(zip(self.wrt, free, strict=True))
            return self.convolve(given.get(0, x), given.get(1, k))

        y, pull_back = jax.vjp(f, *((x, k)[i] for i in self.wrt))
        return [y, *pull_back(y_grad)]

    def window(self):
        n, m = self.x_shape[self.axis], self.k_shape[self.axis]
        return {
            "causal": (0, n),
            "same": ((m - 1) // 2, n),
            "full": (0, n + m - 1),
            "valid": (min(n, m) - 1, abs(n - m) + 1),
        }[self.mode]

    def shapes(self):
        y = list(map(max, self.x_shape, self.k_shape))
        y[self.axis] = self.window()[1]
        return self.x_shape, self.k_shape, tuple(y)

    def arguments(self):
        rng = np.random.default_rng(0)
        pairs = zip(self.shapes(), self.dtypes, strict=True)
        return [
            (rng.standard_normal(shape, np.float32) / 4).astype(dtype) for shape, dtype in pairs
        ]

    def expected(self, *arguments):
        x, k, y_grad = (np.moveaxis(np.asarray(a).astype(float), self.axis, -1) for a in arguments)
        start, length = self.window()
        full = scipy.signal.fftconvolve(x, k, axes=-1)
        results = [full[..., start : start + length].copy()]
        full[:] = 0
        full[..., start : start + length] = y_grad
        for operand, other in (((x, k), (k, x))[i] for i in self.wrt):
            rows = scipy.signal.fftconvolve(full, other[..., ::-1], axes=-1)
            rows = rows[..., other.shape[-1] - 1 :][..., : operand.shape[-1]]
            shared = tuple(axis for axis, size in enumerate(operand.shape[:-1]) if size == 1)
            results.append(rows.sum(shared, keepdims=True))
        return [np.moveaxis(result, -1, self.axis) for result in results]

    def check(self, results, arguments):
        """Each result is within float32's error, and then one rounding to its own type."""
        dtypes = self.dtypes[2], *(self.dtypes[i] for i in self.wrt)
        for result, expected, dtype in zip(results, self.expected(*arguments), dtypes, strict=True):
            assert (result.shape, result.dtype) == (expected.shape, dtype), self
            error = abs(np.asarray(result).astype(float) - expected)
            error -= np.minimum(error, abs(expected) * float(jnp.finfo(dtype).eps) / 2)
            # A few samples may happen to be far smaller than the terms of their sums.
            scale = max(np.linalg.norm(expected), 0.0 if expected.size > 64 else 20.0)
            assert np.linalg.norm(error) <= 8e-7 * scale, (self, np.linalg.norm(error) / scale)


def random_case(seed, bits, most_samples):
    """With up to 2**bits samples in a row, and about `most_samples` in all."""
    rng = np.random.default_rng(seed)
    n = int(2 ** rng.uniform(6, bits))
    m = rng.choice([n, int(2 ** rng.uniform(1, bits))])
    batch = []
    for _ in range(rng.integers(1, 5)):
        batch.append(int(max(1, most_samples / (n + m) / np.prod(batch)) ** rng.uniform(0.1, 0.9)))
    shared = rng.choice(3, len(batch), p=[0.5, 0.4, 0.1])
    axis = int(rng.integers(len(batch) + 1))
    x, k = (np.insert(np.where(shared == i, 1, batch), axis, size) for i, size in ((2, n), (1, m)))
    return Case(
        tuple(x.tolist()),
        tuple(k.tolist()),
        axis,
        str(rng.choice(["causal", "same", "full", "valid"])),
        tuple([F32, BF16, F16][i] for i in rng.choice(3, 3, p=[0.6, 0.2, 0.2])),
        [(0, 1), (0, 1), (0,), (1,)][rng.integers(4)],
    )
