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

    def feed(self, block: Waveform) -> list[Piece]:
        self._held = np.concatenate([self._held, block]) if len(self._held) else block
        pieces = []
        while len(self._held) > LONGEST_PIECE:
            cut, overlap = _find_cut(self._held[:LONGEST_PIECE])
            pieces.append(Piece(self._held[: cut + overlap].copy(), self._offset, 2 * overlap))
            self._held = self._held[cut - overlap :]
            self._offset += cut - overlap
        return pieces

    def finish(self) -> Piece:
        return Piece(np.ascontiguousarray(self._held), self._offset)


def _find_cut(waveform: Waveform) -> tuple[int, int]:
    """The quietest place to cut, and how far the two pieces must reach past it, in samples."""
    power = waveform.reshape(-1, FRAME).var(axis=1)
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
