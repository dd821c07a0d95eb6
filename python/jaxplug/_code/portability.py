"""Builds for any GPU, and tells an architecture that lacks a feature from a mistake in the code."""

import contextlib
import re
from collections.abc import Mapping, Sequence

from jaxplug._code import ptx, ptxas
from jaxplug._code.binary import Image
from jaxplug._code.compilation import Compilation
from jaxplug._code.diagnostics import Rejection
from jaxplug._core.errors import CompileError

# What is compiled when no GPU is named. Blackwell's machine code is assembled from the PTX.
PORTABLE = ("sm_80", "sm_90a", "compute_90")
BLACKWELL = ("sm_100", "sm_120")
MOST_CAPABLE = "sm_90a"

_BEYOND_THE_TARGET = re.compile(r"ptxas.*(requires|not.supported|cannot be compiled|too much)")
_REFUSED_ON_PURPOSE = re.compile(r"#error|static assertion")
_ASKS_FOR_THE_ARCHITECTURE = re.compile(r"__CUDA_ARCH|_ARCH_|NV_\w*TARGET")
_MARK = "jaxplug_reached"


def is_beyond_the_target(rejection: Rejection) -> bool:
    """Whether the assembler found an instruction or a size that the GPU does not have."""
    return any(_BEYOND_THE_TARGET.match(error.message) for error in rejection.errors)


def lacks_feature(compilation: Compilation, architecture: str, rejection: Rejection) -> bool:
    """Given that the source compiles for the most capable architecture, and not for this one."""
    first, unit = rejection.errors[0], compilation.unit(architecture)
    files = unit.files()
    if first.file is None:
        return is_beyond_the_target(rejection)
    if first.file not in files or _REFUSED_ON_PURPOSE.search(first.message):
        return True
    if not any(_ASKS_FOR_THE_ARCHITECTURE.search(body) for body in files.values()):
        return True
    # If that architecture compiles the same line, the line is right, and needs something of it.
    lines = files[first.file].split("\n")
    lines.insert(first.line - 1, f"#error {_MARK}")
    marked = compilation.unit(MOST_CAPABLE).edited({first.file: "\n".join(lines)})
    try:
        compilation.compiler.compile_unit(marked, MOST_CAPABLE.replace("sm_", "compute_"), [], "")
    except Rejection as probed:
        return _MARK in probed.log
    return False


def further_images(
    texts: Mapping[str, str], options: tuple[str, ...]
) -> Sequence[tuple[Image, str]]:
    """What a portable build adds to the images of which `texts` has the PTX, each with its own.

    A driver for CUDA 12 cannot load CUDA 13's machine code, so all of it comes as PTX too.
    """
    further = []
    if portable := texts.get("compute_90"):
        further += [(image, portable) for image in for_blackwell(ptxas.Listing(portable, options))]
    for architecture in ("sm_80", "sm_90a"):
        text = texts.get(architecture)
        if text and not (portable and text.replace("sm_90a", "sm_90") == portable):
            further.append((ptx.read_image(text), text))
    return further


def for_blackwell(listing: ptxas.Listing) -> list[Image]:
    """Machine code from PTX for an older GPU. Where that fails, it is left to the driver."""
    images = []
    for architecture in BLACKWELL:
        with contextlib.suppress(ImportError, CompileError):
            images.append(Image(architecture, ptxas.machine_code(listing, architecture)))
    return images


def for_old_drivers(image: Image) -> Image:
    if not image.is_ptx:
        return image
    older = ptxas.for_old_drivers(image.code.decode(), image.architecture)
    return Image(image.architecture, older.encode())
