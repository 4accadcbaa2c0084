"""WAV, AIFF, SPHERE and AU through libsndfile, which is quick to open and knows their odd variants."""

import os
import threading
from collections.abc import Generator
from contextlib import suppress

import numpy as np
import soundfile

from portavox.audio.containers import Layout
from portavox.audio.limits import AudioLimits
from portavox.audio.signatures import has_data_from
from portavox.audio.source import LOUDEST, Block, Source, block_frames, to_float
from portavox.audio.warnings import UNREAD_DATA, damaged

FIRST_BYTES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"NIST_1A", b".snd", b"dns.")
LEFT_TO_FFMPEG = ("GSM610", "MPEG")  # libsndfile misjudges the length of these
RAW_SUBTYPES = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")  # the samples that it can read with no header
PROBE_FRAMES = 1 << 14
MAX_SAMPLE_BYTES = 8
# Bytes that are not samples play as loud white noise. Its mean step from one sample to the next is at least:
NOISE_STEP = 0.12  # of full scale
NOISE_STEP_RATIO = 0.8  # of its standard deviation

Coding = tuple[int, int, str, str]  # rate, channels, subtype and byte order


def _renew_open_lock() -> None:
    """soundfile opens files under one lock, which stays locked in a child if a thread held it at the fork."""
    soundfile.SoundFile._sf_error_lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_open_lock)


def open_sound(source: Source, layout: Layout) -> soundfile.SoundFile | None:
    """The file opened by libsndfile, or None if FFmpeg should have it."""
    if not source.read_at(0, 8).startswith(FIRST_BYTES):
        return None
    try:
        sound = soundfile.SoundFile(source)
    except soundfile.LibsndfileError:
        return None
    # A recorder that never finished its header leaves a length of 0, which FFmpeg reads past.
    is_read_whole = sound.subtype.startswith(RAW_SUBTYPES) if layout.overruns else sound.frames > 0
    if not is_read_whole or sound.subtype.startswith(LEFT_TO_FFMPEG):
        sound.close()
        return None
    return sound


def read_blocks(
    sound: soundfile.SoundFile, source: Source, layout: Layout, limits: AudioLimits
) -> Generator[Block]:
    usual_order = "BIG" if sound.format in ("AIFF", "AU") else "LITTLE"
    order = usual_order if sound.endian == "FILE" else sound.endian
    coding = sound.samplerate, sound.channels, sound.subtype, order
    if layout.end and has_data_from(source, layout.end):
        may_be_samples = layout.overruns or sound.format in ("W64", "NIST")  # which are read to the very end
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
    """Return whether the bytes from `start` on play as sound. `start` may lie inside a sample."""
    if not coding[2].startswith(RAW_SUBTYPES):
        return False
    for offset in range(MAX_SAMPLE_BYTES):
        with soundfile.SoundFile(source.window(start + offset, source.size), "r", *coding, "RAW") as sound:
            samples = sound.read(PROBE_FRAMES // sound.channels + 2, "float64", always_2d=True)
        if len(samples) > 1 and np.abs(samples).max() <= LOUDEST:
            step = np.abs(np.diff(samples, axis=0)).mean()
            if step < max(NOISE_STEP, NOISE_STEP_RATIO * samples.std()):
                return True
    return False


def _read(sound: soundfile.SoundFile, source: Source, limits: AudioLimits) -> Generator[Block]:
    with sound:
        limits.check_format(sound.samplerate, sound.channels)
        limits.check_length(sound.frames / sound.samplerate)  # counted from the file's real size
        frames = block_frames(sound.samplerate, sound.channels)
        dtype = "int16" if sound.subtype == "PCM_16" else "float32"  # one read, not one for every 8 kB
        left = sound.frames
        while left > 0:
            try:
                samples = sound.read(min(frames, left), dtype, always_2d=True)
            except soundfile.LibsndfileError:
                source.warn(damaged())
                return
            if not len(samples):
                return
            left -= len(samples)
            yield Block(to_float(samples).T, sound.samplerate)
