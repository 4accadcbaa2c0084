"""Programs written against the release keep working: add freely, but remove, rename and retype nothing."""

import subprocess
import sys
from pathlib import Path

from support import ROOT
from support.server import environment

HERE = Path(__file__).parent


def test_every_fact_about_the_released_surface_still_holds():
    run = subprocess.run(
        [sys.executable, HERE / "facts.py"],
        env=environment(PYTHONPATH=ROOT / "tests"),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    broken = set((HERE / "released.txt").read_text().splitlines()) - set(run.stdout.splitlines())
    assert not broken, "No longer true:\n" + "\n".join(sorted(broken))
