"""Voice activity detection (VAD) with Silero's network.

It runs on the CPU, far more slowly than a GPU transcribes, so files use it only on suspect spans.
"""

import os
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from portavox.pipeline.spans import true_spans
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform

NETWORK_FILE = "silero_vad/data/silero_vad_16k_sequence.onnx"
WINDOW_SAMPLES = 512  # the network gives one probability for each window
CONTEXT_SAMPLES = 64  # of the previous window, which it also sees
MIN_SPEECH_PROBABILITY = 0.35  # lower than Silero's 0.5, because missing a voice deletes its words
WARM_UP_WINDOWS = 7  # for this long after it starts, the network takes any sound for speech
MIN_SPEECH_WINDOWS = 4  # a syllable; the start of a musical note sounds like speech for less than this


@cache
def load_network() -> Any:
    """Load the network once for the whole process. Each stream keeps its own state."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reports to Microsoft by default
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    # Importing `silero_vad` would set torch to one thread for the whole process, so only its file is used.
    path = distribution("silero-vad").locate_file(NETWORK_FILE)
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


class StreamingVad:
    """Gives the probability of speech for each window of one audio stream."""

    def __init__(self) -> None:
        self._held: Waveform = np.zeros(CONTEXT_SAMPLES, np.float32)
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)

    def feed(self, block: Waveform) -> list[float]:
        """Add audio, and return the probabilities of the windows that it completes."""
        self._held = np.concatenate([self._held, block])
        if len(self._held) < CONTEXT_SAMPLES + WINDOW_SAMPLES:
            return []
        windows = sliding_window_view(self._held, CONTEXT_SAMPLES + WINDOW_SAMPLES)[::WINDOW_SAMPLES].copy()
        self._held = self._held[len(windows) * WINDOW_SAMPLES :]
        inputs = {"input": windows, "h": self._hidden, "c": self._cell}
        speech, self._hidden, self._cell = load_network().run(["speech_probs", "hn", "cn"], inputs)
        return list(map(float, speech.ravel()))


def find_voice(waveform: Waveform, span: Span) -> list[Span]:
    """Return the parts of `span` that hold speech. It is amplified first, so a faint voice counts too."""
    part = span.of(waveform)
    if not part.any():
        return []
    # A word that the end of the audio cuts off is mirrored for long enough to count as a syllable.
    ends_audio = span.end * SAMPLE_RATE >= len(waveform) - 1
    tail_windows = MIN_SPEECH_WINDOWS if ends_audio else 1
    amplified = part * (0.5 / max(float(np.abs(part).max()), 1e-9))
    padded = np.pad(amplified, (WARM_UP_WINDOWS * WINDOW_SAMPLES, tail_windows * WINDOW_SAMPLES), "reflect")
    is_speech = np.array(StreamingVad().feed(padded))[WARM_UP_WINDOWS:] > MIN_SPEECH_PROBABILITY
    step = WINDOW_SAMPLES / SAMPLE_RATE
    return [
        Span(span.start + found.start, span.start + found.end).within(span)
        for found in true_spans(is_speech, step)
        if round(found.seconds / step) >= MIN_SPEECH_WINDOWS and found.start < span.seconds
    ]
