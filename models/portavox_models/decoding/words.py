"""Group timed tokens into words. Text, times and confidence all come from this one grouping."""

import math
import unicodedata
from collections.abc import Sequence

from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.model import Model
from portavox_models.results import Token, Transcript, Word
from portavox_models.vocabulary import Vocabulary


def transcript_of(model: Model, hypothesis: Hypothesis, duration: float) -> Transcript:
    vocabulary = model.vocabulary
    starts, ends = (
        [min(round(frame * model.encoder.frame_seconds, 4), duration) for frame in frames]
        for frames in (hypothesis.starts, hypothesis.ends)
    )
    if model.head.loss_type == "tdt":  # a mark's duration is the pause after it, which is not speech
        for index, token in enumerate(hypothesis.ids[1:], 1):
            if _is_punctuation(vocabulary.pieces[token].strip()):
                starts[index] = ends[index] = ends[index - 1]
    return Transcript(
        vocabulary.decode(hypothesis.ids),
        group_words(vocabulary, hypothesis.ids, starts, ends, hypothesis.logprobs),
    )


def group_words(
    vocabulary: Vocabulary,
    ids: Sequence[int],
    starts: Sequence[float],
    ends: Sequence[float],
    logprobs: Sequence[float],
) -> tuple[Word, ...]:
    tokens = [
        Token(token, vocabulary.pieces[token], start, end, logprob)
        for token, start, end, logprob in zip(ids, starts, ends, logprobs, strict=True)
    ]
    groups: list[list[Token]] = []
    for group in _split_at_spaces(tokens):
        if groups and _attaches(vocabulary, groups[-1], group):
            groups[-1] += group
        else:
            groups.append(group)
    return tuple(_word(vocabulary, group) for group in groups if _spoken(group))


def _is_punctuation(text: str) -> bool:
    return len(text) == 1 and unicodedata.category(text).startswith("P")


def _spoken(tokens: list[Token]) -> list[Token]:
    return [token for token in tokens if token.text.strip()]


def _text(vocabulary: Vocabulary, tokens: list[Token]) -> str:
    return vocabulary.decode([token.id for token in tokens]).strip()


def _split_at_spaces(tokens: list[Token]) -> list[list[Token]]:
    groups: list[list[Token]] = [[]]
    spoken = False
    for token in tokens:
        if spoken and token.text.startswith(" "):
            groups.append([])
            spoken = False
        groups[-1].append(token)
        spoken = spoken or bool(token.text.strip())
    return groups


def _attaches(vocabulary: Vocabulary, previous: list[Token], group: list[Token]) -> bool:
    """Trailing spaces, and punctuation that the vocabulary writes with no space before it."""
    spoken = _spoken(group)
    if not spoken:
        return True
    return not spoken[0].text.strip()[0].isalnum() and " " not in _text(vocabulary, previous + group)


def _word(vocabulary: Vocabulary, tokens: list[Token]) -> Word:
    spoken = _spoken(tokens)
    # Between letters a space falls anywhere in the pause, but among subwords it is the word's first sound.
    start = spoken[0].start if vocabulary.is_characters else tokens[0].start
    confidence = math.exp(min(token.logprob for token in spoken))
    return Word(_text(vocabulary, tokens), start, spoken[-1].end, confidence, tuple(tokens))
