"""Decodes a file of any supported format into a stream of 16 kHz blocks."""

import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import groupby
from typing import IO

import numpy as np
import soxr
from numpy.typing import NDArray

from portavox.audio.channels import Mixer, fit_channels
from portavox.audio.containers.joined import split_recordings
from portavox.audio.containers.survey import Layout
from portavox.audio.decoders import libsndfile
from portavox.audio.decoders.short_wav import read_short_wav
from portavox.audio.limits import AudioError, AudioLimits, check_track
from portavox.audio.source import Block, Samples, Source, to_float
from portavox.audio.warnings import TRUNCATED, add_warning, damaged
from portavox.transcript import TranscriptWarning
from portavox_models.results import SAMPLE_RATE, Waveform

MAX_PARTS = 10_000  # recordings joined end to end in one file
# A part that fails with one of these errors is skipped with a warning, if another part can be read.
UNREADABLE_CODES = ("unsupported_audio", "corrupt_audio", "non_finite_audio", "no_audio_track")


class Recording:
    """Decodes a seekable file, whose format is detected from its content.

    Reading does blocking I/O, and raises `AudioError` for a file that cannot be transcribed.
    """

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
        self._track = track  # the index of the audio track; None for the file's default track
        self._source = Source(file)
        self._part = self._source  # the part of a joined file that is being decoded
        self._short_wav = read_short_wav(file)
        self._limits = limits or AudioLimits()

    @property
    def is_instant(self) -> bool:
        """Return whether decoding cannot block, and takes less time than handing it to a thread would."""
        wav = self._short_wav
        return wav is not None and wav.rate == SAMPLE_RATE and len(wav.samples) == 1

    @property
    def warnings(self) -> tuple[TranscriptWarning, ...]:
        """Return the warnings about audio that was left out, complete once the file has been read."""
        return tuple(self._source.warnings)

    @property
    def progress(self) -> float:
        """Return roughly how much of the file has been read, from 0 to 1."""
        if self._short_wav:  # it is decoded as a single block
            return 1.0 if self.duration else 0.0
        return min(self._part.file_position / max(self._source.size, 1), 1)

    def read(self) -> Waveform:
        """Return all of the audio as one mono waveform. Use `blocks` to keep channels separate."""
        return np.concatenate([np.empty(0, np.float32), *(block[0] for block in self.blocks())])

    def blocks(self) -> Generator[Samples]:
        """Yield the audio at 16 kHz as [channels, frames], about half a minute at a time or less."""
        decoded = self._decode_short_wav(*self._short_wav) if self._short_wav else self._decode()
        with closing(decoded):
            for rate, run in groupby(self._mix_or_separate(decoded), lambda block: block.rate):
                samples = (block.samples for block in run)
                yield from samples if rate == SAMPLE_RATE else _resample(samples, rate)

    def _decode_short_wav(self, samples: NDArray[np.int16], rate: int) -> Generator[Block]:
        check_track(self._track or 0, 1)
        self._limits.check_format(rate, len(samples))
        yield Block(to_float(samples), rate)

    def _decode(self) -> Generator[Block]:
        """Decode the parts of a joined file in order. An unreadable part is an error only if all are."""
        if not self._source.size:
            raise AudioError("empty_file", "The file is empty.")
        first_error = None
        for count, (part, layout) in enumerate(split_recordings(self._source)):
            self._part = part
            start = self.duration
            try:
                if count == MAX_PARTS:
                    raise AudioError("audio_too_long", f"The file joins more than {MAX_PARTS} recordings.")
                yield from self._decode_part(part, layout)
            except AudioError as error:
                is_whole_file = part.size == self._source.size and not layout.overruns
                if is_whole_file or error.code not in UNREADABLE_CODES:
                    raise
                first_error = first_error or error
                part.warn(damaged(self.duration - start, self.duration - start))
            finally:
                # Report a failed read as the I/O error that it is, and not as a corrupt or short file.
                # A caller that stopped early may have closed the file, which is no error.
                if not isinstance(sys.exception(), GeneratorExit):
                    part.raise_read_error()
                for warning in part.warnings:
                    add_warning(self._source.warnings, warning, start)
        if first_error and not self.duration:
            raise first_error

    def _decode_part(self, part: Source, layout: Layout) -> Generator[Block]:
        """Decode one recording with libsndfile if that can read it, and otherwise with FFmpeg."""
        if (sound := libsndfile.open_sound(part, layout)) is not None:
            with sound:
                check_track(self._track or 0, 1)
                yield from libsndfile.read_blocks(sound, part, layout, self._limits)
        else:
            from portavox.audio.decoders import ffmpeg  # imported late, because PyAV slows start-up

            yield from ffmpeg.read_blocks(part, layout, self._limits, self._track)
        if layout.end > part.size:
            part.warn(TRUNCATED)

    def _mix_or_separate(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Mix each block to mono, or keep its channels separate. Track and limit the duration."""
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


def _resample(blocks: Iterator[Samples], rate: int) -> Iterator[Samples]:
    """Resample consecutive blocks from `rate` to 16 kHz, as one continuous stream."""
    stream = None
    for samples in blocks:
        stream = stream or soxr.ResampleStream(rate, SAMPLE_RATE, len(samples))
        yield stream.resample_chunk(np.ascontiguousarray(samples.T)).T
    if stream:
        yield stream.resample_chunk(np.empty((0, len(samples)), np.float32), last=True).T
