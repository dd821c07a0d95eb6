"""A program that runs NVRTC for another process, until its input ends.

NVRTC overflows its stack on a large enough source, so all but the smallest are compiled apart.
This file imports nothing of ours. It opens the library by its path, because cuda-bindings takes
whichever NVRTC the process has loaded, as PyTorch may another CUDA's, and doubles the time to the
first kernel.
"""

import ctypes
import functools
import os
import pickle
import signal
import sys
from collections.abc import Sequence


def version(path: str) -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL(path).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def compile_source(
    path: str,
    source: bytes,
    headers: dict[bytes, bytes],
    options: list[bytes],
    names: list[bytes],
) -> tuple[str | None, bytes, bytes]:
    """The log if it fails, the PTX and the cubin."""
    nvrtc, program = _library(path), ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        if size.value:
            getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    # NVRTC looks for headers beside its program, so that lies in a folder that does not exist.
    files = len(headers), _strings([*headers.values()]), _strings([*headers])
    if status := nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"<jaxplug>/k.cu", *files):
        return f"nvrtc: error: it cannot take the source (status {status})", b"", b""
    try:
        refused = any(nvrtc.nvrtcAddNameExpression(program, name) for name in names)
        if refused or nvrtc.nvrtcCompileProgram(program, len(options), _strings(options)):
            return fetch("ProgramLog").decode(errors="replace").rstrip("\0"), b"", b""
        return None, fetch("PTX"), fetch("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


@functools.cache
def _library(path: str) -> ctypes.CDLL:
    # NVRTC opens its other half by bare name, which the loader does not find in a wheel.
    name = "libnvrtc-builtins.so.{}.{}".format(*version(path))
    if os.path.exists(builtins := os.path.join(os.path.dirname(path), name)):
        ctypes.CDLL(builtins)
    return ctypes.CDLL(path)


def _strings(values: Sequence[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(values))(*values)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the process that started this
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # NVRTC prints, given some options
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        folder, arguments = pickle.load(sys.stdin.buffer)
        os.chdir(folder)
        reply = compile_source(*arguments)
        os.chdir("/")
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
