"""Group timed tokens into words. Text, times and confidence all come from this one grouping."""

import math
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, starmap

import numpy as np

from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.nn.model import Model
from portavox_models.results import Token, Transcript, Word
from portavox_models.text.unknown_tokens import UNKNOWN
from portavox_models.text.vocabulary import Vocabulary, readable


def transcript_of(
    model: Model, hypothesis: Hypothesis, duration: float, spellings: Sequence[str] | None = None
) -> Transcript:
    """`spellings` holds each token's text, where that is not the vocabulary's."""
    vocabulary = model.vocabulary
    seconds = np.array([hypothesis.starts, hypothesis.ends]) * model.encoder.frame_seconds
    starts, ends = np.minimum(seconds.round(4), duration).tolist()
    ids, is_tdt = hypothesis.ids, model.head.loss_type == "tdt"
    spellings = vocabulary.spell(ids) if spellings is None else spellings
    words = group_words(vocabulary, ids, starts, ends, hypothesis.logprobs, is_tdt, spellings)
    return Transcript(vocabulary.join(spellings), words)


def group_words(
    vocabulary: Vocabulary,
    ids: Sequence[int],
    starts: Sequence[float],
    ends: Sequence[float],
    logprobs: Sequence[float],
    marks_hold_pauses: bool = False,
    spellings: Sequence[str] | None = None,
) -> tuple[Word, ...]:
    """In TDT the duration of a mark that follows a word is the pause after it, which is not speech."""
    spellings = vocabulary.spell(ids) if spellings is None else spellings
    words = []
    for span in _word_spans(spellings):
        tokens: list[Token] = []
        first = last = None  # of the tokens that are more than a space
        lowest = math.inf
        for index in span:
            id, start, end, logprob = ids[index], starts[index], ends[index], logprobs[index]
            if last and marks_hold_pauses and _is_mark(vocabulary.pieces[id]):
                start = end = tokens[-1].end
            tokens.append(token := Token(id, readable(spellings[index]), start, end, logprob))
            if token.text.strip():
                first, last = first or token, token
                lowest = lowest if lowest < logprob else logprob
        assert first and last
        # Between letters a space falls anywhere in the pause. Among subwords it is the word's first sound.
        start = first.start if vocabulary.is_characters else tokens[0].start
        text = readable("".join(spellings[span.start : span.stop])).strip()
        words.append(Word(text, start, last.end, math.exp(lowest), tuple(tokens)))
    return tuple(words)


def _word_spans(spellings: Sequence[str]) -> list[range]:
    """A word's tokens begin with the spaces before it. Spaces after the last word go with that one."""
    firsts: list[int] = []
    space: int | None = 0  # the first space since the last letter
    for index, spelling in enumerate(spellings):
        if space is None and spelling.startswith(" "):
            space = index
        if space is not None and spelling.strip():
            firsts.append(space)
            space = None
    return list(starmap(range, pairwise([*firsts, len(spellings)])))


@cache
def _is_mark(piece: str) -> bool:
    text = piece.strip()
    return len(text) == 1 and text != UNKNOWN and unicodedata.category(text).startswith("P")
