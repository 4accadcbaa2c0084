"""What a transcript's reader should know about its recording."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class AudioWarning:
    """Something was left out. `code` names it for programs, and `message` for people."""

    code: str
    message: str
    start: float | None = None  # seconds, where it concerns a stretch of the recording
    end: float | None = None


TRUNCATED = AudioWarning(
    "truncated", "The recording was cut short; this is the text of the part that is there."
)
DAMAGED = AudioWarning("damaged", "Parts of the recording are damaged and were left out.")


def other_tracks(chosen: int, count: int) -> AudioWarning:
    message = f"The file has {count} sound tracks, and only track {chosen} was used."
    return AudioWarning("other_tracks", f"{message} Choose one with 'track', from 0 to {count - 1}.")
