import os
import sys
from unittest.mock import patch

import pytest

from portavox import cli


@pytest.fixture
def portavox(tmp_path, monkeypatch, capsys):
    """Return a function that runs the command in `tmp_path`, and returns its status, stdout and stderr.

    It runs in this process, which saves the seconds that a new one would take to import PyTorch.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "exit_now", sys.exit)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["portavox", *map(str, arguments)])
        with patch.dict(os.environ), pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run
