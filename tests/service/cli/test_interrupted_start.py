"""Stopping a first start during a kernel's trial must not mark that kernel as crashed."""

import signal
import subprocess
import sys

import pytest

from portavox_models.runtime.selftest.crash_marker import crash_marker
from support import clips
from support.server import PATIENCE, environment, wait_until

STUCK_IN_A_TRIAL = """
import os, pathlib, threading
import portavox_models
from portavox.cli import main
from portavox_models.runtime.selftest.crash_marker import crash_marker

class Recognizer:
    def load(**options):
        with crash_marker(pathlib.Path(os.environ["MARKER"])):
            threading.Event().wait()

portavox_models.Recognizer = Recognizer
main()
"""


@pytest.mark.parametrize("command", [["serve", "--port", "0"], ["transcribe", clips()[0]["path"]]])
def test_ctrl_c_leaves_no_crash_marker(tmp_path, command):
    marker = tmp_path / "marker"
    process = subprocess.Popen(
        [sys.executable, "-c", STUCK_IN_A_TRIAL, *command], env=environment(MARKER=marker)
    )
    try:
        wait_until(lambda: process.poll() is not None or (marker.exists() and marker.stat().st_size))
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        process.wait(PATIENCE)
    finally:
        process.kill()
    with crash_marker(marker) as crashed:
        assert not crashed
