"""What a transcript's reader should know about its recording."""

from portavox.transcript import TranscriptWarning

SAME_DAMAGE = 1.0  # seconds; damaged stretches that are closer than this get one warning
MAX_WARNINGS = 100  # after which the last one covers all further damage


TRUNCATED = TranscriptWarning(
    "truncated", "The recording was cut short; this is the text of the part that is there."
)
UNREAD_DATA = TranscriptWarning(
    "unread_data",
    "The file holds data behind a recording that was not decoded, so speech may be missing. "
    "If files were joined, send each by itself.",
)


def damaged(start: float | None = None, end: float | None = None) -> TranscriptWarning:
    where = "" if start is None else f" at {start:.1f} s"
    if start is not None and end is not None and end - start >= 0.1:
        where = f" from {start:.1f} to {end:.1f} s"
    return TranscriptWarning(
        "damaged", f"The recording is damaged{where}, and that part was left out.", start, end
    )


def other_tracks(chosen: int, count: int) -> TranscriptWarning:
    message = f"The file has {count} sound tracks, and only track {chosen} was used."
    return TranscriptWarning("other_tracks", f"{message} Choose one with 'track', from 0 to {count - 1}.")


def add_warning(warnings: list[TranscriptWarning], new: TranscriptWarning, offset: float = 0.0) -> None:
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
