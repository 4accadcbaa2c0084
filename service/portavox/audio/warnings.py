"""What a transcript's reader should know about its recording."""

from dataclasses import dataclass

SAME_DAMAGE = 1.0  # seconds; damaged stretches that are closer than this get one warning
MAX_WARNINGS = 100  # after which the last one covers all further damage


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
UNREAD_DATA = AudioWarning(
    "unread_data",
    "The file holds data behind a recording that was not decoded, so speech may be missing. "
    "If files were joined, send each by itself.",
)


def damaged(start: float | None = None, end: float | None = None) -> AudioWarning:
    where = "" if start is None else f" at {start:.1f} s"
    if start is not None and end is not None and end - start >= 0.1:
        where = f" from {start:.1f} to {end:.1f} s"
    return AudioWarning(
        "damaged", f"The recording is damaged{where}, and that part was left out.", start, end
    )


def other_tracks(chosen: int, count: int) -> AudioWarning:
    message = f"The file has {count} sound tracks, and only track {chosen} was used."
    return AudioWarning("other_tracks", f"{message} Choose one with 'track', from 0 to {count - 1}.")


def add_warning(warnings: list[AudioWarning], new: AudioWarning, offset: float = 0.0) -> None:
    """Add it once, `offset` seconds later. Only damage has times here, and it joins damage that is near."""
    if new.start is None or new.end is None:
        warnings += [] if new in warnings else [new]
        return
    start, end = new.start + offset, new.end + offset
    last = warnings[-1] if warnings else None
    if last and last.end is not None and (start - last.end < SAME_DAMAGE or len(warnings) >= MAX_WARNINGS):
        warnings[-1] = damaged(last.start, max(end, last.end))
    else:
        warnings.append(damaged(start, end))
