"""A file of any supported kind as a stream of 16 kHz blocks."""

import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import groupby
from typing import IO

import numpy as np
import soxr
from numpy.typing import NDArray

from portavox.audio import parts, uncompressed
from portavox.audio.channels import Mixer, fit_channels
from portavox.audio.containers import Layout
from portavox.audio.limits import AudioError, AudioLimits, check_track
from portavox.audio.plain import plain_wav
from portavox.audio.source import Block, Samples, Source, to_float
from portavox.audio.warnings import TRUNCATED, add_warning, damaged
from portavox.transcript import TranscriptWarning
from portavox_models.results import SAMPLE_RATE, Waveform

MAX_PARTS = 10_000
UNREADABLE = ("unsupported_audio", "corrupt_audio", "non_finite_audio", "no_audio_track")


class Recording:
    """Decodes a seekable file, judged by its content. Reading blocks, and raises `AudioError`."""

    def __init__(
        self,
        file: IO[bytes],
        limits: AudioLimits | None = None,
        *,
        separate: bool = False,
        track: int | None = None,
    ) -> None:
        self.separate = separate  # keep the channels apart rather than mix them
        self.duration = 0.0  # seconds decoded so far
        self.channels = 0  # known once decoding has begun
        self._track = track  # which sound track, from 0; None for the one that a player would take
        self._source = self._part = Source(file)
        self._plain = plain_wav(file)
        self._limits = limits or AudioLimits()

    @property
    def is_instant(self) -> bool:
        """Whether it takes less time to decode than to hand to a thread, and cannot block."""
        return self._plain is not None and (self._plain.rate, len(self._plain.samples)) == (SAMPLE_RATE, 1)

    @property
    def warnings(self) -> tuple[TranscriptWarning, ...]:
        """What was left out of the file. Known once all of it has been read."""
        return tuple(self._source.warnings)

    @property
    def progress(self) -> float:
        """Roughly how much of the file has been read, from 0 to 1."""
        if self._plain:  # one block
            return float(self.duration > 0)
        return min(self._part.reached / max(self._source.size, 1), 1)

    def read(self) -> Waveform:
        """All of the audio at once, for a recording whose channels are mixed."""
        return np.concatenate([np.empty(0, np.float32), *(block[0] for block in self.blocks())])

    def blocks(self) -> Generator[Samples]:
        """[channels, frames] at 16 kHz, half a minute or less at a time."""
        with closing(self._decode_plain(*self._plain) if self._plain else self._decode()) as decoded:
            for rate, run in groupby(self._arrange(decoded), lambda block: block.rate):
                samples = (block.samples for block in run)
                yield from samples if rate == SAMPLE_RATE else _resample(samples, rate)

    def _decode_plain(self, samples: NDArray[np.int16], rate: int) -> Generator[Block]:
        check_track(self._track or 0, 1)
        self._limits.check_format(rate, len(samples))
        yield Block(to_float(samples), rate)

    def _decode(self) -> Generator[Block]:
        """Each joined file in turn. One that cannot be read is an error only if none can."""
        if not self._source.size:
            raise AudioError("empty_file", "The file is empty.")
        refusal = None
        for count, (part, layout) in enumerate(parts.split(self._source)):
            self._part, start = part, self.duration
            try:
                if count == MAX_PARTS:
                    raise AudioError("audio_too_long", f"The file joins more than {MAX_PARTS} recordings.")
                yield from self._decode_part(part, layout)
            except AudioError as error:
                is_plain_file = part.size == self._source.size and not layout.overruns
                if is_plain_file or error.code not in UNREADABLE:
                    raise
                refusal = refusal or error
                part.warn(damaged(self.duration - start, self.duration - start))
            finally:
                if not isinstance(sys.exception(), GeneratorExit):  # whoever gave up may have closed the file
                    part.check()  # a disk's failure is not the file's fault, nor its end
                for warning in part.warnings:
                    add_warning(self._source.warnings, warning, start)
        if refusal and not self.duration:
            raise refusal

    def _decode_part(self, part: Source, layout: Layout) -> Generator[Block]:
        if (sound := uncompressed.open_sound(part, layout)) is not None:
            with sound:
                check_track(self._track or 0, 1)
                yield from uncompressed.read_blocks(sound, part, layout, self._limits)
        else:
            yield from _read_compressed(part, layout, self._limits, self._track)
        if layout.end > part.size:
            part.warn(TRUNCATED)

    def _arrange(self, blocks: Iterator[Block]) -> Iterator[Block]:
        mixers: dict[int, Mixer] = {}
        for block in blocks:
            channels, frames = block.samples.shape
            self.duration += frames / block.rate
            self._limits.check_length(self.duration)
            self.channels = self.channels or channels
            if self.separate:
                self._limits.check_separate(self.channels)
                yield Block(fit_channels(block.samples, self.channels), block.rate)
            elif channels == 1:
                yield block
            else:
                yield Block(mixers.setdefault(channels, Mixer(channels)).mix(block.samples), block.rate)


def _read_compressed(part: Source, layout: Layout, limits: AudioLimits, track: int | None) -> Iterator[Block]:
    """The device kit has no room for PyAV, so all else must work without it."""
    try:
        from portavox.audio.compressed import read_blocks
    except ModuleNotFoundError as error:
        message = f"This file is not plain WAV, and other formats need PyAV (pip install av): {error}."
        raise AudioError("unsupported_audio", message) from error
    return read_blocks(part, layout, limits, track)


def _resample(blocks: Iterator[Samples], rate: int) -> Iterator[Samples]:
    stream = None
    for samples in blocks:
        stream = stream or soxr.ResampleStream(rate, SAMPLE_RATE, len(samples))
        yield stream.resample_chunk(np.ascontiguousarray(samples.T)).T
    if stream:
        yield stream.resample_chunk(np.empty((0, len(samples)), np.float32), last=True).T
