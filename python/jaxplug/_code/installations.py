"""Which CUDA compiles here, and where NVIDIA's wheels have put its parts.

CUDA 12 and 13 may be installed side by side, as when PyTorch brings one and JAX the other.
"""

import functools
import os
import re
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

_MAJORS = (13, 12)
# Under nvidia/, CUDA 13's wheels share one folder, and each of CUDA 12's has its own.
_FOLDERS = {
    13: ("cu13",),
    12: ("cuda_runtime", "cuda_nvcc", "cuda_cccl", "cuda_nvrtc", "cuda_profiler_api", "nvtx"),
}


@functools.cache
def major() -> int:
    """JAXPLUG_CUDA's; or that of JAX's CUDA plugin, of an NVRTC that is installed, or 13."""
    if asked := os.environ.get("JAXPLUG_CUDA"):
        if asked not in map(str, _MAJORS):
            raise ValueError(f"JAXPLUG_CUDA is {asked!r}. Set it to 12 or 13.")
        return int(asked)
    of_jax = [m for m in _MAJORS if find_spec(f"jax_cuda{m}_plugin")]
    return [*of_jax, *filter(_nvrtc_of, _MAJORS), _MAJORS[0]][0]


def nvrtc_library() -> Path | None:
    return _nvrtc_of(major())


def _nvrtc_of(cuda: int) -> Path | None:
    return next(iter(in_wheels(f"lib/libnvrtc.so.{cuda}", cuda)), None)


def in_wheels(path: str, cuda: int) -> list[Path]:
    """Every place where the wheels of that CUDA have this file or folder, such as `bin/ptxas`."""
    places = (root / folder / path for root in _roots() for folder in _FOLDERS[cuda])
    return [place for place in places if place.exists()]


def own_wheel_of_cuda_12(library: str) -> Path | None:
    """The folder of a library such as cublas."""
    return next(filter(Path.is_dir, (root / library for root in _roots())), None)


def _roots() -> list[Path]:
    folders = (Path(entry, "nvidia").absolute() for entry in sys.path if isinstance(entry, str))
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def major_of_headers(folders: Iterable[Path]) -> int | None:
    """That of the first of these folders that has the runtime's headers."""
    for folder in folders:
        if (header := folder / "cuda_runtime_api.h").is_file():
            found = re.search(rb"define\s+CUDART_VERSION\s+(\d+)", header.read_bytes())
            return int(found[1]) // 1000 if found else None
    return None
