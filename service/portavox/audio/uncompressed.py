"""WAV, AIFF, SPHERE and AU through libsndfile, which is quick to open and knows their odd variants."""

from collections.abc import Generator

import soundfile

from portavox.audio.containers import Layout
from portavox.audio.limits import AudioLimits
from portavox.audio.source import Block, Source, block_frames, to_float
from portavox.audio.warnings import damaged

FIRST_BYTES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"NIST_1A", b".snd", b"dns.")
LEFT_TO_FFMPEG = ("GSM610", "MPEG")  # libsndfile misjudges the length of these
RAW_SUBTYPES = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")  # the samples that it can read with no header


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
    yield from _read(sound, source, limits)
    if layout.overruns:  # libsndfile has stopped at the stated length, or at the last whole frame before it
        rest = source.window(source.tell(), source.size)
        yield from _read(soundfile.SoundFile(rest, "r", *coding, "RAW"), source, limits)
    elif layout.holes:
        source.warn(damaged())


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
