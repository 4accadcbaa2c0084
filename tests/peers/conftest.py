"""Provides the environments that scripts/peers.sh builds, and runs tools in NeMo's."""

import os
import subprocess
from pathlib import Path

import pytest

from support import ROOT


def built(variable, default):
    folder = ROOT / Path(os.environ.get(variable) or default)
    assert folder.is_dir(), f"{folder} is missing: run scripts/peers.sh"
    return folder


@pytest.fixture(scope="session")
def full_size():
    return built("PORTAVOX_FULL_SIZE", ".peers/full")


@pytest.fixture(scope="session")
def peer_tool(tmp_path_factory):
    """Run a script from tools/, and return the folder that it wrote to."""
    python = built("PORTAVOX_NEMO_ENV", ".peers/nemo") / "bin/python"

    def run(script, *arguments):
        folder = tmp_path_factory.mktemp(Path(script).stem)
        command = [python, Path(__file__).parent / "tools" / script, folder, *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-4000:]
        return folder

    return run
