"""The simulated GPU takes over its process, so its tests get one of their own."""

import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.parametrize(
    "tests",
    [
        "test_families.py test_timing.py test_speakers.py test_canary.py",
        "test_rules.py test_injected_faults.py test_reloads.py",
    ],
)
def test_on_the_simulated_gpu(tests):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests.split()]
    run = subprocess.run(
        command, cwd=ROOT / "tests/models/accelerator/simulated", capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
