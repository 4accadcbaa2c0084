"""Finds gaps in the timestamps of decoded frames, so that subtitles stay in sync with the picture."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import av

from portavox.audio.source import Source
from portavox.audio.warnings import damaged

# Only these two groups of containers have timestamps. A broadcast's clock may be reset at any splice.
CONTINUOUS_CLOCK_FORMATS = ("mov", "matroska", "ogg", "flac", "flv", "asf")
BROADCAST_FORMATS = ("mpeg", "mpegts")
MAX_DROPOUT_SECONDS = 600  # a longer jump in a broadcast's timestamps is a clock reset, and not a gap
MIN_GAP_SECONDS = 0.5  # a smaller jump in the timestamps is jitter, or a recorder starting up
MIN_LOSS_SECONDS = 0.05  # replaces MIN_GAP_SECONDS in a broadcast, and after a sign of damage
MIN_FLAC_LOSS_SECONDS = 1e-5  # a FLAC's timestamps are exact, so any jump but a rounding error is a loss
SUSPECT_SECONDS = 1.0  # a jump that comes this soon after a sign of damage is reported as damage


@dataclass(frozen=True, slots=True)
class DecodedFrame:
    """Holds a decoded frame, and any signs of damage just before it."""

    frame: av.AudioFrame
    lost_seconds: float = 0.0  # the length of the packets just before it that failed to decode
    after_damage: bool = False  # there is certainly damage just before it
    is_suspect: bool = False  # audio may be missing before it; a jump in the timestamps confirms that

    @property
    def seconds(self) -> float:
        return self.frame.samples / self.frame.sample_rate


class Timeline:
    """Compares each frame's timestamp with the amount of audio that came before it."""

    def __init__(self, source: Source, container_format: str, origin: float) -> None:
        self.now = 0.0  # seconds from the start, to the end of the last frame
        self._source = source
        self._origin = origin  # the timestamp, in seconds, that corresponds to the start of the audio
        self._is_broadcast = container_format in BROADCAST_FORMATS
        self._min_loss = MIN_FLAC_LOSS_SECONDS if container_format == "flac" else MIN_LOSS_SECONDS
        self._has_timestamps = self._is_broadcast or container_format.startswith(CONTINUOUS_CLOCK_FORMATS)

    def with_gaps(self, frames: Iterable[DecodedFrame]) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield the seconds of silence to insert before each frame, and the frame. Warn of any damage."""
        suspect_until = -math.inf
        for current, following in pairwise(chain(frames, [None])):
            assert current is not None
            if current.after_damage or current.is_suspect:
                suspect_until = self.now + SUSPECT_SECONDS
            is_suspect = self.now <= suspect_until
            late = self._seconds_late(current, following)
            min_gap = self._min_loss if is_suspect or self._is_broadcast else MIN_GAP_SECONDS
            gap = late if late > min_gap else current.lost_seconds
            if current.after_damage or (is_suspect and late > self._min_loss):
                self._source.warn(damaged(self.now, self.now + gap))
            self.now += gap + current.seconds
            yield gap, current.frame

    def _seconds_late(self, current: DecodedFrame, following: DecodedFrame | None) -> float:
        """Return how far the frame's timestamp lies after the audio so far, or 0 after a clock reset."""
        if not self._has_timestamps or (time := current.frame.time) is None:
            return 0.0
        if following and following.frame.time is not None:
            # The next frame must confirm a jump, or one corrupt timestamp would shift all later audio.
            time = min(time, following.frame.time - current.seconds)
        late = time - self._origin - self.now
        if self._is_broadcast and not -MIN_GAP_SECONDS < late < MAX_DROPOUT_SECONDS:
            self._origin += late
            return 0.0
        return late
