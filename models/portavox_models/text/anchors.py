"""Finds anchors between a text and a transcript: runs of equal words, in the same order on both sides.

An exact comparison takes quadratic time, so it is only given windows of bounded size. Runs that occur once
on each side divide the words first, as in patience diff. What is still too large is halved.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import LCSseq, Levenshtein

from portavox_models.steps import Steps

NGRAM_WORDS = 4  # shorter runs of words are often equal by chance
# A run of unique n-grams must be this long to divide the words. One wrong word creates four new n-grams,
# which the other side may have somewhere else.
MIN_UNIQUE_NGRAMS = 6
MAX_LCS_CELLS = 1 << 27  # the longest common subsequence takes one bit of memory for each pair of words
MAX_LEVENSHTEIN_WORDS = 1 << 17  # on either side; the edit distance holds the GIL while it runs
MIN_REPEATS = 4  # a window is repetitive if its average n-gram occurs this often
MAX_ERROR_WORDS = 100  # a longer stretch without a shared n-gram counts as missing from the other side
# Unrelated texts may share this many words by chance: near each other, and in one run.
MAX_CHANCE_WORDS = 20
MAX_CHANCE_RUN_WORDS = 6

Anchor = tuple[int, int]  # a word's index in the text, and in the transcript


class _Side(NamedTuple):
    """Some of one side's words, in order."""

    indices: Sequence[int]
    words: list[int]  # equal words have the same id. Ids 0 and 1 are reserved for separators

    def part(self, start: int, stop: int) -> "_Side":
        return _Side(self.indices[start:stop], self.words[start:stop])

    def ngrams(self) -> list[int]:
        """Return a hash of the n-gram that begins at each word."""
        return list(map(hash, zip(*(self.words[shift:] for shift in range(NGRAM_WORDS)), strict=False)))


def find_anchors(text: Sequence[str], transcript: Sequence[str]) -> Steps[list[Anchor]]:
    """Return pairs of equal words that belong to runs of at least `NGRAM_WORDS`, in order."""
    ids: dict[str, int] = {}
    text_side, transcript_side = (
        _Side(range(len(side)), [ids.setdefault(word, len(ids) + 2) for word in side])
        for side in (text, transcript)
    )
    yield
    text_side, transcript_side = _without_unshared_stretches(text_side, transcript_side)
    yield
    unique = _unique_anchors(text_side, transcript_side)
    anchors: list[Anchor] = []
    for (i, j), (next_i, next_j) in pairwise(
        [(-1, -1), *unique, (len(text_side.words), len(transcript_side.words))]
    ):
        if min(next_i - i, next_j - j) > NGRAM_WORDS:
            anchors += yield from _align(text_side.part(i + 1, next_i), transcript_side.part(j + 1, next_j))
        if next_i < len(text_side.words):
            anchors.append((text_side.indices[next_i], transcript_side.indices[next_j]))
    return _without_coincidences(anchors, len(text), len(transcript))


def _without_unshared_stretches(text: _Side, transcript: _Side) -> tuple[_Side, _Side]:
    """Drop the long stretches that only one side has, so that the rest advances at the same rate on both."""
    text_ngrams, transcript_ngrams = text.ngrams(), transcript.ngrams()
    shared = set(transcript_ngrams).intersection(text_ngrams)

    def shorten(side: _Side, ngrams: list[int], separator: int) -> _Side:
        indices: list[int] = []
        words: list[int] = []
        stop = 0
        for start in (start for start, ngram in enumerate(ngrams) if ngram in shared):
            if start - stop > MAX_ERROR_WORDS:  # the separator equals no word, so no run spans the cut
                indices.append(side.indices[stop])
                words.append(separator)
                stop = start
            indices += side.indices[stop : start + NGRAM_WORDS]
            words += side.words[stop : start + NGRAM_WORDS]
            stop = start + NGRAM_WORDS
        return _Side(indices, words)

    return shorten(text, text_ngrams, separator=0), shorten(transcript, transcript_ngrams, separator=1)


def _unique_anchors(text: _Side, transcript: _Side) -> list[Anchor]:
    """Return the words of the runs that occur once on each side and lie on the longest chain of n-grams.

    Repeated n-grams take part in the chain, so that one moved sentence cannot outweigh many repeats.
    """
    text_ngrams, transcript_ngrams = text.ngrams(), transcript.ngrams()
    transcript_counts = Counter(transcript_ngrams)
    seen = Counter[int]()
    starts: defaultdict[int, list[int]] = defaultdict(list)
    for i, ngram in enumerate(text_ngrams):
        if ngram in transcript_counts:
            starts[ngram].append(i)
    candidates = []
    for j, ngram in enumerate(transcript_ngrams):
        if in_text := starts.get(ngram):
            # Pair the repeats of an n-gram in proportion: first with first, and last with last.
            candidates.append((in_text[seen[ngram] * len(in_text) // transcript_counts[ngram]], j))
            seen[ngram] += 1
    unique = [
        (i, j)
        for i, j in _longest_increasing(candidates)
        if transcript_counts[transcript_ngrams[j]] == len(starts[transcript_ngrams[j]]) == 1
    ]
    return _words_of([ngram for run in _runs(unique) if len(run) >= MIN_UNIQUE_NGRAMS for ngram in run])


def _longest_increasing(pairs: list[Anchor]) -> list[Anchor]:
    """Given pairs sorted by their second index, return the longest chain whose first index rises too."""
    ends: list[int] = []  # the lowest first index on which a chain of each length ends
    lengths = []
    for i, _ in pairs:
        shorter = bisect_left(ends, i)
        ends[shorter : shorter + 1] = [i]
        lengths.append(shorter + 1)
    chain: list[Anchor] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(chain):
            chain.append(pair)
    return chain[::-1]


def _align(text: _Side, transcript: _Side) -> Steps[list[Anchor]]:
    """Find the anchors of a window that has no unique run."""
    yield
    text_ngrams, transcript_ngrams = text.ngrams(), transcript.ngrams()
    if set(transcript_ngrams).isdisjoint(text_ngrams):
        return []
    is_repetitive = any(
        len(each) >= MIN_REPEATS * len(set(each)) for each in (text_ngrams, transcript_ngrams)
    )
    rows, columns = len(text.words), len(transcript.words)
    if is_repetitive:
        is_too_large = max(rows, columns) > MAX_LEVENSHTEIN_WORDS
    else:
        is_too_large = rows * columns > MAX_LCS_CELLS
    if is_too_large:
        i, j = _middle(text_ngrams, transcript_ngrams)
        del text_ngrams, transcript_ngrams  # or every level of the recursion would keep its own
        first = yield from _align(text.part(0, i), transcript.part(0, j))
        second = yield from _align(text.part(i, rows), transcript.part(j, columns))
        return first + second
    if is_repetitive:  # LCS would drift into a neighbouring repeat, because it skips words at no cost
        blocks = Levenshtein.editops(
            text.words, transcript.words, score_hint=columns // 4
        ).as_matching_blocks()
        ngrams = [(each.a + n, each.b + n) for each in blocks for n in range(each.size - NGRAM_WORDS + 1)]
    else:
        blocks = LCSseq.editops(text_ngrams, transcript_ngrams).as_matching_blocks()
        ngrams = [(each.a + n, each.b + n) for each in blocks for n in range(each.size)]
    return [(text.indices[i], transcript.indices[j]) for i, j in _words_of(ngrams)]


def _middle(text_ngrams: list[int], transcript_ngrams: list[int]) -> Anchor:
    """Choose where to halve a window: in the middle of its shorter side, and at the same words opposite."""
    if len(text_ngrams) < len(transcript_ngrams):
        j, i = _middle(transcript_ngrams, text_ngrams)
        return i, j
    middle_i, middle_j = len(text_ngrams) // 2, len(transcript_ngrams) // 2
    near_middle = {
        ngram: j for j, ngram in enumerate(transcript_ngrams[middle_j:][:MAX_ERROR_WORDS], middle_j)
    }
    cuts = [(i, near_middle[ngram]) for i, ngram in enumerate(text_ngrams) if ngram in near_middle]
    # Each cut votes for a rough offset between the sides. The most central cut with enough votes wins.
    votes = Counter((i - j) // MAX_ERROR_WORDS for i, j in cuts)
    enough = max(votes.values(), default=0) / 4
    supported = [(i, j) for i, j in cuts if votes[(i - j) // MAX_ERROR_WORDS] >= enough and i and j]
    return min(
        supported, key=lambda cut: abs(cut[0] - middle_i - (cut[1] - middle_j)), default=(middle_i, middle_j)
    )


def _words_of(ngrams: list[Anchor]) -> list[Anchor]:
    """Expand pairs of n-grams to pairs of words. A word that two n-grams share goes to the earlier."""
    words: list[Anchor] = []
    last_i = last_j = -1
    for i, j in ngrams:
        for shift in range(max(0, last_i - i + 1, last_j - j + 1), NGRAM_WORDS):
            last_i, last_j = i + shift, j + shift
            words.append((last_i, last_j))
    return words


def _runs(pairs: list[Anchor]) -> list[list[Anchor]]:
    """Group the pairs that follow each other directly on both sides."""
    runs: list[list[Anchor]] = []
    for i, j in pairs:
        if not runs or runs[-1][-1] != (i - 1, j - 1):
            runs.append([])
        runs[-1].append((i, j))
    return runs


def _without_coincidences(anchors: list[Anchor], text_length: int, transcript_length: int) -> list[Anchor]:
    """Drop short runs that lie far from the others, since any two long texts share a few phrases."""
    clusters: list[list[Anchor]] = []
    for i, j in anchors:
        if not clusters or max(i - clusters[-1][-1][0], j - clusters[-1][-1][1]) > MAX_ERROR_WORDS:
            clusters.append([])
        clusters[-1].append((i, j))
    bounded = [[(-1, -1)], *clusters, [(text_length, transcript_length)]]
    shorter_gaps = [min(b[0][0] - a[-1][0], b[0][1] - a[-1][1]) for a, b in pairwise(bounded)]
    kept = []
    for cluster, around in zip(clusters, pairwise(shorter_gaps), strict=True):
        is_long = len(cluster) > MAX_CHANCE_WORDS or max(map(len, _runs(cluster))) > MAX_CHANCE_RUN_WORDS
        # If one side has few other words nearby, the cluster is no coincidence either.
        if is_long or max(around) <= MAX_ERROR_WORDS:
            kept += cluster
    return kept
