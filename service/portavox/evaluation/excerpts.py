"""The part of a file that a manifest's row selects. A file with several parts is decoded once."""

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
from portavox.pipeline.stitching import missed_speech
from portavox.transcript import Span, Transcription, TranscriptWarning
from portavox_models.errors import InputError
from portavox_models.results import SAMPLE_RATE

BLOCK = 30 * SAMPLE_RATE
_SAMPLE_BYTES = np.float32().nbytes


class Decoded:
    """A recording's samples in a temporary file, decoded as far as any row has asked. For many threads."""

    def __init__(self, path: Path, limits: AudioLimits, track: int | None) -> None:
        with ExitStack() as stack:
            self.recording = Recording(stack.enter_context(path.open("rb")), limits, track=track)
            self._samples = stack.enter_context(tempfile.TemporaryFile())
            self._blocks = stack.enter_context(closing(self.recording.blocks()))
            self._open = stack.pop_all()
        self._lock, self._count = threading.Lock(), 0
        self._failure: Exception | None = None

    def close(self) -> None:
        with self._lock:
            self._open.close()

    def blocks(self, start: int, end: int) -> Generator[Samples]:
        while start < end and (block := self._read(start, min(end, start + BLOCK))).size:
            start += block.shape[1]
            yield block

    def _read(self, start: int, end: int) -> Samples:
        while True:
            with self._lock:  # a block at a time, so that a late part does not hold up the early ones
                if self._count >= end or not self._decode():
                    self._samples.seek(min(start, self._count) * _SAMPLE_BYTES)
                    data = self._samples.read((end - start) * _SAMPLE_BYTES)
                    return np.frombuffer(bytearray(data), np.float32)[None]

    def _decode(self) -> bool:
        """Whether there was more. A failure is that of every row that reaches it."""
        if self._failure:
            raise self._failure
        try:
            if (block := next(self._blocks, None)) is not None:
                self._samples.seek(self._count * _SAMPLE_BYTES)
                self._samples.write(block[0].tobytes())
                self._count += block.shape[1]
        except Exception as error:
            self._failure = error
            raise
        return block is not None


class Excerpt(Recording):
    """Usually all of the file."""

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
        self._of_transcription: list[TranscriptWarning] = []  # on the file's clock
        self._span = Span(row.offset, row.offset + (row.duration or math.inf))
        self._own_limits, self._decoded = AudioLimits(max_seconds), decoded
        self._start = round(row.offset * SAMPLE_RATE)
        self._end = self._start + round(row.duration * SAMPLE_RATE) if row.duration else sys.maxsize
        self._ahead: list[Samples] = []
        self._rest: Generator[Samples] | None = None

    @property
    def warnings(self) -> tuple[TranscriptWarning, ...]:
        """Decoding starts before the part and runs past it, and what it finds there is not the row's."""
        of_file = self._decoded.recording.warnings if self._decoded else super().warnings
        return (*filter(self._is_affected_by, of_file), *self._of_transcription)

    def add_warnings_of(self, transcription: Transcription) -> None:
        """Take over the warnings from transcribing this part, and move their times to the file's clock."""
        offset, from_decoding = self._span.start, self.warnings
        for warning in transcription.warnings:
            if warning in from_decoding:
                continue
            if warning.start is None or warning.end is None or not offset:
                self._of_transcription.append(warning)
            elif warning.code == "missed_speech":
                self._of_transcription += missed_speech([Span(offset + warning.start, offset + warning.end)])
            else:
                message = f"{warning.message} Times count from the row's offset, {offset:g} s."
                self._of_transcription.append(
                    TranscriptWarning(warning.code, message, offset + warning.start, offset + warning.end)
                )

    def _is_affected_by(self, warning: TranscriptWarning) -> bool:
        if warning.start is None or warning.end is None:
            return warning != TRUNCATED or self.duration < self._span.end
        return self._span.meets(Span(warning.start, warning.end))

    def is_longer_than(self, seconds: float) -> bool:
        """What this decodes is kept for `blocks`."""
        self._rest = self._checked()
        while self.seconds <= seconds + 1e-6:
            if (block := next(self._rest, None)) is None:
                return False
            self._ahead.append(block)
        return True

    def blocks(self) -> Generator[Samples]:
        rest, self._rest = self._rest or self._checked(), None
        with closing(rest):
            while self._ahead:
                yield self._ahead.pop(0)
            yield from rest

    def _checked(self) -> Generator[Samples]:
        with closing(
            self._decoded.blocks(self._start, self._end) if self._decoded else self._own()
        ) as blocks:
            for block in blocks:
                self.seconds += block.shape[1] / SAMPLE_RATE
                self._own_limits.check_length(self.seconds)
                yield block
        if self._decoded:
            self.duration = self._decoded.recording.duration
        if self._start and not self.seconds and self._end > self._start:
            raise InputError(f"The offset is past the end of the audio, at {self.duration:.2f} s.")

    def _own(self) -> Generator[Samples]:
        position = 0
        with closing(super().blocks()) as blocks:
            for block in blocks:
                if (part := block[:, max(0, self._start - position) : self._end - position]).size:
                    yield part
                if (position := position + block.shape[1]) >= self._end:
                    return
