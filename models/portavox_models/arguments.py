"""Checks the arguments of `Recognizer`'s methods, and explains the usual mistakes."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from portavox_models.errors import InputError
from portavox_models.results import MAX_ARRAY_CHANNELS, Waveform

# Floats may be scaled like 32-bit integers. Far beyond that a spectrum overflows, and the text is nonsense.
MAX_SAMPLE_MAGNITUDE = 1e12

_USAGE = (
    "Pass a list of mono waveforms at 16 kHz to transcribe, and one waveform to score. "
    "For a file, or an array of any rate and channels, use portavox.Transcriber."
)


def as_waveforms(waveforms: Sequence[ArrayLike]) -> list[Waveform]:
    """Return a list of waveforms, or the rows of [clips, samples], as FP32. Refuse a single recording."""
    if isinstance(waveforms, str | bytes | os.PathLike):
        raise InputError(f"A recognizer reads no files. {_USAGE}")
    shape = tuple(getattr(waveforms, "shape", ()))
    if len(shape) == 2 and shape[1] <= MAX_ARRAY_CHANNELS:
        raise InputError(f"An array of shape {shape} is one recording, as [frames, channels]. {_USAGE}")
    return [as_waveform(waveform) for waveform in waveforms]


def as_waveform(samples: ArrayLike) -> Waveform:
    """Return a flat array of finite floats as FP32, and refuse anything else."""
    array = np.asarray(samples)
    if array.ndim != 1 or array.dtype.kind != "f":
        found = f"{array.dtype} of shape {array.shape}" if array.ndim else f"one {type(samples).__name__}"
        raise InputError(f"A waveform is a flat array of floats from -1 to 1, not {found}. {_USAGE}")
    if not np.isfinite(array).all():
        raise InputError("The waveform holds samples that are not finite.")
    if (peak := float(np.abs(array).max(initial=0))) > MAX_SAMPLE_MAGNITUDE:
        raise InputError(f"A waveform's samples range from -1 to 1, but this one reaches {peak:.3g}.")
    return array.astype(np.float32, copy=False)


def as_strings(name: str, texts: Sequence[str]) -> tuple[str, ...]:
    """Return the argument called `name` as a tuple of strings, and refuse anything else."""
    if isinstance(texts, str):
        raise InputError(f"`{name}` is a list of strings, not one string.")
    texts = tuple(texts)
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"`{name}` is a list of strings, but holds {text!r:.80}.")
    return texts
