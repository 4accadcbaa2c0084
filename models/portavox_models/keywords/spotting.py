"""Write the keywords of a clip as they were given, with the endings that were spoken.

The clip's own words stay, except where the boosted search (the scout) finished a keyword that the audio bears
out, or where they are a near miss of one. So a keyword that was begun and abandoned, and whatever else went
astray in the scout, leaves no trace.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.keywords import inflection
from portavox_models.keywords.keyword_list import Form, KeywordList
from portavox_models.keywords.near_misses import RecognizedWord, near_misses
from portavox_models.nn.model import Model
from portavox_models.text.frequencies import surprise
from portavox_models.text.normalising import WORD, folded
from portavox_models.text.phonetics import distance, sound_of

SLACK = 0.25  # seconds by which two searches may differ on when a word begins
LEAST_LIKENESS = 0.4  # of a keyword's letters to those that it replaces, from 0 to 1
# In nats, by which a keyword must win. A word is the easier to replace the rarer it is, and the less sure the
# model was of it. Chosen on Parakeet, well short of the first right word that irrelevant keywords changed.
MARGIN, MARGIN_PER_SURPRISE, MARGIN_PER_DOUBT, MOST_DOUBT = 12.6, 0.6, 4.0, 1.0
# In a long list each keyword is less likely to be said, and more of them sound like something that was.
SHORT_LIST, CROWDING = 20, 2.0

_SENTENCE_START = re.compile(r"(?:^|[.?!]\W*\s)\W*$")


class _Token(NamedTuple):
    id: int
    start: int
    end: int
    logprob: float
    text: str


class _Spot(NamedTuple):
    """A keyword in a text."""

    words: range
    form: Form
    ending: str  # of a plural, a possessive or another inflection, case-folded


class _Text:
    """What one row of the search wrote."""

    def __init__(self, model: Model, hypothesis: Hypothesis):
        spellings = model.vocabulary.spell(hypothesis.ids)
        self.tokens = list(map(_Token, *hypothesis, spellings))
        self.text = "".join(spellings)
        self.words = list(WORD.finditer(self.text))
        self.keys = [folded(word[0]) for word in self.words]
        self._ends = list(accumulate(map(len, spellings)))
        self.times = [self.tokens[bisect_right(self._ends, word.start())].start for word in self.words]

    def letters(self, words: range) -> str:
        return "".join(self.keys[words.start : words.stop])

    def characters(self, words: range) -> tuple[int, int]:
        return self.words[words[0]].start(), self.words[words[-1]].end()

    def tokens_of(self, words: range) -> list[_Token]:
        return self.tokens[_covering(self._ends, *self.characters(words))]

    def recognized_words(self) -> list[RecognizedWord]:
        recognized = []
        for index, word in enumerate(self.words):
            gap = self.text[self.words[index - 1].end() if index else 0 : word.start()]
            logprob = sum(token.logprob for token in self.tokens_of(range(index, index + 1)))
            recognized.append(RecognizedWord(word[0], gap, logprob))
        return recognized

    def spots(self, keywords: KeywordList, is_english: bool) -> Iterator[_Spot]:
        """From the left, and the longest where several begin together."""
        first = 0
        while first < len(self.words):
            longest = [*self._spots_from(first, keywords, is_english)][-1:]
            yield from longest
            first = longest[0].words.stop if longest else first + 1

    def _spots_from(self, first: int, keywords: KeywordList, is_english: bool) -> Iterator[_Spot]:
        for stop, letters in enumerate(accumulate(self.keys[first:]), first + 1):
            if len(letters) > keywords.longest + inflection.MAX_ENDING_LETTERS:
                return
            words, longest_ending = range(first, stop), len(self.keys[stop - 1]) - 1
            for length in range(min(longest_ending, inflection.MAX_ENDING_LETTERS), -1, -1):
                key = letters[: len(letters) - length]
                if forms := [
                    form
                    for form in keywords.forms.get(key, ())
                    if self._has_gaps_of(form, words)
                    and inflection.takes_ending(form, key, letters[len(key) :], is_english)
                ]:
                    start, end = self.characters(words)
                    stem_end = end - len(letters) + len(key)
                    form = max(forms, key=lambda form: form.written == self.text[start:stem_end])
                    yield _Spot(words, form, letters[len(key) :])

    def _has_gaps_of(self, form: Form, words: range) -> bool:
        """Neither "a part" nor "the cat. Fish" is a keyword, but "Open AI" and "s q l" are."""
        for index in words[1:]:
            before, after = self.words[index - 1 : index + 1]
            own = form.gaps.get(len(self.letters(range(words.start, index))))
            gap = self.text[before.end() : after.start()]
            is_spelled = len(before[0]) == len(after[0].removesuffix("'s")) == 1
            if not (
                set(gap) <= set(f" -{own or ''}") or (is_spelled and gap == "." and form.written.isupper())
            ):
                return False
            is_name = before[0][0].isupper() and not after[0][0].islower() and after[0] != "I"
            if own is None and not (is_spelled or is_name):
                return False
        return True


class _Change(NamedTuple):
    words: range  # of the clip's own text
    spot: _Spot
    tokens: list[_Token]


def spotted(
    model: Model, keywords: KeywordList, heard: Hypothesis, scouted: Hypothesis
) -> tuple[Hypothesis, list[str]]:
    """`heard` with its keywords, and what each of its tokens then adds to the text."""
    own, scout = _Text(model, heard), _Text(model, scouted)
    is_english = model.languages == ("en",) or inflection.is_english(own.keys, keywords)
    spots = own.spots(keywords, is_english)
    changes = [_Change(spot.words, spot, own.tokens_of(spot.words)) for spot in spots]
    for spot in scout.spots(keywords, is_english):
        words = _counterpart(own, scout, spot, SLACK / model.encoder.frame_seconds)
        if words and _is_borne_out(own, words, scout, spot, keywords):
            key = scout.letters(spot.words).removesuffix(spot.ending)
            if inflected := inflection.inflect(
                spot.form, key, own.keys[words.start : words.stop], is_english
            ):
                _add(changes, _Change(words, _Spot(spot.words, *inflected), scout.tokens_of(spot.words)))
    for words, form, ending in near_misses(own.recognized_words(), keywords, is_english):
        _add(changes, _Change(words, _Spot(words, form, ending), own.tokens_of(words)))
    tokens = list(own.tokens)
    for change in sorted(changes, key=lambda change: -change.words.start):
        _apply(change, own, tokens)
    columns = ([getattr(token, field) for token in tokens] for field in ("id", "start", "end", "logprob"))
    return Hypothesis(*columns), [token.text for token in tokens]


def _add(changes: list[_Change], new: _Change) -> None:
    """Add a change unless an earlier one has its words. A phrase does replace a keyword that it holds."""
    overlapping = [change for change in changes if set(change.words) & set(new.words)]
    if all(set(change.words) < set(new.words) for change in overlapping):
        changes[:] = [*(change for change in changes if change not in overlapping), new]


def _counterpart(own: _Text, scout: _Text, spot: _Spot, slack: float) -> range | None:
    """The clip's own words at the time of a keyword: of those that it could stand for, the most like it."""
    tokens, times = scout.tokens_of(spot.words), own.times
    firsts = range(bisect_left(times, tokens[0].start - slack), bisect_right(times, tokens[0].start + slack))
    stop = bisect_left(times, max(tokens[-1].end, tokens[-1].start + 1))
    # A word that the scout has too, beside the keyword, is no part of it.
    before, after = (scout.letters(range(at, at + 1)) for at in (spot.words.start - 1, spot.words.stop))
    runs = [
        range(first, last + 1)
        for first in firsts
        for last in range(first, max(stop, first + 1))
        if first == last or (own.keys[first] != before and own.keys[last] != after)
    ]
    sound = sound_of(scout.keys[spot.words.start : spot.words.stop])
    words = min(runs, key=lambda run: distance(sound_of(own.keys[run.start : run.stop]), sound), default=None)
    return words if words and not _is_parted(own, words, scout, spot.words) else None


def _is_parted(own: _Text, words: range, scout: _Text, found: range) -> bool:
    """Whether the scout has a further word for the same sound, as in "for lock" for "forelock"."""
    tokens = own.tokens_of(words)
    return any(
        0 <= at < len(scout.words)
        and tokens[0].start <= scout.times[at] <= tokens[-1].start
        and scout.keys[at] not in own.keys[max(0, beside) : beside + 1]
        for at, beside in [(found.start - 1, words.start - 1), (found.stop, words.stop)]
    )


def _is_borne_out(own: _Text, words: range, scout: _Text, spot: _Spot, keywords: KeywordList) -> bool:
    """The list makes a keyword likelier than the model took it for. Is that enough to outweigh the audio?"""
    if _likeness(own.letters(words), scout.letters(spot.words)) < LEAST_LIKENESS:
        return False
    doubt = -sum(token.logprob for token in own.tokens_of(words))
    cost = -sum(token.logprob for token in scout.tokens_of(spot.words)) - doubt
    gain = spot.form.surprise - CROWDING * math.log1p(keywords.count / SHORT_LIST)
    rarity = surprise(own.text[slice(*own.characters(words))], keywords.languages)
    margin = MARGIN - MARGIN_PER_SURPRISE * rarity - MARGIN_PER_DOUBT * min(doubt, MOST_DOUBT)
    return gain - cost >= margin


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one, other, autojunk=False).ratio()


def _apply(change: _Change, own: _Text, tokens: list[_Token]) -> None:
    """The marks around the words stay. `tokens` must still begin as `own` does, up to the end of those."""
    (start, end), form = own.characters(change.words), change.spot.form
    heard = own.text[start:end]
    tails = (heard[cut:] for cut in range(len(heard)))  # as the model wrote them, with ß or ς
    ending = next((tail for tail in tails if folded(tail) == change.spot.ending), change.spot.ending)
    written = form.written + ending
    if form.keeps_case and folded(heard) == "".join(WORD.findall(folded(written))):
        return
    if (
        written.islower()
        and heard[0].isupper()
        and (form.keeps_case or _SENTENCE_START.search(own.text[:start]))
    ):
        written = written[0].upper() + written[1:]
    for mark in written[:1], written[-1:]:  # as in "Inc.", where the model has written it too
        if not WORD.match(mark):
            start -= written.startswith(mark) and own.text.endswith(mark, 0, start)
            end += written.endswith(mark) and own.text.startswith(mark, end)
    ends = list(accumulate(len(token.text) for token in tokens))
    old, text = _covering(ends, start, end), "".join(token.text for token in tokens)
    text = (
        text[ends[old.start] - len(tokens[old.start].text) : start] + written + text[end : ends[old.stop - 1]]
    )
    earliest, latest = tokens[old.start].start, tokens[old.stop].start if old.stop < len(tokens) else math.inf
    new = change.tokens
    if new != own.tokens_of(change.words):
        new = [
            token._replace(
                start=int(min(max(token.start, earliest), latest)),
                end=int(min(max(token.end, earliest), latest)),
            )
            for token in new
        ]
    tokens[old] = _respelled(new, text)


def _covering(ends: Sequence[int], start: int, end: int) -> slice:
    """The tokens that hold some characters, given where each token ends."""
    return slice(bisect_right(ends, start), bisect_left(ends, end) + 1)


def _respelled(tokens: list[_Token], text: str) -> list[_Token]:
    """The same tokens with `text` shared out among them. One that holds several words is repeated."""
    if "".join(token.text for token in tokens) == text:
        return tokens
    words = re.findall(r"\s*\S+", text)
    firsts = [index for index, token in enumerate(tokens) if not index or token.text.startswith(" ")]
    if len(firsts) != len(words):
        firsts = [index * len(tokens) // len(words) for index in range(len(words))]
    respelled = []
    for word, (first, stop) in zip(words, pairwise([*firsts, len(tokens)]), strict=True):
        share = tokens[first : max(stop, first + 1)]
        cuts = [0, *(max(index * len(word) // len(share), 1) for index in range(1, len(share) + 1))]
        respelled += [
            token._replace(text=word[a:b]) for token, (a, b) in zip(share, pairwise(cuts), strict=True)
        ]
    return respelled
