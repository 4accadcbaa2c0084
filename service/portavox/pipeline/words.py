"""Timed words: moving them, grouping them, and telling when two hearings mean the same one."""

from collections.abc import Sequence
from dataclasses import replace

from portavox.text import comparable
from portavox.transcript import Span
from portavox_models.results import Word


def placed(words: Sequence[Word], span: Span, lead: float = 0) -> list[Word]:
    """The words that were heard in `span`, after `lead` seconds of padding, on the clock of `span`."""
    if not span.start and not lead and all(word.end <= span.end for word in words[-1:]):
        return list(words)

    def place(time: float) -> float:  # a model's last frame may reach past the end of its audio
        return min(span.start + max(time - lead, 0), span.end)

    return [
        replace(
            word,
            start=place(word.start),
            end=place(word.end),
            tokens=tuple(
                replace(token, start=place(token.start), end=place(token.end)) for token in word.tokens
            ),
        )
        for word in words
    ]


def span_of(*words: Word) -> Span:
    return Span(words[0].start, words[-1].end)


def is_same(one: Word, other: Word, seconds: float) -> bool:
    """Whether they start within `seconds` and are spelled alike, whatever their case and punctuation."""
    return abs(one.start - other.start) < seconds and comparable(one.word) == comparable(other.word)


def phrases(words: Sequence[Word], pause: float) -> list[list[Word]]:
    found: list[list[Word]] = []
    for word in words:
        if not found or word.start - found[-1][-1].end >= pause:
            found.append([])
        found[-1].append(word)
    return found
