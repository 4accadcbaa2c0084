"""Measure the power of short frames, which finds plain silence at a hundredth of the VAD's cost."""

import numpy as np

from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform

FRAME_SECONDS = 0.02
FRAME_SAMPLES = round(FRAME_SECONDS * SAMPLE_RATE)
SYLLABLE_FRAMES = 8
MIN_WORD_FRAMES = 5  # a clipped "no" is loud for about this long
DITHER_POWER = 1e-9  # that of the last bit of 16-bit audio
QUIET_POWER_RATIO = 10 ** (-15 / 10)  # a quiet frame is 15 dB or more below the recording's loud level
MAX_NOISE_RISE_RATIO = 10 ** (5 / 10)  # steady noise seldom rises more than 5 dB above its own floor


def measure(waveform: Waveform) -> Waveform:
    """Return the variance of each frame. `einsum` is a third faster than `var` on rows this short."""
    frames = waveform[: len(waveform) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    centered = frames - np.einsum("ij->i", frames)[:, None] / FRAME_SAMPLES
    levels: Waveform = np.einsum("ij,ij->i", centered, centered) / FRAME_SAMPLES
    return levels


def loud_level(levels: Waveform, frames: int = SYLLABLE_FRAMES) -> float:
    """Return the power that this many frames reach. Unlike the maximum, it ignores a click."""
    return float(np.sort(levels)[-frames:][0]) if len(levels) else 0.0


def is_still(levels: Waveform, span: Span) -> bool:
    """Return whether `span` is plainly not speech: it is silent, or it is steady and far below the rest."""
    part = levels[max(0, round(span.start / FRAME_SECONDS)) : round(span.end / FRAME_SECONDS)]
    peak = loud_level(part, MIN_WORD_FRAMES)
    if peak <= DITHER_POWER:
        return True
    floor = float(np.sort(part)[len(part) // 4])
    return peak <= min(QUIET_POWER_RATIO * loud_level(levels), MAX_NOISE_RISE_RATIO * floor)
