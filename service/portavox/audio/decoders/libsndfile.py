"""Decodes WAV, AIFF, SPHERE and AU with libsndfile, which opens them quickly and knows their variants."""

import os
import threading
from collections.abc import Generator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import soundfile

from portavox.audio.containers.signatures import has_data_from
from portavox.audio.containers.survey import Layout
from portavox.audio.limits import AudioLimits
from portavox.audio.source import MAX_AMPLITUDE, Block, Source, block_frames, to_float
from portavox.audio.warnings import UNREAD_DATA, damaged

MAGIC_NUMBERS = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"NIST_1A", b".snd", b"dns.")
SUBTYPES_FOR_FFMPEG = ("GSM610", "MPEG")  # libsndfile misjudges the length of these
RAW_SUBTYPES = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")  # libsndfile can read these without a header
PROBE_SAMPLES = 1 << 14  # read to tell audio from other data
MAX_SAMPLE_BYTES = 8
# Bytes that are not samples decode as loud white noise. They are recognised by the mean difference between
# neighbouring samples, which must reach both of these.
MIN_NOISE_STEP = 0.12  # as a share of full scale
MIN_NOISE_STEP_RATIO = 0.8  # as a share of the samples' standard deviation


class Coding(NamedTuple):
    """Describes headerless samples, in the order of `soundfile.SoundFile`'s arguments."""

    rate: int
    channels: int
    subtype: str
    byte_order: str


def _renew_open_lock() -> None:
    """Replace soundfile's lock in a forked child, where it stays locked if a thread held it at the fork."""
    soundfile.SoundFile._sf_error_lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_open_lock)


def open_sound(source: Source, layout: Layout) -> soundfile.SoundFile | None:
    """Open the file with libsndfile, or return None if FFmpeg should decode it."""
    if not source.read_at(0, 8).startswith(MAGIC_NUMBERS):
        return None
    try:
        sound = soundfile.SoundFile(source)
    except soundfile.LibsndfileError:
        return None
    # A recorder that never finished its header leaves a length of 0, which FFmpeg reads past.
    is_read_whole = sound.subtype.startswith(RAW_SUBTYPES) if layout.overruns else sound.frames > 0
    if not is_read_whole or sound.subtype.startswith(SUBTYPES_FOR_FFMPEG):
        sound.close()
        return None
    return sound


def read_blocks(
    sound: soundfile.SoundFile, source: Source, layout: Layout, limits: AudioLimits
) -> Generator[Block]:
    """Yield the file's samples, including any that run past the length in its header.

    Trailing data that is not audio gets the `unread_data` warning instead.
    """
    usual_order = "BIG" if sound.format in ("AIFF", "AU") else "LITTLE"
    order = usual_order if sound.endian == "FILE" else sound.endian
    coding = Coding(sound.samplerate, sound.channels, sound.subtype, order)
    if layout.end and has_data_from(source, layout.end):
        # libsndfile reads W64 and SPHERE to the end of the file, whatever length they state.
        may_be_samples = layout.overruns or sound.format in ("W64", "NIST")
        if not (may_be_samples and _holds_samples(source, layout.end, coding)):
            sound.close()
            source.warn(UNREAD_DATA)
            with suppress(soundfile.LibsndfileError):  # the stated end may lie inside a damaged header
                yield from _read(soundfile.SoundFile(source.window(0, layout.end)), source, limits)
            return
    yield from _read(sound, source, limits)
    if layout.overruns:  # libsndfile has stopped at the stated length, or at the last whole frame before it
        rest = source.window(source.tell(), source.size)
        yield from _read(soundfile.SoundFile(rest, "r", *coding, "RAW"), source, limits)


def _holds_samples(source: Source, start: int, coding: Coding) -> bool:
    """Return whether the bytes from `start` on decode as audio rather than as white noise.

    `start` may lie inside a sample, so every alignment is tried.
    """
    if not coding.subtype.startswith(RAW_SUBTYPES):
        return False
    for offset in range(MAX_SAMPLE_BYTES):
        with soundfile.SoundFile(source.window(start + offset, source.size), "r", *coding, "RAW") as sound:
            samples = sound.read(PROBE_SAMPLES // sound.channels + 2, "float64", always_2d=True)
        if len(samples) > 1 and np.abs(samples).max() <= MAX_AMPLITUDE:
            step = np.abs(np.diff(samples, axis=0)).mean()
            if step < max(MIN_NOISE_STEP, MIN_NOISE_STEP_RATIO * samples.std()):
                return True
    return False


def _read(sound: soundfile.SoundFile, source: Source, limits: AudioLimits) -> Generator[Block]:
    """Yield an open file's samples in blocks, and close it."""
    with sound:
        limits.check_format(sound.samplerate, sound.channels)
        limits.check_length(sound.frames / sound.samplerate)  # counted from the file's real size
        frames = block_frames(sound.samplerate, sound.channels)
        # libsndfile reads int16 in one call, but converts to float 8 kB at a time, with a callback for each.
        dtype = "int16" if sound.subtype == "PCM_16" else "float32"
        remaining_frames = sound.frames
        while remaining_frames > 0:
            try:
                samples = sound.read(min(frames, remaining_frames), dtype, always_2d=True)
            except soundfile.LibsndfileError:
                source.warn(damaged())
                return
            if not len(samples):
                return
            remaining_frames -= len(samples)
            yield Block(to_float(samples).T, sound.samplerate)
