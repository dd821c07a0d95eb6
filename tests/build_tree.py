"""Where the checkout is, and the test programs that `python dev.py test` builds."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
NATIVE = Path(os.environ.get("JAXPLUG_BUILD_DIR", ROOT / "build" / "cmake")) / "tests" / "native"


def native_program(name):
    if not (NATIVE / name).exists():
        pytest.skip(f"{NATIVE / name} is not built; `python dev.py test` builds it")
    return NATIVE / name
