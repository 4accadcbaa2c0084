"""What a turn's words say about its end. The model's punctuation draws on the speaker's tone too."""

import math
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from portavox.formats.sentences import SENTENCE_ENDS, TITLES, split_sentences
from portavox.streaming.endpointing import EndpointingOptions
from portavox.text import comparable
from portavox_models.results import Word

LONG_TURN = 15.0  # seconds, after which a turn ends with its sentence
LIKELY = 0.5  # the probability at which a word or a full stop is believed
INSTANT = 0.1  # seconds; a real word before a pause lasts longer
# English words after which more is nearly sure to come. A model without punctuation gives no other sign.
_DANGLING = frozenset(
    {"a", "an", "the", "and", "but", "or", "because", "if", "my", "your", "our", "their", "uh", "um"}
)
_TRAILING_OFF = (",", ";", ":", "-", "…", "...")
_CLOSING = "\"'”»)"


class SentenceEnd(NamedTuple):
    words: int  # before it
    time: float


def patience_ms(words: Sequence[Word], options: EndpointingOptions, punctuates: bool) -> int:
    """The silence that ends a turn of these words. `punctuates` says that the model writes full stops."""
    usual = options.silence_duration_ms
    if not words:
        return usual
    last = words[-1]
    dangles = comparable(last.word) in _DANGLING
    if _ends_sentence(last):
        is_likely = not last.tokens or last.tokens[-1].logprob >= math.log(LIKELY)
        return (
            options.min_silence_ms if is_likely and not dangles else max(usual, options.max_silence_ms // 4)
        )
    if dangles or last.word.endswith(_TRAILING_OFF):
        return options.max_silence_ms
    return max(usual, options.max_silence_ms // 2) if punctuates else usual  # it may have left the stop out


def late_sentence_end(heard: Sequence[Word], settled: Sequence[Word]) -> SentenceEnd | None:
    """Where a long turn can end, among the words of a hearing that have just settled."""
    for sentence, following in pairwise(split_sentences(heard)):
        if (last := sentence[-1]).end >= LONG_TURN and _ends_sentence(last) and last in settled:
            return SentenceEnd(settled.index(last) + 1, (last.end + following[0].start) / 2)
    return None


def without_run_on(words: Sequence[Word]) -> Sequence[Word]:
    """Where speech breaks off, a transducer may go on by itself, in guesses that take no time to say."""
    guesses = list(takewhile(_is_guess, reversed(words)))
    said = words[: len(words) - len(guesses)]
    follows_comma = bool(said) and said[-1].word.endswith(",") and words[-1].word.isalpha()
    is_pile = len(guesses) > 1 and guesses[0].start == guesses[1].start
    return said if is_pile or follows_comma else words


def _is_guess(word: Word) -> bool:
    return word.end - word.start < INSTANT and word.confidence < LIKELY


def _ends_sentence(word: Word) -> bool:
    text = word.word.rstrip(_CLOSING)
    return text.endswith(SENTENCE_ENDS) and not text.endswith(_TRAILING_OFF) and text.lower() not in TITLES
