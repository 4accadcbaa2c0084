"""Which words of a text are which words of a transcript, where either may hold much that the other lacks.

Runs of equal words are the anchors. Between two anchors an edit distance pairs the rest.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from rapidfuzz.distance import Indel

from portavox_models.results import Word
from portavox_models.steps import Steps, at_once
from portavox_models.text import verbalising as spoken
from portavox_models.text.anchors import find_anchors
from portavox_models.text.normalising import without_accents

REACH = 50  # words from an anchor, beyond which none is paired
LONGEST_PHRASE = 16  # words that may say what one word does, as in 1,234,567
MAX_VERBALISED_CHARACTERS = 100  # characters in a phrase whose readings are tried
ALIKE = 0.5  # the share of letters in common. Unrelated phrases have about 0.35
MOST_WRONG = 3  # words in a row that may stand for others that they are nothing like

# What each edit gains. A long stretch costs no more than a few words, so a stray "the" does not split it.
SAME, SAME_LETTER, OTHER, LIKENESS, JOINED = 1.0, 0.2, -1.5, 2.5, -1.1
LEFT_OUT, STRETCH, OUTER_STRETCH = -1.0, -4.0, -2.0


class Link(NamedTuple):
    """Words of the text, and the words that were heard in their place. Either may be none."""

    text: range
    transcript: range
    same: bool = False  # they differ in style at most

    @property
    def is_pair(self) -> bool:
        return bool(self.text and self.transcript)


class Match(NamedTuple):
    pairs: list[Link]
    gaps: list[Link]  # all that lies before each pair, and after the last. None of it is paired

    def in_order(self) -> Iterator[tuple[Link, bool]]:
        """Every word of both sides once, and whether it is paired."""
        for index, gap in enumerate(self.gaps):
            if gap.text or gap.transcript:
                yield gap, False
            yield from ((pair, True) for pair in self.pairs[index : index + 1])


def match(text: Sequence[str], heard: Sequence[str], languages: Sequence[str] = ()) -> Match:
    """Numbers may be read in any of `languages`. Every word must have `spoken.letters`."""
    return at_once(match_in_steps(text, heard, languages))


def match_in_steps(text: Sequence[str], heard: Sequence[str], languages: Sequence[str] = ()) -> Steps[Match]:
    """Do what `match` does, pausing often enough for other work to go on."""
    written = _Side(text, (yield from _letters(text)), languages)
    said = _Side(heard, (yield from _letters(heard)), languages)
    anchors = yield from find_anchors(written.letters, said.letters)
    pairs: list[Link] = []
    for (last_i, last_j), (i, j) in pairwise([(-1, -1), *anchors, (len(text), len(heard))]):
        if i > last_i + 1 and j > last_j + 1:
            gap = Link(range(last_i + 1, i), range(last_j + 1, j))
            pairs += _credible((yield from _edit(written, said, gap)), written, said)
        if i < len(text):
            pairs.append(Link(range(i, i + 1), range(j, j + 1), True))
    return Match(pairs, _gaps(pairs, len(text), len(heard)))


def merge_words(words: Sequence[Word]) -> Word:
    """With the confidence of their least likely token that is not punctuation."""
    logprobs = [token.logprob for word in words for token in word.tokens if spoken.letters(token.text)]
    confidence = math.exp(min(logprobs)) if logprobs else min(word.confidence for word in words)
    return Word(" ".join(word.word for word in words), words[0].start, words[-1].end, confidence)


def spread_over_time(words: Sequence[str], start: float, end: float, confidence: float) -> Iterator[Word]:
    """Words that were heard as one, such as "twenty five" as "25", divide its time by their letters."""
    ends = list(accumulate((len(spoken.letters(word)) for word in words), initial=0))
    times = [round(start + (end - start) * count / ends[-1], 4) for count in ends]
    return (Word(word, *span, confidence) for word, span in zip(words, pairwise(times), strict=True))


def _letters(words: Sequence[str]) -> Steps[list[str]]:
    letters: dict[str, str] = {}
    for word in words:
        if word not in letters:
            letters[word] = spoken.letters(word)
            yield
    return [letters[word] for word in words]


class _Side:
    def __init__(self, words: Sequence[str], letters: list[str], languages: Sequence[str]) -> None:
        self.words, self.letters, self.languages = words, letters, languages or ("en",)

    def joined(self, span: range) -> str:
        return without_accents("".join(self.letters[span.start : span.stop]))

    def phrases(self, indices: Sequence[int]) -> Steps[dict[str, list[tuple[int, int]]]]:
        """By the letters of each way to say it, every short run of these words, as a slice of `indices`."""
        found = defaultdict(list)
        for first, start in enumerate(indices):
            yield
            for count, last in enumerate(indices[first : first + LONGEST_PHRASE], 1):
                if last >= start + count:
                    break
                said = {"".join(self.letters[start : last + 1])}
                if (
                    count <= MOST_WRONG
                    and len(phrase := " ".join(self.words[start : last + 1])) <= MAX_VERBALISED_CHARACTERS
                ):
                    for language in self._languages_of(phrase):
                        said.update(way.replace(" ", "") for way in spoken.readings(phrase, language))
                for way in said:
                    found[way.replace("'", "").replace("ß", "ss")].append((first, first + count))
        return found

    def _languages_of(self, phrase: str) -> Sequence[str]:
        """The readings of several numbers multiply, and one language shows that "5 dollars 50" is "$5.50"."""
        if sum(any(map(str.isdigit, word)) for word in phrase.split()) > 1:
            return ["en"] if "en" in self.languages else self.languages[:1]
        return self.languages if spoken.depends_on_language(phrase) else ["en"]


def _gaps(links: list[Link], texts: int, heards: int) -> list[Link]:
    starts = [(0, 0), *((link.text.stop, link.transcript.stop) for link in links)]
    stops = [*((link.text.start, link.transcript.start) for link in links), (texts, heards)]
    return [Link(range(a, c), range(b, d)) for (a, b), (c, d) in zip(starts, stops, strict=True)]


def _near_anchors(span: range) -> list[int]:
    return list(span) if len(span) <= 2 * REACH else [*span[:REACH], *span[-REACH:]]


def _edit(text: _Side, heard: _Side, gap: Link) -> Steps[list[Link]]:
    """The pairs on the best way through a gap."""
    rows, columns = _near_anchors(gap.text), _near_anchors(gap.transcript)
    arrivals = yield from _pairings(text, heard, rows, columns)
    outer = {(0, 0)} if not (gap.text.start or gap.transcript.start) else set()
    if (gap.text.stop, gap.transcript.stop) == (len(text.words), len(heard.words)):
        outer.add((len(rows), len(columns)))

    # For each cell: its score, the cell before it, and whether the step is a pair and is the same.
    best: dict[tuple[int, int], tuple[float, tuple[int, int], bool | None]] = {(0, 0): (0, (0, 0), None)}
    above = [(-math.inf, (0, 0))] * (len(columns) + 1)  # where a stretch down each column had best begin
    for i in range(len(rows) + 1):
        yield
        left = -math.inf, (0, 0)
        for j in range(len(columns) + 1):
            stretch = OUTER_STRETCH if (i, j) in outer else STRETCH
            if i or j:
                ways = [(best[cell][0] + gain, cell, same) for cell, gain, same in arrivals[i, j]]
                ways += [
                    (best[cell][0] + LEFT_OUT, cell, None)
                    for cell in ((i - 1, j), (i, j - 1))
                    if cell in best
                ]
                ways += [(score + stretch, cell, None) for score, cell in (above[j], left)]
                best[i, j] = max(ways, key=lambda way: way[0])
            here = best[i, j][0] + stretch - STRETCH, (i, j)
            above[j], left = max(above[j], here), max(left, here)

    pairs, (i, j) = [], (len(rows), len(columns))
    while i or j:
        _, (a, b), same = best[i, j]
        if same is not None:
            pairs.append(Link(range(rows[a], rows[i - 1] + 1), range(columns[b], columns[j - 1] + 1), same))
        i, j = a, b
    return pairs[::-1]


def _pairings(
    text: _Side, heard: _Side, rows: list[int], columns: list[int]
) -> Steps[dict[tuple[int, int], list[tuple[tuple[int, int], float, bool | None]]]]:
    """For each cell, the pairs that end there: where each starts, its gain, and whether it is the same."""
    arrivals: dict[tuple[int, int], list[tuple[tuple[int, int], float, bool | None]]] = defaultdict(list)
    written = yield from text.phrases(rows)
    said = yield from heard.phrases(columns)
    for way in sorted(written.keys() & said.keys()):
        for a, i in written[way]:
            for b, j in said[way]:
                arrivals[i, j].append(((a, b), SAME + SAME_LETTER * min(len(way), 10), True))
    runs = list(_short_runs(heard, columns))
    words = [(b, j, theirs) for b, j, theirs in runs if j - b == 1]
    for a, i, ours in _short_runs(text, rows):
        yield
        for b, j, theirs in runs if i - a == 1 else words:
            extra, likeness = i - a + j - b - 2, Indel.normalized_similarity(ours, theirs)
            if not extra or likeness >= ALIKE:
                arrivals[i, j].append(((a, b), OTHER + LIKENESS * likeness + JOINED * extra, False))
    return arrivals


def _short_runs(side: _Side, indices: list[int]) -> Iterator[tuple[int, int, str]]:
    for first, start in enumerate(indices):
        for count, last in enumerate(indices[first : first + MOST_WRONG], 1):
            if last < start + count:
                yield first, first + count, side.joined(range(start, last + 1))


def _credible(pairs: list[Link], text: _Side, heard: _Side) -> Iterator[Link]:
    """The odd wrong word stands for what was said there. A whole wrong phrase was not said."""
    for same, group in groupby(pairs, lambda pair: pair.same):
        run = list(group)
        ours = range(run[0].text.start, run[-1].text.stop)
        theirs = range(run[0].transcript.start, run[-1].transcript.stop)
        is_odd = len(run) <= MOST_WRONG and len(ours) < len(text.words)
        if same or is_odd or Indel.normalized_similarity(text.joined(ours), heard.joined(theirs)) >= ALIKE:
            yield from run
