"""Compiles with nvcc, which also takes host code and the C++ library, and needs a host compiler.

nvcc runs its own steps through a shell, so nothing of the user's goes on its command line but
plain options: macros are written into the source, and folders are reached through links.
"""

import functools
import os
import re
from collections.abc import Sequence

from jaxplug._code import host_code, installations, toolkit
from jaxplug._code.diagnostics import Rejection
from jaxplug._code.extras import INSTALL_HINT
from jaxplug._code.headers import Workspace, workspace
from jaxplug._code.unit import Unit

_PLAIN_OPTION = re.compile(r"[\w=,.+/:-]+")
_HOST_CALL = "warning #20011-D"
_CALL_OF_NULL = re.compile(r"mov\.[ub]64\s+(%rd\d+), 0;[^}]*?\bcall\s+(?:\(\w+\),\s*)?\1\b")
_VARIABLES = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
)


@functools.cache
def version() -> str:
    output, _ = toolkit.run([_program(), "--version"])
    found = re.search(r"V(\d[\d.]*)", output)
    return f"nvcc {found[1] if found else output}"


def release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version())[:2]))


def identity() -> str:
    """As `nvrtc.identity`. nvcc also takes options from the environment."""
    return repr((_program(), version(), [os.environ.get(name) for name in _VARIABLES]))


def files_read(unit: Unit, space: Workspace, architecture: str) -> tuple[list[str], bool]:
    """As `nvrtc.files_read`."""
    log, succeeded = run(unit, space, architecture, "-E", "-Xcompiler=-H", "-o", os.devnull)
    return re.findall(r"^\.+ (.*)", log, re.MULTILINE), succeeded


def compile_unit(
    unit: Unit, architecture: str, instances: Sequence[str], suffix: str
) -> tuple[str, bytes]:
    """As `nvrtc.compile_unit`. Errors inside host functions are ignored."""
    suffix += "".join(f"void* jaxplug_use_{i} = (void*)({k});\n" for i, k in enumerate(instances))
    suffix += toolkit.EXTERNAL_DEFINITION if release() < (12, 9) else ""
    try:
        return _compile(unit, architecture, suffix)
    except Rejection as rejection:
        last = rejection
    while (emptied := _without_wrong_host_code(unit, last)) != unit:
        try:
            return _compile(unit := emptied, architecture, suffix)
        except Rejection as rejection:
            if "does not support exception handling" in rejection.log:
                break  # it was device code after all
            last = rejection
    raise last


def _without_wrong_host_code(unit: Unit, rejection: Rejection) -> Unit:
    edited = {}
    for name, body in unit.files().items():
        if lines := {error.line for error in rejection.errors if error.file == name}:
            edited[name] = host_code.without_functions_at(body, lines)
    return unit.edited(edited)


def _compile(unit: Unit, architecture: str, suffix: str) -> tuple[str, bytes]:
    is_virtual = architecture.startswith("compute_")
    with workspace(unit.with_suffix(suffix), unit.include_dirs, unit.headers) as space:
        log, succeeded = run(unit, space, architecture, "-ptx" if is_virtual else "-cubin", "-keep")
        if not succeeded:
            raise Rejection(log)
        output = space.folder / space.source
        cubin = b"" if is_virtual else output.with_suffix(".cubin").read_bytes()
        ptx = output.with_suffix(".ptx").read_text(errors="replace")
        if _HOST_CALL in log and _reaches_host_call(unit, space, architecture):
            rejection = Rejection(log.replace(_HOST_CALL, "error"))
            rejection.advice = (
                "nvcc would leave out the code around that call. Mark the function __device__ "
                "too, or, if the call never runs, pass options=['--diag-suppress=20011']."
            )
            raise rejection
    return ptx, cubin


def _reaches_host_call(unit: Unit, space: Workspace, architecture: str) -> bool:
    """Whether a kernel reaches a host function, through one that is `__host__ __device__`.

    nvcc only warns of that, reached or not. It calls a null pointer instead, and its optimiser then
    deletes every path that leads there.
    """
    run(unit, space, architecture, "-ptx", "-Xcicc=-O0")
    ptx = (space.folder / space.source).with_suffix(".ptx").read_text(errors="replace")
    return bool(_CALL_OF_NULL.search(ptx))


def run(unit: Unit, space: Workspace, architecture: str, *steps: str) -> tuple[str, bool]:
    for option in unit.options:
        if not _PLAIN_OPTION.fullmatch(option):
            raise Rejection(
                f"options has {option!r}. nvcc's options may hold letters, digits and =,.+/:_- "
                "alone; give each as its own item, and use defines and include_dirs."
            )
    command = [_program(), *steps, str(space.source)]
    command += ["--expt-relaxed-constexpr", "--extended-lambda"]
    command += [f"-gencode=arch={architecture.replace('sm_', 'compute_')},code={architecture}"]
    # Otherwise the names in an anonymous namespace hold the folder's name and the process's number.
    command += ["--frandom-seed=1"] if release() >= (12, 9) else []
    command += [f"-Xcicc=--orig_src_path_name={space.source}"]
    command += [f"-I{folder}" for folder in space.include_dirs]
    # These come last, so that a wheel's copy of the runtime's headers does not hide nvcc's own.
    for index, folder in enumerate(toolkit.library_include_dirs(unit)):
        if not (link := space.folder / f"jaxplug_library{index}").exists():
            link.symlink_to(folder)
        command.append(f"-Xcompiler=-idirafter{link.name}")
    if not any(option.startswith(("-std", "--std")) for option in unit.options):
        command.append("-std=c++20")
    log, succeeded = toolkit.run([*command, *unit.options], space.folder, TMPDIR=".")
    if "host compiler properties" in log:
        raise ImportError(f"nvcc needs a C++ compiler, such as g++:\n{log.strip()}")
    return log, succeeded


def _program() -> str:
    if toolkit.nvcc() is None and installations.major() == 12:
        raise ImportError(
            "nvcc is not installed, and PyPI has none for CUDA 12: put a CUDA 12 toolkit's nvcc on "
            "PATH, such as conda-forge's cuda-nvcc."
        )
    if toolkit.nvcc() is None:
        raise ImportError(f"nvcc is not installed: {INSTALL_HINT}")
    return str(toolkit.nvcc())
