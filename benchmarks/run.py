"""Runs every benchmark that this machine can, stores the figures and writes docs/benchmarks.md.

Each area has its own process. Several compile and check at once, and then take turns to time.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import report
from rows import READY, RESULTS

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
_AREA = re.compile(r"^ +harness\.main\(", re.MULTILINE)
_AT_ONCE = 4  # A waiting area holds all of its arrays, which can take 20 GB.

# By default glibc returns a freed result to the system in some runs and not in others. Faulting it
# in again can take several times as long as a peer's call, which would flatter us.
_REUSE_FREED_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(4 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),  # the most that it allows
    "MALLOC_TOP_PAD_": str(64 << 20),
}


def find_areas() -> dict[str, Path]:
    scripts = sorted(HERE.glob("*.py"))
    return {script.stem: script for script in scripts if _AREA.search(script.read_text())}


def run_areas(scripts: Sequence[Path], platform: str, results: Path) -> list[str]:
    """Returns the names of the areas that failed. Their stored figures stay as they were."""
    results.mkdir(parents=True, exist_ok=True)
    environment = {
        **os.environ,
        "JAX_PLATFORMS": "cuda,cpu" if platform == "cuda" else "cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        **_REUSE_FREED_MEMORY,
    }
    processes = {
        script.stem: subprocess.Popen(
            [
                sys.executable,
                script,
                "--wait",
                "--store",
                results / f"{script.stem}.{platform}.json",
            ],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for script in scripts
    }
    waiting = [area for area, process in processes.items() if _echo_until_ready(process)]
    for area in waiting:
        print(f"\n{area} on {platform}", flush=True)
        process = processes[area]
        print(file=process.stdin, flush=True)
        _echo_until_ready(process)
        process.wait()
    for process in processes.values():
        process.communicate()
    return [f"{area} on {platform}" for area, process in processes.items() if process.returncode]


def _echo_until_ready(process: "subprocess.Popen[str]") -> bool:
    """Passes on what the area prints. Returns False if it ends, and True if it waits."""
    for line in process.stdout or ():
        if line.strip() == READY:
            return True
        print(line, end="", flush=True)
    return False


def _has_gpu() -> bool:
    # A process of its own, so that this one holds no GPU memory while the areas run.
    probe = [sys.executable, "-c", "import jax; jax.devices('cuda')"]
    return bool(shutil.which("nvidia-smi")) and not subprocess.call(
        probe, stderr=subprocess.DEVNULL
    )


def main() -> None:
    areas = find_areas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"any of {', '.join(areas)} (default: all)")
    parser.add_argument("--platform", choices=("cpu", "cuda"), help="default: all there are")
    parser.add_argument("--results", type=Path, default=RESULTS, help="where figures are stored")
    parser.add_argument("--report", action="store_true", help="only write the page")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(areas):
        parser.error(f"no area named {', '.join(sorted(unknown))}; there are {', '.join(areas)}")

    failed = []
    if not options.report:
        scripts = [areas[name] for name in options.areas or areas]
        platforms = [options.platform] if options.platform else ["cuda"] * _has_gpu() + ["cpu"]
        for platform in platforms:
            for first in range(0, len(scripts), _AT_ONCE):
                failed += run_areas(scripts[first : first + _AT_ONCE], platform, options.results)
    report.write(options.results, PAGE)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
