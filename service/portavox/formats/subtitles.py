"""SubRip and WebVTT."""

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

LONGEST_CUE = 7.0  # seconds
SHORTEST_CUE = 1.0
CUE_FILL = 0.85  # words do not divide evenly, so cues are planned with room to spare
WORD_JOINER = "\u2060"


@dataclass(frozen=True, slots=True)
class Layout:
    """The most that a cue may hold. A word that is longer than a line stays whole."""

    max_line_length: int = DEFAULT_LINE_CHARACTERS
    max_line_count: int = DEFAULT_LINE_COUNT

    def __post_init__(self) -> None:
        for name in ("max_line_length", "max_line_count"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise RequestError(f"`{name}` is a number from 1, not {value!r}.", param=name)


DEFAULT_LAYOUT = Layout()


@dataclass(frozen=True, slots=True)
class Cue:
    start: float
    end: float
    lines: list[str]
    label: str


def srt(cues: Sequence[Cue]) -> str:
    blocks = []
    for number, cue in enumerate(paced(cues), 1):
        # SubRip has no escapes. An invisible character keeps players from seeing a tag or a timing line.
        text = (_prefix(cue.label) + "\n".join(cue.lines)).replace("-->", f"--{WORD_JOINER}>")
        for mark in "<{\\":
            text = text.replace(mark, mark + WORD_JOINER)
        blocks.append(f"{number}\n{_span(cue, ',')}\n{text}\n\n")
    return "".join(blocks)


def vtt(cues: Sequence[Cue]) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in paced(cues):
        voice = cue.label and f"<v {html.escape(cue.label, quote=False)}>"
        text = html.escape("\n".join(cue.lines), quote=False)
        blocks.append(f"{_span(cue, '.')}\n{voice}{text}\n\n")
    return "".join(blocks)


def cues(
    segments: Sequence[Segment], duration: float, layout: Layout = DEFAULT_LAYOUT, *, prefixed: bool = False
) -> list[Cue]:
    """In order of their starts. A brief one lingers, but never into its channel's next.

    `prefixed` leaves room in the first line for the label, which SubRip can only write as text. A channel's
    alone takes none in the default layout, so that its cues are the same in SubRip and WebVTT.
    """
    found = []
    next_start: dict[int | None, float] = {}
    for segment in reversed(segments):
        if not (visible := [word for word in paced(segment.words) if printable_line(word.word)]):
            continue
        label = segment.label
        takes_room = prefixed and (segment.speaker or layout != DEFAULT_LAYOUT)
        indent = len(_prefix(label)) if takes_room else 0
        for words in paced(reversed(list(_split(visible, layout, indent)))):
            start = words[0].start
            end = max(words[-1].end, start + SHORTEST_CUE)
            end = min(end, start + LONGEST_CUE, next_start.get(segment.channel, duration))
            lines = _even_lines(_text(words), layout.max_line_length, indent)
            found.append(Cue(start, max(end, start + 0.001), lines, label))
            next_start[segment.channel] = start
    found.reverse()  # cues that start together stay in order
    return sorted(found, key=lambda cue: cue.start)


def _prefix(label: str) -> str:
    return label and f"[{label}] "


def _split(words: Sequence[Word], layout: Layout, indent: int) -> Iterator[Sequence[Word]]:
    """Divide words evenly among as few cues as hold them, at a comma or a breath where one is near."""
    seconds = words[-1].end - words[0].start
    width, height = layout.max_line_length, layout.max_line_count
    if len(words) == 1 or (seconds <= LONGEST_CUE and _fits(_text(words), width, height, indent)):
        yield words
        return
    length = sum(len(word.word) + 1 for word in words)
    by_length, by_time = length / max(width * height - indent, 1), seconds / LONGEST_CUE
    parts = max(2, math.ceil(max(by_length, by_time) / CUE_FILL))
    costs, position = [], 0
    for index in paced(range(1, len(words))):
        last = words[index - 1]
        position += len(last.word) + 1
        breath = min(words[index].start - last.end, 0.5) + 0.4 * last.word.endswith((",", ";", ":"))
        share = position / length if by_length > by_time else (last.end - words[0].start) / seconds
        costs.append((abs(share * parts - parts // 2) - breath / 2, index))
    margin = len(words) // 10  # whatever the times are, each part is well short of the whole
    _, cut = min(costs[margin : len(costs) - margin])
    yield from _split(words[:cut], layout, indent)
    yield from _split(words[cut:], layout, indent)


def _text(words: Sequence[Word]) -> str:
    return printable_line(" ".join(word.word for word in words))  # a blank line would end the cue


def _even_lines(text: str, width: int, indent: int) -> list[str]:
    """As few lines as hold the text, and as narrow as so few can be."""
    count = sum(1 for _ in _line_starts(text, width, indent))
    if count > 1:
        width = 1 + bisect_left(range(1, width), True, key=lambda less: _fits(text, less, count, indent))
    starts = [*reversed(list(_line_starts(text, width, indent))), len(text) + 1]
    return [text[start : following - 1] for start, following in pairwise(starts)]


def _fits(text: str, width: int, height: int, indent: int) -> bool:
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


def _span(cue: Cue, point: str) -> str:
    return f"{_clock(cue.start, point)} --> {_clock(cue.end, point)}"


def _clock(time: float, point: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{milliseconds:03}"
