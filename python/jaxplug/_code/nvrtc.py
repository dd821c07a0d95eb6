"""Compiles with NVRTC, which is quick and needs no host compiler, but takes device code alone."""

import atexit
import contextlib
import functools
import os
import pickle
import re
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jaxplug._code import installations, nvrtc_headers, nvrtc_worker, toolkit
from jaxplug._code.diagnostics import Rejection
from jaxplug._code.extras import INSTALL_HINT
from jaxplug._code.headers import Workspace, workspace
from jaxplug._code.unit import Unit
from jaxplug._core.errors import CompileError

_UNMARKED = re.compile(r"execution space annotations|host functions are not allowed|host variable")
_HOST_CODE = re.compile(
    r'open source file "(\w+|(std\w+|time|unistd|sys/\w+)\.h)"|\bcuda[A-Z]|<<<|std::'
)
_OLDEST_RELEASE = (12, 8)
_SINCE_12_9 = (
    "--no-cache",  # its own cache would start the driver
    "--frandom-seed=1",  # or the names of an anonymous namespace hold the process's number
)
_MOST_IDLE_WORKERS = 3  # an export compiles for as many architectures at once
# NVRTC takes up to 4 KB of stack for a character, so this short a source cannot overflow this.
_SMALL_CHARACTERS, _STACK_BYTES = 4000, 64 << 20

_stack_size_lock = threading.Lock()
_idle_workers: list[subprocess.Popen[bytes]] = []
os.register_at_fork(after_in_child=_idle_workers.clear)


def version() -> str:
    return "NVRTC {}.{}".format(*_release())


def identity() -> str:
    """Changes whenever the same files might compile to something else."""
    # NVRTC reports no patch level, so the size of its library stands in for one.
    library = _library()
    return repr((version(), library, os.path.getsize(library), nvrtc_headers.DIGEST))


def include_dirs() -> tuple[Path, ...]:
    """The headers of the CUDA to which the loaded NVRTC belongs."""
    return toolkit.core_include_dirs(_release()[0])


def files_read(unit: Unit, space: Workspace, architecture: str) -> tuple[list[str], bool]:
    """The files that the preprocessor opens, and whether it reached the end."""
    listing = space.folder / "jaxplug_dependencies"
    options = ["-Xcudafe=--dependencies", f"-Xcudafe=--output={listing.name}"]
    log, _, _ = _run(unit, space, architecture, options)
    lines = os.fsdecode(listing.read_bytes()).splitlines() if listing.exists() else []
    return [line.partition(": ")[2] for line in lines], "error" not in (log or "")


def compile_unit(
    unit: Unit, architecture: str, instances: Sequence[str], suffix: str
) -> tuple[str, bytes]:
    """Returns PTX, and a cubin unless the architecture is a `compute_` one.

    `instances` are expressions that name kernels, which are instantiated.
    """
    if "\0" in unit.text:  # it would take that for the end of the source
        raise Rejection(f"nvrtc: error: {unit.filename} holds a NUL character. Remove it.")
    suffix += toolkit.EXTERNAL_DEFINITION if _release() < (12, 9) else ""
    with workspace(unit.with_suffix(suffix), unit.include_dirs, unit.headers) as space:
        log, ptx, cubin = _run(unit, space, architecture, [], instances)
        if log and _UNMARKED.search(log):
            # Libraries such as CUTLASS leave some functions unmarked, and count on this option.
            lenient = ["--device-as-default-execution-space"]
            log, ptx, cubin = _run(unit, space, architecture, lenient, instances)
    if log is not None:
        raise Rejection(log)
    return ptx.decode(errors="replace").rstrip("\0"), cubin


def may_need_nvcc(rejection: Rejection) -> bool:
    """Whether the errors look like those of host code, or of a header of the C++ library's."""
    return bool(_HOST_CODE.search(rejection.log))


def _run(
    unit: Unit,
    space: Workspace,
    architecture: str,
    options: Sequence[str],
    instances: Sequence[str] = (),
) -> tuple[str | None, bytes, bytes]:
    is_here = _is_small(unit)
    # A small source includes nothing, which saves it the search for CUDA's headers.
    core = () if is_here else include_dirs()
    folders = () if is_here else (*space.include_dirs, *core, *toolkit.library_include_dirs(unit))
    options = [
        f"--gpu-architecture={architecture}",
        "--diag-suppress=47",  # a macro defined twice, as CCCL does with our INFINITY and NAN
        "--modify-stack-limit=false",  # a source that needs more stack would take it many minutes
        *(_SINCE_12_9 if _release() >= (12, 9) else ()),
        *(f"--include-path={folder}" for folder in folders),
        *(f"--pre-include={name}" for name in nvrtc_headers.implicit_includes(unit.text)),
        *([] if any(o.startswith(("-std", "--std")) for o in unit.options) else ["--std=c++20"]),
        # NVRTC always optimises, and refuses the flags with which nvcc is told to.
        *(option for option in unit.options if not re.fullmatch(r"-O\d|--expt-[\w-]+", option)),
        *options,
    ]
    headers = nvrtc_headers.for_unit(unit, core)
    arguments = (
        _library(),
        (space.folder / space.source).read_bytes(),
        {name.encode(): body.encode() for name, body in headers.items()},
        list(map(os.fsencode, options)),
        list(map(str.encode, instances)),
    )
    if is_here:
        return _on_a_large_stack(nvrtc_worker.compile_source, *arguments)
    return _in_worker(str(space.folder), *arguments)


def _is_small(unit: Unit) -> bool:
    """Starting a worker would double the time of such a source, and no macro can make it grow."""
    is_alone = not (unit.defines or unit.pre_includes or unit.options)
    has_directive = re.search(r"#(?!\s*pragma\s+unroll)|%:|\?\?=", unit.text)
    return is_alone and not has_directive and len(unit.text) <= _SMALL_CHARACTERS


def _on_a_large_stack(function: Callable[..., Any], *arguments: object) -> Any:
    with ThreadPoolExecutor(1) as thread:
        with _stack_size_lock:
            usual = threading.stack_size(_STACK_BYTES)
            try:
                result = thread.submit(function, *arguments)
            finally:
                threading.stack_size(usual)
        return result.result()


@functools.cache
def _library() -> str:
    """The path of the wheel's NVRTC, or else of a toolkit's."""
    if path := installations.nvrtc_library():
        return str(path)
    try:
        return str(toolkit.pathfinder().load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"Compiling CUDA source needs NVRTC: {INSTALL_HINT}") from error


@functools.cache
def _release() -> tuple[int, int]:
    release = nvrtc_worker.version(_library())
    if release < _OLDEST_RELEASE:
        raise ImportError(
            f"{_library()} is NVRTC {release[0]}.{release[1]}, and jaxplug needs 12.8 or later: "
            f"{INSTALL_HINT}"
        )
    return release


def _in_worker(folder: str, *arguments: object) -> Any:
    """Calls `nvrtc_worker.compile_source` in that working folder."""
    worker: Any = _take_worker()
    try:
        pickle.dump((folder, arguments), worker.stdin)
        worker.stdin.flush()
        reply = pickle.load(worker.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        _end(worker)
        raise CompileError(
            f"NVRTC crashed, with status {worker.returncode}. The source may be too large for it: "
            "split its longest function, expression or chain of `else if`."
        ) from None
    except BaseException:
        _end(worker)
        raise
    _idle_workers.append(worker)
    _end_idle_workers(_MOST_IDLE_WORKERS)
    return reply


def _take_worker() -> subprocess.Popen[bytes]:
    with contextlib.suppress(IndexError):  # another thread may take the last one
        while (worker := _idle_workers.pop()).poll() is not None:
            _end(worker)
        return worker
    return subprocess.Popen(
        [_interpreter(), "-I", "-S", Path(__file__).with_name("nvrtc_worker.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )


def _interpreter() -> str:
    """In an embedded or frozen Python, `sys.executable` is empty, or is the application."""
    own = sys.executable or ""
    if "python" in Path(own).name.lower() and not getattr(sys, "frozen", False):
        return own
    beside = Path(sys.exec_prefix, "bin", f"python{sysconfig.get_python_version()}")
    if not beside.exists():
        raise ImportError(
            f"NVRTC runs in a child process, and there is no {beside} to start. "
            'Pass compiler="nvcc", or load a binary with Kernel.from_file.'
        )
    return str(beside)


@atexit.register
def _end_idle_workers(kept: int = 0) -> None:
    with contextlib.suppress(IndexError):
        while len(_idle_workers) > kept:
            _end(_idle_workers.pop())


def _end(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    worker.communicate()
