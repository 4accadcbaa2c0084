"""The device kit leaves out the large libraries that serving WAV does not need."""

import subprocess
import sys

from portavox_models.starter import sample
from support import NEMO

SCRIPT = """
import sys
sys.modules.update(dict.fromkeys("av matplotlib jiwer num2words whisper_normalizer huggingface_hub".split()))
import portavox.cli.serve, portavox.loadtest.command, portavox.server.process, portavox.transcriber
from portavox.audio import AudioError, Recording

print(len(Recording(open(sys.argv[1], "rb")).read()))
try:
    Recording(open(sys.argv[2], "rb")).read()
except AudioError as error:
    print(error.code, error)
"""


def test_wav_is_read_and_other_formats_name_what_is_missing():
    command = [sys.executable, "-c", SCRIPT, sample.PATH, NEMO / "clips/clip1.flac"]
    samples, refusal = subprocess.check_output(command, text=True).splitlines()
    assert int(samples) == len(sample.waveform())
    assert refusal.startswith("unsupported_audio") and "pip install av" in refusal
