"""Programs written against the release keep working: add freely, but remove, rename and retype nothing."""

import os
import subprocess
import sys
from pathlib import Path

from support import ROOT
from support.server import environment

HERE = Path(__file__).parent


def test_every_fact_about_the_released_surface_still_holds():
    paths = [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
    run = subprocess.run(
        [sys.executable, "-m", "surface.facts"],
        env=environment(PYTHONPATH=os.pathsep.join(filter(None, paths))),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    broken = set((HERE / "released.txt").read_text().splitlines()) - set(run.stdout.splitlines())
    assert not broken, "No longer true:\n" + "\n".join(sorted(broken))
