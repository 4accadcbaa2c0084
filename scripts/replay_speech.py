"""Synthesise the replay speech that `portavox adapt` ships: `python scripts/replay_speech.py`.

It needs `espeak-ng`. Each line of replay_speech.tsv is a language and its sentences, which a model wrote.
"""

import io
import json
import random
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import soxr

from portavox_models.results import SAMPLE_RATE, Waveform
from portavox_models.training import replay

VOICES = ("m1", "m2", "m3", "m7", "f1", "f2", "f3", "f4")
WORDS_PER_MINUTE = 150, 185
SILENCE_SECONDS = 0.1, 0.5  # before each sentence
OPUS_COMPRESSION = 0.96  # about 16 kbit/s


def synthesise(language: str, sentence: str) -> Waveform:
    voice, speed = f"{language}+{random.choice(VOICES)}", random.randint(*WORDS_PER_MINUTE)
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), sentence]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    silence = round(random.uniform(*SILENCE_SECONDS) * SAMPLE_RATE)
    return np.pad(soxr.resample(samples, rate, SAMPLE_RATE), (silence, 0))


def main() -> None:
    random.seed(0)
    clips = []
    for line in Path(__file__).with_suffix(".tsv").read_text(encoding="utf-8").splitlines():
        language, *sentences = line.split("\t")
        clips += [synthesise(language, sentence) for sentence in sentences]
    with soundfile.SoundFile(
        replay.PATH, "w", SAMPLE_RATE, 1, "OPUS", format="OGG", compression_level=OPUS_COMPRESSION
    ) as file:
        file.comment = json.dumps([len(clip) for clip in clips])
        for clip in clips:
            file.write(clip)


if __name__ == "__main__":
    main()
