"""Runs the engine's own test programs, which `python dev.py test` builds, and holds its layers."""

import os
import re
import subprocess

import pytest

import jaxplug_plugin
from tests.build_tree import NATIVE, ROOT, native_program

NAMES = [path.stem for path in sorted((ROOT / "tests" / "native").glob("*_test.cc"))]
ON_THE_HOST = ("cuda_", "simulator_")


def run(name, **environment):
    if (NATIVE / "libplanners.so").exists() and not (NATIVE / name).exists():
        report = pytest.fail if os.environ.get("CI") else pytest.skip
        report("the engine's tests need doctest: Debian's doctest-dev, or conda-forge's doctest")
    done = subprocess.run(
        [native_program(name)], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("level", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize(
    "name", [name for name in NAMES if not name.startswith(("gpu_", *ON_THE_HOST))]
)
def test_cpu_engine(name, level):
    levels = ["baseline", "avx2", "avx512"]
    if levels.index(level) > levels.index(jaxplug_plugin.native().simd_level()):
        pytest.skip(f"this processor lacks {level}")
    run(name, JAXPLUG_SIMD=level)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith(ON_THE_HOST)])
def test_gpu_code_on_the_host(name):
    run(name)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("gpu_")])
def test_against_the_real_driver(name):
    run(name)


# What each part of the engine may include, beside itself and the C++ and CUDA libraries.
BELOW = {
    "core": [],
    "cpu": ["core"],
    "cuda": ["core"],
    "simulator": ["core", "cpu"],
    "ops/fft": ["core", "cpu", "cuda"],
    "ops/convolve": ["core", "cpu", "cuda", "ops/fft"],
    "ops/dct": ["core", "cpu", "cuda", "ops/fft"],
    "ops/stft": ["core", "cpu", "cuda", "ops/fft"],
    "ops/convolve_2d": ["core", "cpu", "cuda", "ops/fft"],
    "ops/recurrence": ["core", "cpu", "cuda"],
    "ops/matmul": ["core", "cuda"],
    "ops/moe": ["core", "cuda", "ops/matmul"],
}


def may_include(file, header):
    """Both are paths from the repository's root."""
    if not header.startswith("xla_plugin/"):
        return not re.search(r"^(xla|ffi|nanobind|tests|python[\d.]*)/|Python\.h|\.\.", header)
    (part,) = (part for part in BELOW if file.startswith(f"xla_plugin/{part}/"))
    is_below = any(header.startswith(f"xla_plugin/{other}/") for other in [part, *BELOW[part]])
    crosses = {"cpu", "cuda"} <= {*file.split("/"), *header.split("/")}
    return is_below and not crosses and ".." not in header


def test_the_engine_includes_only_downward_and_never_xla_or_python():
    includes = [
        (path.relative_to(ROOT).as_posix(), header)
        for path in (ROOT / "xla_plugin").rglob("*.*")
        for header in re.findall(r'#\s*include\s*[<"](.+?)[>"]', path.read_text())
    ]
    assert len(includes) > 300
    assert [pair for pair in includes if not may_include(*pair)] == []


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("core/array.h", "xla/ffi/api/ffi.h"),
        ("cuda/stream.h", "Python.h"),
        ("cuda/stream.h", "ffi/boundary.h"),
        ("core/array.h", "xla_plugin/cuda/stream.h"),
        ("cpu/executor.h", "xla_plugin/ops/fft/problem.h"),
        ("ops/fft/cpu/run.h", "xla_plugin/cuda/stream.h"),
        ("ops/fft/problem.h", "xla_plugin/ops/convolve/problem.h"),
    ],
)
def test_the_layers_refuse(file, header):
    assert not may_include(f"xla_plugin/{file}", header)
