"""The machine's C and C++ compilers, nvcc as one more of them, and the linker."""

import ctypes
import dataclasses
import functools
import hashlib
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jaxplug._code import installations, nvcc, portability, toolkit
from jaxplug._code.diagnostics import Rejection
from jaxplug._code.headers import Workspace, workspace
from jaxplug._code.unit import Unit
from jaxplug._core import cache

CALL_HEADER = Path(__file__).with_name("call.h")

_FOR_THE_LINKER = re.compile(r"-[lL](?!ineinfo$).+|-Wl,.+")
_FOR_BOTH = re.compile(r"-fopenmp\S*|-pthread|-fsanitize=\w+")
_SYMBOL = re.compile(rb"_Z\d+jaxplug_probe\w+")
_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")


@dataclasses.dataclass(frozen=True)
class HostCompiler:
    """Compiles a unit to an object file. In place of PTX it returns the symbols of the probes.

    For CUDA, an architecture is a list of them with commas between.
    """

    language: str  # "c", "c++" or "cuda"

    def version(self) -> str:
        return nvcc.version() if self.language == "cuda" else _version(self._command())

    def identity(self) -> str:
        program = Path(self._command()[0]).resolve()
        files = [
            (program, program.stat().st_size, program.stat().st_mtime),
            CALL_HEADER.read_text(),
        ]
        settings = [self._command(), sorted(cpu_features()), *map(os.environ.get, _VARIABLES)]
        return repr((self.language, files, settings, self.language == "cuda" and nvcc.identity()))

    def files_read(self, unit: Unit, space: Workspace, architecture: str) -> tuple[list[str], bool]:
        if self.language == "cuda":
            return nvcc.files_read(for_compiler(unit), space, architecture.rpartition(",")[2])
        log, succeeded = self._run(unit, space, "-E", "-H", "-o", os.devnull)
        return re.findall(r"^\.+ (.*)", log, re.MULTILINE), succeeded

    def compile_unit(
        self, unit: Unit, architecture: str, instances: Sequence[str], suffix: str
    ) -> tuple[str, bytes]:
        for index, instance in enumerate(instances):
            suffix += f"\n__attribute__((used)) static auto jaxplug_use_{index} = {instance};"
        with workspace(unit.with_suffix(suffix), unit.include_dirs, unit.headers) as space:
            steps = ["-c", "-o", "jaxplug.o", "-O3"]
            if self.language != "c":
                shutil.copy(CALL_HEADER, space.folder / "jaxplug_call.h")
                steps += ["-include", "jaxplug_call.h"]
            if self.language == "cuda":
                first, *others = architecture.split(",")
                steps += [f"-gencode=arch={a.replace('sm_', 'compute_')},code={a}" for a in others]
                if (first, *others) == portability.PORTABLE and nvcc.release() >= (12, 8):
                    steps += [f"-gencode=arch=compute_90,code={a}" for a in portability.BLACKWELL]
                steps += [f"-Xcompiler={flag}" for flag in ("-fPIC", *_openmp(unit))]
                log, succeeded = nvcc.run(for_compiler(unit), space, first, *steps)
            else:
                log, succeeded = self._run(unit, space, *steps)
            if not succeeded:
                raise Rejection(log)
            compiled = (space.folder / "jaxplug.o").read_bytes()
        return b"\n".join(sorted(set(_SYMBOL.findall(compiled)))).decode(), compiled

    def _run(self, unit: Unit, space: Workspace, *steps: str) -> tuple[str, bool]:
        is_c = self.language == "c"
        # A standard is for one language, and a function's files may be in both.
        options = [
            o for o in for_compiler(unit).options if not o.startswith("-std") or is_c != ("++" in o)
        ]
        command = [*self._command(), "-x", self.language, *["-std=c++20"] * (not is_c), "-fPIC"]
        command += [*steps, *(f"-I{folder}" for folder in space.include_dirs), *_openmp(unit)]
        if any("<cuda" in body for body in unit.files().values()):
            command += [f"-idirafter{folder}" for folder in toolkit.core_include_dirs()]
        return toolkit.run(
            [*command, *options, "-fno-lto", "-fexceptions", str(space.source)], space.folder
        )

    def _command(self) -> tuple[str, ...]:
        variable, default = ("CC", "cc") if self.language == "c" else ("CXX", "c++")
        program, *flags = shlex.split(os.environ.get(variable, "")) or [default]
        if (found := shutil.which(program)) is None:
            raise ImportError(
                f"a jp.Function is built with the compiler {program!r}, which is not installed. "
                f"Install one, such as Debian's g++ or Xcode's tools, or name it in ${variable}."
            )
        return os.path.abspath(found), *flags


def for_compiler(unit: Unit) -> Unit:
    options = tuple(option for option in unit.options if not _FOR_THE_LINKER.fullmatch(option))
    # call.h needs C++17, which takes nearly all older code.
    options = tuple(re.sub(r"(?<=\+\+)(98|03|0x|11|1y|14)$", "17", option) for option in options)
    return dataclasses.replace(unit, options=options)


def link(
    objects: Sequence[bytes],
    units: Sequence[Unit],
    libraries: Sequence[str],
    preloaded: Sequence[str],
) -> bytes:
    """A shared library. Each of `libraries` is an absolute path, or a name for `-l`.

    The paths in `preloaded` are loaded before it, wherever they then lie, so it does not hold them.
    """
    compiler, options = HostCompiler("c++"), units[0].options
    # Compiler options stay out: with -ffast-math, GCC 12 links code that sets flush-to-zero.
    flags = [flag for option in options for flag in _FOR_BOTH.findall(option)]
    flags += [flag for unit in units for flag in _openmp(unit)]
    for option in filter(_FOR_THE_LINKER.fullmatch, options):
        is_folder = option.startswith("-L")
        flags += _found_in(os.path.abspath(option[2:])) if is_folder else [option]
    for library in libraries:
        flags += (
            [library, *_found_in(os.path.dirname(library))] if "/" in library else [f"-l{library}"]
        )
    flags += preloaded
    if sys.platform == "linux":  # The second keeps its symbols apart from namesakes in the process.
        flags += ["-Wl,-z,defs", "-Wl,-Bsymbolic"]
    key = cache.key(*objects, compiler.identity(), *flags, *archive_digests(units, libraries))
    if (stored := cache.load(cache.HOST_CODE, key)) is not None:
        return stored
    with tempfile.TemporaryDirectory(prefix="jaxplug") as temporary:
        names = [f"{index}.o" for index in range(len(objects))]
        for name, data in zip(names, objects, strict=True):
            Path(temporary, name).write_bytes(data)
        command = [*compiler._command(), "-shared", "-o", "library.so", *names, *flags]
        log, succeeded = toolkit.run(command, Path(temporary))
        if not succeeded:
            raise LinkError(log)
        built = Path(temporary, "library.so").read_bytes()
    cache.store(cache.HOST_CODE, key, built)
    return built


class LinkError(Exception):
    def __str__(self) -> str:
        log = self.args[0]
        if absent := re.findall(r"cannot find (?:-l)?([^\s:]+)", log):
            return (
                f"libraries has {absent[0]!r}, which the linker does not find. Install it, give "
                "its path, or pass options=['-LFOLDER']."
            )
        if missing := dict.fromkeys(re.findall(r"undefined reference to [`'](.+)'", log)):
            return (
                f"nothing defines {', '.join(list(missing)[:5])}. Add the file that does to paths, "
                "or its library to libraries."
            )
        return "\n".join(log.splitlines()[:8])


def nvidia_library(name: str) -> str | None:
    """Loads one of NVIDIA's libraries from its wheel or a toolkit, and returns its path."""
    cuda = installations.major()
    if name == "cudart" and (paths := installations.in_wheels(f"lib/libcudart.so.{cuda}", cuda)):
        ctypes.CDLL(paths[0])  # the compiler's own, whichever PyTorch has loaded
        return str(paths[0])
    finder = toolkit.pathfinder()
    if name not in finder.SUPPORTED_NVIDIA_LIBNAMES:
        return None
    try:
        return str(finder.load_nvidia_dynamic_lib(name).abs_path)
    except finder.DynamicLibNotFoundError:
        package = "nvidia-cuda-runtime" if name == "cudart" else f"nvidia-{name.removesuffix('Lt')}"
        package = toolkit.package_name(package)
        raise ImportError(f"the library {name} is not installed: pip install {package}") from None


@functools.cache
def cpu_features() -> frozenset[str]:
    """Empty on a system that does not list them."""
    listing = Path("/proc/cpuinfo")
    found = listing.exists() and re.search(
        r"^(?:flags|Features)\s*:(.*)", listing.read_text(), re.MULTILINE
    )
    return frozenset(found[1].split() if found else ())


def _openmp(unit: Unit) -> list[str]:
    uses = any(re.search(r"#\s*pragma\s+omp\b|<omp\.h>", body) for body in unit.files().values())
    return ["-fopenmp"] if uses and sys.platform == "linux" else []


def _found_in(folder: str) -> list[str]:
    return [f"-L{folder}", "-Xlinker", "-rpath", "-Xlinker", folder]


def archive_digests(units: Sequence[Unit], libraries: Sequence[str]) -> list[bytes]:
    """A digest of each static library and object whose code the linker may copy in."""
    flags = [*units[0].options, *(name if "/" in name else f"-l{name}" for name in libraries)]
    folders = [flag[2:] for flag in flags if flag.startswith("-L")]
    folders += filter(None, os.environ.get("LIBRARY_PATH", "").split(os.pathsep))
    names = [f"lib{flag[2:]}.a" for flag in flags if flag.startswith("-l")]
    paths = [Path(folder, name) for folder in folders for name in names]
    paths += [Path(flag) for flag in flags if flag.endswith((".a", ".o"))]
    return [hashlib.sha256(path.read_bytes()).digest() for path in paths if path.is_file()]


@functools.cache
def _version(command: tuple[str, ...]) -> str:
    return toolkit.run([*command, "--version"])[0].partition("\n")[0]
