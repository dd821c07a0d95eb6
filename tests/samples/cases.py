"""What is stored as samples.

A stored case, and the files in inputs/, are never changed. To cover more, add a case.
"""

import contextlib
import dataclasses
import functools
import inspect
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp

FOLDER = Path(__file__).parent
INPUTS = FOLDER / "inputs"

SCALE = """
__global__ void scale(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = FACTOR * x[i];
}"""

OTHERS = """#include <cuda.h>
#include <jaxplug/tensor_map.cuh>
__constant__ float gain[2];
template <int kRows> struct Tile { float rows[kRows][32]; };
struct Job { const float* const* sources; float* sum; int* visits; int n; };
__global__ void gather(Job job) {}
__global__ void load(const __grid_constant__ CUtensorMap map, float* y) {}
template <int kRows> __global__ void tiled(const float* x, long long stride, float* y) {
  y[0] = gain[0] * x[stride];
}"""


def spec(*shape, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def scale(kernel, x, *, size=32):
    grid = jp.cdiv(x.size, size)
    return kernel(x, jp.Out.like(x), x.size, grid=grid, block=size, fallback=lambda x, n: 2 * x)


def scale_from_source():
    return jp.Kernel.from_source(SCALE, "scale", defines={"FACTOR": 2}, options=["--use_fast_math"])


def scale_with_headers():
    text = (INPUTS / "scale.cu").read_text()
    return jp.Kernel.from_source(text, "scale", include_dirs=[INPUTS])


def scale_with_pre_include():
    options = [f"-I{INPUTS}", "-include", "factor.h", "-DFACTOR=kFactor"]
    return jp.Kernel.from_source(SCALE, "scale", options=options)


def scale_from(suffix):
    return jp.Kernel.from_file(INPUTS / f"scale.{suffix}", "scale")


def scaling(make_kernel):
    return lambda x, *, size: scale(make_kernel(), x, size=size)


def transformed(x, *, size):
    return jax.vmap(jax.value_and_grad(lambda x: scale(scale_from("ptx"), x, size=size).sum()))(x)


def gather(x, y, *, size):
    visits = jp.Scratch(4, zeroed=True, per_block=True)
    job = jp.Struct(sources=[x, jp.View(x, 4)], sum=jp.InOut(y), visits=visits, n=y.size)
    kernel = jp.Kernel.from_source(OTHERS, "gather")
    return kernel(job, grid=jp.Resident(3), block=size, fallback=lambda s, y, n: y + s[1][4:])


def load(x, *, size):
    tiles = jp.TensorMap(x, (size, 32), 128)
    kernel = jp.Kernel.from_source(OTHERS, "load")
    return kernel(
        tiles, jp.Out.like(x), grid=(2, 4), block=(32, 2), cluster=2, fallback=lambda x: x
    )


def tiled(x, gain, *, size):
    return jp.Kernel.from_source(OTHERS, f"tiled<{size}>")(
        x, jp.BatchStride(0), jp.Out((), x.dtype, zeroed=True),
        grid=1, block=size, shared_memory=f"sizeof(Tile<{size}>)", constants={"gain": gain},
        fallback=lambda x, *_: x[0],
    )  # fmt: skip


def plain(tree, count, factor, mode, nothing, flag, dtype, activation, *, size):
    return activation(tree["x"].reshape(-1, size).sum(1).sum() * factor + tree["y"][0][:count])


def operations(x, *, size):
    spectrum = jp.fft.rfft(x.reshape(-1, size, 8)).reshape(-1, 5)
    smooth = jp.fftconvolve(x, x[:1], axes=1)
    return spectrum, smooth, jp.linear_recurrence(0.5, x), jp.matmul(x, x.T)


def grouped(x, w, *, size):
    return jp.ragged_dot(x, w, jnp.array([size, 96 - size]), preferred_element_type=jnp.float32)


def scale_on_host():
    source = "void scale(const float* x, float* y, int n) { while (n--) y[n] = FACTOR * x[n]; }"
    return jp.Function.from_source(source, "scale", defines={"FACTOR": 2})


def scale_in_triton():
    pytest.importorskip("triton")
    from tests.samples.inputs.twice import twice

    return jp.Kernel.from_triton(twice)


def sine_in_torch():
    return jp.from_torch(pytest.importorskip("torch").sin)


def host_function(x, *, size):
    return scale_on_host()(x, jp.Out.like(x, zeroed=True), size)


def triton_function(x, *, size):
    return scale_in_triton()(
        x, jp.Out.like(x), x.size, BLOCK=64, grid=x.size // size, fallback=lambda x, n: 2 * x
    )


def traced_scalar(x, n, *, size):
    grid = x.size // size
    return scale_from("ptx")(x, jp.Out.like(x), n, grid=grid, block=size, fallback=lambda x, n: x)


def spectra(x, *, size):
    return jp.fft.dctn(jp.istft(jp.stft(x, size, 8), size, 8, length=96)), jp.fft.fft2(x)


def experts(x, w, chosen, *, size):
    w = jp.quantize(w, (size, 128))
    return jp.moe(x, w, w, chosen, jnp.ones(chosen.shape), activation="relu")


def masked(x, *, sign):
    """The first release accepted both signs."""
    return jnp.where(jnp.tri(*x.shape, dtype=bool), sign * x, -1e9)


def tune_masked():
    x = np.linspace(0.1, 0.5, 64, dtype=np.float32).reshape(8, 8)
    return jp.autotune(masked, {"sign": [1, -1]}).tune(x)


# Each was saved with size=48 as its only config.
TUNED = {
    "plain": (
        plain,
        [{"x": spec(96), "y": [spec(4)]}, 3, 0.5, "wrap", None, True, np.dtype("int8"), abs],
    ),
    "keys": (lambda key, *, size: jax.random.bits(key), [jax.random.key(0)]),
    "operations": (operations, [spec(96, 8)]),
    "grouped": (grouped, [spec(96, 8, dtype=jnp.bfloat16), spec(2, 8, 8, dtype=jnp.bfloat16)]),
    "source": (scaling(scale_from_source), [spec(96)]),
    "headers": (scaling(scale_with_headers), [spec(96)]),
    "pre_include": (scaling(scale_with_pre_include), [spec(96)]),
    **{
        suffix: (scaling(functools.partial(scale_from, suffix)), [spec(96)])
        for suffix in ("cu", "ptx", "cubin", "fatbin")
    },
    "transformed": (transformed, [spec(3, 96)]),
    "struct": (gather, [spec(12), spec(8)]),
    "tensor_map": (load, [spec(96, 128)]),
    "shared_memory": (tiled, [spec(96), spec(2)]),
    "host_function": (host_function, [spec(96)]),
    "triton_function": (triton_function, [spec(96)]),
    "torch_function": (lambda x, *, size: sine_in_torch()(x), [spec(96)]),
    "traced_scalar": (traced_scalar, [spec(96), jnp.int32(96)]),
    "spectra": (spectra, [spec(2, 96)]),
    "experts": (experts, [spec(4, 8), spec(2, 8, 8), jnp.ones((4, 2), jnp.int32)]),
}


def with_roles(roles):
    """A program that uses each of `roles()`."""
    job = jp.Kernel.from_source(OTHERS, "gather")(roles["Struct"], grid=roles["Resident"], block=1)
    tile = jp.Kernel.from_source(OTHERS, "load")(roles["TensorMap"], roles["Out"], grid=1, block=1)
    first = jp.Kernel.from_source(OTHERS, "tiled<1>")(
        roles["View"], roles["BatchStride"], roles["InOut"],
        grid=1, block=1, constants={"gain": np.ones(2, np.float32)},
    )  # fmt: skip
    return job, tile, first


def roles():
    x = np.arange(256, dtype=np.float32).reshape(8, 32)
    scratch = jp.Scratch(4, zeroed=True, per_block=True)
    return {
        "Out": jp.Out((2, 3), jnp.float32, zeroed=True),
        "InOut": jp.InOut(x),
        "View": jp.View(x, 4, (2, 8), (32, 1)),
        "TensorMap": jp.TensorMap(x, (4, 32), 128, l2_promotion=64, oob_fill="nan"),
        "Struct": jp.Struct(sources=[x], sum=jp.Out.like(x), visits=scratch, n=3),
        "BatchStride": jp.BatchStride(0),
        "Resident": jp.Resident(7),
    }


def kernels():
    return {suffix: scale_from(suffix) for suffix in ("ptx", "cubin", "fatbin")}


def tuned_sort():
    tuned = jp.autotune(jnp.sort, {"stable": [True, False]})
    tuned.tune(spec(96))
    return tuned


# What pickles from 0.2.0 on. Each has a file of its own, since some need another package.
OBJECTS = {
    "source_kernel": scale_with_headers,
    "triton_kernel": scale_in_triton,
    "host_function": scale_on_host,
    "torch_function": sine_in_torch,
    "tuned_function": tuned_sort,
    "scaled": lambda: jp.quantize(np.float32([[448, 1, 896]]), (1, 2)),
}


def results():
    """One of each type that a tool returns. Those that take a GPU to get are put together."""
    check = sys.modules[jp.check.__module__]
    profile = jp.profile(jnp.sin, np.ones(3), bytes=24, flops=3, repeats=2)
    on_gpu = dataclasses.replace(profile.kernels[0], grid=(2, 1, 1), block=(32, 1, 1), registers=16)
    return {
        "tuning": tune_masked(),
        "profile": dataclasses.replace(profile, kernels=(on_gpu,)),
        "report": check.CheckReport((check.CheckedKernel("k", ("float32[4]",), 2, True, False),)),
        "fault": check.Fault("k", "y", "unwritten", (1, 2), "k never writes its output"),
        "explanations": jp.explain(functools.partial(operations, size=48), spec(96, 8)),
    }


def errors():
    wrong = jp.Kernel.from_source("__global__ void k(float* y) { *y = oops; }", "k")
    attempts = {
        "argument": lambda: scale_from("ptx")("text", grid=1, block=1),
        "signature": lambda: scale_from("ptx")(np.ones(1), grid=1, block=1),
        "compile": lambda: jp.export(lambda: wrong(jp.Out(1, jnp.float32), grid=1, block=1)),
        "no fallback": lambda: jp.export(
            lambda: wrong(jp.Out(1, jnp.float32), grid=1, block=1), platforms="cpu"
        ),
    }
    caught = {"check": jp.CheckError([results()["fault"]])}
    for name, attempt in attempts.items():
        try:
            attempt()
        except Exception as error:
            caught[name] = error
    return caught


def public():
    """Every public function and class by its dotted name, and the types that the tools return."""
    found = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (jp, jp.fft, jp.parallel)
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    }
    made = results()
    parts = made["tuning"].trials + made["profile"].kernels
    parts += made["report"].kernels + made["explanations"].calls
    for value in (*made.values(), *parts, jp.autotune(masked, [{}])):
        found[f"jaxplug.{type(value).__name__}"] = type(value)
    return found


def signatures():
    """The parameters of every public function, class and method, by its dotted name."""
    found = {}
    for name, value in public().items():
        found[name] = parameters(value)
        for member in members(value) if inspect.isclass(value) else ():
            found[f"{name}.{member}"] = parameters(getattr(value, member, None))
    return found


def members(cls):
    """The public names that our own classes give to `cls`, and `__call__`."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("jaxplug")]
    names = {name for base in ours for name in vars(base)}
    names.update(getattr(cls, "__dataclass_fields__", ()))
    return sorted(name for name in names if name == "__call__" or not name.startswith("_"))


def parameters(f):
    """The name, kind and default of each public parameter. None for what cannot be called."""
    with contextlib.suppress(TypeError, ValueError):
        return [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
            for p in inspect.signature(f).parameters.values()
            if not p.name.startswith("_")
        ]
