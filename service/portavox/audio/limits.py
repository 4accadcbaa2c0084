"""Defines the limits on a recording, and the error for a file that is refused."""

import math
from dataclasses import dataclass
from typing import Literal

from portavox.errors import RequestError

MIN_SAMPLE_RATE_HZ = 1_000  # a lower rate holds no speech, and resampling would inflate a tiny file

AudioErrorCode = Literal[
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
    """Reports a file that cannot be transcribed. `code` names the cause for programs."""

    def __init__(self, code: AudioErrorCode, message: str, param: str = "file") -> None:
        super().__init__(message, code, param)

    def __reduce__(self) -> tuple[object, ...]:
        """Make the error picklable. One that cannot be unpickled hangs or breaks a process pool."""
        return type(self), (self.code, str(self), self.param)


def check_track(track: int, count: int) -> None:
    """Raise `AudioError` unless `track` is the index of one of a file's `count` audio tracks."""
    if not 0 <= track < count:
        available = "only track 0" if count == 1 else f"tracks 0 to {count - 1}"
        raise AudioError(
            "no_audio_track", f"The file has no sound track {track}: it has {available}.", "track"
        )


@dataclass(frozen=True, slots=True)
class AudioLimits:
    """Holds the limits on a recording. Each `check_` method raises `AudioError` if a limit is exceeded."""

    max_seconds: float = math.inf
    max_sample_rate: int = 768_000
    max_channels: int = 64
    max_separate_channels: int = 8  # lower, because each separate channel is buffered and transcribed

    def check_format(self, rate: int, channels: int) -> None:
        if not MIN_SAMPLE_RATE_HZ <= rate <= self.max_sample_rate:
            raise AudioError(
                "unsupported_sample_rate",
                f"The sample rate is {rate} Hz; "
                f"it must be {MIN_SAMPLE_RATE_HZ} to {self.max_sample_rate} Hz.",
            )
        if channels > self.max_channels:
            raise AudioError(
                "too_many_channels", f"The audio has {channels} channels; the limit is {self.max_channels}."
            )

    def check_separate(self, channels: int) -> None:
        limit = self.max_separate_channels
        if channels > limit:
            message = f"The audio has {channels} channels; at most {limit} can be transcribed separately."
            raise AudioError("too_many_channels", message)

    def check_length(self, seconds: float) -> None:
        if seconds > self.max_seconds + 1e-6:  # allow for rounding in a sum of block lengths
            raise AudioError(
                "audio_too_long", f"The audio is longer than the limit of {self.max_seconds:g} seconds."
            )
