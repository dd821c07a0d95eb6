"""The programs that are stored as golden artifacts. Each makes one call of one target.

A stored case is never changed. To cover more, add one under a new name.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
import scipy.signal

import jaxplug as jp
from examples import stencil, tma_transpose
from jaxplug._ops.moe.primitives import gradient_p as moe_gradient_p
from jaxplug._ops.recurrence import primitives as recurrence
from tests.from_torch import recorded
from tests.kernel import sources
from tests.ops.moe import reference as moe_reference
from tests.ops.stft import reference as short_time

rng = np.random.default_rng(0)


@dataclasses.dataclass(frozen=True)
class Case:
    f: Callable  # its inputs are the call's operands that are not empty, in order
    reference: Callable  # the same in NumPy, on 64-bit inputs
    shapes: list[str]  # symbolic, one for each input
    samples: list[list[np.ndarray]]
    tolerance: float = 2e-6  # on the relative error
    arch: str | None = None
    simulated: bool = False  # exported inside jp.simulate


def real(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def complex_(*shape):
    return real(*shape) + 1j * real(*shape)


def half(*shape):
    return real(*shape, dtype=jnp.bfloat16)


GATHER = """
struct Job { const float* const* sources; float* sum; int* visits; int n; };
__global__ void gather(Job job) {
  for (int i = blockIdx.x; i < job.n; i += gridDim.x) {
    job.sum[i] += job.sources[0][i] + job.sources[1][i] + job.visits[blockIdx.x];
  }
}"""


def gather(x, y, z):
    visits = jp.Scratch(4, zeroed=True, per_block=True)
    job = jp.Struct(sources=[x, jp.View(y, 4)], sum=jp.InOut(z), visits=visits, n=x.size)
    kernel = jp.Kernel.from_source(GATHER, "gather")
    return kernel(job, grid=jp.Resident(3), block=1, fallback=lambda s, z, n: z + s[0] + s[1][4:])


ON_THE_CPU = """
void add(const float* const* terms, float* sum, long n) {
  while (n--) sum[n] += terms[0][n] + terms[1][n];
}"""
ON_THE_GPU = """
__global__ void sum_up(const float* const* terms, float* sum) {
  sum[blockIdx.x] += terms[0][blockIdx.x] + terms[1][blockIdx.x];
}
cudaError_t add(const float* const* terms, float* sum, int n, cudaStream_t stream) {
  sum_up<<<n, 1, 0, stream>>>(terms, sum);
  return cudaSuccess;
}"""


def host_function(platform, **keywords):
    def add(x, y, z):
        source, stream = (ON_THE_GPU, [jp.Stream()]) if platform == "cuda" else (ON_THE_CPU, [])
        function = jp.Function.from_source(source, "add", platform=platform)
        return function(
            [x, y],
            jp.InOut(z),
            x.size,
            *stream,
            fallback=lambda t, z, n: z + t[0] + t[1],
            **keywords,
        )

    samples = [[real(n), real(n), real(n)] for n in (5, 1000)]
    return Case(add, lambda x, y, z: x + y + z, ["n"] * 3, samples)


def causal(x, k):
    return jp.fftconvolve(x, k, "causal", axes=1)


def causal_gradients(y_grad, x, k):
    def correlate(other, length):
        full = scipy.signal.fftconvolve(y_grad, other[:, ::-1], axes=1)
        return full[:, other.shape[1] - 1 :][:, :length]

    return correlate(k, x.shape[1]), correlate(x, k.shape[1]).sum(0, keepdims=True)


def scan(a, b, initial):
    states = [initial[0]]
    for step, drive in zip(a, b, strict=True):
        states.append(step * states[-1] + drive)
    return np.stack(states[1:])


def scan_gradients(a, h_grad, initial, h):
    later = np.concatenate([np.zeros_like(initial), a[:0:-1]])
    b_grad = scan(later, h_grad[::-1], np.zeros_like(initial))[::-1]
    return b_grad, b_grad * np.concatenate([initial, h[:-1]]), a[:1] * b_grad[:1]


def group_of_each_row(sizes, groups, offset):
    """One-hot, and zero for the groups that are not held."""
    return np.repeat(np.arange(len(sizes)), sizes)[:, None] == offset + np.arange(groups)[None]


def eighths(*shape, dtype=jnp.float8_e4m3fn):
    """Their sums are exact even in the tensor cores' short accumulators."""
    return (rng.integers(-4, 5, shape) / 8).astype(dtype)


def in_blocks(values, scales, rows):
    """For blocks of `rows` by 128."""
    spread = scales.repeat(rows, -2).repeat(128, -1)
    return values * spread[..., : values.shape[-2], : values.shape[-1]]


def scaled_matmul(a, a_scales, b, b_scales, bias):
    a, b = jp.Scaled(a, a_scales, (1, 128)), jp.Scaled(b, b_scales, (128, 128))
    return jp.matmul(a, b.T, bias=bias, activation="relu", preferred_element_type=jnp.float32)


def scaled_ragged_dot(a, a_scales, b, b_scales, sizes, offset):
    a, b = jp.Scaled(a, a_scales, (1, 128)), jp.Scaled(b, b_scales, (128, 128))
    return ragged_dot(a, b.mT, sizes, offset)


def quantized(x):
    """In blocks of 1 by 128, to e4m3."""
    blocks = x.reshape(len(x), -1, 128)
    scales = abs(blocks).max(-1) / 448
    values = (blocks / scales[..., None]).astype(jnp.float8_e4m3fn)
    return values.astype(float).reshape(x.shape), scales


def ragged_dot(lhs, rhs, sizes, offset):
    return jp.ragged_dot(lhs, rhs, sizes, group_offset=offset, preferred_element_type=jnp.float32)


def weight_gradient(lhs, grad, sizes, offset):
    def product(rhs):
        return jp.ragged_dot(lhs, rhs, sizes, group_offset=offset)

    return jax.vjp(product, jnp.zeros((2, 64, 32), lhs.dtype))[1](grad)[0]


def moe(x, w_in, w_out, weights, experts, offset):
    return jp.moe(x, w_in, w_out, experts, weights, expert_offset=offset)


def moe_gradients(*operands):
    settings = {"activation": "swiglu", "precision": None, "wanted": (True,) * 4}
    return moe_gradient_p.bind(*(x[None] for x in operands), blocks=(None, None), **settings)


def scaled_moe_gradient(x, w_in, w_out, weights, experts, offset, w_in_scales, w_out_scales, *rest):
    """That of x, with the operands in the target's order."""
    scaled = jp.Scaled(w_in, w_in_scales, (128, 128)), jp.Scaled(w_out, w_out_scales, (128, 128))
    layer = x, *(w.dequantize(x.dtype) for w in scaled), weights, experts, offset
    operands = *layer, *rest, w_in, w_in_scales, w_out, w_out_scales
    settings = {"activation": "swiglu", "precision": None, "wanted": (True, False, False, False)}
    return moe_gradient_p.bind(*(x[None] for x in operands), blocks=((128, 128),) * 2, **settings)


def moe_in_numpy(x, w_in, w_out, weights, experts, offset, kept=None, cotangent=None):
    given = x if cotangent is None else cotangent
    y, *gradients = moe_reference.expected(
        x, w_in, w_out, experts, weights, given, offset=int(offset)
    )
    return y if cotangent is None else gradients


def moe_operands(tokens):
    """Those of the backward pass, of which the forward pass takes the first six."""
    x, w_in, w_out, experts, weights, dy = moe_reference.case(
        tokens, 32, 16, 3, 2, dtype=jnp.bfloat16
    )
    chosen = (experts[..., None] == 1 + np.arange(3)).astype(float)
    kept = np.einsum("td,tke,edm->tkm", x.astype(float), chosen, w_in.astype(float))
    return [x, w_in, w_out, weights, experts, np.array(1, np.int32), kept.astype(x.dtype), dy]


def scaled_moe_gradient_in_numpy(x, w_in, w_out, weights, experts, offset, *rest):
    return moe_in_numpy(x, w_in * rest[0], w_out * rest[1], weights, experts, offset, *rest[2:])[0]


def scaled_moe_operands(tokens):
    x, w_in, w_out, *routing, _, dy = moe_operands(tokens)
    (w_in, exact), (w_out, _) = (moe_reference.block_scaled(w, (128, 128)) for w in (w_in, w_out))
    chosen = (routing[1][..., None] == 1 + np.arange(3)).astype(float)
    kept = np.einsum("td,tke,edm->tkm", x.astype(float), chosen, exact).astype(x.dtype)
    arrays = x, w_in.values, w_out.values, *routing, w_in.scales, w_out.scales, kept, dy
    return [np.asarray(array) for array in arrays]


MOE_SHAPES = ["t, 32", "3, 32, 32", "3, 16, 32", "t, 2", "t, 2", "", "t, 2, 32", "t, 32"]
GROUPS = [np.array([10, 70, 0, 20], np.int32), np.array(1, np.int32)]

CASES = {
    "launch": Case(sources.scale, lambda x: 2 * x, ["n"], [[real(n)] for n in (300, 1, 1009)]),
    "launch_batched_struct": Case(
        jax.vmap(gather, (0, None, 0)),
        lambda x, y, z: x + y[None, 4:] + z,
        ["b, 8", "12", "b, 8"],
        [[real(b, 8), real(12), real(b, 8)] for b in (3, 1)],
    ),
    "launch_tma_by_value": Case(
        tma_transpose.transpose,
        np.transpose,
        ["m, n"],
        [[real(*s)] for s in [(72, 20), (4, 4), (8, 132)]],
    ),
    "launch_tma_by_pointer": Case(
        lambda x: tma_transpose.transpose(x, tma_transpose.by_pointer),
        np.transpose,
        ["m, n"],
        [[real(*s)] for s in [(72, 20), (4, 4), (8, 132)]],
    ),
    "launch_constants": Case(
        stencil.stencil, stencil.reference, ["m + 2, n + 2", "3, 3"], [[real(9, 40), real(3, 3)]]
    ),
    "fft": Case(
        jp.fft.fft, np.fft.fft, ["2, n"], [[complex_(2, n)] for n in (64, 1, 7, 1000, 1009)]
    ),
    "ifft_axis": Case(
        lambda x: jp.fft.ifft(x, 12, 0, "ortho"),
        lambda x: np.fft.ifft(x, 12, 0, "ortho"),
        ["n, 3"],
        [[complex_(n, 3)] for n in (10, 17)],
    ),
    "rfft": Case(jp.fft.rfft, np.fft.rfft, ["2, n"], [[real(2, n)] for n in (30, 31)]),
    "irfft": Case(jp.fft.irfft, np.fft.irfft, ["2, n + 1"], [[complex_(2, n)] for n in (9, 16)]),
    "fftn": Case(
        lambda x: jp.fft.ifftn(x, axes=(1, 2, 3), norm="ortho"),
        lambda x: np.fft.ifftn(x, axes=(1, 2, 3), norm="ortho"),
        ["n, 3, 17, 8"],
        [[complex_(n, 3, 17, 8)] for n in (1, 2)],
    ),
    "rfft2": Case(jp.fft.rfft2, np.fft.rfft2, ["n, 6, 10"], [[real(2, 6, 10)]]),
    "irfft2": Case(jp.fft.irfft2, np.fft.irfft2, ["n, 12, 9"], [[complex_(3, 12, 9)]]),
    "dctn": Case(
        lambda x: jp.fft.dctn(x, axes=(1, 2), norm="ortho"),
        lambda x: scipy.fft.dctn(x, axes=(1, 2), norm="ortho"),
        ["b, 9, 16"],
        [[real(b, 9, 16)] for b in (3, 1)],
    ),
    "idst_padded": Case(
        lambda x: jp.fft.idst(x, 1, 11, 0),
        lambda x: scipy.fft.idst(x, 1, 11, 0),
        ["n, 3"],
        [[real(n, 3)] for n in (7, 14)],
    ),
    "stft": Case(
        lambda x, w: jp.stft(x, 20, 6, window=w, power=2),
        lambda x, w: short_time.stft(x, 20, 6, window=w, power=2),
        ["n + 10", "20"],
        [[real(n), real(20)] for n in (11, 100)],
    ),
    "istft": Case(
        lambda z, w: jp.istft(z, 20, 6, window=w),
        lambda z, w: short_time.istft(z, 20, 6, window=w),
        ["n + 1, 11", "20"],
        [[complex_(n, 11), real(20)] for n in (2, 15)],
    ),
    "convolve": Case(
        lambda x, k: jp.fftconvolve(x, k, axes=1),
        lambda x, k: scipy.signal.fftconvolve(x, k, axes=1),
        ["3, n", "1, m"],
        [[real(3, n), real(1, m)] for n, m in [(200, 90), (5, 3)]],
    ),
    "convolve_real": Case(
        causal,
        lambda x, k: scipy.signal.fftconvolve(x, k, axes=1)[:, :200],
        ["b, 200, 3", "1, 90, 3"],
        [[half(b, 200, 3), real(1, 90, 3)] for b in (2, 5)],
    ),
    "convolve_grad": Case(
        lambda y_grad, x, k: jax.vjp(causal, x, k)[1](y_grad),
        causal_gradients,
        ["b, 200, 3", "b, 200, 3", "1, 90, 3"],
        [[real(b, 200, 3), real(b, 200, 3), real(1, 90, 3)] for b in (2, 1)],
    ),
    "convolve_2d": Case(
        lambda x, k: jp.fftconvolve(x, k, "same", axes=(1, 2)),
        lambda x, k: scipy.signal.fftconvolve(x, k, "same", axes=(1, 2)),
        ["b, 40, 50", "1, 5, 8"],
        [[real(b, 40, 50), half(1, 5, 8)] for b in (2, 1)],
    ),
    "recurrence": Case(
        lambda a, b, initial: jp.linear_recurrence(a, b, initial=initial[0]),
        scan,
        ["t, 3", "t, 3", "1, 3"],
        [[real(t, 3) / 2, real(t, 3), real(1, 3)] for t in (300, 1)],
    ),
    "recurrence_grad": Case(
        lambda *operands: recurrence.backward(*operands, axis=0, reverse=False),
        scan_gradients,
        ["t, 3", "t, 3", "1, 3", "t, 3"],
        [[real(t, 3) / 2, real(t, 3), real(1, 3), real(t, 3)] for t in (300, 2)],
    ),
    "recurrence_mixed": Case(
        lambda a, b, initial: recurrence.forward(
            a, b, initial, axis=0, reverse=False, dtype=np.float32
        ),
        scan,
        ["t, 3", "t, 3", "1, 3"],
        [[real(t, 3) / 2, half(t, 3), half(1, 3)] for t in (300, 1)],
    ),
    "recurrence_mixed_grad": Case(
        lambda *operands: recurrence.backward(*operands, axis=0, reverse=False, dtype=np.float32),
        scan_gradients,
        ["t, 3", "t, 3", "1, 3", "t, 3"],
        [[real(t, 3) / 2, half(t, 3), real(1, 3), half(t, 3)] for t in (300, 2)],
    ),
    "matmul": Case(
        lambda a, b, bias: jp.matmul(
            a, b, bias=bias, activation="relu", preferred_element_type=jnp.float32
        ),
        lambda a, b, bias: np.maximum(a @ b + bias, 0),
        ["m, 64", "64, 32", "32"],
        [[half(m, 64), half(64, 32), half(32)] for m in (40, 130)],
        arch="sm_90a",
    ),
    "ragged_dot": Case(
        ragged_dot,
        lambda lhs, rhs, sizes, offset: np.einsum(
            "mg,mk,gkn->mn", group_of_each_row(sizes, 2, offset), lhs, rhs
        ),
        ["100, 64", "2, 64, 32", "4", ""],
        [[half(100, 64), half(2, 64, 32), *GROUPS]],
        arch="sm_90a",
    ),
    "ragged_dot_grad": Case(
        weight_gradient,
        lambda lhs, grad, sizes, offset: np.einsum(
            "mg,mk,mn->gkn", group_of_each_row(sizes, 2, offset), lhs, grad
        ),
        ["100, 64", "100, 32", "4", ""],
        [[half(100, 64), half(100, 32), *GROUPS]],
        tolerance=2**-8,  # the result is bfloat16
        arch="sm_90a",
    ),
    "moe": Case(
        moe,
        moe_in_numpy,
        MOE_SHAPES[:6],
        [moe_operands(tokens)[:6] for tokens in (100, 3)],
        tolerance=moe_reference.TOLERANCES["bfloat16"],
        arch="sm_90a",
    ),
    "moe_grad": Case(
        moe_gradients,
        moe_in_numpy,
        MOE_SHAPES,
        [moe_operands(100)],
        tolerance=moe_reference.TOLERANCES["bfloat16"],
        arch="sm_90a",
    ),
    "moe_grad_scaled": Case(
        scaled_moe_gradient,
        scaled_moe_gradient_in_numpy,
        [*MOE_SHAPES[:6], "3, 1, 1", "3, 1, 1", *MOE_SHAPES[6:]],
        [scaled_moe_operands(100)],
        tolerance=moe_reference.TOLERANCES["bfloat16"],
        arch="sm_90a",
    ),
    "quantize": Case(
        lambda x: jax.tree.leaves(jp.quantize(x, (1, 128))),
        quantized,
        ["m, 256"],
        [[real(m, 256)] for m in (3, 40)],
        arch="sm_90a",
    ),
    "matmul_scaled": Case(
        scaled_matmul,
        lambda a, a_scales, b, b_scales, bias: np.maximum(
            in_blocks(a, a_scales, 1) @ in_blocks(b, b_scales, 128).T + bias, 0
        ),
        ["m, 144", "m, 2", "136, 144", "2, 2", "136"],
        [[eighths(m, 144), real(m, 2), eighths(136, 144), real(2, 2), half(136)] for m in (5, 130)],
        arch="sm_90a",
    ),
    "ragged_dot_scaled": Case(
        scaled_ragged_dot,
        lambda a, a_scales, b, b_scales, sizes, offset: np.einsum(
            "mg,mk,gnk->mn",
            group_of_each_row(sizes, 2, offset),
            in_blocks(a, a_scales, 1),
            in_blocks(b, b_scales, 128),
        ),
        ["100, 144", "100, 2", "2, 32, 144", "2, 1, 2", "4", ""],
        [
            [
                eighths(100, 144, dtype=jnp.float8_e5m2),
                real(100, 2),
                eighths(2, 32, 144),
                real(2, 1, 2),
                *GROUPS,
            ]
        ],
        arch="sm_90a",
    ),
    "function": host_function("cpu"),
    "function_cuda": host_function("cuda"),
    "function_capturable": host_function("cuda", capturable=True),
    "replay": Case(recorded.f, recorded.in_numpy, ["_, _"], [[real(2, 8)]]),
    "simulated": Case(
        sources.scale, lambda x: 2 * x, ["n"], [[real(n)] for n in (300, 1)], simulated=True
    ),
}
