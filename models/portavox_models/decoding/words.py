"""Groups timed tokens into words. Text, times and confidence all come from this one grouping."""

import math
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise, starmap

import numpy as np

from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.nn.model import Model
from portavox_models.results import Token, Transcript, Word
from portavox_models.text.segmentation import split_words
from portavox_models.text.unknown_tokens import UNKNOWN
from portavox_models.text.vocabulary import Vocabulary, readable


def transcript_of(
    model: Model, hypothesis: Hypothesis, duration: float, spellings: Sequence[str] | None = None
) -> Transcript:
    """Return a hypothesis as a transcript in which no time is later than `duration` seconds.

    `spellings` replaces the vocabulary's text for each token, as keywords need.
    """
    vocabulary = model.vocabulary
    seconds = np.array([hypothesis.starts, hypothesis.ends]) * model.encoder.frame_seconds
    starts, ends = np.minimum(seconds.round(4), duration).tolist()
    ids = hypothesis.ids
    marks_hold_pauses = model.head.loss_type in ("tdt", "attention")
    spellings = vocabulary.spell(ids) if spellings is None else spellings
    words = group_words(vocabulary, ids, starts, ends, hypothesis.logprobs, marks_hold_pauses, spellings)
    language = hypothesis.generation.language if hypothesis.generation else None
    return Transcript(vocabulary.join(spellings), words, language)


def group_words(
    vocabulary: Vocabulary,
    ids: Sequence[int],
    starts: Sequence[float],
    ends: Sequence[float],
    logprobs: Sequence[float],
    marks_hold_pauses: bool = False,
    spellings: Sequence[str] | None = None,
) -> tuple[Word, ...]:
    """Return the words that these tokens form. A word's confidence is that of its least likely token.

    With `marks_hold_pauses`, punctuation after a word gets no duration: TDT and attention give it the pause
    that follows.
    """
    spellings = vocabulary.spell(ids) if spellings is None else spellings
    words = []
    is_segmented = vocabulary.is_bytes or vocabulary.segments_words
    spans = _segmented_spans(spellings) if is_segmented else dict.fromkeys(_word_spans(spellings), True)
    for span, space_before in spans.items():
        tokens: list[Token] = []
        first = last = None  # the first and last tokens that are not only a space
        lowest_logprob = math.inf
        for index in span:
            id, start, end, logprob = ids[index], starts[index], ends[index], logprobs[index]
            if last and marks_hold_pauses and _is_mark(vocabulary.pieces[id]):
                start = end = tokens[-1].end
            token = Token(id, readable(spellings[index]), start, end, logprob)
            tokens.append(token)
            if token.text.strip() or (first and vocabulary.is_bytes and not token.text):  # a character's rest
                first = first or token
                last = token
                if logprob < lowest_logprob:
                    lowest_logprob = logprob
        assert first and last
        # A character model emits a space anywhere in the pause, so its word starts at the first letter.
        # A subword model emits the space at the word's first sound.
        start = first.start if vocabulary.is_characters else tokens[0].start
        text = readable("".join(spellings[span.start : span.stop])).strip()
        words.append(
            Word(text, start, last.end, math.exp(lowest_logprob), tuple(tokens), space_before=space_before)
        )
    return tuple(words)


def _word_spans(spellings: Sequence[str]) -> list[range]:
    """Return the indices of each word's tokens. Spaces go with the next word, or else with the last."""
    firsts: list[int] = []
    space: int | None = 0  # the index of the first space since the last letter, if there was one
    for index, spelling in enumerate(spellings):
        if space is None and spelling.startswith(" "):
            space = index
        if space is not None and spelling.strip():
            firsts.append(space)
            space = None
    return list(starmap(range, pairwise([*firsts, len(spellings)])))


def _segmented_spans(spellings: Sequence[str]) -> dict[range, bool]:
    """Return the indices of each word's tokens, in any script, and whether a space comes before the word.

    Two words that share a token stay one word, because a token has one time and one probability.
    """
    words = split_words("".join(spellings))
    # Positions count the characters that are not white space, since those are all that the words hold.
    positions = accumulate((len(word.text) for word in words), initial=0)
    word_at = dict(zip(positions, words, strict=False))
    firsts: dict[int, bool] = {}
    position = 0
    space: int | None = 0  # the index of the first token of white space since the last letter, if any
    for index, spelling in enumerate(spellings):
        if letters := "".join(spelling.split()):
            if position in word_at:
                firsts[index if space is None else space] = word_at[position].space_before
            position += len(letters)
            space = None
        elif spelling and space is None:
            space = index
    spans = starmap(range, pairwise([*firsts, len(spellings)]))
    return dict(zip(spans, firsts.values(), strict=True))


@cache
def _is_mark(piece: str) -> bool:
    """Return whether a token is a single punctuation mark."""
    text = piece.strip()
    return len(text) == 1 and text != UNKNOWN and unicodedata.category(text).startswith("P")
