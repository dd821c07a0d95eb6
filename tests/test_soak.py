import subprocess
import sys

import pytest

from tests.build_tree import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_short_soak_ends_cleanly():
    done = subprocess.run(
        [sys.executable, "-m", "tests.soak", "0.03"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("passed\n")
