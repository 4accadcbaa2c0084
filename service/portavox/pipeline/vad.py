"""Where a sound is speech, by Silero's voice detector.

It runs on the CPU, far more slowly than a GPU transcribes, so it is asked only about stretches in doubt.
"""

import os
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from portavox.pipeline.spans import runs
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform

NETWORK_FILE = "silero_vad/data/silero_vad_16k_sequence.onnx"
WINDOW, CONTEXT = 512, 64  # samples: the network judges a window, and sees the end of the one before
FAINTEST_VOICE = 0.35  # below Silero's 0.5, because a miss deletes words
ONSET = 7  # windows for which the network, just started, takes any sound for a voice
SYLLABLE = 4  # windows; the start of a note sounds like a voice for fewer


@cache
def load_network() -> Any:
    """One network serves every session: each keeps its own state."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reports to Microsoft by default
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    # Importing `silero_vad` would set torch to one thread for the whole process, so only its file is used.
    path = distribution("silero-vad").locate_file(NETWORK_FILE)
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


class Voice:
    """The probability of speech in each window of one stream."""

    def __init__(self) -> None:
        self._held: Waveform = np.zeros(CONTEXT, np.float32)
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)

    def feed(self, block: Waveform) -> list[float]:
        self._held = np.concatenate([self._held, block])
        if len(self._held) < CONTEXT + WINDOW:
            return []
        windows = sliding_window_view(self._held, CONTEXT + WINDOW)[::WINDOW].copy()
        self._held = self._held[len(windows) * WINDOW :]
        inputs = {"input": windows, "h": self._hidden, "c": self._cell}
        speech, self._hidden, self._cell = load_network().run(["speech_probs", "hn", "cn"], inputs)
        return list(map(float, speech.ravel()))


def find_voice(waveform: Waveform, span: Span) -> list[Span]:
    """The voiced parts of `span`, however faint it is beside the rest."""
    if not (part := span.of(waveform)).any():
        return []
    # A word that the end of the audio cuts off must get its chance to last for a syllable.
    tail = SYLLABLE if span.end * SAMPLE_RATE >= len(waveform) - 1 else 1
    padded = np.pad(
        part * (0.5 / max(float(np.abs(part).max()), 1e-9)), (ONSET * WINDOW, tail * WINDOW), "reflect"
    )
    voiced = np.array(Voice().feed(padded))[ONSET:] > FAINTEST_VOICE
    step = WINDOW / SAMPLE_RATE
    found = [
        run
        for run in runs(voiced, step)
        if round(run.seconds / step) >= SYLLABLE and run.start < span.seconds
    ]
    return [Span(span.start + run.start, span.start + run.end).within(span) for run in found]
