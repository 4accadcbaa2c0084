"""What a recording may hold, and the error for one that is refused."""

import math
from dataclasses import dataclass
from typing import Literal

from portavox.errors import RequestError

MIN_SAMPLE_RATE = 1_000  # Hz; no speech fits below it, and resampling would multiply the samples

Cause = Literal[
    "empty_file",
    "unsupported_audio",
    "no_audio_track",
    "corrupt_audio",
    "non_finite_audio",
    "audio_too_long",
    "unsupported_sample_rate",
    "too_many_channels",
]


class AudioError(RequestError):
    """A file that cannot be transcribed. The fault is the file's, and `code` names it for programs."""

    def __init__(self, code: Cause, message: str, param: str = "file") -> None:
        super().__init__(message, code, param)

    def __reduce__(self) -> tuple[object, ...]:
        """An error that cannot be unpickled hangs or breaks a pool of processes."""
        return type(self), (self.code, str(self), self.param)


def check_track(track: int, count: int) -> None:
    if not 0 <= track < count:
        there = "only track 0" if count == 1 else f"tracks 0 to {count - 1}"
        raise AudioError("no_audio_track", f"The file has no sound track {track}: it has {there}.", "track")


@dataclass(frozen=True, slots=True)
class AudioLimits:
    max_seconds: float = math.inf
    max_sample_rate: int = 768_000
    max_channels: int = 64
    max_separate_channels: int = 8  # each has a buffer and pieces of its own

    def check_format(self, rate: int, channels: int) -> None:
        if not MIN_SAMPLE_RATE <= rate <= self.max_sample_rate:
            raise AudioError(
                "unsupported_sample_rate",
                f"The sample rate is {rate} Hz; it must be {MIN_SAMPLE_RATE} to {self.max_sample_rate} Hz.",
            )
        if channels > self.max_channels:
            raise AudioError(
                "too_many_channels", f"The audio has {channels} channels; the limit is {self.max_channels}."
            )

    def check_separate(self, channels: int) -> None:
        if channels > (most := self.max_separate_channels):
            message = f"The audio has {channels} channels; at most {most} can be transcribed separately."
            raise AudioError("too_many_channels", message)

    def check_length(self, seconds: float) -> None:
        if seconds > self.max_seconds + 1e-6:  # a sum of block lengths carries rounding
            raise AudioError(
                "audio_too_long", f"The audio is longer than the limit of {self.max_seconds:g} seconds."
            )
