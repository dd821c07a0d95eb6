"""Builds an sdist and a wheel for every supported GPU into dist/, and tries them as a user would.

It builds the wheel from the sdist, repairs it to a manylinux tag, installs it in a clean
environment outside the checkout, and runs tests/installed.py there. The tag follows this system's
glibc and libstdc++, so the wheel may not load on an older one. Releases come from
.github/workflows/release.yml, which builds on manylinux_2_28.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from dev import ROOT, cuda_extra, pip

DIST = ROOT / "dist"
MOST_BYTES = 30_000_000


def environment(folder: Path, *requirements: str) -> Path:
    venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    pip(python, "install", *requirements, PYTHONPATH="")
    return python


def run(python: Path, *arguments: str | Path, cwd: Path) -> None:
    variables = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    variables["JAXPLUG_CUDA_ARCHS"] = os.environ.get("JAXPLUG_CUDA_ARCHS", "all")
    subprocess.run([python, *arguments], check=True, cwd=cwd, env=os.environ | variables)


def build(work: Path) -> list[Path]:
    """Returns the sdist and the wheel."""
    on_linux = sys.platform == "linux"
    python = environment(work / "tools", "build", *(["auditwheel", "patchelf"] if on_linux else []))
    built, repaired = work / "built", work / "repaired"
    run(python, "-m", "build", "--outdir", built, ROOT, cwd=work)
    if on_linux:
        run(
            python,
            "-m",
            "auditwheel",
            "repair",
            "--wheel-dir",
            repaired,
            *built.glob("*.whl"),
            cwd=work,
        )
    return [*built.glob("*.tar.gz"), *(repaired if on_linux else built).glob("*.whl")]


def try_out(wheel: Path, work: Path) -> None:
    python = environment(work / "user", f"{wheel}[{cuda_extra()}]")
    run(python, "-m", "jaxplug", "info", cwd=work)
    run(python, shutil.copy(ROOT / "tests" / "installed.py", work), cwd=work)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="jaxplug-release") as folder:
        sdist, wheel = build(Path(folder))
        if (size := wheel.stat().st_size) > MOST_BYTES:
            sys.exit(f"{wheel.name} has {size:,} bytes, and the limit is {MOST_BYTES:,}")
        try_out(wheel, Path(folder))
        DIST.mkdir(exist_ok=True)
        for product in (sdist, wheel):
            print("built", shutil.copy(product, DIST))


if __name__ == "__main__":
    main()
