"""Passes a conversation's words on with markers for its secrets, and holds back those that are undecided."""

import copy
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, takewhile

from portavox.pacing import paced
from portavox.pipeline.formatting.redaction import vocabulary
from portavox.pipeline.formatting.redaction.digit_strings import DigitStringFinder, first_open_term
from portavox.pipeline.formatting.redaction.emails import first_open_email_term, mark_emails
from portavox.pipeline.formatting.redaction.terms import Term, add_digits, annotate, number_languages
from portavox.pipeline.formatting.redaction.unreadable_numbers import unreadable_languages
from portavox.pipeline.formatting.rewriting import split_punctuation
from portavox.pipeline.words import mean_confidence
from portavox.request import RedactionKind
from portavox.transcript import Segment
from portavox_models.results import Word

CONTEXT_WORDS = 80  # of those already passed on: more than the longest gap in a number, with its cue
MAX_HELD_WORDS = 300  # past this, what is undecided is treated as at the end of a live turn
BATCH_WORDS = 500  # a long text is decided in parts of about this size


@dataclass(frozen=True, slots=True)
class Marker(Word):
    """The word that stands for redacted ones, such as "[CARD]". It has none of their tokens."""

    kind: str = ""


class Redactor:
    """Redacts one recording by `add_segments`, or one live session by `add_words`."""

    def __init__(self, kinds: Collection[RedactionKind]) -> None:
        self.kinds = kinds  # a live session may change them between turns
        self._finder = DigitStringFinder()
        self._context: list[Term] = []
        self._held: list[Term] = []
        self._held_segments: deque[Segment] = deque()
        # Live channels speak at the same time, so each holds its own terms. They share the context.
        self._held_by_channel: defaultdict[int | None, list[Term]] = defaultdict(list)

    def add_segments(self, segments: Sequence[Segment], is_last: bool) -> list[Segment]:
        """Take whole segments in order of time, each with its language, and return those that are decided."""
        ready = []
        added = 0
        for segment in paced(segments):
            terms = annotate(segment.words, segment.channel, self._last_term)
            terms[-1].ends_clause = terms[-1].ends_sentence = True
            add_digits(terms, segment.language)
            self._held += terms
            self._held_segments.append(segment)
            added += len(terms)
            if added >= BATCH_WORDS:
                ready += self._release_segments(self._mark_decided())
                added = 0
        count = self._mark_all(may_go_on=False) if is_last else self._mark_decided()
        return ready + self._release_segments(count)

    def add_words(
        self, words: Sequence[Word], language: str, ends_turn: bool, channel: int | None = None
    ) -> list[Word]:
        """Take more words of a live turn, and return those that are decided.

        A turn's text cannot wait for the next turn, so at its end an unfinished number is redacted.
        """
        self._held = self._held_by_channel[channel]
        self._held += annotate(words, channel, self._last_term)
        if ends_turn and (last := self._last_term) and last.channel == channel:
            last.ends_clause = last.ends_sentence = True
        add_digits(self._held, language)
        count = self._mark_all(may_go_on=True) if ends_turn else self._mark_decided()
        return _with_markers(self._release(count))

    def preview(self, unstable: Sequence[Word], language: str, channel: int | None) -> list[Word]:
        """Return what is safe to show of a turn's held and unstable words, and change nothing.

        An unstable number may be misrecognised as a harmless one, so the preview ends before any number or
        "at". It also leaves out the last word, which may be the first half of one.
        """
        trial = Redactor(self.kinds)
        trial._finder = copy.deepcopy(self._finder)
        trial._context = [replace(term) for term in self._context]
        trial._held_by_channel[channel] = [replace(term) for term in self._held_by_channel[channel]]
        harmless = list(takewhile(_is_harmless, unstable[:-1]))
        return trial.add_words(harmless, language, ends_turn=False, channel=channel)

    @property
    def _last_term(self) -> Term | None:
        return next(reversed(self._held or self._context), None)

    def _mark_decided(self) -> int:
        """Mark the held terms, and return how many of them no later word can affect."""
        terms = self._context + self._held
        first_open = first_open_term(terms)
        if "email" in self.kinds:
            first_open = min(first_open, first_open_email_term(terms))
        first_open = max(first_open, len(self._context))
        if len(terms) - first_open > MAX_HELD_WORDS:
            return self._mark_all(may_go_on=True)
        if first_open > len(self._context):
            self._mark_all(may_go_on=False)
        # Stop before a marker that is not complete.
        while len(self._context) < first_open < len(terms) and terms[first_open - 1].kind:
            first_open -= 1
        return first_open - len(self._context)

    def _mark_all(self, may_go_on: bool) -> int:
        """Mark the held terms by what is known now, and return their number."""
        terms = self._context + self._held
        for term in terms:
            term.kind = None
        self._finder.mark(terms, self.kinds, may_go_on)
        if "email" in self.kinds:
            mark_emails(terms)
        return len(self._held)

    def _release(self, count: int) -> list[Term]:
        released = self._held[:count]
        del self._held[:count]
        self._context = (self._context + released)[-CONTEXT_WORDS:]
        return released

    def _release_segments(self, count: int) -> list[Segment]:
        """Return the whole segments among the first `count` held terms."""
        ready = []
        while self._held_segments and len(self._held_segments[0].words) <= count:
            segment = self._held_segments.popleft()
            count -= len(segment.words)
            ready.append(replace(segment, words=tuple(_with_markers(self._release(len(segment.words))))))
        return ready


def _is_harmless(word: Word) -> bool:
    key = split_punctuation(word.word).key
    has_symbol = any(character.isdigit() or character == "@" for character in key)
    return not (
        has_symbol or key in vocabulary.AT_SIGNS or number_languages(key) or unreadable_languages(key)
    )


def _with_markers(terms: Sequence[Term]) -> list[Word]:
    words: list[Word] = []
    for kind, run in groupby(terms, lambda term: term.kind):
        own = [term.word for term in run]
        words += [_marker(own, kind)] if kind else own
    return words


def _marker(words: Sequence[Word], kind: str) -> Marker:
    first = words[0]
    lead, trail = split_punctuation(first.word).lead, split_punctuation(words[-1].word).trail
    if any(")" in word.word for word in words[:-1]):  # the bracket is part of the number: (415) 555-0123
        lead = lead.removesuffix("(")
    return Marker(
        f"{lead}[{kind.upper()}]{trail}",
        first.start,
        max(word.end for word in words),
        mean_confidence(words),  # the lowest of so many would make the text around it look unreliable
        speaker=first.speaker,
        model=first.model,
        space_before=first.space_before,
        language=first.language,
        kind=kind,
    )
