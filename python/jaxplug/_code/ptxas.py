"""Assembles PTX that we have changed, as its compiler would have."""

import contextlib
import dataclasses
import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jaxplug._code import installations, toolkit
from jaxplug._code.extras import INSTALL_HINT
from jaxplug._core import cache, wire
from jaxplug._core.errors import CompileError

# A compiler's options that it hands on to the assembler, with or without a value.
_SHARED_OPTION = re.compile(r"--?(maxrregcount|fmad|lineinfo|generate-line-info)(=\w+)?")
_OWN_OPTIONS = re.compile(r"(?:-Xptxas|--ptxas-options)[= ](.*)")
_VERSION = re.compile(r"^\s*\.version\s+(\d+)\.(\d+)", re.MULTILINE)
# The newest PTX that drivers 550, 570, 575 and 580 take.
_DRIVERS_PTX = ((8, 4), (8, 7), (8, 8), (9, 0))


@dataclasses.dataclass(frozen=True)
class Listing:
    """The PTX from which a cubin was made, and how."""

    ptx: str = dataclasses.field(repr=False)
    options: tuple[str, ...] = ()
    assembler: str | None = None  # by default, or if it is gone, CUDA's own


def options_among(compiler_options: Sequence[str]) -> tuple[str, ...]:
    found = []
    for previous, option in zip(("", *compiler_options), compiler_options, strict=False):
        joined = f"{previous}={option}" if "=" not in previous else ""
        if own := _OWN_OPTIONS.fullmatch(option) or _OWN_OPTIONS.fullmatch(joined):
            found += re.split(r"[, ]+", own[1].strip())
        elif _SHARED_OPTION.fullmatch(joined) and re.fullmatch(r"\d+|true|false", option):
            found.append(joined)
        elif _SHARED_OPTION.fullmatch(option) and ("=" in option or "line" in option):
            found.append(option)
        elif option in ("-G", "--device-debug"):
            found.append("-g")
    return tuple(found)


def assemble(listing: Listing, architecture: str, symbol: str, most_registers: int) -> bytes:
    """The cubin, in which a thread of the kernel `symbol` has no more than `most_registers`."""
    cubin, log = _run(listing, architecture)
    used = re.search(rf"entry function '{re.escape(symbol)}'.*?Used (\d+) reg", log, re.DOTALL)
    if used is None or int(used[1]) <= most_registers:
        return cubin
    options = [option for option in listing.options if "maxrregcount" not in option]
    bounded = dataclasses.replace(listing, options=(*options, f"--maxrregcount={most_registers}"))
    return _run(bounded, architecture)[0]


def machine_code(listing: Listing, architecture: str) -> bytes:
    return _run(listing, architecture)[0]


def for_old_drivers(text: str, architecture: str) -> str:
    """The same PTX, declaring the oldest version that has all of its instructions.

    A compiler declares its own version whatever it emits, and a driver refuses any newer than its.
    """
    with contextlib.suppress(ImportError):
        assembler = _program(Listing(text))
        for major, minor in _DRIVERS_PTX:
            if (major, minor) >= _version_of(text):
                break
            older = _VERSION.sub(f".version {major}.{minor}", text, count=1)
            with contextlib.suppress(CompileError):
                # For a compute_ architecture, ptxas only checks.
                _run(Listing(older, assembler=assembler), architecture)
                return older
    return text


def _version_of(text: str) -> tuple[int, int]:
    found = _VERSION.search(text)
    return (int(found[1]), int(found[2])) if found else (0, 0)


@functools.lru_cache(maxsize=256)
def _run(listing: Listing, architecture: str) -> tuple[bytes, str]:
    program = _program(listing)
    command = [program, "-v", f"--gpu-name={architecture}", *listing.options]
    key = cache.key(listing.ptx, str(os.path.getsize(program)), *command)
    stored = cache.load("binary", key)
    if stored is None:
        with tempfile.TemporaryDirectory(prefix="jaxplug") as folder:
            Path(folder, "k.ptx").write_text(listing.ptx, "ascii", "replace")
            run = subprocess.run(
                [*command, "k.ptx", "-o", "k.cubin"],
                cwd=folder,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if run.returncode:
                raise CompileError(f"its PTX does not assemble for {architecture}:\n{run.stderr}")
            cubin = b"" if "compute" in architecture else Path(folder, "k.cubin").read_bytes()
            stored = wire.encode(cubin, run.stdout + run.stderr)
        cache.store("binary", key, stored)
    reader = wire.Reader(stored, "cached binary")
    return reader.string(), reader.string().decode()


def _program(listing: Listing) -> str:
    if listing.assembler is not None and os.path.isfile(listing.assembler):
        return listing.assembler
    is_cuda_13 = _version_of(listing.ptx) >= (9, 0)
    program = toolkit.ptxas(13 if is_cuda_13 else installations.major())
    if program is None or not program.is_file():
        raise ImportError(f"A traced scalar for a by-value parameter needs ptxas: {INSTALL_HINT}")
    return str(program)
