"""Group timed tokens into words. Text, times and confidence all come from this one grouping."""

import math
import unicodedata
from collections.abc import Sequence
from itertools import pairwise, starmap

from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.model import Model
from portavox_models.results import Token, Transcript, Word
from portavox_models.unknown import UNKNOWN
from portavox_models.vocabulary import Vocabulary, readable


def transcript_of(model: Model, hypothesis: Hypothesis, duration: float) -> Transcript:
    vocabulary = model.vocabulary
    starts, ends = (
        [min(round(frame * model.encoder.frame_seconds, 4), duration) for frame in frames]
        for frames in (hypothesis.starts, hypothesis.ends)
    )
    ids, is_tdt = hypothesis.ids, model.head.loss_type == "tdt"
    words = group_words(vocabulary, ids, starts, ends, hypothesis.logprobs, marks_hold_pauses=is_tdt)
    return Transcript(vocabulary.decode(ids), words)


def group_words(
    vocabulary: Vocabulary,
    ids: Sequence[int],
    starts: Sequence[float],
    ends: Sequence[float],
    logprobs: Sequence[float],
    marks_hold_pauses: bool = False,
) -> tuple[Word, ...]:
    """In TDT the duration of a mark that follows a word is the pause after it, which is not speech."""
    spellings = vocabulary.spell(ids)
    words = []
    for span in _word_spans(spellings):
        tokens: list[Token] = []
        for index in span:
            start, end = starts[index], ends[index]
            if marks_hold_pauses and _is_mark(vocabulary.pieces[ids[index]].strip()) and _spoken(tokens):
                start = end = tokens[-1].end
            tokens.append(Token(ids[index], readable(spellings[index]), start, end, logprobs[index]))
        spoken = _spoken(tokens)
        # Between letters a space falls anywhere in the pause. Among subwords it is the word's first sound.
        start = spoken[0].start if vocabulary.is_characters else tokens[0].start
        text = readable("".join(spellings[span.start : span.stop])).strip()
        confidence = math.exp(min(token.logprob for token in spoken))
        words.append(Word(text, start, spoken[-1].end, confidence, tuple(tokens)))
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


def _is_mark(text: str) -> bool:
    return len(text) == 1 and text != UNKNOWN and unicodedata.category(text).startswith("P")


def _spoken(tokens: list[Token]) -> list[Token]:
    return [token for token in tokens if token.text.strip()]
