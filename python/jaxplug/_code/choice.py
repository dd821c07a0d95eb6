"""Chooses the compiler for a source, and the one whose errors to show if none takes it."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

from jaxplug._code import nvcc, nvrtc, nvrtc_headers, portability, toolkit
from jaxplug._code.code import Build
from jaxplug._code.compilation import Compilation, Compiler
from jaxplug._code.diagnostics import Rejection
from jaxplug._code.unit import Unit
from jaxplug._core.errors import CompileError

# For each value of `compiler`, those to try in turn.
COMPILERS: dict[str | None, tuple[Compiler, ...]] = {
    None: (nvrtc, nvcc),
    "nvrtc": (nvrtc,),
    "nvcc": (nvcc,),
}

_FOR_A_LINKER = re.compile(r"--?(d?lto|dlink-time-opt|gen-opt-lto|ltoir|optix-ir)")


class Choice:
    def __init__(self, unit: Unit, compiler: str | None) -> None:
        self._options = unit.options
        self._usual = [Compilation(unit, each) for each in COMPILERS[compiler]]
        # Some code compiles only with NVRTC's own int64_t, such as atomicAdd on a uint64_t.
        long_long = dataclasses.replace(unit, options=(*unit.options, nvrtc_headers.LONG_LONG))
        self._last_resort = [] if compiler == "nvcc" else [Compilation(long_long, nvrtc)]
        self.chosen = self._usual[0]

    @property
    def has_unforeseen_headers(self) -> bool:
        return any(compilation.unforeseen for compilation in (*self._usual, *self._last_resort))

    def build(self, name: str, attempt: Callable[[Compilation], Build]) -> Build:
        """The result of the first attempt that no compiler rejects."""
        if option := next(filter(_FOR_A_LINKER.fullmatch, self._options), None):
            raise CompileError(
                f"{name}: options has {option!r}, which makes code for a linker and not for a "
                "GPU. Leave it out: one source is optimised whole."
            )
        rejections: list[Rejection] = []
        for_nvcc = 'pass compiler="nvcc".'
        for compilation in (*self._usual, *self._last_resort):
            is_last_resort = compilation in self._last_resort
            if is_last_resort and not re.search(r"long|int64|intptr", rejections[0].log):
                break
            try:
                build = attempt(compilation)
            except Rejection as rejection:
                if portability.is_beyond_the_target(rejection):  # so the source is understood
                    rejections = [rejection]
                    break
                if not is_last_resort:
                    rejections.append(rejection)
            except ImportError as error:
                if not rejections:
                    raise
                for_nvcc = str(error)
            else:
                self.chosen = compilation
                return build
        shown = _most_telling(rejections[0], rejections[-1])
        lines = [f"{name} does not compile for {shown.architecture}:", str(shown)]
        if self._last_resort and len(rejections) == 1 and nvrtc.may_need_nvcc(shown):
            lines.append(f"NVRTC takes device code alone. For anything more, {for_nvcc}")
        elif shown.missing_header:
            lines.append(toolkit.advice_on_missing(shown.missing_header))
        raise CompileError("\n".join(lines))


def _most_telling(of_nvrtc: Rejection, of_nvcc: Rejection) -> Rejection:
    """That of the compiler which understood more of the source."""
    if of_nvrtc.missing_header and of_nvrtc.missing_header == of_nvcc.missing_header:
        return of_nvrtc
    if _gave_up(of_nvrtc):
        return of_nvcc
    if _gave_up(of_nvcc):
        return of_nvrtc
    if len(of_nvrtc.errors) == len(of_nvcc.errors):
        return of_nvcc if nvrtc.may_need_nvcc(of_nvrtc) else of_nvrtc
    return min(of_nvrtc, of_nvcc, key=lambda rejection: len(rejection.errors))


def _gave_up(rejection: Rejection) -> bool:
    """Whether it stopped at an option or a header, before it came to the user's code."""
    error = rejection.errors[0]
    refused_options = error.message.startswith(("nvcc", "nvrtc", "options"))
    in_toolkit = bool(error.file) and toolkit.is_cudas(Path(error.file or ""))
    return refused_options or in_toolkit or bool(rejection.missing_header)
