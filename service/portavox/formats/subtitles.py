"""SubRip and WebVTT."""

import html
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from portavox.formats.segments import Segment
from portavox_models.results import Word

LINE_LENGTH = 42  # characters; a cue has two lines at most
LONGEST_CUE = 7.0  # seconds
SHORTEST_CUE = 1.0
CUE_FILL = 0.85  # words do not divide evenly, so cues are planned with room to spare
WORD_JOINER = "\u2060"


@dataclass(frozen=True, slots=True)
class Cue:
    start: float
    end: float
    lines: list[str]
    channel: int | None


def srt(cues: Sequence[Cue]) -> str:
    blocks = []
    for number, cue in enumerate(cues, 1):
        label = "" if cue.channel is None else f"[Channel {cue.channel}] "
        # SubRip has no escapes. An invisible character keeps players from seeing a tag or a timing line.
        text = re.sub(r"[<{\\]|--(?=>)", rf"\g<0>{WORD_JOINER}", "\n".join(cue.lines))
        blocks.append(f"{number}\n{_span(cue, ',')}\n{label}{text}\n\n")
    return "".join(blocks)


def vtt(cues: Sequence[Cue]) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in cues:
        voice = "" if cue.channel is None else f"<v Channel {cue.channel}>"
        text = html.escape("\n".join(cue.lines), quote=False)
        blocks.append(f"{_span(cue, '.')}\n{voice}{text}\n\n")
    return "".join(blocks)


def cues(segments: Sequence[Segment], duration: float) -> list[Cue]:
    """In order of their starts. A brief one lingers, but never into its channel's next."""
    found = []
    next_start: dict[int | None, float] = {}
    for segment in reversed(segments):
        for words in reversed(list(_split(segment.words))):
            start = words[0].start
            end = max(words[-1].end, start + SHORTEST_CUE)
            end = min(end, start + LONGEST_CUE, next_start.get(segment.channel, duration))
            found.append(Cue(start, max(end, start + 0.001), _lines(words), segment.channel))
            next_start[segment.channel] = start
    found.reverse()  # cues that start together stay in order
    return sorted(found, key=lambda cue: cue.start)


def _split(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Divide words evenly among as few cues as hold them, at a comma or a breath where one is near."""
    seconds = words[-1].end - words[0].start
    if len(words) == 1 or (seconds <= LONGEST_CUE and max(map(len, _lines(words))) <= LINE_LENGTH):
        yield words
        return
    length = sum(len(word.word) + 1 for word in words)
    by_length, by_time = length / (2 * LINE_LENGTH), seconds / LONGEST_CUE
    parts = max(2, math.ceil(max(by_length, by_time) / CUE_FILL))
    costs, position = [], 0
    for index in range(1, len(words)):
        last = words[index - 1]
        position += len(last.word) + 1
        breath = min(words[index].start - last.end, 0.5) + 0.4 * last.word.endswith((",", ";", ":"))
        share = position / length if by_length > by_time else (last.end - words[0].start) / seconds
        costs.append((abs(share * parts - parts // 2) - breath / 2, index))
    _, cut = min(costs)
    yield from _split(words[:cut])
    yield from _split(words[cut:])


def _lines(words: Sequence[Word]) -> list[str]:
    text = " ".join(part for word in words for part in word.word.split())  # a blank line would end the cue
    if len(text) <= LINE_LENGTH or " " not in text:
        return [text]
    spaces = (index for index, character in enumerate(text) if character == " ")
    cut = min(spaces, key=lambda index: abs(2 * index + 1 - len(text)))
    return [text[:cut], text[cut + 1 :]]


def _span(cue: Cue, point: str) -> str:
    return f"{_clock(cue.start, point)} --> {_clock(cue.end, point)}"


def _clock(time: float, point: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{milliseconds:03}"
