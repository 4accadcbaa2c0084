"""Where each decoded frame belongs in time, so that subtitles stay with the picture."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import av

from portavox.audio.source import Source
from portavox.audio.warnings import damaged

STEADY = ("mov", "matroska", "ogg", "flac", "flv", "asf")  # containers whose timestamps run from start to end
RESTARTING = ("mpeg", "mpegts")  # a broadcast's clock may be set anew at any splice; the rest have none
LONGEST_DROPOUT = 600  # seconds; a longer jump of such a clock is a splice
SHORTEST_GAP = 0.5  # seconds; smaller jumps in the timestamps are jitter, or a recorder starting up
SHORTEST_LOSS = 0.05  # seconds, where there is a sign of damage, or the clock is a broadcast's
DOUBT_SECONDS = 1.0  # how long after such a sign the jump may come


@dataclass(frozen=True, slots=True)
class Decoded:
    frame: av.AudioFrame
    lost: float = 0.0  # seconds in the packets just before it that did not decode
    after_damage: bool = False
    doubtful: bool = False  # something may be missing here, and is if the time jumps

    @property
    def seconds(self) -> float:
        return self.frame.samples / self.frame.sample_rate


class Timeline:
    def __init__(self, source: Source, container_format: str, origin: float) -> None:
        self.now = 0.0  # seconds from the start, to the end of the last frame
        self._source = source
        self._origin = origin  # the timestamp of the start
        self._restarts = container_format in RESTARTING
        self._is_timed = self._restarts or container_format.startswith(STEADY)

    def place(self, frames: Iterable[Decoded]) -> Iterator[tuple[float, av.AudioFrame]]:
        """Each frame, and the seconds of silence that go before it. Warns of those that stand for damage."""
        doubt_until = -math.inf
        for this, following in pairwise(chain(frames, [None])):
            assert this is not None
            if this.after_damage or this.doubtful:
                doubt_until = self.now + DOUBT_SECONDS
            in_doubt, late = self.now <= doubt_until, self._lateness(this, following)
            gap = (
                late if late > (SHORTEST_LOSS if in_doubt or self._restarts else SHORTEST_GAP) else this.lost
            )
            if this.after_damage or (in_doubt and gap >= late > SHORTEST_LOSS):
                self._source.warn(damaged(self.now, self.now + gap))
            self.now += gap + this.seconds
            yield gap, this.frame

    def _lateness(self, this: Decoded, following: Decoded | None) -> float:
        if not self._is_timed or (time := this.frame.time) is None:
            return 0.0
        if following and following.frame.time is not None:  # one wild timestamp must not move all the rest
            time = min(time, following.frame.time - this.seconds)
        late = time - self._origin - self.now
        if self._restarts and not -SHORTEST_GAP < late < LONGEST_DROPOUT:
            self._origin += late
            return 0.0
        return late
