"""Cutting a long waveform into pieces: at every long pause, and else where it is quietest."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from portavox.pipeline import levels
from portavox.pipeline.levels import FRAME, STEP
from portavox.pipeline.spans import runs
from portavox.pipeline.vad import find_voice
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform

LONGEST_PIECE = 30 * SAMPLE_RATE
# A lossy codec pads a clip by up to a few frames. That must not get a clip of 30 s cut in two.
CODEC_PADDING_SAMPLES = SAMPLE_RATE // 4
# Seconds without a voice. Cutting at shorter pauses takes away the context that conversation needs.
PAUSE = 2.5
MARGIN = 0.4  # of a pause, left to the speech on each side

# Where there is no such pause. These lengths are in frames.
EARLIEST_CUT, LATEST_CUT = 400, 1_200
BREATH = 20  # longer than the silence inside a word
BREATH_DEPTH = 1e-3  # its power, against that of the loudest sound on its quieter side
NEARBY = 150
OVERLAP = 100  # on each side of a cut that may fall in speech


@dataclass(frozen=True, slots=True)
class Chunk:
    waveform: Waveform
    offset: int  # of its first sample in the recording
    shared: int = 0  # how many of its last samples begin the next piece too
    lead: int = 0  # how many of its first samples ended the last one
    is_pause: bool = False  # it holds no voice, so no model need hear it
    known: int = 0  # how many of its first samples have their words already, and are only context

    @property
    def span(self) -> Span:
        return Span(self.offset / SAMPLE_RATE, (self.offset + len(self.waveform)) / SAMPLE_RATE)

    @property
    def own(self) -> Span:
        """Its span, up to the middle of each overlap."""
        return Span(
            self.span.start + self.lead / 2 / SAMPLE_RATE, self.span.end - self.shared / 2 / SAMPLE_RATE
        )


class Chunker:
    """Takes a waveform block by block. Up to 30 s stays whole."""

    def __init__(self) -> None:
        self._held: Waveform = np.empty(0, np.float32)
        self._levels: Waveform = np.empty(0, np.float32)  # of the start of what is held
        self._offset = 0
        self._shared = 0  # how many of the held samples ended the last piece

    def feed(self, block: Waveform) -> list[Chunk]:
        self._held = np.concatenate([self._held, block]) if len(self._held) else block
        pieces = []
        while len(self._held) > LONGEST_PIECE + (0 if self._offset else CODEC_PADDING_SAMPLES):
            pieces += self._cut_at_pause() or [self._cut_where_quietest()]
        return pieces

    def held(self) -> Chunk:
        return Chunk(np.ascontiguousarray(self._held), self._offset, lead=self._shared)

    def finish(self) -> list[Chunk]:
        """What is held, cut at its pauses if it ends a long recording."""
        pieces = []
        while self._offset and (more := self._cut_at_pause()):
            pieces += more
        return [*pieces, self.held()]

    def _cut(self, frames: int, overlap: int = 0, is_pause: bool = False) -> Chunk:
        waveform = self._held[: (frames + overlap) * FRAME].copy()
        piece = Chunk(waveform, self._offset, 2 * overlap * FRAME, self._shared, is_pause)
        self._held, self._levels = self._held[(frames - overlap) * FRAME :], self._levels[frames - overlap :]
        self._offset += (frames - overlap) * FRAME
        self._shared = piece.shared
        return piece

    def _cut_at_pause(self) -> list[Chunk]:
        """The speech up to the first pause, and the pause. It would skew the normalising of a clip."""
        if (pause := self._find_pause()) is None:
            return []
        start, end = (round(time / STEP) for time in pause.widened(-MARGIN))
        if not pause.start:
            return [self._cut(end, is_pause=True)]
        return [self._cut(start), self._cut(end - start, is_pause=True)]

    def _find_pause(self) -> Span | None:
        """Quiet stretches are candidates, since a soft voice may follow a loud one. The detector decides."""
        unmeasured = self._held[len(self._levels) * FRAME : LONGEST_PIECE]
        self._levels = np.concatenate([self._levels, levels.measure(unmeasured)])
        quiet = self._levels <= levels.QUIET * levels.loud_level(self._levels) + levels.DITHER
        quiet[: self._shared // FRAME] = False
        candidates = (run for run in runs(quiet, STEP) if run.seconds >= PAUSE)
        voiceless = (span for run in candidates for span in run.without(self._voice(run)))
        return next((span for span in voiceless if span.seconds >= PAUSE), None)

    def _cut_where_quietest(self) -> Chunk:
        """Unless that is between words, the two pieces overlap."""
        reach = self._levels[EARLIEST_CUT - BREATH // 2 : LATEST_CUT + BREATH // 2]
        around = sliding_window_view(reach, BREATH).mean(axis=1)
        tied = runs(around == around.min(), 1)[-1]  # digital silence ties over a stretch
        cut = EARLIEST_CUT + int(tied.start + tied.end) // 2
        speech = min(self._levels[cut - NEARBY : cut].max(), self._levels[cut : cut + NEARBY].max())
        place = Span(cut * STEP, cut * STEP)
        is_clear = around.min() <= BREATH_DEPTH * speech or (
            around.min() <= levels.QUIET * speech
            and not any(map(place.meets, find_voice(self._held, place.widened(1))))
        )
        return self._cut(cut, 0 if is_clear else OVERLAP)

    def _voice(self, run: Span) -> list[Span]:
        return [] if levels.is_still(self._levels, run.widened(-MARGIN)) else find_voice(self._held, run)
