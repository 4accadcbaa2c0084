"""What loudness alone can tell, at a hundredth of the voice detector's cost."""

import numpy as np

from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform

STEP = 0.02  # seconds; each level is the power of that much audio
FRAME = round(STEP * SAMPLE_RATE)
SYLLABLE = 8  # frames
BRIEFEST = 5  # frames; a clipped "no" is loud for no longer
DITHER = 1e-9  # the power of the last bit of 16-bit audio
QUIET = 10 ** (-15 / 10)  # against the loud level
STIR = 10 ** (5 / 10)  # against the stretch's own floor: steady noise seldom rises this far


def measure(waveform: Waveform) -> Waveform:
    """The variance of each frame. On rows this short `var` takes half as long again."""
    frames = waveform[: len(waveform) // FRAME * FRAME].reshape(-1, FRAME)
    centered = frames - np.einsum("ij->i", frames)[:, None] / FRAME
    levels: Waveform = np.einsum("ij,ij->i", centered, centered) / FRAME
    return levels


def loud_level(levels: Waveform, frames: int = SYLLABLE) -> float:
    """What the sound reaches for that many frames, so that a click does not set it."""
    return float(np.sort(levels)[-frames:][0]) if len(levels) else 0.0


def is_still(levels: Waveform, span: Span) -> bool:
    """Whether `span` is plainly no speech: silent, or both steady and well below the rest."""
    part = levels[max(0, round(span.start / STEP)) : round(span.end / STEP)]
    if (peak := loud_level(part, BRIEFEST)) <= DITHER:
        return True
    return peak <= min(QUIET * loud_level(levels), STIR * float(np.sort(part)[len(part) // 4]))
