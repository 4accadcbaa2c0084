"""Cutting a long waveform into pieces, in its pauses where it has any."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from portavox_models.results import SAMPLE_RATE, Waveform

LONGEST_PIECE = 30 * SAMPLE_RATE
FRAME = SAMPLE_RATE // 100  # samples; the lengths below are in these 10 ms frames
EARLIEST_CUT = 800
LATEST_CUT = 2_400
PAUSE = 40  # longer than the silence inside a word
PAUSE_DEPTH = 1e-3  # a pause's power, against that of the loudest sound on its quieter side
NEARBY = 300
OVERLAP = 200  # on each side of a cut that may fall in speech
LONG_SILENCE = 200
MARGIN = 40  # of a long silence, left to the speech on each side
SILENT_POWER = 1e-6  # -60 dBFS: silence is below this,
SILENCE_DEPTH = 1e-4  # and this far below the loudest sound near it, since a whole recording may be faint,
DITHER_POWER = 1e-9  # or else no more than the last bit of 16-bit audio


@dataclass(frozen=True, slots=True)
class Piece:
    waveform: Waveform
    offset: int  # of its first sample in the recording
    shared: int = 0  # how many of its last samples begin the next piece too


class Cutter:
    """Takes a waveform block by block. Up to 30 s stays whole."""

    def __init__(self) -> None:
        self._held: Waveform = np.empty(0, np.float32)
        self._offset = 0
        self._shared = 0  # how many of the held samples ended the last piece

    def feed(self, block: Waveform) -> list[Piece]:
        self._held = np.concatenate([self._held, block]) if len(self._held) else block
        pieces = []
        while len(self._held) > LONGEST_PIECE:
            power = _power(self._held[:LONGEST_PIECE])
            pieces.append(self._cut_at_silence(power) or self._cut(*_find_cut(power)))
        return pieces

    def finish(self) -> Piece:
        """What is held, as one piece."""
        return Piece(np.ascontiguousarray(self._held), self._offset)

    def last_pieces(self) -> list[Piece]:
        """What is held, parted from its long silences if it ends a long recording."""
        pieces = []
        while self._offset and (piece := self._cut_at_silence(_power(self._held))):
            pieces.append(piece)
        return [*pieces, self.finish()]

    def _cut(self, cut: int, overlap: int = 0) -> Piece:
        piece = Piece(self._held[: cut + overlap].copy(), self._offset, 2 * overlap)
        self._held = self._held[cut - overlap :]
        self._offset += cut - overlap
        self._shared = piece.shared
        return piece

    def _cut_at_silence(self, power: Waveform) -> Piece | None:
        """Part the first long silence from the speech. Models normalise over a clip, and it would skew that.

        It becomes a piece of zeros, which costs nothing to run and in which no model imagines words.
        """
        silent = power <= min(SILENT_POWER, SILENCE_DEPTH * power.max(initial=0)) + DITHER_POWER
        silent[: self._shared // FRAME] = False
        runs = np.flatnonzero(np.diff(silent, prepend=False, append=False)).reshape(-1, 2)
        for start, end in runs.tolist():
            if start == 0 and end >= LONG_SILENCE - MARGIN:
                piece = self._cut((end - MARGIN) * FRAME)
                piece.waveform.fill(0)
                return piece
            if end - start >= LONG_SILENCE:
                return self._cut((start + MARGIN) * FRAME)
        return None


def _power(waveform: Waveform) -> Waveform:
    """Of each frame."""
    power: Waveform = waveform[: len(waveform) // FRAME * FRAME].reshape(-1, FRAME).var(axis=1)
    return power


def _find_cut(power: Waveform) -> tuple[int, int]:
    """The quietest place to cut, and how far the two pieces must reach past it, in samples."""
    around = sliding_window_view(power[EARLIEST_CUT - PAUSE // 2 : LATEST_CUT + PAUSE // 2], PAUSE).mean(
        axis=1
    )
    quietest = np.flatnonzero(around == around.min())
    # Digital silence ties over a stretch: take the middle of the last one.
    stretch = np.split(quietest, np.flatnonzero(np.diff(quietest) > 1) + 1)[-1]
    cut = EARLIEST_CUT + int(stretch[len(stretch) // 2])
    speech = min(power[cut - NEARBY : cut].max(), power[cut : cut + NEARBY].max())
    is_pause = around.min() <= PAUSE_DEPTH * speech
    return cut * FRAME, 0 if is_pause else OVERLAP * FRAME
