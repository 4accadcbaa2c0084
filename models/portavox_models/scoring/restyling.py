"""A text rewritten in the style in which the model heard it, so that only its words are left to score.

Nothing here reads the text's own case or punctuation, so two styles of one text come out the same.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, takewhile
from typing import NamedTuple
from weakref import WeakKeyDictionary

from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.errors import InputError
from portavox_models.nn.model import Model
from portavox_models.results import Unscripted, Word
from portavox_models.steps import Steps
from portavox_models.text import verbalising as spoken
from portavox_models.text.normalising import normalize, normalize_spoken
from portavox_models.text.vocabulary import Vocabulary
from portavox_models.text.word_alignment import Link, match_in_steps, merge_words, spread_over_time

SLACK = 0.32  # seconds by which a token that was heard may move
LATEST = 1 << 30  # a frame past every clip's end

Ids = tuple[int, ...]


class Label(NamedTuple):
    """One position of a lattice."""

    id: int  # what the prediction network reads
    twins: Ids  # the tokens that count as it. None for a mark, which costs nothing
    earliest: int = 0  # frames
    latest: int = LATEST


class _Phrase(NamedTuple):
    typed: Sequence[str]
    positions: range
    heard: Word | None  # where the model gave these very words, and how surely


class Restyled(NamedTuple):
    labels: tuple[Label, ...]
    phrases: list[_Phrase]
    unscripted: tuple[Unscripted, ...]

    def words(self, path: Hypothesis, frame_seconds: float, duration: float) -> Iterator[Word]:
        """As typed, with the times and probabilities of a path through `labels`."""
        for typed, positions, heard in self.phrases:
            sounds = [position for position in positions if self.labels[position].twins] or positions
            frames = path.starts[sounds[0]], path.ends[sounds[-1]]
            start, end = (min(round(frame * frame_seconds, 4), duration) for frame in frames)
            confidence = math.exp(min(path.logprobs[position] for position in sounds))
            if heard:  # a wrong word before it can spoil the path's view of a right one
                start, end, confidence = heard.start, heard.end, max(heard.confidence, confidence)
            yield from spread_over_time(typed, start, end, confidence)


_TWINS: WeakKeyDictionary[Vocabulary, list[Ids]] = WeakKeyDictionary()


def _twins(vocabulary: Vocabulary) -> list[Ids]:
    """For each token, those that differ from it in case at most. A mark has none."""
    if vocabulary not in _TWINS:
        alike: defaultdict[str | int, list[int]] = defaultdict(list)
        for id, piece in enumerate(vocabulary.pieces):
            if "\ufffd" in piece:  # a byte of some character
                alike[id].append(id)
            elif spoken.letters(piece):
                alike[piece.lower()].append(id)
        by_id = {id: tuple(ids) for ids in alike.values() for id in ids}
        _TWINS[vocabulary] = [by_id.get(id, ()) for id in range(len(vocabulary))]
    return _TWINS[vocabulary]


def marks(vocabulary: Vocabulary) -> list[int]:
    """Punctuation, and the space where it is a token."""
    return [id for id, twins in enumerate(_twins(vocabulary)) if not twins]


def restyle(model: Model, text: str, transcript: Sequence[Word]) -> Steps[list[Restyled]]:
    """Twice if it holds words that were not heard, since any of them may be a name."""
    typed = [word for word in text.split() if spoken.letters(word)]
    heard = [word for word in transcript if spoken.letters(word.word)]
    matched = yield from match_in_steps(typed, [word.word for word in heard], model.languages)
    links = list(matched.in_order())
    plain = _restyled(model, typed, heard, links, flip=False)
    yield
    flipped = _restyled(model, typed, heard, links, flip=True)
    return [plain] if _classes(plain) == _classes(flipped) else [plain, flipped]


def _classes(text: Restyled) -> list[Ids]:
    """Where only twins differ, one lattice already sums over both cases."""
    return [label.twins for label in text.labels]


def _restyled(
    model: Model, typed: Sequence[str], heard: Sequence[Word], links: Sequence[tuple[Link, bool]], flip: bool
) -> Restyled:
    vocabulary = model.vocabulary
    labels: list[Label] = []
    phrases, unscripted = [], []
    for index, (link, is_paired) in enumerate(links):
        ours, theirs = (
            typed[link.text.start : link.text.stop],
            heard[link.transcript.start : link.transcript.stop],
        )
        if link.same:
            is_firm = all(near.same for near, _ in links[max(index - 1, 0) : index + 2])
            spelled = [(ours, _as_heard(model, theirs, is_firm))]
        else:
            before = vocabulary.decode(label.id for label in labels[-2:])
            spelled = list(_as_typed(model, ours, theirs, before, flip))
            unscripted += [Unscripted.of(theirs)] if theirs and not is_paired else []
        for words, own in spelled:
            if labels and vocabulary.is_characters and " " in vocabulary.alphabet:
                labels += _labels(vocabulary, vocabulary.encode(" "))
            same = merge_words(theirs) if link.same else None
            phrases += [_Phrase(words, range(len(labels), len(labels) + len(own)), same)] if own else []
            labels += own
    return Restyled(_in_order(labels), phrases, tuple(unscripted))


def _labels(vocabulary: Vocabulary, ids: Sequence[int]) -> list[Label]:
    twins = _twins(vocabulary)
    return [Label(id, twins[id]) for id in ids]


def _as_heard(model: Model, words: Sequence[Word], is_firm: bool) -> list[Label]:
    vocabulary, step = model.vocabulary, model.encoder.frame_seconds
    labels: list[Label] = []
    for word in words:
        own = _with_other_case(
            vocabulary, _labels(vocabulary, [token.id for token in word.tokens]), word.word
        )
        for label, token in zip(own, word.tokens, strict=True):
            if is_firm and label.twins:
                earliest, latest = (max(round((token.start + move) / step), 0) for move in (-SLACK, SLACK))
                label = label._replace(earliest=earliest, latest=latest)
            if labels or not (vocabulary.is_characters and vocabulary.pieces[label.id] == " "):
                labels.append(label)
    return labels


def _with_other_case(vocabulary: Vocabulary, labels: list[Label], word: str) -> list[Label]:
    """With another first letter a word may split in another place, as in "Har sh" and "h ars h"."""
    with suppress(InputError, IndexError):
        other = vocabulary.encode(normalize(vocabulary, word[0].swapcase() + word[1:]))[0]
        if labels[0].twins and other not in labels[0].twins and _twins(vocabulary)[other]:
            return [labels[0]._replace(twins=(*labels[0].twins, other)), *labels[1:]]
    return labels


def _as_typed(
    model: Model, words: Sequence[str], heard: Sequence[Word], before: str, flip: bool
) -> Iterator[tuple[Sequence[str], list[Label]]]:
    """Words that the model did not hear take the capital and the closing marks of those in their place."""
    vocabulary, twins = model.vocabulary, _twins(model.vocabulary)
    is_capital = heard[0].word[0].isupper() if heard else not before or before.endswith((".", "?", "!"))
    in_digits = any(mark.isdigit() for word in heard for mark in word.word)
    for index, word in enumerate(words):
        plain = normalize_spoken(vocabulary, word, model.languages, in_digits)
        if (is_capital and not index) != flip or plain.partition("'")[0] == "i":
            plain = normalize(vocabulary, plain[:1].upper() + plain[1:])
        ids = vocabulary.encode(plain)
        labels = _labels(vocabulary, ids)
        if heard and index == len(words) - 1:
            closing = takewhile(lambda id: not twins[id], (token.id for token in heard[-1].tokens[::-1]))
            labels += _labels(vocabulary, list(closing)[::-1])
        yield [word], labels


def _in_order(labels: list[Label]) -> tuple[Label, ...]:
    """A label comes no sooner than those before it may, and no later than those after it."""
    earliest = accumulate((label.earliest for label in labels), max)
    latest = list(accumulate((label.latest for label in labels[::-1]), min))[::-1]
    return tuple(
        label._replace(earliest=min(first, last), latest=last)
        for label, first, last in zip(labels, earliest, latest, strict=True)
    )
