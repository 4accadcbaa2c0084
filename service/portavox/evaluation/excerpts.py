"""Reads the part of a file that a manifest's row selects. A file with several such rows is decoded once."""

import math
import sys
import tempfile
import threading
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

import numpy as np

from portavox.audio import AudioLimits, Recording
from portavox.audio.source import Samples
from portavox.audio.warnings import TRUNCATED
from portavox.evaluation.manifests import Row
from portavox.pipeline.stitching import missed_speech_warnings
from portavox.transcript import Span, Transcription, TranscriptWarning
from portavox_models.errors import InputError
from portavox_models.results import SAMPLE_RATE

BLOCK_SAMPLES = 30 * SAMPLE_RATE
_SAMPLE_BYTES = np.float32().nbytes


class Decoded:
    """A recording that several rows share, decoded into a temporary file as far as any row has read.

    It may be read from several threads.
    """

    def __init__(self, path: Path, limits: AudioLimits, track: int | None) -> None:
        with ExitStack() as stack:
            self.recording = Recording(stack.enter_context(path.open("rb")), limits, track=track)
            self._samples = stack.enter_context(tempfile.TemporaryFile())
            self._blocks = stack.enter_context(closing(self.recording.blocks()))
            self._open = stack.pop_all()
        self._lock = threading.Lock()
        self._decoded_samples = 0
        self._failure: Exception | None = None

    def close(self) -> None:
        with self._lock:
            self._open.close()

    def blocks(self, start: int, end: int) -> Generator[Samples]:
        """Yield the samples from `start` to `end`, or to the end of the recording."""
        while start < end and (block := self._read(start, min(end, start + BLOCK_SAMPLES))).size:
            start += block.shape[1]
            yield block

    def _read(self, start: int, end: int) -> Samples:
        while True:
            # Locked for one block at a time, so that a row late in the file does not hold up earlier ones.
            with self._lock:
                if self._decoded_samples >= end or not self._decode_next_block():
                    self._samples.seek(min(start, self._decoded_samples) * _SAMPLE_BYTES)
                    data = self._samples.read((end - start) * _SAMPLE_BYTES)
                    return np.frombuffer(bytearray(data), np.float32)[None]

    def _decode_next_block(self) -> bool:
        """Decode one block, and return whether there was one. An error is raised again for each later row."""
        if self._failure:
            raise self._failure
        try:
            if (block := next(self._blocks, None)) is not None:
                self._samples.seek(self._decoded_samples * _SAMPLE_BYTES)
                self._samples.write(block[0].tobytes())
                self._decoded_samples += block.shape[1]
        except Exception as error:
            self._failure = error
            raise
        return block is not None


class Excerpt(Recording):
    """The part of a file that a row selects by its offset and duration, which is usually all of it."""

    def __init__(
        self,
        file: IO[bytes],
        row: Row,
        limits: AudioLimits,
        track: int | None,
        max_seconds: float,
        decoded: Decoded | None = None,
    ) -> None:
        super().__init__(file, limits, track=track)
        self.seconds = 0.0
        self._transcription_warnings: list[TranscriptWarning] = []  # with times from the file's start
        self._span = Span(row.offset, row.offset + (row.duration or math.inf))
        self._own_limits = AudioLimits(max_seconds)
        self._decoded = decoded
        self._start = round(row.offset * SAMPLE_RATE)
        self._end = self._start + round(row.duration * SAMPLE_RATE) if row.duration else sys.maxsize
        self._buffered: list[Samples] = []
        self._remaining: Generator[Samples] | None = None

    @property
    def warnings(self) -> tuple[TranscriptWarning, ...]:
        """Return the warnings about this part, without those about the audio decoded before or after it."""
        of_file = self._decoded.recording.warnings if self._decoded else super().warnings
        return (*filter(self._is_affected_by, of_file), *self._transcription_warnings)

    def add_warnings_of(self, transcription: Transcription) -> None:
        """Add the warnings from transcribing this part, with their times counted from the file's start."""
        offset = self._span.start
        from_decoding = self.warnings
        for warning in transcription.warnings:
            if warning in from_decoding:
                continue
            if warning.start is None or warning.end is None or not offset:
                self._transcription_warnings.append(warning)
            elif warning.code == "missed_speech":
                self._transcription_warnings += missed_speech_warnings(
                    [Span(offset + warning.start, offset + warning.end)]
                )
            else:
                message = f"{warning.message} Times count from the row's offset, {offset:g} s."
                self._transcription_warnings.append(
                    TranscriptWarning(warning.code, message, offset + warning.start, offset + warning.end)
                )

    def _is_affected_by(self, warning: TranscriptWarning) -> bool:
        if warning.start is None or warning.end is None:
            return warning != TRUNCATED or self.duration < self._span.end
        return self._span.meets(Span(warning.start, warning.end))

    def is_longer_than(self, seconds: float) -> bool:
        """Return whether the part is longer than `seconds`. What this decodes is kept for `blocks`."""
        self._remaining = self._excerpt_blocks()
        while self.seconds <= seconds + 1e-6:
            if (block := next(self._remaining, None)) is None:
                return False
            self._buffered.append(block)
        return True

    def blocks(self) -> Generator[Samples]:
        rest = self._remaining or self._excerpt_blocks()
        self._remaining = None
        with closing(rest):
            while self._buffered:
                yield self._buffered.pop(0)
            yield from rest

    def _excerpt_blocks(self) -> Generator[Samples]:
        """Yield the part's blocks, count its seconds, and raise if it is too long or starts past the end."""
        blocks = self._decoded.blocks(self._start, self._end) if self._decoded else self._decode_excerpt()
        with closing(blocks):
            for block in blocks:
                self.seconds += block.shape[1] / SAMPLE_RATE
                self._own_limits.check_length(self.seconds)
                yield block
        if self._decoded:
            self.duration = self._decoded.recording.duration
        if self._start and not self.seconds and self._end > self._start:
            raise InputError(f"The offset is past the end of the audio, at {self.duration:.2f} s.")

    def _decode_excerpt(self) -> Generator[Samples]:
        """Decode the file from its start, and yield only the samples within the part."""
        position = 0
        with closing(super().blocks()) as blocks:
            for block in blocks:
                part = block[:, max(0, self._start - position) : self._end - position]
                if part.size:
                    yield part
                position += block.shape[1]
                if position >= self._end:
                    return
