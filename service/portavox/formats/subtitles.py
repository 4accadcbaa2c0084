"""Divides a transcript into subtitle cues, and writes them as SubRip (SRT) or WebVTT."""

from __future__ import annotations

import html
import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from portavox.errors import RequestError
from portavox.pacing import checkpoint, paced
from portavox.text import printable_line

if TYPE_CHECKING:  # `--help` shows the defaults below, and does not wait for NumPy
    from portavox.transcript import Segment
    from portavox_models.results import Word

DEFAULT_LINE_CHARACTERS = 42
DEFAULT_LINE_COUNT = 2

MAX_CUE_SECONDS = 7.0
MIN_CUE_SECONDS = 1.0
CUE_FILL = 0.85  # aim to fill this share of a cue, because words do not divide evenly
# Both of these make a point between two words a better place to split, and are added together.
MAX_PAUSE_BONUS_SECONDS = 0.5  # a pause counts with its length, up to this
COMMA_BONUS_SECONDS = 0.4  # a comma, semicolon or colon counts as a pause this long
WORD_JOINER = "\u2060"


@dataclass(frozen=True, slots=True)
class Layout:
    """Limits the size of a cue. A word that is longer than a line stays whole."""

    max_line_length: int = DEFAULT_LINE_CHARACTERS
    max_line_count: int = DEFAULT_LINE_COUNT

    def __post_init__(self) -> None:
        for name in ("max_line_length", "max_line_count"):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise RequestError(f"`{name}` is a number from 1, not {value!r}.", param=name)


DEFAULT_LAYOUT = Layout()


@dataclass(frozen=True, slots=True)
class Cue:
    """Holds one subtitle. `label` names its speaker or channel, and may be empty."""

    start: float
    end: float
    text: str  # with its line breaks; a list for each of 200,000 cues would add 18 MB
    label: str

    @property
    def lines(self) -> list[str]:
        return self.text.split("\n")


def srt(cues: Sequence[Cue]) -> str:
    """Write the cues as SubRip."""
    return _join(_srt_blocks(cues))


def vtt(cues: Sequence[Cue]) -> str:
    """Write the cues as WebVTT, with each label as a voice tag."""
    return _join(_vtt_blocks(cues))


def _join(blocks: Iterator[str]) -> str:
    """Join the blocks as UTF-8, which takes a fraction of the memory of a list of many short strings."""
    joined = bytearray()
    for block in blocks:
        joined += block.encode(errors="surrogatepass")
    return joined.decode(errors="surrogatepass")


def _srt_blocks(cues: Sequence[Cue]) -> Iterator[str]:
    for number, cue in enumerate(paced(cues), 1):
        # SubRip has no escapes. An invisible character keeps players from seeing a tag or a timing line.
        text = (_prefix(cue.label) + cue.text).replace("-->", f"--{WORD_JOINER}>")
        for mark in "<{\\":
            text = text.replace(mark, mark + WORD_JOINER)
        yield f"{number}\n{_timing_line(cue, ',')}\n{text}\n\n"


def _vtt_blocks(cues: Sequence[Cue]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for cue in paced(cues):
        voice = f"<v {html.escape(cue.label, quote=False)}>" if cue.label else ""
        text = html.escape(cue.text, quote=False)
        yield f"{_timing_line(cue, '.')}\n{voice}{text}\n\n"


def cues(
    segments: Sequence[Segment], duration: float, layout: Layout = DEFAULT_LAYOUT, *, prefixed: bool = False
) -> list[Cue]:
    """Divide the segments into cues, sorted by their start.

    A short cue is extended to `MIN_CUE_SECONDS`, but never into the next cue of its channel.

    `prefixed` leaves room in the first line for the label, which SubRip can only write as text. In the
    default layout a label that names only a channel takes no room, so that SubRip and WebVTT get the
    same cues.
    """
    result = []
    next_start: dict[int | None, float] = {}
    for segment in reversed(segments):  # backwards, because a cue's end depends on the next cue's start
        visible = [word for word in paced(segment.words) if printable_line(word.word)]
        if not visible:
            continue
        label = segment.label
        takes_room = prefixed and (segment.speaker or layout != DEFAULT_LAYOUT)
        indent = len(_prefix(label)) if takes_room else 0
        for words in paced(reversed(list(_split_into_cues(visible, layout, indent)))):
            start = words[0].start
            end = max(words[-1].end, start + MIN_CUE_SECONDS)
            end = min(end, start + MAX_CUE_SECONDS, next_start.get(segment.channel, duration))
            lines = _wrap_evenly(_text(words), layout.max_line_length, indent)
            result.append(Cue(start, max(end, start + 0.001), "\n".join(lines), label))
            next_start[segment.channel] = start
    result.reverse()  # so that the stable sort keeps the order of cues that start together
    return sorted(result, key=lambda cue: cue.start)


def _prefix(label: str) -> str:
    return f"[{label}] " if label else ""


def _split_into_cues(words: Sequence[Word], layout: Layout, indent: int) -> Iterator[Sequence[Word]]:
    """Divide the words evenly among as few cues as hold them, preferring to split at a comma or a pause.

    It splits the words in two and recurses. `indent` is the room that the label takes in the first line.
    """
    seconds = words[-1].end - words[0].start
    width, height = layout.max_line_length, layout.max_line_count
    if len(words) == 1 or (seconds <= MAX_CUE_SECONDS and _fits(_text(words), width, height, indent)):
        yield words
        return
    cut = _best_split(words, max(width * height - indent, 1))
    yield from _split_into_cues(words[:cut], layout, indent)
    yield from _split_into_cues(words[cut:], layout, indent)


def _best_split(words: Sequence[Word], cue_characters: int) -> int:
    """Return the index at which to split words that are too many for one cue."""
    seconds = words[-1].end - words[0].start
    length = sum(len(word.word) + 1 for word in words)
    # The number of cues that the words need, going by their characters and by their duration.
    by_length = length / cue_characters
    by_time = seconds / MAX_CUE_SECONDS
    parts = max(2, math.ceil(max(by_length, by_time) / CUE_FILL))
    costs = []
    position = 0
    for index in paced(range(1, len(words))):
        last = words[index - 1]
        position += len(last.word) + 1
        bonus = min(words[index].start - last.end, MAX_PAUSE_BONUS_SECONDS)
        if last.word.endswith((",", ";", ":")):
            bonus += COMMA_BONUS_SECONDS
        share = position / length if by_length > by_time else (last.end - words[0].start) / seconds
        imbalance = abs(share * parts - parts // 2)  # in cues: ideally half of them come before the split
        costs.append((imbalance - bonus / 2, index))
    margin = len(words) // 10  # never split near either end, so that the recursion stays shallow
    _, cut = min(costs[margin : len(costs) - margin])
    return cut


def _text(words: Sequence[Word]) -> str:
    return printable_line(" ".join(word.word for word in words))  # a blank line would end the cue


def _wrap_evenly(text: str, width: int, indent: int) -> list[str]:
    """Wrap the text into as few lines as hold it, at the narrowest width that needs no further line."""
    count = sum(1 for _ in _line_starts(text, width, indent))
    if count > 1:
        width = 1 + bisect_left(range(1, width), True, key=lambda less: _fits(text, less, count, indent))
    starts = [*reversed(list(_line_starts(text, width, indent))), len(text) + 1]
    return [text[start : following - 1] for start, following in pairwise(starts)]


def _fits(text: str, width: int, height: int, indent: int) -> bool:
    """Return whether the text wraps into at most `height` lines of `width` characters."""
    return all(number < height for number, _ in enumerate(_line_starts(text, width, indent)))


def _line_starts(text: str, width: int, indent: int) -> Iterator[int]:
    """Yield where each line begins, last first: filling from the end makes the lower line the longer one."""
    end = len(text)
    while end + indent > width:
        checkpoint()
        space = text.find(" ", max(end - width - 1, 0), end)
        end = space if space >= 0 else text.rfind(" ", 0, end)  # a word longer than a line stays whole
        if end < 0:
            break
        yield end + 1
    yield 0


def _timing_line(cue: Cue, decimal_mark: str) -> str:
    return f"{_timestamp(cue.start, decimal_mark)} --> {_timestamp(cue.end, decimal_mark)}"


def _timestamp(time: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"
