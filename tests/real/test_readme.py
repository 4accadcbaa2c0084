import re
import subprocess
import sys

from portavox.text import comparable
from portavox_models.starter import sample
from support import ROOT
from support.recordings import ENCODINGS
from support.server import environment


def test_the_python_example_works_from_a_wheel_outside_the_checkout(parakeet_id, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    installed = tmp_path / "installed"
    subprocess.check_call(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", installed, ROOT]
    )
    (tmp_path / "talk.m4a").write_bytes(ENCODINGS["m4a-aac"](sample.waveform()))
    where = "import portavox, portavox_models; print(*portavox.__path__, *portavox_models.__path__)"
    command = [sys.executable, "-c", example + where]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment(PYTHONPATH=installed), text=True)

    assert output.split() == [str(installed / "portavox"), str(installed / "portavox_models")]
    number, times, *lines = (tmp_path / "talk.srt").read_text().splitlines()
    assert (number, times[:9]) == ("1", "00:00:00,")
    assert comparable(" ".join(lines)).startswith(
        " ".join(sample.PATH.with_suffix(".txt").read_text().split()[:7])
    )
