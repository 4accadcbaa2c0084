"""Runs streams step by step, and compares them with the records of tests/peers/tools/streaming_models.py."""

import json
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load_file

from portavox_models import Recognizer
from portavox_models.tasks import Transcribe
from support import NEMO, read_audio
from support.references import TOLERANCE, encode, relative_error

STREAMING = NEMO / "fastconformer_streaming.nemo"
RECORDED = NEMO.parent / "streaming"  # small models with a language prompt and random weights
MULTILINGUAL = RECORDED / "nemo/nemotron_multilingual.nemo"


class Speaker:
    """Feeds a waveform to a stream in blocks of random lengths, and collects the frames, tokens and words."""

    def __init__(self, recognizer, waveform, language=None, seed=0):
        self.stream = recognizer.open_stream(language)
        cuts = np.random.default_rng(seed).integers(0, len(waveform) + 1, len(waveform) // 4_000 + 1)
        self.blocks = np.split(waveform, np.sort(cuts))
        self.frames, self.ids, self.words = [], [], []
        self.is_last = False

    def next_step(self):
        """Return the next step, or None and let go of the stream if it has ended."""
        while not (step := self.stream.next_step()) and self.blocks:
            self.stream.feed(self.blocks.pop(0))
        if not step:
            self.is_last, step = True, self.stream.last_step()
        if not step:
            self._end(None)
        return step and replace(step, keep_frames=True)

    def accept(self, step, result):
        self.frames.append(torch.from_numpy(result.frames))
        self.ids += result.hypothesis.ids
        if self.is_last:
            self._end(result)
        else:
            self.words += self.stream.accept(step, result)

    def _end(self, result):
        self.words += self.stream.last_words(result)
        self.stream = None


def take_step(speakers, run):
    """Give one step of each speaker that has not ended to `run`, as one batch."""
    steps = {speaker: step for speaker in speakers if speaker.stream and (step := speaker.next_step())}
    for (speaker, step), result in zip(steps.items(), run(list(steps.values())), strict=True):
        speaker.accept(step, result)


def speak(speakers, run, steps_apart=0):
    """Run the speakers to their ends. Each joins `steps_apart` steps after the one before it."""
    number = 0
    while any(speaker.stream for speaker in speakers):
        take_step([each for index, each in enumerate(speakers) if index * steps_apart <= number], run)
        number += 1
    return speakers


def tokens_of(words):
    return [(token.id, token.start, token.end) for word in words for token in word.tokens]


def assert_streams_match(model, record):
    """Assert the recorded frames and tokens, both whole and streamed. Return the largest encoder error."""
    recorded = json.loads(record.with_suffix(".json").read_text())
    frames = load_file(record.with_suffix(".safetensors"))
    audio = np.concatenate([read_audio(NEMO / "clips" / name) for name in recorded["clips"]])
    errors = []
    for case in recorded["cases"]:
        recognizer = Recognizer.load(model, device="cpu", precision="fp32", latency_ms=case["latency_ms"])
        runner, theirs = recognizer.runner, frames[str(case["latency_ms"])]
        [speaker] = speak([Speaker(recognizer, audio, case["language"])], runner.run)
        for ours in torch.cat(speaker.frames), *encode(runner.model.encoder, [audio]):
            errors.append(relative_error(ours[:, : theirs.shape[1]], theirs))  # without the language prompt
        [whole] = runner.run([Transcribe(audio, language=case["language"])])
        assert speaker.ids == [token.id for token in whole.transcript.tokens] == case["ids"] != []
        recognizer.unload()
    assert max(errors) < TOLERANCE
    return max(errors)
