"""Turns one kernel file's PTX into a fatbin that drivers for CUDA 12.4 and later can load.

What CUDA 13's tools assemble needs a CUDA 13 driver, and PyPI's CUDA 12 has ptxas but no nvcc. So
nvcc 13 stops at PTX, this script lowers the version that the PTX declares, and CUDA 12's ptxas
makes the machine code. That ptxas rejects any instruction that is newer than the declared version.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

OLDEST_DRIVERS_PTX = "8.4"
NEWEST_ASSEMBLED_PTX = "8.8"


def run(*command: str | Path) -> None:
    if status := subprocess.call(command):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ptxas", required=True)
    parser.add_argument("--fatbinary", required=True)
    parser.add_argument("--arch", action="append", default=[], help="machine code, such as 90a")
    parser.add_argument("--embed-ptx", metavar="ARCH", help="keep the PTX, which targets this")
    parser.add_argument("-o", dest="output", required=True)
    parser.add_argument("ptx", type=Path)
    options = parser.parse_args()

    version = OLDEST_DRIVERS_PTX if options.embed_ptx else NEWEST_ASSEMBLED_PTX
    text = re.sub(r"(?m)^\.version .*", f".version {version}", options.ptx.read_text(), count=1)
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder, options.ptx.name)
        ptx.write_text(text)
        images = [f"kind=ptx,sm={options.embed_ptx},file={ptx}"] if options.embed_ptx else []
        for arch in options.arch:
            cubin = ptx.with_suffix(f".{arch}.cubin")
            run(options.ptxas, f"-arch=sm_{arch}", ptx, "-o", cubin)
            images.append(f"kind=elf,sm={arch},file={cubin}")
        members = (f"--image3={image}" for image in images)
        run(options.fatbinary, f"--create={options.output}", "-64", "-compress-all", *members)


if __name__ == "__main__":
    main()
