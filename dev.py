"""Sets up .venv with jaxplug built from this checkout, and runs something in it.

    python3 dev.py quickstart         the example, on the GPU or else simulated
    python3 dev.py test [ARGUMENTS]   the tests; the arguments go to pytest
    python3 dev.py bench [ARGUMENTS]  the benchmarks, which rewrite docs/benchmarks.md

Later runs rebuild only what has changed.
"""

import argparse
import ctypes
import os
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BUILD = ROOT / "build" / "cmake"

# The extras that each command needs, and what it runs.
COMMANDS = {
    "quickstart": ([], ["examples/quickstart.py"]),
    "test": (
        ["test"],
        ["-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"],
    ),
    "bench": (["benchmarks"], ["benchmarks/run.py"]),
}


def run(*command: str | Path, **environment: str) -> None:
    if status := subprocess.call(command, cwd=ROOT, env=os.environ | environment):
        sys.exit(status)


def pip(python: Path, *arguments: str | Path, **environment: str) -> None:
    run(python, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments, **environment)


def cuda_extra() -> str:
    """The extra that suits this machine's driver, or with no GPU the compiler alone."""
    try:
        driver, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return "compiler"
    if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)):
        return "compiler"
    return "cuda13" if version.value >= 13000 else "cuda12"


def build_wheel(python: Path, with_tests: bool) -> Path:
    """Builds in a folder that is kept. Any version of Python can use the same one."""
    tools, installed = ROOT / "build" / "requirements", ROOT / "build" / "requirements.txt"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    requires = [*project["build-system"]["requires"], "cmake", "ninja"]
    if not (tools.exists() and installed.exists() and installed.read_text() == "\n".join(requires)):
        # The build goes too: it holds paths into the old tools, and what they compiled.
        installed.unlink(missing_ok=True)
        for folder in (tools, BUILD):
            shutil.rmtree(folder, ignore_errors=True)
        pip(python, "install", "--target", tools, *requires)
        installed.write_text("\n".join(requires))
    print("Building jaxplug; the first time takes a few minutes.", flush=True)
    wheels = python.parent.parent / "wheel"
    shutil.rmtree(wheels, ignore_errors=True)
    settings = [
        f"build-dir={BUILD}",
        f"cmake.define.JAXPLUG_BUILD_TESTS={'ON' if with_tests else 'OFF'}",
    ]
    options = ["--no-deps", "--no-build-isolation", *(f"--config-settings={s}" for s in settings)]
    pip(python, "wheel", *options, "--wheel-dir", wheels, ".", PYTHONPATH=str(tools))
    return next(wheels.glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="instead of .venv")
    parser.add_argument(
        "--with",
        dest="also",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="also install this, such as jax==0.10.2",
    )
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    extras, program = COMMANDS[options.command]
    extras = [*extras, cuda_extra()]

    python = options.venv.resolve() / "bin" / "python"
    if not python.exists():
        venv.create(options.venv, with_pip=True)
    wheel = build_wheel(python, with_tests=options.command == "test")
    pip(python, "install", "--force-reinstall", "--no-deps", wheel)
    pip(
        python,
        "install",
        "--no-compile",
        f"{wheel}[{','.join(extras)}]",
        *options.also,
    )
    # Nothing was compiled at install. Without stored bytecode, each process would compile JAX anew.
    run(python, *program, *options.arguments, PYTHONDONTWRITEBYTECODE="")


if __name__ == "__main__":
    main()
