"""Where CUDA's compiler and headers are, and which packages have those that are missing."""

import functools
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jaxplug._code import installations
from jaxplug._code.extras import import_extra
from jaxplug._code.headers import include_names
from jaxplug._code.unit import Unit

# Before CUDA 12.9 and its --frandom-seed, the names of an anonymous namespace hold the process's
# number, unless the source also defines something external.
EXTERNAL_DEFINITION = "\n__device__ void jaxplug_external() {}\n"

_PYTORCH = r"torch/|ATen/|c10/"
# For the start of a header's name: its library as cuda-pathfinder calls it, and its package.
_LIBRARIES = {
    r"cublas": ("cublas", "nvidia-cublas"),
    r"curand": ("curand", "nvidia-curand"),
    r"cufft(?!dx)": ("cufft", "nvidia-cufft"),
    r"cusparseLt": ("cusparseLt", "nvidia-cusparselt-cu13"),
    r"cusparse(?!Lt)": ("cusparse", "nvidia-cusparse"),
    r"cusolver": ("cusolver", "nvidia-cusolver"),
    r"cufile": ("cufile", "nvidia-cufile"),
    r"npp": ("npp", "nvidia-npp"),
    r"nvjpeg": ("nvjpeg", "nvidia-nvjpeg"),
    r"cuda_profiler_api|cudaProfiler\.h": ("profiler", "nvidia-cuda-profiler-api"),
    r"cudnn(?!_frontend)": ("cudnn", "nvidia-cudnn-cu13"),
    r"nccl": ("nccl", "nvidia-nccl-cu13"),
    r"nvshmem": ("nvshmem", "nvidia-nvshmem-cu13"),
    r"cutlass/|cute/": ("cutlass", "nvidia-cutlass"),
    _PYTORCH: (None, "torch"),
    r"cub/|thrust/|cuda/|nv/": (None, "nvidia-cuda-cccl"),
    r"nvtx3/": (None, "nvidia-nvtx"),
    r"nvml": (None, "nvidia-nvml-dev"),
    r"cupti": (None, "nvidia-cuda-cupti"),
}
_ELSEWHERE = {
    r"helper_\w+\.h": "NVIDIA's cuda-samples: add its Common folder to include_dirs",
    r"nvToolsExt": "CUDA 12. CUDA 13 has it under nvtx3/, in the package nvidia-nvtx",
    r"mpi\.h": "MPI: add the folder of Open MPI's or MPICH's headers to include_dirs",
    r"pybind11/": "the package pybind11: add pybind11.get_include() to include_dirs",
}


def pathfinder() -> Any:
    return import_extra("cuda.pathfinder", "Compiling CUDA source")


def run(command: Sequence[str], folder: Path | None = None, **variables: str) -> tuple[str, bool]:
    """All that a compiler prints, in English, and whether it succeeded."""
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, "LC_ALL": "C", **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    return done.stdout.decode(errors="replace"), done.returncode == 0


@functools.cache
def nvcc() -> Path | None:
    """One of the CUDA that compiles here, if there is one. A wheel's comes before a toolkit's."""
    others = []
    for found in filter(None, _nvccs()):
        program = Path(found).resolve()
        if installations.major_of_headers(_include_dirs_of(program)) == installations.major():
            return program
        others.append(program)
    return others[0] if others else None


def _nvccs() -> Iterator[str | Path | None]:
    yield from installations.in_wheels("bin/nvcc", installations.major())
    yield pathfinder().find_nvidia_binary_utility("nvcc")
    yield shutil.which("nvcc")
    for home in (os.environ.get("CUDA_HOME"), "/usr/local/cuda"):
        yield home and shutil.which(f"{home}/bin/nvcc")


def _include_dirs_of(nvcc: Path | None) -> list[Path]:
    """conda's toolkits have theirs only under targets/."""
    return [nvcc.parents[1] / "include", *nvcc.parents[1].glob("targets/*/include")] if nvcc else []


def ptxas(cuda: int) -> Path | None:
    for program in installations.in_wheels("bin/ptxas", cuda):
        return program
    compiler = nvcc()
    return compiler and compiler.with_name("ptxas")


@functools.cache
def core_include_dirs(cuda: int | None = None) -> tuple[Path, ...]:
    """The runtime's headers, the compiler's crt/ folder and CCCL, all of one CUDA.

    They are the wheels' if those have all three, since searching the system takes 0.2 s.
    """
    cuda = cuda or installations.major()
    folders = installations.in_wheels("include", cuda) + installations.in_wheels(
        "include/cccl", cuda
    )
    if all(any((f / part).exists() for f in folders) for part in ("cuda_runtime.h", "crt", "cub")):
        return tuple(folders)
    program = nvcc()
    runtime = pathfinder().find_nvidia_header_directory("cudart")
    for folder in (runtime and Path(runtime), *_include_dirs_of(program)):
        if folder and installations.major_of_headers([folder]) == cuda:
            folders += [folder, folder / "cccl"]
    return tuple(folder for folder in dict.fromkeys(folders) if folder.is_dir())


def is_cudas(file: Path) -> bool:
    """Whether it is among the headers that either compiler brings."""
    program = nvcc()
    own = _include_dirs_of(program)
    return any(file.resolve().is_relative_to(f.resolve()) for f in (*core_include_dirs(), *own))


def library_include_dirs(unit: Unit) -> list[Path]:
    """The folders of the installed libraries that the unit names and does not bring."""
    names = {name for body in unit.files().values() for name in include_names(body)}
    names -= {header.name for header in unit.headers}
    folders: list[Any] = []
    for pattern, (library, _) in _LIBRARIES.items():
        if library and any(re.match(pattern, name) for name in names):
            folders.append(_library_include_dir(library))
    torch = any(re.match(_PYTORCH, name) for name in names) and find_spec("torch")
    if torch and torch.origin:  # a mere folder of that name has none
        include = Path(torch.origin).with_name("include")
        folders += [include, include / "torch/csrc/api/include", sysconfig.get_path("include")]
    return [Path(folder) for folder in dict.fromkeys(folders) if folder]


def _library_include_dir(library: str) -> str | Path | None:
    if installations.major() == 12 and (own := installations.own_wheel_of_cuda_12(library)):
        return own / "include"
    try:
        return pathfinder().find_nvidia_header_directory(library)
    except RuntimeError:  # an older cuda-pathfinder does not know it
        return None


def samples_include_dirs(file: Path) -> list[Path]:
    """The folder of headers that all of NVIDIA's samples share, if the file is one of them."""
    folders = (parent / "Common" for parent in file.resolve().parents)
    return [folder for folder in folders if os.path.isfile(folder / "helper_cuda.h")][:1]


def package_name(for_cuda_13: str) -> str:
    """What one of NVIDIA's packages is called for the CUDA that compiles here."""
    if installations.major() == 13 or for_cuda_13 in ("torch", "nvidia-cutlass"):
        return for_cuda_13
    return for_cuda_13.removesuffix("-cu13") + "-cu12"


def advice_on_missing(header: str) -> str:
    for pattern, (_, package) in _LIBRARIES.items():
        if re.match(pattern, header):
            package = package_name(package)
            return f"{header} is in the package {package}: pip install {package}"
    for pattern, place in _ELSEWHERE.items():
        if re.match(pattern, header):
            return f"{header} belongs to {place}."
    return f"Add the folder that holds {header} to include_dirs."
